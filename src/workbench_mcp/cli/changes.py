"""`workbench changes` and `workbench undo`. They need none of the host's flags."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from workbench_mcp.calls import Call, Fields
from workbench_mcp.cli.options import CALLER, ServerOptions, with_options
from workbench_mcp.cli.terminal import coloured_diff, console, inert, print_result
from workbench_mcp.errors import ToolFailure
from workbench_mcp.wording import counted

if TYPE_CHECKING:
    from rich.text import Text


@with_options
def changes(
    options: ServerOptions,
    change_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this change with its diff.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
) -> None:
    """Show what was changed through Workbench, newest first."""
    from workbench_mcp.state.history import describe

    workspace = options.terminal_workspace()
    settings, journal = workspace.settings, workspace.journal
    call = Call("list_changes", CALLER)
    history = journal.history(call)
    entries = [journal.find(call, change_id)] if change_id else list(islice(history, limit + 1))
    out = console()
    for entry in entries[:limit]:
        out.print(_line(describe(entry, settings.zone)), soft_wrap=True)
    if change_id:
        diff = journal.entries.diff(change_id) or "Its content is no longer kept."
        out.print(coloured_diff(f"\n{diff}"), soft_wrap=True)
    elif not entries or len(entries) > limit:
        note = "There are older ones; raise --limit." if entries else "No changes yet."
        console(stderr=bool(entries)).print(inert(note), style="dim")


@with_options
def undo(
    options: ServerOptions,
    change_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="By default, the newest change in force.")
    ] = None,
    and_later: Annotated[
        bool, typer.Option("--and-later", help="Also all that its caller changed after it.")
    ] = False,
) -> None:
    """Take a change back."""
    from workbench_mcp.state.entries import Status
    from workbench_mcp.state.rewind import rewind

    workspace = options.writable_workspace("undone")
    journal = workspace.journal
    call = Call("undo_change", CALLER)
    in_force = (
        entry.id
        for entry in journal.history(call)
        if entry.status == Status.UNDOABLE and not entry.undone and not entry.undoes
    )
    if not (change_id := change_id or next(in_force, None)):
        raise ToolFailure("There is nothing to undo.", "`workbench changes` shows the journal.")
    undone = journal.find(call, change_id)
    first, *more = (
        rewind(journal, call, change_id) if and_later else [journal.undo(call, change_id)]
    )
    later, flag = (
        (f" and {counted(len(more), 'later change')}", " --and-later") if more else ("", "")
    )
    print_result(
        f"Undid {undone.id} ({undone.tool} {undone.target}){later}.\n"
        f"To make it again: workbench undo {first.id}{flag}"
    )


def _line(change: Fields) -> "Text":
    from rich.text import Text

    from workbench_mcp.files.names import shown, size_text

    source = f"{shown(change['source'])} -> " if "source" in change else ""
    remarks = [size_text(change["size"]), f"by {shown(change['caller'])}"]
    remarks += [f"undoes {change['undoes']}"] if "undoes" in change else []
    state = "undone" if change["undone"] else "" if change["undoable"] else "no longer undoable"
    if "approved_by" in change:
        remarks.append(f"approved by {shown(change['approved_by'])}")
        state = f"{'posted' if change['outcome'] == 'posted' else 'outcome unknown'}, not undoable"
    return Text.assemble(
        (change["id"], "cyan"),
        (f"  {change['time'][:19].replace('T', ' ')}  ", "dim"),
        f"{change['tool']:<12}  {source}{change['target']}",
        (f"  ({', '.join(remarks)})", "dim"),
        (f"  {state}" if state else "", "yellow"),
    )
