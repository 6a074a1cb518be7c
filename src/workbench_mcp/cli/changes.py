"""The user's say: `workbench changes`, `undo`, `forget`, `approvals`, `approve` and `reject`."""

import getpass
import sys
from dataclasses import replace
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
from workbench_mcp.clock import read_moment
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.text import compact_json, counted, one_line, shorten

if TYPE_CHECKING:
    from rich.text import Text

    from workbench_mcp.control.controller import Control
    from workbench_mcp.workspace import Workspace

ApprovalId = Annotated[str, typer.Argument(metavar="ID", help="See `workbench approvals`.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask.")]

_FORGOTTEN_SHOWN = 20
_SUMMARY_LIMIT = 70


# `workbench changes`, `undo` and `forget`. They need none of the host's flags.


@with_options
def changes(
    options: ServerOptions,
    change_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Show this change with its diff.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="A date, a time, or today.")
    ] = None,
) -> None:
    """Show what was changed through Workbench, newest first."""
    control = _control(options.terminal_workspace())
    history, call, out = control.history, Call("list_changes", CALLER), console()
    if change_id:
        change = history.whole(call, change_id)
        out.print(_line(change), soft_wrap=True)
        out.print(
            coloured_diff(f"\n{change['diff'] or 'Its content is not kept.'}"), soft_wrap=True
        )
        if "summary" in change:
            lines = (
                f"{step['action']} {step['path']}{' to ' * ('to' in step)}{step.get('to', '')}"
                for step in change["steps"]
            )
            print_result(inert("\n".join(["", "All its steps:", *lines])))
        return
    earliest = read_moment("--since", since, options.settings().zone) if since else None
    entries = list(islice(history.newest_first(call, since=earliest), limit + 1))
    for entry in entries[:limit]:
        out.print(_line(history.describe(entry)), soft_wrap=True)
    if not entries or len(entries) > limit:
        none = "No changes since then." if since else "No changes yet."
        note = "There are older ones; raise --limit." if entries else none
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
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what it would do.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask if others will see it.")] = False,
) -> None:
    """Take a change back."""
    control = _control(options.writable_workspace("undone"))
    history, call = control.history, Call("undo_change", CALLER)
    undone = history.find(call, change_id) if change_id else history.newest_in_force(call)
    plan_undo = history.plan_undo_and_later if and_later else history.plan_undo
    reply = control.run_for_user(
        call,
        lambda call: replace(plan_undo(call, undone.id), dry_run=dry_run),
        lambda text: _confirm(text, "Undo it?", "nothing was undone", "It stands.", yes=yes),
    )
    if dry_run:
        console().print(coloured_diff(reply["diff"]), soft_wrap=True)
        print_result("Nothing was undone: this was a dry run.")
        return
    first, *more = reply.get("change_ids", [reply["change_id"]])
    later, flag = (
        (f" and {counted(len(more), 'later change')}", " --and-later") if more else ("", "")
    )
    lines = [f"Undid {undone.id} ({undone.tool} {undone.target}){later}.", reply["summary"]]
    lines += [reply["note"]] if "note" in reply and "change_ids" not in reply else []
    print_result("\n".join([*lines, f"To make it again: workbench undo {first}{flag}"]))


@with_options
def forget(
    options: ServerOptions,
    change_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    older_than: Annotated[
        float | None, typer.Option(min=0, metavar="DAYS", help="All changes older than this.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Erase what the journal keeps of changes. They can then no longer be undone."""
    if (change_id is None) == (older_than is None):
        raise SettingsError("Give either a change's ID or --older-than DAYS.")
    control = _control(options.writable_workspace("forgotten"))
    history, call = control.history, Call("forget", CALLER)
    if change_id is not None:
        entries = control.retention.family_of(history.find(call, change_id))
    else:
        entries = control.retention.older_than(older_than or 0)
    if not entries:
        control.clear_caches()
        print_result("No change is that old.")
        return
    lines = [_line(history.describe(entry)).plain for entry in entries[-_FORGOTTEN_SHOWN:]]
    lines += [f"and {len(entries) - len(lines):,} older"] if len(entries) > len(lines) else []
    these = counted(len(entries), "change")
    question = f"Erase {these} for good, with any deleted files kept for an undo?"
    _confirm("\n".join(lines), question, "nothing was erased", "It is all still kept.", yes=yes)
    related = history.related(call, entries[0]) if change_id else []
    control.forget(call, entries)
    print_result(f"Erased {these}.")
    if others := " ".join(entry.id for entry in related[:_FORGOTTEN_SHOWN]):
        print_result(f"Other changes to the same place may hold its text too: {others}")


def _control(workspace: "Workspace") -> "Control":
    workspace.control.catch_up()
    return workspace.control


def _line(change: Fields) -> "Text":
    from rich.text import Text

    from workbench_mcp.files.paths import shown, size_text

    source = f"{shown(change['source'])} -> " if "source" in change else ""
    remarks = [
        change.get("summary", "").rstrip(".") or size_text(change["size"]),
        f"by {shown(change['caller'])}",
    ]
    remarks += [f"undoes {change['undoes']}"] if "undoes" in change else []
    state = "undone" if change["undone"] else "" if change["undoable"] else "no longer undoable"
    if "approved_by" in change:
        remarks.append(f"approved by {shown(change['approved_by'])}")
    if "outcome" in change:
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
    """List the posts, changes and tasks that wait for your yes."""
    workspace = options.terminal_workspace()
    waiting = with_tasks(workspace).waiting()
    for each in waiting:
        when = datetime.fromtimestamp(each.time, workspace.settings.zone)
        summary = shorten(one_line(each.gist), _SUMMARY_LIMIT)
        heading = f"{each.id}  {when:%Y-%m-%d %H:%M}  {each.origin}".replace("\n", " ")
        print_result(inert(f"{heading}\n    {summary}"))
    if not waiting:
        print_result("Nothing is waiting.")


@with_options
def approve(
    options: ServerOptions,
    approval_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="See `workbench approvals`.")
    ],
    yes: Yes = False,
) -> None:
    """Show posts, changes or tasks' questions. If you say yes, they go ahead in that order."""
    control = with_tasks(options.writable_workspace("approved"))
    *earlier, last = queue = list(map(control.question, dict.fromkeys(approval_ids)))
    for waiting in earlier:
        console(stderr=True).print(draft_panel(waiting.text))
    what = f"all {len(queue)}" if earlier else "it"
    if all(waiting.is_post for waiting in queue):
        question, if_not, still = f"Post {what}?", "nothing was posted", "The draft still waits."
    else:
        question, if_not, still = f"Allow {what}?", "nothing was done", "It still waits."
    _confirm(last.text, question, if_not, "They still wait." if earlier else still, yes=yes)
    while queue:
        waiting = queue.pop(0)
        try:
            reply = control.decide(
                Call("approve", CALLER), waiting.id, approver("approve"), allow=True
            )
        except KeyboardInterrupt:
            if waiting.is_post:
                hint = "Look for it before you post it again."
                print_error("Stopped, but it may have been posted.", hint)
            raise
        except ToolFailure as failure:
            if not earlier:
                raise
            # A later one may rest on this, as closing an issue does on the comment that says why.
            rest = f" Still waiting: {' '.join(each.id for each in queue)}" if queue else ""
            raise failure.reworded(f"Stopped at {waiting.id}. {failure}{rest}") from None
        if waiting.is_post and sys.stdout.isatty():
            url = (reply.get("comment") or reply.get("issue") or {}).get("url") or ""
            print_result(f"Posted {waiting.id}: {url}\n{reply.get('note', '')}")
        else:
            print_result(compact_json({"ok": True, **reply}))


@with_options
def reject(options: ServerOptions, approval_id: ApprovalId) -> None:
    """Drop a post or a change, or say no to a task."""
    control = with_tasks(options.terminal_workspace())
    is_post = control.question(approval_id).is_post
    control.decide(Call("reject", CALLER), approval_id, approver("reject"), allow=False)
    if is_post:
        print(f"Dropped {approval_id}. Nothing was posted.")
    else:
        print(f"Declined {approval_id}. That call does not run.")


def with_tasks(workspace: "Workspace") -> "Control":
    from workbench_mcp.a2a.questions import TaskQueue

    workspace.control.queues.append(TaskQueue(workspace.database))
    return workspace.control


def _confirm(text: str, question: str, if_not: str, hint: str, *, yes: bool) -> None:
    console(stderr=True).print(draft_panel(text))
    if not yes:
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if (answer := sys.stdin.readline()).strip().lower() not in {"y", "yes"}:
            cause = "You did not say yes" if answer else "Nobody is here to answer"
            print_error(f"{cause}, so {if_not}.", hint)
            raise typer.Exit(1 if answer else 3)


def approver(command: str) -> str:
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        name = "the user"
    return f"{name}, with `workbench {command}`"
