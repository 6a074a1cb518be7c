"""`workbench approvals`, `approve` and `reject`: the user's say on drafts, and on A2A tasks."""

import getpass
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from workbench_mcp.calls import compact_json
from workbench_mcp.cli.options import ServerOptions, with_options
from workbench_mcp.cli.terminal import console, draft_panel, inert, print_error, print_result
from workbench_mcp.errors import ToolFailure

if TYPE_CHECKING:
    from workbench_mcp.server.workspace import Workspace
    from workbench_mcp.state.tasks.records import Task

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="See `workbench approvals`.")]

_SUMMARY_LIMIT = 70


@with_options
def approvals(options: ServerOptions) -> None:
    """List the drafts and A2A tasks that wait for your yes."""
    from workbench_mcp.state.tasks.lookup import TaskLookup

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
        words = " ".join(text.split())
        summary = words if len(words) <= _SUMMARY_LIMIT else f"{words[:_SUMMARY_LIMIT]}…"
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
    from workbench_mcp.state.tasks.lookup import TaskLookup
    from workbench_mcp.state.tasks.records import APPROVAL_PREFIX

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
    from workbench_mcp.state.tasks.lifecycle import TaskLifecycle
    from workbench_mcp.state.tasks.records import Verdict

    TaskLifecycle(workspace.database).answer(task.id, approval_id, Verdict(allow, _approver()))


def _origin(task: "Task") -> str:
    return f"task {task.id}  (from {task.order.caller})"


def _approver() -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = "the user"
    return f"{name}, with `workbench approve`"
