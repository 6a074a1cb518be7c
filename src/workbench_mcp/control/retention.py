"""How long the journal keeps things: expiry, forgetting, and a check of what is kept."""

import time
from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from workbench_mcp.control import approvals, markers
from workbench_mcp.control.entries import Entry, Horizon, Status, changes, room_taken
from workbench_mcp.control.journal import Journal
from workbench_mcp.errors import ToolFailure

_IDS_AT_ONCE = 500

_column = changes.c


class Retention:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._entries = journal.entries
        self._database = journal.entries.database
        self._noted: float | None = None

    def expire(self, horizon: Horizon) -> None:
        oldest, limit = horizon.oldest_time, time.time() - self._journal.limits.max_age_seconds
        if oldest is not None and oldest < limit:
            with suppress(ToolFailure):  # What will not go now is tried again at the next change.
                self.erase(self._entries.where(_column.time < limit), thorough=False)
            oldest = self._entries.horizon().oldest_time
        # An empty journal is about to get its first entry.
        if not self._database.is_shared and (oldest or 0) != self._noted:
            markers.note_oldest(self._database.folder, oldest or time.time())
            self._noted = oldest or 0

    def room_taken(self) -> int:
        """By the copies in the database."""
        with self._database.reading() as connection:
            return room_taken(connection, 0, 2**62)

    def family_of(self, entry: Entry) -> list[Entry]:
        """Its undos hold what it holds."""
        return self._entries.where(_column.family == entry.family, _column.status != Status.PENDING)

    def older_than(self, days: float) -> list[Entry]:
        is_old = _column.time <= time.time() - days * 86_400
        return self._entries.where(is_old, _column.status != Status.PENDING)

    def erase(self, entries: Sequence[Entry], *, thorough: bool = True) -> None:
        """First no undo can begin, then the content goes, and last the entry that points to it."""
        is_busy = _column.family.in_(
            sa.select(_column.family).where(_column.status == Status.PENDING).correlate(None)
        )
        pending = self._entries.horizon().pending
        busy = {entry.family for entry in pending if self._journal.is_under_way(entry)}
        count, entries = len(entries), [entry for entry in entries if entry.family not in busy]
        failures, gone = [], []
        for batch in _batches(entries):
            wanted = _column.id.in_([entry.id for entry in batch])
            # Locked first, so that the update sees any undo that has just been admitted.
            rows = sa.select(_column.id).where(wanted).order_by(_column.id)
            with self._database.writing() as connection:
                locked = [*connection.scalars(rows.with_for_update(skip_locked=not thorough))]
                closing = changes.update().where(_column.id.in_(locked))
                closing = closing.where(_column.status == Status.UNDOABLE, ~is_busy)
                connection.execute(closing.values(status=Status.FINAL))
            for entry in self._entries.where(wanted, _column.status != Status.UNDOABLE):
                try:
                    if restorer := self._journal.restorers.get(entry.domain):
                        restorer.discard(entry)
                    gone.append(entry)
                except ToolFailure as failure:
                    failures.append(failure)
        for batch in _batches(gone):
            with self._database.writing() as connection:
                rows = sa.select(_column.id).where(_column.id.in_([entry.id for entry in batch]))
                rows = rows.with_for_update(skip_locked=not thorough).correlate(None)
                connection.execute(changes.delete().where(_column.id.in_(rows)))
                approvals.erase_closed(connection)
        if gone:
            self._database.scrub(("changes", "plans", "kept", "replies"), thorough=thorough)
        if failures:
            raise failures[0]
        if thorough and len(gone) < count:
            raise ToolFailure("A change is being undone just now, and was kept.", "Try again.")

    def damaged(self) -> tuple[int, list[Entry]]:
        """How many changes can be undone, and those of them whose kept copy is damaged."""
        in_force = self._entries.where(_column.status == Status.UNDOABLE, ~_column.undone)
        newest = {(entry.family, entry.depth % 2): entry for entry in in_force}.values()
        records = map(self._entries.record, newest)
        return len(newest), [
            record.entry
            for record in records
            if not (
                record.is_intact()
                and self._journal.restorers[record.entry.domain].is_intact(record)
            )
        ]


def _batches(entries: Sequence[Entry]) -> list[Sequence[Entry]]:
    return [entries[at : at + _IDS_AT_ONCE] for at in range(0, len(entries), _IDS_AT_ONCE)]
