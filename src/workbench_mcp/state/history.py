"""Journal entries as replies and the command line show them."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from itertools import islice
from typing import Any

from workbench_mcp.calls import PAGE_LIMIT, compact_json
from workbench_mcp.state.entries import Entry, Status


def describe(entry: Entry, zone: tzinfo) -> dict[str, Any]:
    fields = {
        "id": entry.id,
        "time": datetime.fromtimestamp(entry.time, zone).isoformat(timespec="seconds"),
        "tool": entry.tool,
        "target": entry.target,
        "size": entry.size,
        "caller": entry.caller,
        "undone": entry.undone,
        "undoable": entry.status == Status.UNDOABLE and not entry.undone,
    }
    details = {name: entry.plan.get(name) for name in ("source", "approved_by", "outcome")}
    details["undoes"] = entry.undoes
    return fields | {name: value for name, value in details.items() if value}


def page_of_changes(
    entries: Iterable[Entry], offset: int, limit: int, zone: tzinfo
) -> dict[str, Any]:
    changes: list[dict[str, Any]] = []
    room = PAGE_LIMIT
    for entry in islice(entries, offset, None):
        fields = describe(entry, zone)
        room -= len(compact_json(fields)) + 1
        if changes and (room < 0 or len(changes) == limit):
            return {"changes": changes, "truncated": True, "next_offset": offset + len(changes)}
        changes.append(fields)
    return {"changes": changes, "truncated": False}
