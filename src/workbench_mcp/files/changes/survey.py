"""Looks over all that is in something which is to be deleted or copied."""

import os
import stat
from dataclasses import dataclass, field

from workbench_mcp import system
from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.forecast import Forecast, Item
from workbench_mcp.files.changes.guards import Guards
from workbench_mcp.files.paths import shown

ENTRY_LIMIT = 500_000

_NAMED = 50
_NODE_BYTES = 200  # About what the journal spends on a name and its metadata.


@dataclass
class Survey:
    count: int = 0
    size: int = 0
    first_names: list[str] = field(default_factory=list)
    has_hard_links: bool = False
    is_erasable: bool = True
    """Not so with another user's sticky folder, which would stay in the trash for good."""
    oddity: str = ""
    """What cannot be copied. A rename does not mind."""

    @property
    def bytes_to_keep(self) -> int:
        return self.size + _NODE_BYTES * self.count

    @property
    def facts(self) -> Fields:
        return {"size": self.size, "count": self.count}

    def require_copyable(self) -> None:
        if self.oddity:
            raise _obstacle(f"{self.oddity}, of which no copy can be made")


def survey(
    call: Call,
    forecast: Forecast,
    guards: Guards,
    top: Item,
    path: str,
    *,
    leaves: bool = False,
    copy_of: str | None = None,
) -> Survey:
    """Of what `leaves` the path, or else arrives there."""
    found = Survey()
    for parts, item in forecast.walk(top):
        found.count += 1
        found.size += item.size
        if parts:
            call.progress(found.count, "items checked")
        if found.count > ENTRY_LIMIT:
            raise ToolFailure(
                f"{shown(copy_of or path)} holds more than {ENTRY_LIMIT:,} items.",
                hint="Work on its subfolders one by one.",
            )
        if copy_of:
            guards.check_copied(copy_of, path, parts, item)
        if parts and len(found.first_names) < _NAMED and guards.is_shown(path, parts):
            found.first_names.append(shown("/".join(parts)) + "/" * (item.kind == "folder"))
        if not (item.origin and (status := item.status)):
            continue
        if item.kind == "file":
            found.has_hard_links |= status.st_nlink > 1
        elif item.kind not in {"folder", "link"}:
            found.oddity = f"{shown(item.origin)} is a {item.kind}"
        elif item.kind == "folder" and leaves:
            if top.status and status.st_dev != top.status.st_dev:
                raise _obstacle(f"{shown(item.origin)} is another disk, mounted here")
            if system.is_ours(status):
                continue
            if not forecast.disk.allows(item.origin, os.W_OK):
                raise _obstacle(f"There is no permission to remove what is in {shown(item.origin)}")
            found.is_erasable &= not status.st_mode & stat.S_ISVTX
    return found


def _obstacle(cause: str) -> ToolFailure:
    return ToolFailure(
        f"{cause}, so nothing was done.",
        hint="Work on the other items one by one, or leave this to the user.",
        user_hint="Deal with that by hand first.",
    )
