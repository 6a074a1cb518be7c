"""What can still be read of a broken event, so that its time is not offered as free."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from workbench_mcp.calendar.ical import BrokenEvent, Component, new_item
from workbench_mcp.calendar.series import Event, Occurrence, Series, User
from workbench_mcp.calendar.times import with_unknown_zones_as_utc

_EAST, _WEST = timedelta(hours=14), timedelta(hours=12)
_DAY = timedelta(days=1)
_LENGTHS = ("DTEND", "DURATION")
_TIMES = (*_LENGTHS, "RRULE", "RDATE", "EXDATE")

REACH = _EAST + 2 * _DAY
"""A span lies within this of its occurrence."""


@dataclass(frozen=True)
class Salvaged:
    series: Series
    has_zone: bool
    has_length: bool
    is_whole: bool = False
    """Only its zone was at fault."""

    def takes_time(self, event: Event) -> bool:
        return event.is_busy and bool(event.length or not self.has_length)

    def span(self, found: Occurrence) -> tuple[datetime, datetime]:
        """Wherever its zone lies. A broken event takes the whole day on which it starts, and
        without a length, each day on which it repeats."""
        start, end = found.start, found.end
        if not self.has_zone:
            start, end = start - _EAST, end + _WEST
        is_first = found.slot in (None, self.series.first)
        if self.is_whole or (self.has_length and not is_first):
            return start, end
        zone = self.series.user.zone
        last = max(start, end - timedelta.resolution)
        days = start.astimezone(zone).date(), last.astimezone(zone).date() + _DAY
        start, end = (datetime.combine(day, time(), zone).astimezone(UTC) for day in days)
        return start, end


def salvage(item: Component, user: User, calendar_name: str) -> Iterator[Salvaged]:
    """Each of its events whose start can be read, without the lines that cannot."""
    as_utc = with_unknown_zones_as_utc(item)
    zones = (as_utc or item).named("VTIMEZONE")

    def read(lines: list[str]) -> Series | None:
        with suppress(BrokenEvent):
            return Series(new_item([Component("VEVENT", lines)], zones), user, calendar_name)
        return None

    with suppress(BrokenEvent):
        if as_utc:
            series = Series(as_utc, user, calendar_name)
            yield Salvaged(series, has_zone=False, has_length=True, is_whole=True)
            return
    for event in item.named("VEVENT"):
        rest, start = event.copy(), event.lines_named("DTSTART")
        rest.remove(*_TIMES, "EXRULE", "RECURRENCE-ID")
        sound = (x for name in _TIMES for x in event.lines_named(name) if read([*start, x]))
        rest.lines += sound
        if salvaged := read(rest.lines):
            yield Salvaged(salvaged, not as_utc, has_length=any(map(rest.first, _LENGTHS)))
