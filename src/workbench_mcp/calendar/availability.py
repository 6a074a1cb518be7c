"""Free time: what is left of working hours once the busy stretches are taken out."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from workbench_mcp.settings.sections import CalendarSettings

Span = tuple[datetime, datetime]

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MINUTE = timedelta(minutes=1)


def working_spans(settings: CalendarSettings, zone: tzinfo, window: Span) -> Iterator[Span]:
    """In UTC and in order, cut to the window."""
    low, high = window
    edges = [
        timedelta(hours=int(clock[:2]), minutes=int(clock[3:]))
        for clock in settings.working_hours.split("-")
    ]
    for day in range(low.astimezone(zone).toordinal(), high.astimezone(zone).toordinal() + 1):
        midnight = datetime.fromordinal(day)
        if _DAYS[midnight.weekday()] in settings.working_days:
            start, end = ((midnight + edge).replace(tzinfo=zone).astimezone(UTC) for edge in edges)
            if max(start, low) < min(end, high):
                yield max(start, low), min(end, high)


def gaps(spans: Iterable[Span], busy: Iterable[Span]) -> Iterator[Span]:
    """Both are in order of start. `busy` is read only as far as the answer needs."""
    upcoming = iter(busy)
    taken = next(upcoming, None)
    for begin, end in spans:
        start = begin
        while taken and taken[0] < end:
            if taken[0] > start:
                yield start, taken[0]
            start = max(start, taken[1])
            if start >= end:
                break
            taken = next(upcoming, None)
        if start < end:
            yield start, end


def with_room(free: Iterable[Span], length: timedelta) -> Iterator[Span]:
    """The gaps that have room, each from its first whole minute."""
    for begin, end in free:
        start = begin.replace(second=0, microsecond=0)
        start += _MINUTE * (start < begin)
        if start + length <= end:
            yield start, end
