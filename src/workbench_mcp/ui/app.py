"""What the MCP App can ask for. Each request brings a ticket, and acts with its caller's rights."""

from collections.abc import Mapping
from typing import Any, Literal

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.approvals import HOURS_VALID, Approval
from workbench_mcp.control.outbox import link_in
from workbench_mcp.control.plans import Post
from workbench_mcp.control.tools import undo_change
from workbench_mcp.diff import capped
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import json_size
from workbench_mcp.ui import review
from workbench_mcp.ui.tickets import Subject, Tickets
from workbench_mcp.web.callers import current_caller

Decision = Literal["approve", "reject", "undo"]

_VIEW_BYTES = 900_000  # Claude Desktop refuses a result over 1 MB.
_DIFF_BYTES = 300_000
_STEPS = 1_000


def opening(call: Call, reply: Mapping[str, Any]) -> Fields:
    """What the view is first given, to go with a changing tool's reply."""
    if "approval_id" in reply:
        return {"ticket": _ticket(call, Subject("draft", reply["approval_id"]))}
    if not reply["ok"]:
        return {"error": reply["error"]}
    if "change_id" in reply:
        return {"ticket": _ticket(call, Subject("change", reply["change_id"]))}
    if reply.get("dry_run"):
        return {"dry_run": reply["diff"]}
    return {"link": link_in(reply), "summary": reply.get("summary"), "note": reply.get("note")}


def show(call: Call, ticket: str, preview: bool) -> Fields:
    subject = _subject(call, ticket)
    if subject.kind == "change":
        view = review.preview_reversal if preview else review.change
        return {"change": _fitted(view(call, subject.id))}
    if subject.id not in {each.id for each in call.workspace.control.outbox.approvals.waiting()}:
        return {"is_closed": True}
    item = review.waiting_item(call, call.workspace.control.question(subject.id))
    if json_size(item) > _VIEW_BYTES:  # A yes is to all of it, so it is not cut.
        raise ToolFailure(
            "This waits for your yes, but is too long to show here.",
            user_hint="`workbench ui` shows all of it.",
        )
    return {"waiting": item}


def decide(call: Call, ticket: str, decision: Decision, seen: str) -> Fields:
    """`seen` is the digest of a draft, or the version of an undo's preview.

    `next` in the result is a ticket for what has come of the decision.
    """
    subject = _subject(call, ticket)
    if (decision == "undo") != (subject.kind == "change") or call.preview:
        raise ToolFailure(f"This view cannot {decision}.", "Do not call this tool.")
    if decision == "undo":
        return _undo(call, subject.id, seen)
    approver = current_caller().approver or f"the user, in {call.caller}"
    try:
        done = review.decide(call, subject.id, seen, approver, allow=decision == "approve")
    except ToolFailure as failure:
        if again := failure.fields.get("approval_id"):
            failure.fields["next"] = _ticket(call, Subject("draft", again))
        raise
    made = done["change_id"]
    return done | {"next": made and _ticket(call, Subject("change", made))}


def _undo(call: Call, change_id: str, version: str) -> Fields:
    """As the tool would, under the same rules. If it needs a yes, that has a ticket of its own."""
    control = call.workspace.control
    entry = control.history.reversible(call, change_id)
    call.tool, call.expected_versions = undo_change.__name__, {version}
    outcome = control.run(call, undo_change, {"change_id": entry.id}, [entry.domain])
    if not isinstance(outcome, Post):
        return {"summary": outcome["summary"], "note": outcome.get("note")}
    draft = control.outbox.draft(call, outcome)
    assert isinstance(draft, Approval)
    if not (ticket := _ticket(call, Subject("draft", draft.id))):
        raise ToolFailure("That needs a yes, which this caller may not give.", "It waits.")
    return {"next": ticket}


def _fitted(view: Fields) -> Fields:
    """Enough to tell what a change was. The page has the rest."""
    diff = view["diff"] and capped(view["diff"].removesuffix("\n").split("\n"), _DIFF_BYTES)
    return view | {"diff": diff, "steps": view["steps"][:_STEPS], "step_count": len(view["steps"])}


def _ticket(call: Call, subject: Subject) -> str | None:
    is_draft = subject.kind == "draft"
    if is_draft and not call.rights.may_approve:
        return None
    seconds = HOURS_VALID * 3600 if is_draft else call.workspace.settings.journal.max_age_seconds
    return _tickets(call).issue(subject, _holder(call), seconds)


def _subject(call: Call, ticket: str) -> Subject:
    subject = _tickets(call).check(ticket, _holder(call))
    if subject.kind == "draft" and not call.rights.may_approve:
        raise ToolFailure("This caller may no longer approve.", "Only the operator can grant it.")
    return subject


def _tickets(call: Call) -> Tickets:
    return call.workspace.shared(Tickets, call.workspace.database)


def _holder(call: Call) -> str:
    return ascii((current_caller().id, call.caller))
