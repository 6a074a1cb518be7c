"""A file, link or whole folder as a stream of nodes, which can be kept, compared or rebuilt."""

import errno
import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.streams import BlockReader, blocks_of
from workbench_mcp.files.paths import explained, kind_of, shown
from workbench_mcp.files.sandbox import Folder

DEPTH_LIMIT = 100

Parts = tuple[str, ...]


@dataclass(frozen=True)
class Node:
    parts: Parts
    """The way from the top of the tree; empty for the top itself."""
    kind: str
    size: int = 0
    link: str = ""
    mode: int | None = None
    """None gives a new file the user's default."""
    owner: tuple[int, int] | None = None
    modified_ns: int | None = None
    attributes: dict[str, str] = field(default_factory=dict)


Tree = Iterable[tuple[Node, Iterable[bytes]]]
"""Parents first. A node's content must be read before the next node is asked for."""


def walk(
    folder: Folder, name: str, parts: Parts = ()
) -> Iterator[tuple[Folder, str, Parts, os.stat_result]]:
    with explained(folder.path_of(name)):
        if (status := folder.status(name)) is None:
            raise FileNotFoundError(errno.ENOENT, name)
        yield folder, name, parts, status
        if kind_of(status) != "folder":
            return
        if len(parts) >= DEPTH_LIMIT:
            raise ToolFailure(
                f"{shown(folder.path_of(name))} is nested over {DEPTH_LIMIT} folders deep.",
                hint="Work on the deeper folders first.",
            )
        with folder.child(name) as inner:
            for child in sorted(inner.names()):
                yield from walk(inner, child, (*parts, child))


def read_tree(
    top: Folder, top_name: str, check: Callable[[], None], *, lenient: bool = False
) -> Tree:
    """`lenient` gives a file that may not be read without its content."""
    for folder, name, parts, status in walk(top, top_name):
        check()
        kind = kind_of(status)
        facts = (stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid), status.st_mtime_ns)
        with explained(folder.path_of(name)):
            if kind == "file" and lenient and not folder.allows(name, os.R_OK):
                yield Node(parts, kind, status.st_size), ()
            elif kind == "file":
                with folder.open_file(name) as file:
                    attributes = system.read_attributes(file.fileno())
                    node = Node(parts, kind, status.st_size, "", *facts, attributes)
                    yield node, _checked(blocks_of(file, 0, status.st_size), check)
            elif kind == "folder":
                with folder.child(name) as inner:
                    attributes = system.read_attributes(inner.descriptor)
                yield Node(parts, kind, 0, "", *facts, attributes), ()
            else:
                target = folder.read_link(name) if kind == "link" else ""
                yield Node(parts, kind, 0, target, *facts), ()


class Digest:
    """Of names, kinds and content. Past `budget` bytes, of files' sizes in place of content."""

    def __init__(self, budget: float = float("inf")) -> None:
        self._hash = hashlib.sha256()
        self._budget = budget

    def of(self, tree: Tree) -> str:
        for _, content in self.watching(tree):
            for _ in content:
                if self._budget <= 0:
                    break
        return self.value

    def watching(self, tree: Tree) -> Tree:
        for node, content in tree:
            self._hash.update(json.dumps([node.parts, node.kind, node.size, node.link]).encode())
            yield node, self._hashed(content) if self._budget > 0 else ()

    @property
    def value(self) -> str:
        return self._hash.hexdigest()

    def _hashed(self, content: Iterable[bytes]) -> Iterator[bytes]:
        for block in content:
            self._hash.update(block)
            self._budget -= len(block)
            yield block


def pack(tree: Tree) -> Iterator[bytes]:
    """The journal's form: for each node a length, that much JSON, then the content."""
    for node, content in tree:
        header = json.dumps(vars(node)).encode()
        yield len(header).to_bytes(4) + header
        yield from content


def unpack(blocks: Iterable[bytes]) -> Tree:
    reader = BlockReader(blocks)
    while length := int.from_bytes(reader.read(4)):
        header = json.loads(reader.read(length))
        owner = header["owner"] and tuple(header["owner"])
        node = Node(**header | {"parts": tuple(header["parts"]), "owner": owner})
        content = reader.take(node.size)
        yield node, content
        for _ in content:  # Whatever the consumer left unread.
            pass


def write_tree(top: Folder, top_name: str, tree: Tree) -> None:
    opened: list[tuple[Folder, Node]] = []

    def leave(depth: int) -> None:
        # A folder's own mode and time are set last: it may be read-only.
        while len(opened) > depth:
            folder, node = opened.pop()
            with folder:
                folder.sync()
                _set_metadata(folder.descriptor, folder.path, node)

    try:
        for node, content in tree:
            leave(len(node.parts))
            folder, name = (opened[-1][0], node.parts[-1]) if opened else (top, top_name)
            if node.kind == "folder":
                folder.make_folder(name, 0o700)
                opened.append((folder.child(name), node))
            elif node.kind == "link":
                folder.make_link(name, node.link, node.owner, node.modified_ns)
            else:
                with folder.create_file(name, 0o666 if node.mode is None else 0o600) as file:
                    file.writelines(content)
                    file.flush()
                    _set_metadata(file.fileno(), folder.path_of(name), node)
                    os.fsync(file.fileno())
        leave(0)
    finally:
        for folder, _ in opened:
            folder.close()


def remove_tree(folder: Folder, name: str) -> None:
    """As much of it as the system allows. It is out of sight by now, so its change stands."""
    with suppress(OSError):
        if (status := folder.status(name)) is None:
            return
        if kind_of(status) != "folder":
            folder.remove_file(name)
            return
        with folder.child(name) as inner:
            if not status.st_mode & stat.S_IWUSR:
                os.chmod(inner.path if inner.descriptor is None else inner.descriptor, 0o700)
            for child in inner.names():
                remove_tree(inner, child)
        folder.remove_empty_folder(name)


def _set_metadata(descriptor: int | None, path: str, node: Node) -> None:
    if node.mode is not None:
        system.set_metadata(
            descriptor,
            path,
            mode=node.mode,
            owner=node.owner,
            attributes=node.attributes,
            modified_ns=node.modified_ns,
        )


def _checked(blocks: Iterable[bytes], check: Callable[[], None]) -> Iterator[bytes]:
    for block in blocks:
        check()
        yield block
