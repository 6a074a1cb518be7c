"""The disk as it would be after some steps, so that all are checked before any is taken."""

import errno
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.disk import Disk, split
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.changes.tree import Node, Parts, Tree
from workbench_mcp.files.paths import DEPTH_LIMIT, explained, kind_of, shown

_HIDDEN = re.compile(r"\.workbench-[0-9a-f]{10}(-\w+)*\.tmp").fullmatch
"""A change under way builds things under such names, also in a folder that it copies."""
_FILE_TOLL = 64 * 1024  # Opening a file costs about as much as hashing this.


@dataclass(slots=True, eq=False)
class Item:
    """A file, link or folder. Whatever is not said here is as it is at its `origin`."""

    kind: str
    size: int = 0
    origin: str | None = None
    status: os.stat_result | None = None
    content: Content | None = None
    node: Node | None = None
    """The metadata of one that is on no disk."""
    children: dict[str, "Item | None"] = field(default_factory=dict)
    """Those that were looked up, put in or taken out."""

    def frozen(self) -> "Item":
        children = {name: child and child.frozen() for name, child in self.children.items()}
        return replace(self, children=children)


@dataclass(frozen=True)
class Seal:
    digest: str
    """Of names, kinds, sizes and content."""
    stamp: str
    """Of the times of those files whose content was left out."""
    budget_left: float


class Forecast:
    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self._tops: dict[str, Item | None] = {}
        self._folders: dict[str, Item] = {}

    def get(self, path: str) -> Item | None:
        if path in self.disk.tops:
            if path not in self._tops:
                self._tops[path] = self.on_disk(path)
            return self._tops[path]
        above, name = split(path)
        folder = self._folders.get(above) or self._folder(above)
        return folder and self._child(folder, name)

    def below(self, top: Item | None, names: Iterable[str]) -> Item | None:
        for name in names:
            top = self._child(top, name) if top and top.kind == "folder" else None
        return top

    def take(self, path: str) -> Item:
        item = self.get(path)
        assert item
        self.put(path, None)
        if item.kind == "folder":
            self._folders.clear()
        return item

    def put(self, path: str, item: Item | None) -> None:
        above, name = split(path)
        folder = self._folders.get(above) or self._folder(above)
        assert folder
        folder.children[name] = item

    def on_disk(self, path: str) -> Item | None:
        if not (status := self.disk.status(path)):
            return None
        kind = kind_of(status)
        return Item(kind, status.st_size if kind == "file" else 0, path, status)

    def names(self, folder: Item) -> list[str]:
        stored = self.disk.folder(folder.origin).names() if folder.origin else []
        known = folder.children
        return [name for name in {*stored, *known} if known.get(name, True) and not _HIDDEN(name)]

    def content(self, item: Item) -> Content:
        return item.content or self.disk.content(item.origin or "", item.size)

    def walk(self, item: Item, parts: Parts = ()) -> Iterator[tuple[Parts, Item]]:
        """Parents first. What it finds on the disk is not remembered."""
        yield parts, item
        if item.kind != "folder":
            return
        path = item.origin or os.sep.join(parts)
        if len(parts) >= DEPTH_LIMIT:
            raise ToolFailure(
                f"{shown(path)} is nested over {DEPTH_LIMIT} folders deep.",
                hint="Work on the deeper folders first.",
            )
        with explained(path):
            for name in sorted(self.names(item)):
                if not (child := item.children.get(name) or self.on_disk(path + os.sep + name)):
                    raise FileNotFoundError(errno.ENOENT, name)
                yield from self.walk(child, (*parts, name))

    def seal(self, top: Item, budget: float | None = None) -> Seal:
        """With a `budget`, only that many bytes are read, and unreadable files are passed over."""
        digest, stamp = hashlib.sha256(), hashlib.sha256()
        left = float("inf") if budget is None else budget
        for parts, item in self.walk(top):
            self.disk.check()
            digest.update(json.dumps([parts, item.kind, item.size, self._link(item)]).encode())
            if item.kind != "file":
                continue
            if left > 0:
                tolerated = () if budget is None else (PermissionError,)
                with explained(item.origin or ""), suppress(*tolerated):
                    for block in self.content(item).part(0, int(min(left, item.size))):
                        digest.update(block)
            if item.size > left and item.status:
                stamp.update(str(item.status.st_mtime_ns).encode())
            left = max(0, left - item.size - _FILE_TOLL)
        return Seal(digest.hexdigest(), stamp.hexdigest()[:16], left)

    def tree(self, top: Item) -> Tree:
        """With all the metadata that a faithful copy needs."""
        for parts, item in self.walk(top):
            self.disk.check()
            node = replace(item.node or self._node(item), parts=parts, size=item.size)
            yield node, self.content(item) if item.kind == "file" else ()

    def copy(self, top: Item) -> Tree:
        """A copy belongs to whoever makes it, so it must not run as anyone else."""
        for node, content in self.tree(top):
            yield replace(node, owner=None, mode=node.mode and node.mode & 0o777), content

    def _node(self, item: Item) -> Node:
        if not (item.origin and (status := item.status)):
            return Node((), item.kind)
        attributes = {}
        with explained(item.origin):
            if item.kind == "folder":
                attributes = system.read_attributes(self.disk.folder(item.origin).descriptor)
            elif item.kind == "file":
                above, name = split(item.origin)
                descriptor = self.disk.folder(above).open_descriptor(name)
                attributes = system.read_attributes(descriptor)
                os.close(descriptor)
        facts = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid), status.st_mtime_ns
        return Node((), item.kind, item.size, self._link(item), *facts, attributes)

    def _link(self, item: Item) -> str:
        if item.kind != "link" or not item.origin:
            return item.node.link if item.node else ""
        above, name = split(item.origin)
        return self.disk.folder(above).read_link(name)

    def _folder(self, path: str) -> Item | None:
        names, top = [], path
        while top not in self._folders and top not in self.disk.tops:
            top, name = split(top)
            if not name:
                return None
            names.append(name)
        item = self.below(self._folders.get(top) or self.get(top), reversed(names))
        if not item or item.kind != "folder":
            return None
        self._folders[path] = item
        return item

    def _child(self, folder: Item, name: str) -> Item | None:
        if name not in folder.children:
            origin = folder.origin and folder.origin.rstrip(os.sep) + os.sep + name
            folder.children[name] = self.on_disk(origin) if origin else None
        return folder.children[name]


def from_tree(tree: Iterator[tuple[Node, Content]]) -> Item:
    way: list[Item] = []
    for node, content in tree:
        item = Item(node.kind, node.size, content=content, node=node)
        del way[len(node.parts) :]
        if way:
            way[-1].children[node.parts[-1]] = item
        way.append(item)
    return way[0]
