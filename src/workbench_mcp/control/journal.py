"""The journal: every plan is written down before it is applied, and is recovered after a crash.

It knows nothing of files. There is no lock over all changes: each holds one of its own while it
is under way, and its pending entry keeps out the plans whose targets overlap its own.
"""

import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import sqlalchemy as sa

from workbench_mcp.calls import Call, Cancelled, Fields
from workbench_mcp.control import markers
from workbench_mcp.control.entries import (
    Entries,
    Entry,
    Horizon,
    Record,
    Status,
    coarse,
    is_in_force,
    room_taken,
    targets_since,
    with_those_above,
)
from workbench_mcp.control.plans import NotMade, Plan, Restorer
from workbench_mcp.control.replies import Replies
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import JournalSettings
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.store import StateUnusable

_TARGETS_LIMIT = 1_000
_SMALL_BYTES = 64 * 1024
_LEAST_FOR_SMALL = 16 * 2**20


class Overtaken(Exception):
    """Other changes to the plan's targets were begun or made while it was being planned."""

    def __init__(self, change_ids: Sequence[str]) -> None:
        super().__init__()
        self.change_ids = change_ids


class Journal:
    def __init__(
        self, database: StateDatabase, limits: JournalSettings, restorers: Mapping[str, Restorer]
    ) -> None:
        self.entries = Entries(database)
        self.replies = Replies(database)
        self.restorers = restorers
        self.limits = limits
        self._database = database

    def commit(self, call: Call, plan: Plan, seen: Horizon, stuck: Collection[str]) -> Fields:
        """Records, applies and confirms. `seen` is from before the planning.

        The `stuck` changes cannot be recovered for now, and are not waited for.
        """
        assert plan.apply
        entry, targets = _entry(call, plan, Status.PENDING), coarse(plan.targets, _TARGETS_LIMIT)
        reply = {**plan.reply, "change_id": entry.id}

        def admit(connection: sa.Connection, room: int) -> None:
            others = targets_since(connection, seen)
            rivals = [key for key in others.keys() - stuck if _overlap(targets, others[key])]
            if rivals or (plan.undoes and not is_in_force(connection, plan.undoes)):
                raise Overtaken(rivals)
            self._require_room(connection, plan, room)

        is_made = False
        try:
            with self._turn(call, entry):
                with self._taken_back_on_failure(entry):
                    entry = self.entries.add(
                        entry,
                        plan,
                        targets,
                        admit,
                        call.keys,
                        reply=reply,
                        untrusted=call.untrusted,
                    )
                reply |= self._apply(plan, self.entries.record(entry, plan.steps))
                is_made = True
                self.entries.confirm(entry, plan.tags)
        except StateUnusable:
            # Outside the lock there is a new connection. Failing that, it is recovered later.
            with suppress(StateUnusable):
                self.entries.confirm(entry, plan.tags) if is_made else self.entries.reopen(entry)
            if not is_made:  # If it is, a failure would invite a second one.
                raise
        if plan.undoes:
            with suppress(ToolFailure):
                self.restorers[plan.domain].discard(plan.undoes)
        return reply

    def record_post(self, call: Call, plan: Plan, keys: Sequence[str]) -> Record:
        entry = _entry(call, plan, Status.PUBLISHED)
        return self.entries.record(self.entries.add(entry, plan, (), lambda *_: None, keys))

    def require_room(self, plan: Plan) -> None:
        with self._database.reading() as connection:
            self._require_room(connection, plan, plan.room + len(plan.diff))

    def recover(self, domains: Collection[str]) -> Horizon:
        """Finishes or takes back what dead processes left. Waits for none that is alive."""
        horizon = self.entries.horizon()
        left = [
            entry.id
            for entry in horizon.pending
            if entry.domain in domains and not self.is_under_way(entry)
        ]
        if not left:
            return horizon
        self.wait_for(Call("recover", "workbench"), left)
        return self.entries.horizon()

    def is_under_way(self, entry: Entry) -> bool:
        return self._database.is_held(_lock_of(entry.id))

    def wait_for(self, call: Call, change_ids: Iterable[str]) -> set[str]:
        """Until none is under way. Returns those that were interrupted and remain so."""
        stuck = set()
        for change_id in change_ids:
            with self._database.lock(_lock_of(change_id), call.check, forget=True) as lock:
                entry = self.entries.get(change_id)
                if entry and entry.status == Status.PENDING:  # The lock is ours: its maker is gone.
                    try:
                        self._recover(self.entries.record(entry), crashed=True)
                    except (ToolFailure, OSError):  # Its disk may be away.
                        stuck.add(change_id)
                        lock.forget = False
        return stuck

    def clear_markers(self) -> None:
        """Those of processes that were killed just before or after their change."""
        pending = {_lock_of(entry.id) for entry in self.entries.horizon().pending}
        for marker in markers.unsettled(self._database.folder):
            if marker.suffix and marker.stem not in pending:
                self._database.is_held(marker.stem, forget=True)
            elif not pending:
                marker.unlink(missing_ok=True)

    @contextmanager
    def _turn(self, call: Call, entry: Entry) -> Iterator[None]:
        with self._database.lock(_lock_of(entry.id), call.check, forget=True) as lock:
            try:
                yield
            except (Overtaken, NotMade):
                raise
            except BaseException:
                lock.forget = False  # It may still be pending, and the next start has to look.
                with suppress(StateUnusable):
                    lock.forget = not self.entries.get(entry.id)
                raise

    @contextmanager
    def _taken_back_on_failure(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except Overtaken:
            raise
        except Exception:
            with suppress(StateUnusable):
                self.entries.drop(entry)
            raise

    def _apply(self, plan: Plan, record: Record) -> Fields:
        assert plan.apply
        try:
            return plan.apply(record)
        except (NotMade, Cancelled):
            self.entries.drop(record.entry)
            raise
        except Exception:
            if not self._recover(record, crashed=False):
                raise
            return {}

    def _recover(self, record: Record, *, crashed: bool) -> bool:
        entry = record.entry
        stands = entry.is_whole and self.restorers[entry.domain].recover(record, crashed)
        if stands:
            self.entries.confirm(entry, {})
        elif crashed and self._database.is_shared:
            # Its maker may only have lost its connection, and may yet finish and confirm it.
            self.entries.abandon(entry)
        else:
            self.entries.drop(entry)
        return stands

    def _require_room(self, connection: sa.Connection, plan: Plan, room: int) -> None:
        """Nothing is ever given up to make room, and an undo is never refused for want of it.

        Small changes have an allowance of their own, so that large ones cannot stop them.
        """
        if plan.undoes:
            return
        limit = self.limits.max_bytes
        small = min(_SMALL_BYTES, limit // 32)
        if room <= small:
            limit, taken = max(limit, _LEAST_FOR_SMALL), room_taken(connection, 0, small)
        else:
            taken = room_taken(connection, small + 1, 2**62)
        if taken + room > limit:
            raise no_room(plan.target, room, limit, taken)


def no_room(target: str, room: int, limit: int, taken: int = 0) -> NotMade:
    needs = f"it needs {room / 2**20:,.1f} MB, and the journal keeps {limit / 2**20:g} MB"
    more = "raise max_megabytes under [journal]"
    if room > limit:
        return NotMade(
            f"This change to {target} is too large to undo, so it was not made: {needs}.",
            f"The user can do it by hand, or {more}. `workbench forget` would not free enough.",
            user_hint=f"Do it by hand, or {more}. `workbench forget` would not free enough.",
        )
    how = f"`workbench forget ID` or `workbench forget --older-than DAYS`, or {more}."
    return NotMade(
        f"There is no room to make this change to {target} undoable, so it was not made: {needs}, "
        f"of which earlier changes need {taken / 2**20:,.1f} MB.",
        f"Only the user can make room, with {how}",
        user_hint=f"Make room with {how}",
    )


def _entry(call: Call, plan: Plan, status: Status) -> Entry:
    key = secrets.token_hex(5)
    facts = (plan.domain, plan.target, plan.size, plan.details)
    entry = Entry(
        key, time.time(), call.caller, call.tool, *facts, key, status=status, owner=call.owner
    )
    if not (undone := plan.undoes):
        return entry
    return replace(entry, family=undone.family, depth=undone.depth + 1, undoes=undone.id)


def _lock_of(change_id: str) -> str:
    return f"{markers.UNSETTLED}-{change_id}"


def _overlap(one: Sequence[str], other: Sequence[str]) -> bool:
    return not (
        set(one).isdisjoint(with_those_above(other))
        and set(other).isdisjoint(with_those_above(one))
    )
