"""The journal's rows: what each change was, and the bytes kept to take it back."""

import hashlib
import json
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import accumulate, chain, islice

import sqlalchemy as sa

from workbench_mcp.calls import Fields
from workbench_mcp.control import replies
from workbench_mcp.control.plans import Plan, Step
from workbench_mcp.state.database import StateDatabase

_PART_BYTES = 2**20
_PARTS_AT_ONCE = 16  # Between two transactions, other changes get their turn.
_ROWS_AT_ONCE = 200
_LOCKS_LIMIT = 50
_UNFINISHED = ""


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
    details: Fields
    family: str
    """A change, its undo, the undo of that and so on all have the id of the first."""
    depth: int = 0
    """How many undos lead here from the first."""
    undoes: str | None = None
    undone: bool = False
    status: str = Status.PENDING
    digest: str | None = _UNFINISHED
    """Of the kept bytes, once they are all stored. Early entries have None."""
    owner: str | None = None
    """The caller's id, since two callers can have one name. Early entries have None."""

    @property
    def is_whole(self) -> bool:
        return self.digest != _UNFINISHED


@dataclass(frozen=True)
class Horizon:
    """How far the journal had got at some moment."""

    position: int
    pending: Sequence[Entry]
    oldest_time: float | None


changes = sa.table(
    "changes",
    *map(sa.column, ("position", "id", "time", "caller", "tool", "domain", "target", "size")),
    *map(sa.column, ("family", "depth", "undoes", "status", "digest", "kept_bytes", "diff")),
    sa.column("owner"),
    sa.column("details", sa.JSON),
    sa.column("undone", sa.Boolean),
)
_plans = sa.table("plans", *map(sa.column, ("change_id", "steps", "targets")))
_kept = sa.table("kept", *map(sa.column, ("change_id", "part", "data")))
_tags = sa.table("tags", *map(sa.column, ("tag", "change_id")))
_column = changes.c

# Built once, as every change runs them.
_select = sa.select(*(_column[field.name] for field in fields(Entry)))
_is_pending = _column.status == Status.PENDING
_pending = _select.where(_is_pending)
_ends = sa.select(
    sa.select(_column.position)
    .where(_column.status.not_in(NOT_MADE))
    .order_by(_column.position.desc())
    .limit(1)
    .scalar_subquery(),
    sa.select(sa.func.min(_column.time)).scalar_subquery(),
)
_since = (
    sa.select(_column.id, _plans.c.targets)
    .join_from(changes, _plans, _plans.c.change_id == _column.id)
    .where(
        (_column.position > sa.bindparam("position"))
        | _column.id.in_(sa.bindparam("ids", expanding=True))
        | _is_pending,
        _column.status != Status.ABANDONED,
    )
)
_taken = sa.select(sa.func.sum(_column.kept_bytes)).where(
    _column.status.in_((Status.UNDOABLE, Status.PENDING)),
    _column.kept_bytes.between(sa.bindparam("least"), sa.bindparam("most")),
)
_confirm = (
    changes.update()
    .where(_column.id == sa.bindparam("change"), _column.status.in_(NOT_MADE))
    .values(status=Status.UNDOABLE)
)
_move_to_end = sa.text("UPDATE changes SET position = DEFAULT WHERE id = :change")
_set_tag = sa.text(
    "INSERT INTO tags (tag, change_id) VALUES (:tag, :change_id) "
    "ON CONFLICT (tag) DO UPDATE SET change_id = excluded.change_id"
)


class Entries:
    def __init__(self, database: StateDatabase) -> None:
        self.database = database

    def get(self, change_id: str) -> Entry | None:
        return next(iter(self.where(_column.id == change_id)), None)

    def where(self, *conditions: sa.ColumnElement[bool]) -> list[Entry]:
        """Oldest first."""
        query = _select.where(*conditions).order_by(_column.position)
        with self.database.reading() as connection:
            return [Entry(*row) for row in connection.execute(query)]

    def horizon(self) -> Horizon:
        with self.database.reading() as connection:
            # In this order, so that a change that begins or ends in between is not missed.
            position, oldest = connection.execute(_ends).one()
            pending = [Entry(*row) for row in connection.execute(_pending)]
        return Horizon(position or 0, pending, oldest)

    def newest_first(self) -> Iterator[Entry]:
        query = _select.add_columns(_column.position).where(_column.status.not_in(NOT_MADE))
        page = query = query.order_by(_column.position.desc()).limit(_ROWS_AT_ONCE)
        while True:
            with self.database.reading() as connection:
                rows = connection.execute(page).all()
            if not rows:
                return
            yield from (Entry(*row[:-1]) for row in rows)
            page = query.where(_column.position < rows[-1].position)

    def callers(self) -> list[str]:
        query = sa.select(_column.caller).where(_column.status.not_in(NOT_MADE)).distinct()
        with self.database.reading() as connection:
            return sorted(connection.scalars(query))

    def stamp(self) -> str:
        query = sa.select(sa.func.count(), sa.func.max(_column.time))
        with self.database.reading() as connection:
            return repr(
                tuple(connection.execute(query.where(_column.status.not_in(NOT_MADE))).one())
            )

    def latest_form(self, entry: Entry) -> Entry:
        """The entry itself, or the one that made it again after an undo. Only that has content."""
        alike = self.where(
            _column.family == entry.family,
            _column.status == Status.UNDOABLE,
            _column.depth % 2 == entry.depth % 2,
            ~_column.undone,
        )
        return alike[-1] if alike else entry

    def record(self, entry: Entry, steps: Sequence[Step] | None = None) -> "Record":
        return Record(self.database, entry, steps)

    def add(
        self,
        entry: Entry,
        plan: Plan,
        targets: Sequence[str],
        admit: Callable[[sa.Connection, int], None],
        keys: Sequence[str],
        **reply: object,
    ) -> Entry:
        """`admit` may refuse it, given the room that it takes, in the same transaction."""
        steps, digest = json.dumps(plan.steps, separators=(",", ":")), hashlib.sha256()
        rows = (
            {"change_id": entry.id, "part": part, "data": data}
            for part, data in enumerate(_in_parts(plan.keep, digest.update))
        )
        batches = iter(lambda: list(islice(rows, _PARTS_AT_ONCE)), [])
        first = next(batches, [])
        if len(first) < _PARTS_AT_ONCE:
            entry = replace(entry, digest=digest.hexdigest())
        room = plan.room + len(steps) + len(plan.diff.encode())
        locks = [f"target {each}" for each in coarse(targets, _LOCKS_LIMIT)]
        with self.database.writing(*locks, within={*with_those_above(locks)}) as connection:
            admit(connection, room)
            row = {**vars(entry), "diff": plan.diff, "kept_bytes": room}
            connection.execute(changes.insert(), row)
            row = {"change_id": entry.id, "steps": steps, "targets": json.dumps(targets)}
            connection.execute(_plans.insert(), row)
            if first:
                connection.execute(_kept.insert(), first)
            replies.tie(connection, keys, change_id=entry.id, **reply)
        if self.database.is_shared:
            # A later position may have been committed first. A horizon that was taken then has
            # not seen this entry, and would take it for one that had long been made.
            with self.database.writing() as connection:
                connection.execute(_move_to_end, {"change": entry.id})
        if entry.is_whole:
            return entry
        for batch in batches:
            with self.database.writing() as connection:
                connection.execute(_kept.insert(), batch)
        self.update(entry.id, digest=digest.hexdigest())
        return replace(entry, digest=digest.hexdigest())

    def update(self, change_id: str, *conditions: sa.ColumnElement[bool], **values: object) -> None:
        with self.database.writing() as connection:
            which = changes.update().where(_column.id == change_id, *conditions)
            connection.execute(which.values(**values))

    def confirm(self, entry: Entry, tags: Mapping[str, bool]) -> None:
        with self.database.writing() as connection:
            if not connection.execute(_confirm, {"change": entry.id}).rowcount:
                return
            if entry.undoes:
                _supersede(connection, entry)
            rows = {tag: {"tag": _tag(tag), "change_id": entry.id} for tag in sorted(tags)}
            if gone := [row for tag, row in rows.items() if not tags[tag]]:
                connection.execute(_tags.delete().where(_tags.c.tag == sa.bindparam("tag")), gone)
            if given := [row for tag, row in rows.items() if tags[tag]]:
                connection.execute(_set_tag, given)

    def abandon(self, entry: Entry) -> None:
        self.update(entry.id, _is_pending, status=Status.ABANDONED)

    def reopen(self, entry: Entry) -> None:
        self.update(entry.id, _column.status == Status.ABANDONED, status=Status.PENDING)

    def drop(self, entry: Entry) -> None:
        with self.database.writing() as connection:
            connection.execute(changes.delete().where(_column.id == entry.id))


def targets_since(connection: sa.Connection, horizon: Horizon) -> dict[str, list[str]]:
    """Of the changes that were not yet made at the horizon, by their ids."""
    given = {"position": horizon.position, "ids": [entry.id for entry in horizon.pending]}
    return {row.id: json.loads(row.targets) for row in connection.execute(_since, given)}


def coarse(targets: Iterable[str], limit: int) -> list[str]:
    """Many targets are stood for by the folders that hold them."""
    found = set(targets)
    while len(found) > limit:
        depth = max(target.count("/") for target in found)
        found = {each.rpartition("/")[0] if each.count("/") == depth else each for each in found}
    return sorted(found)


def with_those_above(targets: Iterable[str]) -> Iterator[str]:
    for target in targets:
        yield from accumulate(target.split("/"), "{}/{}".format)


def room_taken(connection: sa.Connection, least: int, most: int) -> int:
    """By the changes that each take from `least` to `most` bytes."""
    return int(connection.scalar(_taken, {"least": least, "most": most}) or 0)


def is_in_force(connection: sa.Connection, entry: Entry) -> bool:
    """And stays so until the transaction ends."""
    query = sa.select(_column.id).where(_column.id == entry.id, _column.status == Status.UNDOABLE)
    return connection.scalar(query.where(~_column.undone).with_for_update()) is not None


def _supersede(connection: sa.Connection, newest: Entry) -> None:
    """Undoing an undo puts the change before it back in force, and so on down.

    The newest entry holds all that any of them needs, so the others give their content up.
    """
    others = (_column.family == newest.family) & _column.status.not_in(NOT_MADE)
    others &= _column.id != newest.id
    is_undone = _column.depth % 2 != newest.depth % 2
    connection.execute(changes.update().where(others).values(undone=is_undone, kept_bytes=0))
    theirs = _kept.c.change_id.in_(sa.select(_column.id).where(others))
    connection.execute(_kept.delete().where(theirs))


class Record:
    """An entry with its steps and its kept bytes, as its domain works on it."""

    def __init__(self, database: StateDatabase, entry: Entry, steps: Sequence[Step] | None) -> None:
        self.entry = entry
        self._database = database
        self._part = lru_cache(maxsize=2)(self._fetch)
        if steps is not None:
            self.steps = steps

    @cached_property
    def steps(self) -> Sequence[Step]:
        text = self._value(sa.select(_plans.c.steps).where(_plans.c.change_id == self.entry.id))
        steps: list[Step] = json.loads(str(text or "[]"))
        return steps

    @property
    def diff(self) -> str:
        return str(self._value(sa.select(_column.diff).where(_column.id == self.entry.id)) or "")

    def read(self, start: int = 0, length: int = 2**62) -> Iterator[bytes]:
        """The kept bytes, as far as they go."""
        starts, end = self._starts, start + length
        for part in range(bisect_right(starts, start) - 1, len(starts) - 1):
            if starts[part] >= end:
                return
            yield self._part(part)[max(0, start - starts[part]) : end - starts[part]]

    def is_intact(self) -> bool:
        digest = hashlib.sha256()
        for block in self.read():
            digest.update(block)
        return self.entry.digest in {None, digest.hexdigest()}

    def amend(self, **details: object) -> None:
        """Stores what the domain has learnt in making the change."""
        details = self.entry.details | details
        Entries(self._database).update(self.entry.id, details=details)
        self.entry = replace(self.entry, details=details)

    def require_turn(self) -> None:
        """Fails once a replica has lost its lock, as another may then be taking the change back."""
        if self._database.is_shared:
            self._value(sa.select(1))

    def later(self) -> list["Record"]:
        """The changes of its domain that were made after it and still stand. No undo is one."""
        entries = Entries(self._database)
        standing = (_column.status == Status.UNDOABLE, ~_column.undone, _column.depth % 2 == 0)
        after = (_column.position > self._position, _column.domain == self.entry.domain)
        found = entries.where(*standing, *after, _column.family != self.entry.family)
        return list(map(entries.record, found))

    def tagged_later(self, tags: Collection[str]) -> set[str]:
        """Those of `tags` that a later change has."""
        query = sa.select(_tags.c.tag).join(changes, _column.id == _tags.c.change_id)
        query = query.where(_column.position > self._position)
        by_key, found = {_tag(tag): tag for tag in tags}, set[str]()
        keys = iter(by_key)
        with self._database.reading() as connection:
            while some := list(islice(keys, _ROWS_AT_ONCE)):
                found.update(connection.scalars(query.where(_tags.c.tag.in_(some))))
        return {by_key[key] for key in found}

    @property
    def _position(self) -> sa.ScalarSelect[int]:
        mine = sa.select(_column.position).where(_column.id == self.entry.id)
        return mine.scalar_subquery().correlate(None)

    @cached_property
    def _starts(self) -> list[int]:
        query = sa.select(sa.func.length(_kept.c.data)).where(_kept.c.change_id == self.entry.id)
        with self._database.reading() as connection:
            return [0, *accumulate(connection.scalars(query.order_by(_kept.c.part)))]

    def _fetch(self, part: int) -> bytes:
        wanted = (_kept.c.change_id == self.entry.id) & (_kept.c.part == part)
        data = self._value(sa.select(_kept.c.data).where(wanted))
        return data if isinstance(data, bytes) else b""

    def _value(self, query: sa.Executable) -> object:
        with self._database.reading() as connection:
            return connection.scalar(query)


def _tag(text: str) -> str:
    """A path may be too long for an index, or not be valid text."""
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:32]


def _in_parts(pieces: Iterable[bytes], watch: Callable[[bytes], None]) -> Iterator[bytes]:
    part = bytearray()
    for piece in chain(pieces, [None]):
        part += piece or b""
        if part and (piece is None or len(part) >= _PART_BYTES):
            watch(whole := bytes(part))
            yield whole
            part.clear()
