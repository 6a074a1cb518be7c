"""Bytes in blocks, so that no change needs a whole file in memory."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

BLOCK_BYTES = 2**20

Read = Callable[[int, int], Iterable[bytes]]
"""Gives a length from a start."""
_Piece = tuple[Read | bytes, int, int]


class Content:
    """Bytes that are put together from parts of files, and read only when they are iterated."""

    __slots__ = ("_pieces", "size")

    def __init__(self, *pieces: _Piece) -> None:
        self._pieces = pieces
        self.size = pieces[0][2] if len(pieces) == 1 else sum(piece[2] for piece in pieces)

    @classmethod
    def of(cls, data: bytes) -> "Content":
        return cls((data, 0, len(data)))

    def part(self, start: int, length: int | None = None) -> "Content":
        end = self.size if length is None else start + length
        pieces = []
        for source, offset, size in self._pieces:
            if (low := max(start, 0)) < (high := min(end, size)):
                pieces.append((source, offset + low, high - low))
            start, end = start - size, end - size
        return Content(*pieces)

    def spliced(self, start: int, length: int, new: "Content") -> "Content":
        return Content(
            *self.part(0, start)._pieces, *new._pieces, *self.part(start + length)._pieces
        )

    def __iter__(self) -> Iterator[bytes]:
        for source, start, length in self._pieces:
            if isinstance(source, bytes):
                yield source[start : start + length]
            else:
                yield from source(start, length)

    def __bytes__(self) -> bytes:
        return b"".join(self)


def blocks_of(file: BinaryIO, start: int, length: int) -> Iterator[bytes]:
    end = start + length
    while start < end:
        file.seek(start)  # Each time, since several of these may be reading one file.
        if not (block := file.read(min(BLOCK_BYTES, end - start))):
            return
        start += len(block)
        yield block


def digest_of(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()
