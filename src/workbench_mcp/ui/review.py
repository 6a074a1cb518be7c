"""What the page and the App show of `control`, and the decisions that they pass on to it."""

import hashlib
import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.approvals import Waiting
from workbench_mcp.control.entries import Entry
from workbench_mcp.control.history import ChangedSince
from workbench_mcp.control.outbox import link_in
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import escape_controls, revealed


def visible(value: Any) -> Any:
    """All that goes to a view passes through here, so that no character is hidden."""
    if isinstance(value, str):
        return revealed(value)
    if isinstance(value, Mapping):
        return {key: visible(item) for key, item in value.items()}
    return [visible(item) for item in value] if isinstance(value, list | tuple) else value


def refusal(failure: ToolFailure) -> Fields:
    hint = failure.user_hint
    if isinstance(failure, ChangedSince):
        hint = (
            "An undo never overwrites later work. Undo the later changes to it first. If it was "
            "changed in another program, take this change back there by hand."
        )
    elif "approval_id" in failure.fields:
        hint = f"{hint}\nIt also waits again below."
    return {"error": str(failure), "hint": hint}


def short_path(path: str) -> str:
    is_inside = (home := _home()) and (path + os.sep).startswith(home + os.sep)
    return escape_controls(f"~{path[len(home) :]}" if is_inside else path)


def _home() -> str:
    return os.path.expanduser("~").rstrip(os.sep)


# What waits.


def waiting_item(call: Call, waiting: Waiting) -> Fields:
    time = datetime.fromtimestamp(waiting.time, call.workspace.settings.zone)
    shown = waiting.shown and waiting.shown | {"steps": _steps(waiting.shown["steps"])}
    return {
        "id": waiting.id,
        "kind": waiting.kind,
        "time": time.isoformat(timespec="seconds"),
        "caller": escape_controls(waiting.caller),
        "target": short_path(waiting.target),
        "text": waiting.text,
        "diff": waiting.diff,
        "shown": shown,
        "home": _home(),
        "digest": _digest(waiting),
    }


def decide(call: Call, approval_id: str, digest: str, approver: str, *, allow: bool) -> Fields:
    """`digest` is of the text that the user was shown."""
    control = call.workspace.control
    if _digest(control.question(approval_id)) != digest:
        raise ToolFailure(
            "This is no longer the text that you were shown, so nothing was done.",
            user_hint="Reload, and read it again.",
        )
    reply = control.decide(call, approval_id, approver, allow=allow)
    note = reply.get("answer") or reply.get("note")
    return {"note": note, "link": link_in(reply), "change_id": reply.get("change_id")}


def _digest(waiting: Waiting) -> str:
    return hashlib.sha256(ascii((waiting.text, waiting.shown)).encode()).hexdigest()


# What was changed.


def change_row(call: Call, entry: Entry) -> Fields:
    row = call.workspace.control.history.describe(entry)
    names = {key: short_path(row[key]) for key in row.keys() & {"target", "source"}}
    is_undo = bool(entry.depth % 2)
    offer = None  # Also for an undo that was itself undone: the change that it was about has one.
    if row["undoable"]:
        offer = "redo" if is_undo else "undo"
    elif entry.undone and not is_undo:
        offer = "redo"
    facts = {"domain": entry.domain, "is_undo": is_undo, "events": entry.details.get("events")}
    return row | names | facts | {"caller": escape_controls(entry.caller), "offer": offer}


def change(call: Call, change_id: str) -> Fields:
    history = call.workspace.control.history
    whole = history.in_full(call, change_id)
    row = change_row(call, history.find(call, change_id))
    return row | {"steps": _steps(whole["steps"]), "diff": whole["diff"], "home": _home()}


def preview_reversal(call: Call, change_id: str) -> Fields:
    """What undoing the change would do or, if it is undone, making it again."""
    history = call.workspace.control.history
    plan = history.plan_undo(call, history.reversible(call, change_id).id)
    steps, diff = plan.shown(False) if plan.shown else ([], plan.diff)
    return {
        "version": plan.version,
        "steps": _steps(steps),
        "diff": diff,
        "events": plan.details.get("events"),
        "seen_by_others": plan.seen_by_others,
        "home": _home(),
    }


def _steps(steps: list[Fields]) -> list[Fields]:
    """Those of files. An event's are only ids."""
    return [
        step | {key: short_path(step[key]) for key in step.keys() & {"path", "to"}}
        for step in steps
        if "path" in step
    ]
