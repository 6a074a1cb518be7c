"""Looks over everything that a change would touch, and refuses before anything is done."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench_mcp import system
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes import tree
from workbench_mcp.files.changes.tree import Parts
from workbench_mcp.files.paths import folded, is_within, kind_of, shown, size_text
from workbench_mcp.files.sandbox import Folder, Place, Sandbox

ENTRY_LIMIT = 500_000

_NAMED = 50
_NODE_BYTES = 200  # About what the journal spends on a name and its metadata.


@dataclass
class Survey:
    count: int = 0
    size: int = 0
    first_names: list[str] = field(default_factory=list)
    signature: str = ""
    obstacle: str = ""
    """Why it could be neither copied nor kept. A plain rename does not mind."""

    @property
    def bytes_to_keep(self) -> int:
        return self.size + _NODE_BYTES * (self.count - 1)

    def add(self, parts: Parts, kind: str, size: int) -> None:
        self.count += 1
        self.size += size
        if parts and len(self.first_names) < _NAMED:
            self.first_names.append(shown("/".join(parts)) + ("/" if kind == "folder" else ""))

    def describe(self, action: str, mark: str) -> Iterator[str]:
        inside = f"{self.count - 1:,} items, " if self.count > 1 else ""
        yield f"{action} ({inside}{size_text(self.size)})"
        yield from (mark + name for name in self.first_names)
        if more := self.count - 1 - len(self.first_names):
            yield f"[and {more:,} more]"

    def require_no_obstacle(self) -> None:
        if self.obstacle:
            raise ToolFailure(
                f"{self.obstacle}, so nothing was done.",
                hint="Work on the other items one by one, or leave this to the user.",
            )


def survey(
    sandbox: Sandbox, call: Call, source: Place, *, leaves: bool, arrives_at: str | None = None
) -> Survey:
    """`leaves` says that the source will be gone, `arrives_at` where its like will appear."""
    if leaves and any(is_within(folded(root.path), folded(source.path)) for root in sandbox.roots):
        raise ToolFailure(
            f"{shown(source.path)} is a root, or holds one, so it must stay where it is.",
            hint="Work on the items inside it.",
        )
    found, signature = Survey(), hashlib.sha256()
    device = source.status.st_dev if source.status else None
    for folder, name, parts, status in tree.walk(source.folder, source.name):
        kind, path = kind_of(status), folder.path_of(name)
        if parts and sandbox.deny.may_guard(name):
            sandbox.check(path, write=leaves)
        if arrives_at:
            check_arrival(sandbox, arrives_at, parts, kind)
        found.add(parts, kind, status.st_size if kind == "file" else 0)
        signature.update(_facts(parts, status))
        call.progress(found.count, "items checked")
        if found.count > ENTRY_LIMIT:
            raise ToolFailure(
                f"{shown(source.path)} holds more than {ENTRY_LIMIT:,} items.",
                hint="Work on its subfolders one by one.",
            )
        if kind not in {"file", "folder", "link"}:
            found.obstacle = f"{shown(path)} is a {kind}, of which no copy can be made"
        elif kind == "folder" and leaves and status.st_dev != device:
            found.obstacle = f"{shown(path)} is another disk, mounted here"
        elif (
            kind == "folder"
            and leaves
            and not (system.is_ours(status) or folder.allows(name, os.W_OK))
        ):
            found.obstacle = f"There is no permission to remove what is in {shown(path)}"
    found.signature = signature.hexdigest()
    return found


def check_arrival(sandbox: Sandbox, top: str, parts: Parts, kind: str) -> None:
    if parts and sandbox.deny.may_guard(parts[-1]):
        sandbox.check(os.path.join(top, *parts), write=True)
    if kind == "link" and sandbox.deny.forbids_link(path := os.path.join(top, *parts)):
        raise ToolFailure(
            f"A link at {shown(path)} would lead round the deny list.",
            hint="Choose another name, or leave this to the user.",
        )


def signature_of(folder: Folder, name: str) -> str:
    """Equals `Survey.signature` as long as nothing in the tree has been touched."""
    signature = hashlib.sha256()
    for _, _, parts, status in tree.walk(folder, name):
        signature.update(_facts(parts, status))
    return signature.hexdigest()


def _facts(parts: Parts, status: os.stat_result) -> bytes:
    # Not the change time, nor a folder's own times: a rename may move those.
    content = () if kind_of(status) == "folder" else (status.st_size, status.st_mtime_ns)
    return ascii((parts, status.st_ino, content)).encode()
