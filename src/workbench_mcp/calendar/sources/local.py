"""The calendar in the state database: iCalendar text, indexed by time."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import sqlalchemy as sa

from workbench_mcp.calendar.event import User
from workbench_mcp.calendar.ical import BrokenEvent, Component, parse
from workbench_mcp.calendar.series import Series
from workbench_mcp.calendar.sources.source import Picked, Write, skip_note
from workbench_mcp.calls import Call
from workbench_mcp.state.database import StateDatabase

LOCAL = "local"

_SHORT_SECONDS = 9 * 86_400
"""A short item that matters now began at most this long ago, so an index on its start finds it."""
_KEYS_AT_ONCE = 500

_items = sa.table(
    "calendar_items",
    *(sa.column(name) for name in ("key", "starts", "ends", "ical")),
    sa.column("is_long", sa.Boolean),
)
_column = _items.c


class LocalSource:
    name = place = LOCAL
    sends_mail = False

    def __init__(self, database: StateDatabase, user: User) -> None:
        self._database = database
        self._user = user

    def pick(self, call: Call, low: datetime, high: datetime) -> Picked:
        start, end = int(low.timestamp()), int(high.timestamp())
        overlapping = sa.select(_column.ical).where(_column.starts <= end, _column.ends >= start)
        query = sa.union_all(
            overlapping.where(_column.is_long == sa.true()),
            overlapping.where(
                _column.is_long == sa.false(), _column.starts >= start - _SHORT_SECONDS
            ),
        )
        picked = Picked()
        with self._database.reading() as connection:
            for text in connection.scalars(query):
                call.check()
                item = parse(text)[0]
                try:
                    picked.series.append(Series(item, self._user, self.name))
                except BrokenEvent as error:
                    picked.skipped.append(skip_note(self.name, item, error))
        return picked

    def get(self, call: Call, keys: Sequence[str]) -> Mapping[str, Component]:
        found = {}
        with self._database.reading() as connection:
            for start in range(0, len(keys), _KEYS_AT_ONCE):
                wanted = _column.key.in_(keys[start : start + _KEYS_AT_ONCE])
                for key, text in connection.execute(
                    sa.select(_column.key, _column.ical).where(wanted)
                ):
                    found[key] = parse(text)[0]
        return found

    def write(self, call: Call, writes: Sequence[Write]) -> None:
        """All or nothing. The journal's lock keeps other writers out."""
        with self._database.writing() as connection:
            for start in range(0, len(writes), _KEYS_AT_ONCE):
                batch = writes[start : start + _KEYS_AT_ONCE]
                connection.execute(_items.delete().where(_column.key.in_([w.key for w in batch])))
                if rows := [self._row(write.key, write.after) for write in batch if write.after]:
                    connection.execute(_items.insert(), rows)

    def is_empty(self) -> bool:
        with self._database.reading() as connection:
            return connection.scalar(sa.select(_column.key).limit(1)) is None

    def everything(self) -> Iterator[Component]:
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(_column.starts, _column.key, _column.ical)).all()
        # Sorted here, as PostgreSQL would order the keys by the rules of its locale.
        for _, _, text in sorted(rows):
            yield parse(text)[0]

    def _row(self, key: str, item: Component) -> dict[str, object]:
        starts, ends = (int(edge.timestamp()) for edge in Series(item, self._user).bounds())
        is_long = ends - starts > _SHORT_SECONDS
        return {
            "key": key,
            "starts": starts,
            "ends": ends,
            "is_long": is_long,
            "ical": item.written(),
        }
