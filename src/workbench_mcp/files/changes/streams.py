"""Bytes in blocks, so that no change needs a whole file in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

BLOCK_BYTES = 2**20


def blocks_of(file: BinaryIO, start: int = 0, length: int | None = None) -> Iterator[bytes]:
    end = None if length is None else start + length
    while end is None or start < end:
        file.seek(start)  # Each time, since several of these may be reading one file.
        if not (block := file.read(BLOCK_BYTES if end is None else min(BLOCK_BYTES, end - start))):
            return
        start += len(block)
        yield block


def digest_of(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


class BlockReader:
    """Takes chosen lengths from blocks of any length."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._rest = memoryview(b"")

    def take(self, length: int) -> Iterator[bytes]:
        while length and (rest := self._rest or memoryview(next(self._blocks, b""))):
            taken, self._rest = rest[:length], rest[length:]
            length -= len(taken)
            yield bytes(taken)

    def skip(self, length: int) -> None:
        for _ in self.take(length):
            pass

    def read(self, length: int) -> bytes:
        return b"".join(self.take(length))
