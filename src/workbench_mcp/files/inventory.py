"""One pass over a folder for `list_files`: what matches, its totals, and the sizes of folders."""

import heapq
import time
from collections.abc import Generator
from dataclasses import dataclass
from datetime import datetime

from workbench_mcp import system
from workbench_mcp.files.deny import Globs
from workbench_mcp.files.paths import kind_of
from workbench_mcp.files.sandbox import Folder
from workbench_mcp.files.walk import UNREADABLE, Entry, Visit, Walker
from workbench_mcp.workers import TimedOut

UNKNOWN = "?"

_LARGEST_FOLDERS = 10


@dataclass(slots=True)
class Item:
    """It keeps no part of the walk alive, so a page of these costs only what it shows."""

    folder: str
    name: str
    position: int
    """Among those that match, in the order of names."""
    kind: str = UNKNOWN
    modified: float = 0
    size: int | None = None
    is_partial: bool = False
    """Whether the size of a folder leaves something out."""
    in_the_cloud: bool = False

    @property
    def path(self) -> str:
        return Folder(self.folder, None).path_of(self.name)


@dataclass
class _Contents:
    size: int = 0
    is_partial: bool = False


class Inventory:
    """Its totals are complete once `take` is exhausted."""

    def __init__(
        self, walker: Walker, recursive: bool, pattern: str | None, since: datetime | None
    ) -> None:
        self.files = self.folders = self.others = self.size = 0
        self.timed_out = False
        self._walker = walker
        self._recursive = recursive
        self._globs = Globs([pattern]) if pattern else None
        self._since = since.timestamp() if since else None
        self._deadline = walker.deadline
        self._largest: list[tuple[int, int, Item]] = []

    @property
    def count(self) -> int:
        return self.files + self.folders + self.others

    @property
    def largest_folders(self) -> list[Item]:
        """Of those that match and lie in no other that does."""
        return [item for *_, item in sorted(self._largest, reverse=True)]

    def take(self, folder: Folder, deadline: float) -> Generator[Item, None, None]:
        """All that match. A folder comes after its contents, when its size is known."""
        self._deadline = deadline
        try:
            top = self._walker.begin(folder)
        except TimedOut:
            self.timed_out = True
        else:
            yield from self._visit(top, is_measured=False)

    def _visit(self, visit: Visit, is_measured: bool) -> Generator[Item, None, _Contents]:
        """`is_measured`: a folder above is listed, so files count here even if they are not."""
        others = visit.others
        contents = _Contents(is_partial=len(visit.folders) + len(others) < len(visit.entries))
        folders = []
        for entry in visit.folders:
            if self._is_late():
                break
            item = self._item(visit, entry) if self._has_name(visit, entry) else None
            folders.append((entry.name, item if item and self._accept(item) else None))

        for entry in others:
            if self._is_late():
                break
            has_name = self._has_name(visit, entry)
            if not has_name and not is_measured:
                continue
            if not self._walker.admits(visit, entry.name):
                contents.is_partial = True
                continue
            item = self._item(visit, entry)
            contents.size += item.size or 0
            contents.is_partial |= item.kind == UNKNOWN
            if has_name and self._accept(item):
                yield item

        for name, item in folders:
            if self._recursive:
                below = yield from self._enter(visit, name, is_measured or item is not None)
                contents.size += below.size
                contents.is_partial |= below.is_partial
                if item and item.kind == "folder":
                    item.size, item.is_partial = below.size, below.is_partial
                    if below.size and not is_measured:
                        keep = len(self._largest) < _LARGEST_FOLDERS
                        push = heapq.heappush if keep else heapq.heappushpop
                        push(self._largest, (below.size, -item.position, item))
            if item:
                yield item
        contents.is_partial |= self.timed_out
        return contents

    def _enter(
        self, visit: Visit, name: str, is_measured: bool
    ) -> Generator[Item, None, _Contents]:
        contents = _Contents(is_partial=True)
        if not self._is_late():
            try:
                for inner in self._walker.enter(visit, name):
                    contents = yield from self._visit(inner, is_measured)
            except TimedOut:
                self.timed_out = True
        return contents

    def _is_late(self) -> bool:
        """Asked for each entry: one folder on a slow disk can outlast the deadline."""
        self._walker.call.check()
        if time.monotonic() > self._deadline:
            self.timed_out = True
        return self.timed_out

    def _has_name(self, visit: Visit, entry: Entry) -> bool:
        return not self._globs or self._globs.match((*visit.parts, entry.name))

    def _item(self, visit: Visit, entry: Entry) -> Item:
        item = Item(visit.folder.path, entry.name, self.count)
        try:
            # Not `entry.stat`, which would keep every result until the walk leaves the folder.
            status = visit.folder.status(entry.name)
        except OSError:
            status = None
        if not status:
            self._walker.skipped.add(UNREADABLE, item.path)
            return item
        item.kind, item.modified = kind_of(status), status.st_mtime
        if item.kind == "file":
            item.size = status.st_size
            item.in_the_cloud = system.HAS_PLACEHOLDERS and system.is_placeholder(status)
        return item

    def _accept(self, item: Item) -> bool:
        """Counts it, unless it is too old."""
        if self._since is not None and (item.kind == UNKNOWN or item.modified < self._since):
            return False
        if item.kind == "file":
            self.files += 1
            self.size += item.size or 0
        elif item.kind == "folder":
            self.folders += 1
        else:
            self.others += 1
        return True
