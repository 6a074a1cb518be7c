"""Finds files with the same content, reading no more of them than it takes to tell them apart."""

import hashlib
import os
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import BinaryIO

from workbench_mcp.files.blocks import BLOCK_BYTES
from workbench_mcp.files.inventory import Item
from workbench_mcp.files.paths import version_of
from workbench_mcp.files.sandbox import FolderTrail
from workbench_mcp.files.walk import IN_THE_CLOUD, UNREADABLE, Walker
from workbench_mcp.workers import TimedOut

_NOT_COMPARED = "not compared, for want of time"

_EDGE_BYTES = 16 * 2**10
_STEP_BYTES = 16 * 2**20


@dataclass(slots=True)
class Copy:
    """One file on the disk. Hard links give it several names."""

    names: list[Item]
    links: int = 1
    version: str | None = None
    """None until it is first opened."""

    @property
    def is_linked(self) -> bool:
        return max(self.links, len(self.names)) > 1


@dataclass(slots=True)
class Group:
    """Files of one size that are equal as far as they were compared."""

    size: int
    copies: list[Copy]
    compared: int = 0

    @property
    def spare_bytes(self) -> int:
        """What keeping only one would free. A copy with a name elsewhere stays on the disk."""
        staying = sum(copy.links > len(copy.names) for copy in self.copies)
        return self.size * (len(self.copies) - max(staying, 1))

    def next_span(self) -> tuple[int, int]:
        """Start and length. Files mostly differ at an end, so the middle comes last."""
        left = self.size - self.compared
        if self.compared == 0:
            return 0, min(left, _EDGE_BYTES)
        if self.compared == _EDGE_BYTES:
            length = min(left, _EDGE_BYTES)
            return self.size - length, length
        return self.compared - _EDGE_BYTES, min(left, 3 * self.compared, _STEP_BYTES)


@dataclass
class Duplicates:
    groups: list[Group] = field(default_factory=list)
    empty_files: int = 0
    timed_out: bool = False


def find_duplicates(walker: Walker, items: Iterable[Item]) -> Duplicates:
    found = Duplicates()
    by_size: defaultdict[int, list[Item]] = defaultdict(list)
    for item in items:
        if item.kind == "file":
            by_size[item.size or 0].append(item)
    found.empty_files = len(by_size.pop(0, []))
    waiting = deque(
        Group(size, [Copy([item]) for item in by_size[size]])
        for size in sorted(by_size, reverse=True)
        if len(by_size[size]) > 1
    )
    del by_size

    # The largest matter most, but could take all the time. So the second half starts from the
    # smallest, and comes back to the large ones where they were left.
    half_time = (time.monotonic() + walker.deadline) / 2
    with FolderTrail(walker.sandbox) as trail:
        comparer = _Comparer(walker, trail)
        while waiting and not found.timed_out:
            is_early = time.monotonic() < half_time
            group = waiting.popleft() if is_early else waiting.pop()
            put_back = waiting.appendleft if is_early else waiting.append
            try:
                for part in comparer.split(group):
                    (found.groups.append if part.compared == part.size else put_back)(part)
            except TimedOut:
                found.timed_out = True
                put_back(group)
    for item in (item for group in waiting for copy in group.copies for item in copy.names):
        walker.skipped.add(_NOT_COMPARED, item.path)
    return found


class _Comparer:
    def __init__(self, walker: Walker, trail: FolderTrail) -> None:
        self._walker = walker
        self._trail = trail
        self._bytes_read = 0

    def split(self, group: Group) -> list[Group]:
        """Compares one more span, and returns the groups that are still equal after it.

        `group` stays as it was, so that it can be reported if time runs out.
        """
        start, length = group.next_span()
        by_digest: defaultdict[bytes, list[Copy]] = defaultdict(list)
        by_inode: dict[tuple[int, int], Copy] = {}
        for earlier in group.copies:
            copy, item = earlier, earlier.names[0]
            if item.in_the_cloud:
                self._walker.skipped.add(IN_THE_CLOUD, item.path)
                continue
            self._check()
            try:
                with self._trail.open(item.folder).open_file(item.name) as file:
                    if copy.version is None:
                        status = os.fstat(file.fileno())
                        inode = (status.st_dev, status.st_ino)
                        if status.st_ino and inode in by_inode:  # Some disks number no files.
                            by_inode[inode].names.append(item)
                            continue
                        copy = by_inode[inode] = Copy([item], status.st_nlink, version_of(status))
                    digest = self._digest(file, start, length)
                    status = os.fstat(file.fileno())
                is_unchanged = (status.st_size, version_of(status)) == (group.size, copy.version)
            except OSError:
                is_unchanged = False
            if is_unchanged:
                by_digest[digest].append(copy)
            else:
                self._walker.skipped.add(UNREADABLE, item.path)
        equal = (copies for copies in by_digest.values() if len(copies) > 1)
        return [Group(group.size, copies, group.compared + length) for copies in equal]

    def _digest(self, file: BinaryIO, start: int, length: int) -> bytes:
        digest = hashlib.sha256()
        file.seek(start)
        while length and (block := file.read(min(length, BLOCK_BYTES))):
            digest.update(block)
            length -= len(block)
            self._bytes_read += len(block)
            if length:
                self._check()
        return digest.digest()

    def _check(self) -> None:
        self._walker.call.progress(self._bytes_read, "bytes compared")
        if time.monotonic() > self._walker.deadline:
            raise TimedOut
