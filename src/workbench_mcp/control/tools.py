"""The two journal tools, which come with any toolset that makes changes."""

from dataclasses import replace

from workbench_mcp.calls import Call, Reply
from workbench_mcp.clock import read_moment
from workbench_mcp.control.plans import Plan
from workbench_mcp.errors import ToolFailure
from workbench_mcp.toolset import Offset, Positive, Toolset

toolset = Toolset()


@toolset.read
def list_changes(
    call: Call,
    path: str | None = None,
    since: str | None = None,
    change_id: str | None = None,
    limit: Positive = 20,
    offset: Offset = 0,
) -> Reply:
    """List Workbench's changes, newest first. since: a date, a time or "today". change_id: one,
    with its steps and diff."""
    workspace = call.workspace
    workspace.control.catch_up()
    history = workspace.control.history
    if change_id:
        return history.page_of_steps(call, change_id, offset, limit)
    if path:
        if not call.rights.may_read("files"):  # Its errors would tell of the files.
            raise ToolFailure(
                "path needs the scope files:read.", "Only the server's operator can grant it."
            )
        with workspace.sandbox.locate(path) as place:
            path = place.path
    earliest = read_moment("since", since, workspace.settings.zone) if since else None
    return history.page(call, history.newest_first(call, path, earliest), offset, limit)


@toolset.change
def undo_change(call: Call, change_id: str, and_later: bool = False, dry_run: bool = False) -> Plan:
    """Take a change back, unless later work overlaps it. and_later: also all that its caller
    changed after it. Can be undone."""
    history = call.workspace.control.history
    plan_undo = history.plan_undo_and_later if and_later else history.plan_undo
    return replace(plan_undo(call, change_id), dry_run=dry_run)
