"""Tells text from other data, and names its encoding. The judging is chardet's."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass

from workbench_mcp.errors import ToolFailure

SAMPLE_BYTES = 64 * 1024
PDF_MARK = b"%PDF-"

_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_TERMINAL_CODES = b"\x07\x08\x1b"


@dataclass(frozen=True)
class Detected:
    encoding: str | None
    """None if the data is not text."""
    mime_type: str


def detect(encodings: Sequence[str], head: bytes, later: bytes = b"") -> Detected:
    """Judge a file by its first bytes. If those are plain ASCII, a `later` part decides."""
    sample = head[:SAMPLE_BYTES]
    if sample.isascii() and not later.isascii() and (first := _NOT_ASCII.search(later)):
        start = max(0, first.start() - 200)
        sample = sample[:200] + later[start : start + SAMPLE_BYTES]
    if b"\0" not in sample and not sample.startswith(PDF_MARK):
        # Left to chardet, some plain ASCII gets a code page, which an edit would then follow;
        # a coloured log is binary; and a table whose header begins "BMI" is a bitmap.
        if sample.isascii():
            return Detected("utf-8", "text/plain")
        sample = (b"\n" if sample[:2].isalnum() else b"") + sample.translate(None, _TERMINAL_CODES)
    import chardet

    found = chardet.detect(sample, include_encodings=encodings, compat_names=False)
    return Detected(found["encoding"], found["mime_type"] or "application/octet-stream")


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def named_encoding(name: str) -> str:
    """Python's spelling of an encoding that a caller gave."""
    try:
        "a".encode(name).decode(name, "surrogateescape")
    except (LookupError, ValueError):
        raise ToolFailure(
            f"{name!r} is not a text encoding.",
            hint="Use a name such as utf-8, utf-16, cp1252 or cp932, or leave it out.",
        ) from None
    return codecs.lookup(name).name
