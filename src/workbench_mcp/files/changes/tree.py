"""A file, link or whole folder as a stream of nodes, which can be kept or rebuilt."""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from workbench_mcp import system
from workbench_mcp.files.changes.streams import Content
from workbench_mcp.files.paths import kind_of
from workbench_mcp.files.sandbox import Folder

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
"""Parents first."""


def pack(tree: Tree) -> Iterator[bytes]:
    """The journal's form: for each node a length, that much JSON, then the content."""
    for node, content in tree:
        header = json.dumps(vars(node)).encode()
        yield len(header).to_bytes(4) + header
        yield from content


def unpack(kept: Content) -> Iterator[tuple[Node, Content]]:
    at = 0
    while length := int.from_bytes(bytes(kept.part(at, 4))):
        header = json.loads(bytes(kept.part(at + 4, length)))
        owner = header["owner"] and tuple(header["owner"])
        node = Node(**header | {"parts": tuple(header["parts"]), "owner": owner})
        yield node, kept.part(at + 4 + length, node.size)
        at += 4 + length + node.size


def write_tree(top: Folder, top_name: str, tree: Tree, *, sync: bool = True) -> None:
    """Without `sync`, the caller has to sync the whole disk."""
    opened: list[tuple[Folder, Node]] = []

    def leave(depth: int) -> None:
        # A folder's own mode and time are set last: it may be read-only.
        while len(opened) > depth:
            folder, node = opened.pop()
            with folder:
                if sync:
                    folder.sync()
                _set_metadata(folder.descriptor, folder.path, node)

    try:
        for node, content in tree:
            leave(len(node.parts))
            folder, name = (opened[-1][0], node.parts[-1]) if opened else (top, top_name)
            if node.kind == "folder":
                folder.make_folder(
                    name, 0o777 if node.mode is None else system.UNFINISHED_FOLDER_MODE
                )
                opened.append((folder.child(name), node))
            elif node.kind == "link":
                folder.make_link(name, node.link, node.owner, node.modified_ns)
            else:
                with folder.create_file(name, 0o666 if node.mode is None else 0o600) as file:
                    file.writelines(content)
                    file.flush()
                    _set_metadata(file.fileno(), folder.path_of(name), node)
                    if sync:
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
