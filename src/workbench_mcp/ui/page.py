"""What the page's script can ask for. Each public method of `Page` is one request."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Annotated

from pydantic import Field

from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.trash import Trash
from workbench_mcp.settings import Settings
from workbench_mcp.text import escape_controls
from workbench_mcp.ui import review
from workbench_mcp.ui.access import access
from workbench_mcp.workspace import Workspace

CALLER = "workbench-ui"
"""The name under which the page appears in the journal."""

Count = Annotated[int, Field(ge=0, le=10**9)]
Version = Annotated[str, Field(min_length=1)]
Days = Annotated[float, Field(ge=0, le=10**6)]

_NAMED = 8


class Page:
    def __init__(
        self,
        workspace: Workspace,
        approver: str,
        hosts: Callable[[], Mapping[str, Settings]],
        findings: Callable[[], list[Fields]],
    ) -> None:
        """`hosts` gives the settings of each host's entry, and `findings` runs the doctor."""
        self._workspace = workspace
        self._settings = workspace.settings
        self._control = workspace.control
        self._history = workspace.control.history
        self._approver = approver
        self._hosts = hosts
        self._findings = findings

    def state(self, known: list[str]) -> Fields:
        """Asked for all the time, so what the page already has is only named."""
        call, waiting = self._call("state"), self._control.waiting()
        return {
            "waiting": [each.id for each in waiting],
            "new": [review.waiting_item(call, each) for each in waiting if each.id not in known],
            "stamp": self._history.stamp(),
            "today": datetime.now(self._settings.zone).date().isoformat(),
            "read_only": self._settings.read_only,
        }

    def approve(self, id: str, digest: str) -> Fields:
        self._require_writable("approved")
        return review.decide(self._call("approve"), id, digest, self._approver, allow=True)

    def reject(self, id: str, digest: str) -> Fields:
        return review.decide(self._call("reject"), id, digest, self._approver, allow=False)

    def history(self, search: str, caller: str, offset: Count, limit: Count) -> Fields:
        self._control.catch_up()
        call, history = self._call("list_changes"), self._history
        found = history.search(call, search) if search else history.newest_first(call)
        names = {name: review.visible(escape_controls(name)) for name in history.callers()}
        theirs = (entry for entry in found if not caller or names.get(entry.caller) == caller)
        entries = list(islice(theirs, offset, offset + limit + 1))
        return {
            "changes": [review.change_row(call, entry) for entry in entries[:limit]],
            "more": len(entries) > limit,
            "callers": list(names.values()),
        }

    def room(self) -> Fields:
        limits = self._settings.journal
        return {
            "copies": self._control.retention.room_taken(),
            "limit": limits.max_bytes,
            "deleted": Trash(self._settings).size(),
            "days": limits.max_age_days,
        }

    def change(self, id: str) -> Fields:
        return review.change(self._call("list_changes"), id)

    def preview(self, id: str) -> Fields:
        self._control.catch_up()
        return review.preview_reversal(self._call("undo_change"), id)

    def undo(self, id: str, version: Version) -> Fields:
        """Or redo, if it is undone. `version` is the preview's."""
        self._require_writable("undone")
        call = self._call("undo_change")
        call.expect_version(version)
        planner = partial(self._history.plan_undo, change_id=self._history.reversible(call, id).id)
        # The preview of this version has said who else will see it.
        reply = self._control.run_for_user(call, planner, confirm=lambda _: None)
        return {"summary": reply["summary"], "note": reply.get("note")}

    def forgettable(self, id: str | None = None, days: Days | None = None) -> Fields:
        """What `forget` would erase, for the user to confirm."""
        call, retention = self._call("forget"), self._control.retention
        if id is not None:
            entries = retention.family_of(self._history.find(call, id))
        else:
            entries = retention.older_than(days or 0)
        related = self._history.related(call, entries[0]) if id and entries else []
        return {
            "ids": [entry.id for entry in entries],
            "newest": [review.change_row(call, entry) for entry in entries[: -_NAMED - 1 : -1]],
            "related": len(related),
        }

    def forget(self, ids: list[str]) -> Fields:
        self._require_writable("forgotten")
        confirmed = set(ids)
        entries = [each for each in self._control.retention.older_than(0) if each.id in confirmed]
        self._control.forget(self._call("forget"), entries)
        return {"count": len(entries)}

    def access(self) -> Fields:
        return access(self._settings, self._hosts())

    def doctor(self) -> Fields:
        return {"findings": self._findings()}

    def _call(self, name: str) -> Call:
        return Call(name, CALLER).within(self._workspace)

    def _require_writable(self, done: str) -> None:
        if self._settings.read_only:
            raise ToolFailure(
                f"Nothing can be {done} in read-only mode.",
                user_hint="Start `workbench ui` without --read-only.",
            )
