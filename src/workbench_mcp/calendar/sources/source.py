"""What every place that holds events can do."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, runtime_checkable

from workbench_mcp.calendar.authorship import Authorship
from workbench_mcp.calendar.event import User
from workbench_mcp.calendar.ical import BrokenEvent, Component
from workbench_mcp.calendar.series import Series, key_of
from workbench_mcp.calls import Call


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

    def get(self, call: Call, keys: Sequence[str]) -> Mapping[str, Component]:
        """As they are now. Absent ones are left out."""

    def write(self, call: Call, writes: Sequence[Write]) -> None:
        """Follows a `get` of the same keys, and overwrites nothing that changed in between."""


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
    return Skipped(calendar_name, item, f"{error!s:.250}")
