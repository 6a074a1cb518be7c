"""A text file of any size, compressed or not, as a stream of blocks."""

import codecs
import os
import zlib
from collections.abc import Callable, Iterator
from gzip import BadGzipFile, GzipFile
from typing import BinaryIO, cast

GZIP_MARK = b"\x1f\x8b\x08"

BLOCK_BYTES = 256 * 1024

STATEFUL_ENCODINGS = ("iso2022", "utf-7", "hz")


# Reads through gzip, as rotated logs are kept.


class Damaged(OSError):
    """An OSError, so that a search counts it like any other failure to read."""


class _Inflated(GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        except (EOFError, zlib.error, BadGzipFile):
            raise Damaged from None


def inflated(file: BinaryIO) -> BinaryIO:
    file.seek(0)
    return cast(BinaryIO, _Inflated(fileobj=file, mode="rb"))


def is_inflated(file: object) -> bool:
    """Its end can be found only by reading all of it."""
    return isinstance(file, _Inflated)


# A text file of any size as a stream of blocks in which line ends can be found as bytes.


class TextBlocks:
    """Most encodings are left as they are. UTF-16 and its like are turned into UTF-8."""

    def __init__(
        self, file: BinaryIO, head: bytes, encoding: str, check: Callable[[], None]
    ) -> None:
        self._file = file
        self._check = check
        self._start = 0
        if encoding == "utf-8-sig":
            encoding, self._start = "utf-8", 3 if head.startswith(codecs.BOM_UTF8) else 0
        self._source = explicit_codec(encoding, head)
        self.transcoded = "\n".encode(encoding) != b"\n" or encoding.startswith(STATEFUL_ENCODINGS)
        self.codec = "utf-8" if self.transcoded else encoding
        """Decodes the blocks."""
        if self.transcoded:
            head = head.decode(self._source, "replace").encode()
        # Excel for Mac still offers to end lines with a lone return.
        # A log may begin with such lines too, from a progress bar, but seldom also ends so.
        lone = b"\n" not in head and b"\r" in head[:-1] and b"\n" not in self.last(BLOCK_BYTES)
        self.newline = b"\r" if lone else b"\n"

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        if not self.transcoded:
            return self._raw_blocks()
        texts = codecs.iterdecode(self._raw_blocks(), self._source, "replace")
        return (
            (text if index else text.removeprefix("\ufeff")).encode()
            for index, text in enumerate(texts)
        )

    def count_lines(self) -> int:
        count, last = 0, self.newline
        for last in self:
            count += last.count(self.newline)
        return count + (not last.endswith(self.newline))

    def from_line(self, number: int, skip: int, size: int) -> tuple[bytes, bool]:
        """Up to `size` bytes, from `skip` bytes into a line, and whether the file ends there."""
        ahead = number - 1
        window = b""
        for block in self:
            start = 0
            if ahead:
                if (count := block.count(self.newline)) < ahead:
                    ahead -= count
                    continue
                start = len(block) - len(block.split(self.newline, ahead)[-1])
                ahead = 0
            if skip:
                skipped = block[start : start + skip]
                if self.newline in skipped:
                    return b"", True
                start, skip = start + len(skipped), skip - len(skipped)
            window += block[start:]
            if len(window) > size:
                return window[:size], False
        return window, True

    def last(self, size: int) -> bytes:
        if not self.transcoded and not is_inflated(self._file):
            self._file.seek(max(self._start, self._file.seek(0, os.SEEK_END) - size))
            return self._file.read(size)
        window = b""
        for block in self:
            window = (window + block)[-size:]
        return window

    def _raw_blocks(self) -> Iterator[bytes]:
        while block := self._file.read(BLOCK_BYTES):
            yield block
            self._check()


def explicit_codec(encoding: str, head: bytes) -> str:
    """The codec that treats a byte order mark as a character, and so never adds or drops one."""
    if encoding in {"utf-16", "utf-32"}:
        is_big_endian = head.startswith("\ufeff".encode(f"{encoding}-be"))
        return f"{encoding}-{'be' if is_big_endian else 'le'}"
    return "utf-8" if encoding == "utf-8-sig" else encoding
