"""Which encoding a file's text is in. Every tool asks here, so all of them read the same text."""

import codecs
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from workbench_mcp.errors import ToolFailure

SAMPLE_BYTES = 64 * 1024

_SIGNATURE_BYTES = 1024
_JUDGED_BYTES = 2**20
_NOT_PLAIN = re.compile(rb"[\0\x80-\xff]")
_UNKNOWN = "application/octet-stream"


@dataclass(frozen=True)
class Detected:
    encoding: str | None
    """None if the data is not text."""
    mime_type: str
    is_assumed: bool = False
    """A code page, which bytes cannot prove: a reply names it, and the `encoding` option."""
    sample: bytes = field(default=b"", repr=False)


def detect(
    source: BinaryIO | bytes, encodings: Sequence[str], encoding: str | None = None
) -> Detected:
    """Chooses among `encodings`, unless the caller names the `encoding`.

    Reads a file for as long as it is plain ASCII, and leaves its position as it was. Where that
    is too much, as when the lines to show are ASCII themselves, pass the file's first bytes.
    """
    import chardet

    sample = _sample(io.BytesIO(source) if isinstance(source, bytes) else source)
    found = chardet.detect(
        sample,
        include_encodings=["ascii", *encodings],
        max_bytes=len(sample) or 1,
        compat_names=False,
    )
    name, mime_type = found["encoding"], found["mime_type"] or _UNKNOWN
    if encoding:
        return Detected(named_encoding(encoding), mime_type, sample=sample)
    # As for grep and git, control codes without a NUL, as in a coloured log, are still text.
    if name == "ascii" or (mime_type == _UNKNOWN and b"\0" not in sample):
        return Detected("utf-8", "text/plain", sample=sample)
    return Detected(name, mime_type, bool(name and not name.startswith("utf")), sample)


def _sample(file: BinaryIO) -> bytes:
    """The file's signature, and the first part of it that is not plain ASCII."""
    position = file.tell()
    file.seek(0)
    sample = file.read(_SIGNATURE_BYTES)
    if _NOT_PLAIN.search(sample):
        sample += file.read(_JUDGED_BYTES)
    else:
        while block := file.read(_JUDGED_BYTES):
            if (b"\0" in block or not block.isascii()) and (first := _NOT_PLAIN.search(block)):
                start = max(0, first.start() - 200)
                sample += block[start:] + file.read(start)
                break
    file.seek(position)
    return sample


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
