"""Journal entries as replies and the command line show them."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from itertools import islice

from workbench_mcp.calls import PAGE_LIMIT, Fields, continuation
from workbench_mcp.control.entries import Entry, Status
from workbench_mcp.text import fill_page


def describe(entry: Entry, zone: tzinfo) -> Fields:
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


def page_of_changes(entries: Iterable[Entry], offset: int, limit: int, zone: tzinfo) -> Fields:
    described = (describe(entry, zone) for entry in islice(entries, offset, None))
    changes, more = fill_page(described, PAGE_LIMIT, limit)
    return {"changes": changes, **continuation(more, offset + len(changes))}
