"""The two journal tools, which come with any toolset that makes changes."""

from itertools import islice, tee

from workbench_mcp.calls import UNTRUSTED_KEY, Call, Reply
from workbench_mcp.toolset import Offset, Positive, Toolset
from workbench_mcp.web.callers import Guard

toolset = Toolset()


@toolset.read
def list_changes(
    call: Call,
    path: str | None = None,
    limit: Positive = 20,
    offset: Offset = 0,
) -> Reply:
    """List changes made through Workbench, newest first, optionally at or below a path."""
    from workbench_mcp.control.history import page_of_changes
    from workbench_mcp.files.changes.restorer import concerns

    entries = call.workspace.journal.history(call)
    if path:
        if not (guard := Guard(["files"])).admits():  # Its errors would tell of the files.
            raise guard.refusal("path")
        with call.workspace.sandbox.locate(path) as place:
            entries = (entry for entry in entries if concerns(entry, place.path))
    entries, again = tee(entries)
    page = page_of_changes(entries, offset, limit, call.workspace.settings.zone)
    # A target may be the title of somebody else's event.
    listed = islice(again, offset, offset + len(page["changes"]))
    call.untrusted |= any(entry.plan.get(UNTRUSTED_KEY) for entry in listed)
    return page


@toolset.change
def undo_change(call: Call, change_id: str, and_later: bool = False) -> Reply:
    """Take a change back exactly, unless its target has changed since. and_later: also all
    that its caller changed after it. Can be undone."""
    from workbench_mcp.control.rewind import rewind

    journal = call.workspace.journal
    undos = rewind(journal, call, change_id) if and_later else [journal.undo(call, change_id)]
    reply = {"undid": change_id, "target": undos[-1].target, "change_id": undos[-1].id}
    if not and_later:
        return reply
    again = f"To make them all again, undo {undos[0].id} with and_later."
    return {**reply, "change_ids": [undo.id for undo in undos], "note": again}
