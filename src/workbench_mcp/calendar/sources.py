"""What every place that holds events can do, and the local calendar, which is always there."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, runtime_checkable

import sqlalchemy as sa

from workbench_mcp.calendar.ical import BrokenEvent, Component, parse
from workbench_mcp.calendar.origins import ORIGIN, OwnEvents, is_imported
from workbench_mcp.calendar.series import Series, User, key_of, title_of
from workbench_mcp.calls import Call
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import shorten, stripped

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


@dataclass(frozen=True)
class Authorship:
    """Which events are other people's text, and how a reply may quote them."""

    user: User
    feeds: frozenset[str]
    own_events: OwnEvents

    def is_foreign(self, calendar_name: str, item: Component) -> bool:
        """Guests count too: some servers let them edit, and any sender can claim an organiser."""
        addresses = (
            address
            for event in item.named("VEVENT")
            for person in event.all("ORGANIZER") + event.all("ATTENDEE")
            for address in (person.value, person.parameters.get("SENT-BY", person.value))
        )
        if calendar_name in self.feeds or not all(map(self.user.has_address, addresses)):
            return True
        return is_imported(item) if calendar_name == LOCAL else item not in self.own_events

    def note_edit(
        self, calendar_name: str, before: Component | None, *after: Component | None
    ) -> None:
        """What is made of an event is of the same origin, a series that is split off included."""
        if not before or not self.is_foreign(calendar_name, before):
            self.own_events.expect(after if calendar_name != LOCAL else ())
        elif calendar_name == LOCAL and is_imported(before):
            for item in filter(None, after):
                if not is_imported(item):
                    item.set_text(ORIGIN, "split")

    def quote(self, call: Call, calendar_name: str, item: Component, text: str) -> str:
        """For text from `item` that is going into the reply to `call`."""
        if not self.is_foreign(calendar_name, item):
            return text
        call.untrusted = True
        return stripped(text)

    def title(self, call: Call, calendar_name: str, item: Component) -> str:
        return self.quote(call, calendar_name, item, title_of(item))


@dataclass(frozen=True)
class Write:
    """One UID's calendar before and after a change. None stands for absent."""

    key: str
    before: Component | None
    after: Component | None


@dataclass(frozen=True)
class Skipped:
    """What a calendar holds but cannot be used. `item` is the event, if there is one to name."""

    calendar_name: str
    item: Component | None
    reason: str

    def note(self, call: Call, authorship: Authorship) -> str:
        name, item = self.calendar_name, self.item
        if not item:
            return f"{name}: {self.reason}."
        reason = authorship.quote(call, name, item, self.reason)
        title = authorship.title(call, name, item)
        return f"{name}: the event {title!r} was skipped, because {reason}."


@dataclass
class Picked:
    series: list[Series] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


class Source(Protocol):
    """Raises ToolFailure if it cannot be read."""

    name: str

    def pick(self, call: Call, low: datetime, high: datetime) -> Picked:
        """At least every series that has an occurrence in the window."""


@runtime_checkable
class WritableSource(Source, Protocol):
    sends_mail: bool
    place: str
    """Tells it from its account's other calendars, even once its name has changed."""
    user: User

    def own_address(self, call: Call) -> str | None:
        """Under which the user organises meetings here."""

    def get(self, call: Call, keys: Sequence[str]) -> Mapping[str, Component]:
        """As they are now. Absent ones are left out."""

    def write(self, call: Call, writes: Sequence[Write]) -> None:
        """Overwrites nothing that is no longer as the writes have it `before`."""


@dataclass(frozen=True)
class Indexed:
    """An item that has been read once, with the times between which it matters."""

    item: Component
    series: Series | None
    bounds: tuple[datetime, datetime] | None
    problem: Skipped | None = None

    @classmethod
    def of(cls, item: Component, user: User, calendar_name: str) -> "Indexed":
        try:
            series = Series(item, user, calendar_name)
            return cls(item, series, series.bounds())
        except BrokenEvent as error:
            return cls(item, None, None, skip_note(calendar_name, item, error))

    @property
    def key(self) -> str:
        return self.series.key if self.series else key_of(self.item)


def pick_from(index: Iterable[Indexed], low: datetime, high: datetime) -> Picked:
    picked = Picked()
    for entry in index:
        if entry.problem:
            picked.skipped.append(entry.problem)
        elif entry.series and entry.bounds and entry.bounds[0] < high and entry.bounds[1] > low:
            picked.series.append(entry.series)
    return picked


def skip_note(calendar_name: str, item: Component, error: BrokenEvent) -> Skipped:
    return Skipped(calendar_name, item, shorten(str(error), 250))


class LocalSource:
    """The calendar in the state database: iCalendar text, indexed by time."""

    name = place = LOCAL
    sends_mail = False

    def __init__(self, database: StateDatabase, user: User) -> None:
        self._database = database
        self.user = user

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
                    picked.series.append(Series(item, self.user, self.name))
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
        """All or nothing. The journal keeps other writers of these keys out."""
        with self._database.writing() as connection:
            for start in range(0, len(writes), _KEYS_AT_ONCE):
                batch = writes[start : start + _KEYS_AT_ONCE]
                connection.execute(_items.delete().where(_column.key.in_([w.key for w in batch])))
                if rows := [self._row(write.key, write.after) for write in batch if write.after]:
                    connection.execute(_items.insert(), rows)

    def own_address(self, call: Call) -> str | None:
        return self.user.email

    def imported_from(self, origin: str, except_keys: Container[str]) -> list[Component]:
        marked = _column.ical.contains(f"\n{ORIGIN}:{origin}\r")
        with self._database.reading() as connection:
            rows = connection.execute(sa.select(_column.key, _column.ical).where(marked))
            items = [parse(text)[0] for key, text in rows if key not in except_keys]
        return [item for item in items if item.text(ORIGIN) == origin]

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
        starts, ends = (int(edge.timestamp()) for edge in Series(item, self.user).bounds())
        is_long = ends - starts > _SHORT_SECONDS
        return {
            "key": key,
            "starts": starts,
            "ends": ends,
            "is_long": is_long,
            "ical": item.written(),
        }
