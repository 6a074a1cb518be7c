"""A file's version: a token that changes whenever the file does."""

import hashlib
import os

ABSENT = "absent"


def version_of(status: os.stat_result | None) -> str:
    if status is None:
        return ABSENT
    facts = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashlib.blake2b(repr(facts).encode(), digest_size=6).hexdigest()
