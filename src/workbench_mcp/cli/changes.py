"""The user's say: `workbench changes`, `undo`, `approvals`, `approve` and `reject`."""

import getpass
import sys
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from workbench_mcp.calls import Call, Fields
from workbench_mcp.cli.options import CALLER, ServerOptions, with_options
from workbench_mcp.cli.terminal import (
    coloured_diff,
    console,
    draft_panel,
    inert,
    print_error,
    print_result,
)
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import compact_json, counted, one_line, shorten

if TYPE_CHECKING:
    from rich.text import Text

    from workbench_mcp.a2a.tasks import Task
    from workbench_mcp.workspace import Workspace

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="See `workbench approvals`.")]

_SUMMARY_LIMIT = 70


# `workbench changes` and `workbench undo`. They need none of the host's flags.


@with_options
def changes(
    options: ServerOptions,
    change_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this change with its diff.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
) -> None:
    """Show what was changed through Workbench, newest first."""
    from workbench_mcp.control.history import describe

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
    from workbench_mcp.control.entries import Status
    from workbench_mcp.control.rewind import rewind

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

    from workbench_mcp.files.paths import shown, size_text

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


# `workbench approvals`, `approve` and `reject`: the user's say on drafts, and on A2A tasks.


@with_options
def approvals(options: ServerOptions) -> None:
    """List the drafts and A2A tasks that wait for your yes."""
    from workbench_mcp.a2a.tasks import TaskLookup

    workspace = options.terminal_workspace()
    waiting = [
        (
            draft.time,
            draft.id,
            f"{draft.tool}  {draft.proposal.target}  (from {draft.caller})",
            draft.proposal.text.partition("\n")[2],
        )
        for draft in workspace.outbox.approvals.waiting()
    ]
    waiting += [
        (task.last.time / 1e6, task.question.approval_id, _origin(task), task.question.text)
        for task in TaskLookup(workspace.database).waiting()
        if task.question
    ]
    for time, approval_id, origin, text in sorted(waiting):
        when = datetime.fromtimestamp(time, workspace.settings.zone)
        summary = shorten(one_line(text), _SUMMARY_LIMIT)
        heading = f"{approval_id}  {when:%Y-%m-%d %H:%M}  {origin}".replace("\n", " ")
        print_result(inert(f"{heading}\n    {summary}"))
    if not waiting:
        print_result("Nothing is waiting.")


@with_options
def approve(
    options: ServerOptions,
    approval_id: ApprovalId,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Show a draft or a task's question. If you say yes, it is posted or the task goes on."""
    workspace = options.writable_workspace("approved")
    if (task := _waiting_task(workspace, approval_id)) and task.question:
        text = f"{_origin(task)}\n\n{task.question.text}"
        _confirm(text, "Allow it?", "nothing was done", "The task still waits.", yes=yes)
        _decide(workspace, task, approval_id, allow=True)
        print_result(compact_json({"ok": True, "task": task.id}))
        return
    approval = workspace.outbox.approvals.find(approval_id)
    text = approval.proposal.text
    _confirm(text, "Post it?", "nothing was posted", "The draft still waits.", yes=yes)
    try:
        reply = workspace.outbox.release(approval, _approver())
    except KeyboardInterrupt:
        print_error(
            "Stopped, but it may have been posted.", "Look for it before you post it again."
        )
        raise
    print_result(compact_json({"ok": True, **reply}))


@with_options
def reject(options: ServerOptions, approval_id: ApprovalId) -> None:
    """Drop a draft, or say no to a task."""
    workspace = options.terminal_workspace()
    if task := _waiting_task(workspace, approval_id):
        _decide(workspace, task, approval_id, allow=False)
        print(f"Declined {approval_id}. The task goes on without that call.")
        return
    waiting = workspace.outbox.approvals
    waiting.reject(waiting.find(approval_id).id)
    print(f"Dropped {approval_id}. Nothing was posted.")


def _confirm(text: str, question: str, if_not: str, hint: str, *, yes: bool) -> None:
    console(stderr=True).print(draft_panel(text))
    if not yes:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if (answer := sys.stdin.readline()).strip().lower() not in {"y", "yes"}:
            cause = "You did not say yes" if answer else "Nobody is here to answer"
            print_error(f"{cause}, so {if_not}.", hint)
            raise typer.Exit(1 if answer else 3)


def _waiting_task(workspace: "Workspace", approval_id: str) -> "Task | None":
    """None if the id is not a task's."""
    from workbench_mcp.a2a.tasks import APPROVAL_PREFIX, TaskLookup

    if not approval_id.startswith(APPROVAL_PREFIX):
        return None
    if found := TaskLookup(workspace.database).waiting(approval_id):
        return found[0]
    raise ToolFailure(
        f"No task waits for {approval_id!r}. It may have been answered, or its task has ended.",
        hint="`workbench approvals` shows what waits.",
    )


def _decide(workspace: "Workspace", task: "Task", approval_id: str, *, allow: bool) -> None:
    """Only recorded here. The task makes the call, with its own server's folders and tokens."""
    from workbench_mcp.a2a.tasks import ApprovalAnswer, TaskLifecycle

    TaskLifecycle(workspace.database).answer(
        task.id, approval_id, ApprovalAnswer(allow, _approver())
    )


def _origin(task: "Task") -> str:
    return f"task {task.id}  (from {task.submission.caller})"


def _approver() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = "the user"
    return f"{name}, with `workbench approve`"
