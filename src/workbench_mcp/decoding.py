"""Which encoding a file's text is in. Every tool asks here, so all of them read the same text."""

import codecs
import io
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

from workbench_mcp.errors import ToolFailure

SAMPLE_BYTES = 64 * 1024

_SIGNATURE_BYTES = 1024
_JUDGED_BYTES = 2**20
_LETTERS_A_STRAY = 4
_NOT_PLAIN = re.compile(rb"[\0\x80-\xff]")
# On a few words the statistics are a toss-up, so these compete only where their letters occur.
_LETTERS = {
    "cp1251": re.compile(rb"[\xc0-\xff]{2}"),
    "mac-roman": re.compile(rb"[\x81-\x84\x86-\x90\x98\x9a-\x9f]"),
}
_UNKNOWN = "application/octet-stream"
# Each thread that finds chardet's models not yet loaded would load a copy of 25 MB.
_detecting = threading.Lock()


@dataclass(frozen=True)
class Detected:
    encoding: str | None
    """None if the data is not text."""
    mime_type: str
    is_assumed: bool = False
    """A code page, or damaged UTF-8. Bytes cannot prove it, so a reply names it and `encoding`."""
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
    judged = _without_strays(sample)
    if {"cp1250", "cp1252"} & {*encodings}:
        letters = b"" if judged.isascii() else judged
        encodings = [e for e in encodings if e not in _LETTERS or _LETTERS[e].search(letters)]
    with _detecting:
        found = chardet.detect(
            judged,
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
    is_assumed = judged != sample if name == "utf-8" else bool(name and not name.startswith("utf"))
    return Detected(name, mime_type, is_assumed, sample)


def _without_strays(sample: bytes) -> bytes:
    """chardet rules UTF-8 out for one bad byte, however many good letters stand beside it."""
    if is_utf8(sample) or b"\0" in sample:
        return sample
    text, end = codecs.utf_8_decode(sample, "ignore")  # It stops before a letter that was cut.
    letters, clean = len(text) - len(text.encode("ascii", "ignore")), text.encode()
    return clean if 0 < (end - len(clean)) * _LETTERS_A_STRAY <= letters else sample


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
