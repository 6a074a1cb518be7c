"""`workbench approvals`, `approve` and `reject`: the user's say on what a model wants to post."""

import getpass
import sys
from datetime import datetime
from typing import Annotated

import typer

from workbench_mcp.calls import compact_json
from workbench_mcp.cli.options import ServerOptions, with_options
from workbench_mcp.errors import ToolFailure

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="See `workbench approvals`.")]

_SUMMARY_LIMIT = 70


@with_options
def approvals(options: ServerOptions) -> None:
    """List the drafts that wait for your yes."""
    from workbench_mcp.cli.terminal import inert, print_result

    workspace = options.terminal_workspace()
    waiting = workspace.outbox.approvals.waiting()
    for each in waiting:
        when = datetime.fromtimestamp(each.time, workspace.settings.zone)
        words = " ".join(each.proposal.text.partition("\n")[2].split())
        summary = words if len(words) <= _SUMMARY_LIMIT else f"{words[:_SUMMARY_LIMIT]}…"
        caller = " ".join(each.caller.split())
        print_result(
            inert(
                f"{each.id}  {when:%Y-%m-%d %H:%M}  {each.tool}  "
                f"{each.proposal.target}  (from {caller})\n    {summary}"
            )
        )
    if not waiting:
        print_result("Nothing is waiting.")


@with_options
def approve(
    options: ServerOptions,
    approval_id: ApprovalId,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Show a draft, and post it if you say yes."""
    from workbench_mcp.cli.terminal import console, draft_panel, print_error, print_result

    workspace = options.terminal_workspace()
    if workspace.settings.read_only:
        raise ToolFailure("Nothing can be posted in read-only mode.", "Leave out --read-only.")
    approval = workspace.outbox.approvals.find(approval_id)
    console(stderr=True).print(draft_panel(approval.proposal.text))
    if not yes:
        print("Post it? [y/N] ", end="", file=sys.stderr, flush=True)
        if (answer := sys.stdin.readline()).strip().lower() not in {"y", "yes"}:
            cause = "You did not say yes" if answer else "Nobody is here to answer"
            print_error(f"{cause}, so nothing was posted.", "The draft still waits.")
            raise typer.Exit(1 if answer else 3)
    try:
        reply = workspace.outbox.release(approval, f"{_user_name()}, with `workbench approve`")
    except KeyboardInterrupt:
        print_error(
            "Stopped, but it may have been posted.", "Look for it before you post it again."
        )
        raise
    print_result(compact_json({"ok": True, **reply}))


@with_options
def reject(options: ServerOptions, approval_id: ApprovalId) -> None:
    """Drop a draft."""
    waiting = options.terminal_workspace().outbox.approvals
    waiting.reject(waiting.find(approval_id).id)
    print(f"Dropped {approval_id}. Nothing was posted.")


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "the user"
