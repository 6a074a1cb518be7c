"""`list_events` and `find_free_slot`."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, tee

from workbench_mcp.calendar import availability
from workbench_mcp.calendar.availability import Span
from workbench_mcp.calendar.calendars import HOW_TO_ADD, Calendars
from workbench_mcp.calendar.event import Event
from workbench_mcp.calendar.series import Occurrence
from workbench_mcp.calendar.shapes import (
    TEXT_LIMITS,
    describe,
    describe_span,
    fields_of,
    is_foreign,
    skipped,
)
from workbench_mcp.calendar.typed import read_time, require_order, shown
from workbench_mcp.calls import PAGE_LIMIT, Call, Fields, continuation, fill_page
from workbench_mcp.files.names import folded
from workbench_mcp.invisible import stripped

DAYS_LISTED = 7
DAYS_SEARCHED = 365
DAYS_FOR_SLOTS = 30
SLOT_LIMIT = 200

_SKIPPED_ROOM = 4_000
_EVENTS_BLAMED = 1_000
_DAY = timedelta(days=1)
_IF_BLOCKED = (
    " `blocked_by` takes up whole days. If the user is free during it, mark it so: with "
    "update_event and busy=false, or for a read-only calendar in its own program."
)


def list_events(
    call: Call,
    calendars: Calendars,
    now: datetime,
    *,
    start: str | None = None,
    end: str | None = None,
    query: str | None = None,
    calendar: str | None = None,
    limit: int = 100,
    offset: int = 0,
) -> Fields:
    zone = calendars.user.zone
    start = start or now.astimezone(zone).date().isoformat()
    days = DAYS_SEARCHED if query else DAYS_LISTED
    low, high = _window(start, end, days, zone, ("start", "end"))
    reading = calendars.read(call, low, high, calendar)
    words = _searchable(query or "").split()

    def matches(event: Event) -> bool:
        texts = map(event.component.text, TEXT_LIMITS)
        text = _searchable(" ".join(texts)) if words else ""
        return all(word in text for word in words)

    found, again = tee(islice(reading.occurrences(matches), offset, None))
    described = (fields_of(calendars, each, whole=bool(query)) for each in found)
    events, more = fill_page(described, PAGE_LIMIT - _SKIPPED_ROOM, limit)
    call.untrusted |= any(is_foreign(calendars, each) for each in islice(again, len(events)))
    return {
        "now": shown(now, zone),
        "timezone": str(zone),
        "start": shown(low, zone),
        "end": shown(high, zone),
        "calendars": reading.calendar_names,
        "events": events,
        **continuation(more, offset + len(events)),
        "skipped": skipped(reading),
        **(
            {}
            if events or calendars.is_set_up()
            else {"note": f"No calendar is set up. {HOW_TO_ADD}"}
        ),
    }


def find_free_slot(
    call: Call,
    calendars: Calendars,
    now: datetime,
    minutes: int,
    after: str | None,
    before: str | None,
    max_slots: int,
    any_time: bool,
) -> Fields:
    zone, settings = calendars.user.zone, calendars.settings.calendar
    low = max(now, read_time("after", after, zone, exact=False).instant) if after else now
    names = ("after" if after and low > now else "now", "before")
    low, high = _window(low.isoformat(), before, DAYS_FOR_SLOTS, zone, names)
    reading = calendars.read(call, low, high)
    reading.require_all("So no time can be called free.")
    taken, seen = tee(reading.busy())
    busy = ((found.start, found.end) for found in taken)
    length = timedelta(minutes=minutes)
    window = max(low, now), high
    gaps = free_gaps(calendars, busy, window, length, any_time=any_time)
    slots = [
        describe_span((start, start + length), zone) | {"free_until": shown(end, zone)}
        for start, end in islice(gaps, min(max_slots, SLOT_LIMIT))
    ]
    hours = {"working_hours": f"{settings.working_hours} {','.join(settings.working_days)}"}
    none: Fields = {}
    if not slots:
        within = "" if any_time else " within working hours. any_time=true looks outside them too"
        none["note"] = f"In this period, no {minutes} minutes are free{within}."
        if blocker := _day_long_blocker(calendars, seen, window, length, any_time):
            none["note"] += _IF_BLOCKED
            none["blocked_by"] = describe(call, calendars, blocker)
    return {
        "now": shown(now, zone),
        "timezone": str(zone),
        **({} if any_time else hours),
        "before": shown(high, zone),
        "slots": slots,
        **none,
        "skipped": skipped(reading),
    }


def _day_long_blocker(
    calendars: Calendars,
    busy: Iterable[Occurrence],
    window: Span,
    length: timedelta,
    any_time: bool,
) -> Occurrence | None:
    """One that stands where the first slot would be, were it not for events of whole days."""
    nearest = list(islice(busy, _EVENTS_BLAMED))
    known = (window[0], nearest[-1].start) if len(nearest) == _EVENTS_BLAMED else window
    shorter = ((each.start, each.end) for each in nearest if each.event.length < _DAY)
    if not (gap := next(free_gaps(calendars, shorter, known, length, any_time=any_time), None)):
        return None
    return next(
        (each for each in nearest if each.start < gap[0] + length and each.end > gap[0]), None
    )


def free_gaps(
    calendars: Calendars,
    busy: Iterable[Span],
    window: Span,
    length: timedelta,
    *,
    any_time: bool = False,
) -> Iterator[Span]:
    working = availability.working_spans(calendars.settings.calendar, calendars.user.zone, window)
    return availability.with_room(
        availability.gaps([window] if any_time else working, busy), length
    )


def _searchable(text: str) -> str:
    """Muller finds Müller."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", folded(stripped(text))))


def _window(start: str, end: str | None, days: int, zone: tzinfo, names: tuple[str, str]) -> Span:
    low = read_time(names[0], start, zone, exact=False).instant
    if not end:
        return low, (low.astimezone(zone) + timedelta(days=days)).astimezone(UTC)
    high = read_time(names[1], end, zone, as_end=True, exact=False).instant
    require_order(low, high, zone, names)
    return low, high
