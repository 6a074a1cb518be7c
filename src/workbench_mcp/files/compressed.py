"""Reads through gzip, as rotated logs are kept."""

import zlib
from gzip import BadGzipFile, GzipFile
from typing import BinaryIO, cast

GZIP_MARK = b"\x1f\x8b\x08"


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
