"""The journal's rows: what each change was, and the bytes kept to take it back."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from workbench_mcp.control import replies
from workbench_mcp.state.database import StateDatabase

_PART_BYTES = 2**20
_ROWS_AT_ONCE = 200


class Status(StrEnum):
    PENDING = "pending"
    """Written down, but not known to have been made."""
    ABANDONED = "abandoned"
    """Found not to have been made, by a replica that cannot tell whether its maker is dead."""
    UNDOABLE = "undoable"
    FINAL = "final"
    """Only the record is left."""
    PUBLISHED = "published"
    """Others may have seen it, so it never could be undone."""


NOT_MADE = (Status.PENDING, Status.ABANDONED)


@dataclass(frozen=True)
class Entry:
    id: str
    time: float
    caller: str
    tool: str
    domain: str
    target: str
    size: int
    plan: dict[str, Any]
    """The domain's own account of the change."""
    undoes: str | None = None
    undone: bool = False
    status: str = Status.PENDING


_changes = sa.table(
    "changes",
    *(sa.column(name) for name in ("position", "id", "time", "caller", "tool", "domain", "target")),
    *(sa.column(name) for name in ("size", "undoes", "status", "kept_bytes", "diff")),
    sa.column("plan", sa.JSON),
    sa.column("undone", sa.Boolean),
)
_kept = sa.table("kept", sa.column("change_id"), sa.column("part"), sa.column("data"))
_column = _changes.c


class Entries:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database
        self._select = sa.select(*(_column[field.name] for field in fields(Entry)))

    def get(self, change_id: str) -> Entry | None:
        return next(iter(self._where(_column.id == change_id)), None)

    def pending(self) -> list[Entry]:
        return self._where(_column.status == Status.PENDING)

    def newest_first(self) -> Iterator[Entry]:
        query = self._select.add_columns(_column.position).where(_column.status.not_in(NOT_MADE))
        page = query = query.order_by(_column.position.desc()).limit(_ROWS_AT_ONCE)
        while True:
            with self._database.reading() as connection:
                rows = connection.execute(page).all()
            if not rows:
                return
            yield from (Entry(*row[:-1]) for row in rows)
            page = query.where(_column.position < rows[-1].position)

    def diff(self, change_id: str) -> str:
        with self._database.reading() as connection:
            return str(connection.scalar(sa.select(_column.diff).where(_column.id == change_id)))

    def kept(self, change_id: str) -> Iterator[bytes]:
        for part in itertools.count():
            wanted = (_kept.c.change_id == change_id) & (_kept.c.part == part)
            with self._database.reading() as connection:
                data = connection.scalar(sa.select(_kept.c.data).where(wanted))
            if data is None:
                return
            yield data

    def add(
        self, entry: Entry, diff: str, keep: Iterable[bytes], keys: Sequence[str], **reply: object
    ) -> None:
        size = len(diff.encode())
        with self._database.writing() as connection:
            connection.execute(_changes.insert(), {**vars(entry), "diff": diff, "kept_bytes": 0})
            for part, data in enumerate(_in_parts(keep)):
                size += len(data)
                row = {"change_id": entry.id, "part": part, "data": data}
                connection.execute(_kept.insert(), row)
            connection.execute(_update(entry.id).values(kept_bytes=size))
            replies.tie(connection, keys, change_id=entry.id, **reply)

    def amend(self, entry: Entry) -> None:
        """Stores what the domain has learnt in making the change."""
        with self._database.writing() as connection:
            connection.execute(_update(entry.id).values(plan=entry.plan))

    def confirm(self, entry: Entry) -> None:
        with self._database.writing() as connection:
            unconfirmed = _update(entry.id).where(_column.status.in_(NOT_MADE))
            if not connection.execute(unconfirmed.values(status=Status.UNDOABLE)).rowcount:
                return
            # Undoing an undo puts the change before it back in force, and so on down.
            earlier, undone = entry.undoes, True
            while earlier:
                connection.execute(_update(earlier).values(undone=undone))
                earlier = connection.scalar(sa.select(_column.undoes).where(_column.id == earlier))
                undone = not undone

    def abandon(self, entry: Entry) -> None:
        still_pending = _update(entry.id).where(_column.status == Status.PENDING)
        with self._database.writing() as connection:
            connection.execute(still_pending.values(status=Status.ABANDONED))

    def drop(self, entry: Entry) -> None:
        with self._database.writing() as connection:
            connection.execute(_changes.delete().where(_column.id == entry.id))

    def prune(self, newest: Entry, oldest_time: float, byte_limit: int) -> None:
        """Age removes entries. Size only takes their content, so the audit trail stays."""
        undoable = _column.status == Status.UNDOABLE
        # A run of undos must not crowd out the very changes that it is working back towards.
        redo_first = [_column.undoes.is_(None)] if newest.undoes else []
        spare = (
            sa.select(_column.id, _column.kept_bytes)
            .where(undoable & (_column.id != newest.id))
            .order_by(_column.undone.desc(), *redo_first, _column.position)
        )
        with self._database.writing() as connection:
            connection.execute(_changes.delete().where(_column.time < oldest_time))
            total = connection.scalar(sa.select(sa.func.sum(_column.kept_bytes)).where(undoable))
            excess = (total or 0) - byte_limit
            for change_id, size in connection.execute(spare).all() if excess > 0 else ():
                connection.execute(_kept.delete().where(_kept.c.change_id == change_id))
                connection.execute(_update(change_id).values(status=Status.FINAL, diff=""))
                if (excess := excess - size) <= 0:
                    break

    def _where(self, condition: sa.ColumnElement[bool]) -> list[Entry]:
        with self._database.reading() as connection:
            return [Entry(*row) for row in connection.execute(self._select.where(condition))]


def _update(change_id: str) -> sa.Update:
    return _changes.update().where(_column.id == change_id)


def _in_parts(pieces: Iterable[bytes]) -> Iterator[bytes]:
    part = bytearray()
    for piece in pieces:
        part += piece
        if len(part) >= _PART_BYTES:
            yield bytes(part)
            part.clear()
    if part:
        yield bytes(part)
