"""`list_events` and `find_free_slot`."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice
from typing import Any

from workbench_mcp.calendar import availability
from workbench_mcp.calendar.availability import Span
from workbench_mcp.calendar.calendars import HOW_TO_ADD, Calendars, Reading, id_of
from workbench_mcp.calendar.event import Event
from workbench_mcp.calendar.series import Occurrence
from workbench_mcp.calendar.typed import read_time, require_order, shown, weekday
from workbench_mcp.calls import PAGE_LIMIT, Call, compact_json
from workbench_mcp.files.names import folded
from workbench_mcp.invisible import stripped

DAYS_LISTED = 7
DAYS_SEARCHED = 365
DAYS_FOR_SLOTS = 30
SLOT_LIMIT = 200

_TEXT_LIMITS = {"SUMMARY": 300, "LOCATION": 300, "DESCRIPTION": 500}
_WHOLE_DESCRIPTION = 10_000
_SKIPPED_NAMED = 10
_SKIPPED_ROOM = 4_000

Fields = dict[str, Any]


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
        texts = map(event.component.text, _TEXT_LIMITS)
        text = _searchable(" ".join(texts)) if words else ""
        return all(word in text for word in words)

    events: list[Fields] = []
    room, more = PAGE_LIMIT - _SKIPPED_ROOM, {}
    for found in islice(reading.occurrences(matches), offset, None):
        fields, is_foreign = _fields(calendars, found, whole=bool(query))
        room -= len(compact_json(fields)) + 1
        if events and (room < 0 or len(events) == limit):
            more = {"next_offset": offset + len(events)}
            break
        events.append(fields)
        call.untrusted |= is_foreign
    return {
        "now": shown(now, zone),
        "timezone": str(zone),
        "start": shown(low, zone),
        "end": shown(high, zone),
        "calendars": reading.calendar_names,
        "events": events,
        "truncated": bool(more),
        **more,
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
    busy = ((found.start, found.end) for found in reading.busy())
    length = timedelta(minutes=minutes)
    gaps = free_gaps(calendars, busy, (max(low, now), high), length, any_time=any_time)
    slots = [
        describe_span((start, start + length), zone) | {"free_until": shown(end, zone)}
        for start, end in islice(gaps, min(max_slots, SLOT_LIMIT))
    ]
    hours = {"working_hours": f"{settings.working_hours} {','.join(settings.working_days)}"}
    within = "" if any_time else " within working hours. any_time=true looks outside them too"
    none = {"note": f"In this period, no {minutes} minutes are free{within}."}
    return {
        "now": shown(now, zone),
        "timezone": str(zone),
        **({} if any_time else hours),
        "before": shown(high, zone),
        "slots": slots,
        **({} if slots else none),
        "skipped": skipped(reading),
    }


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


def describe(call: Call, calendars: Calendars, found: Occurrence) -> Fields:
    """For an occurrence that is going into the reply to `call`."""
    fields, is_foreign = _fields(calendars, found, whole=False)
    call.untrusted |= is_foreign
    return fields


def _fields(calendars: Calendars, found: Occurrence, *, whole: bool) -> tuple[Fields, bool]:
    """Also says whether they are other people's text.

    `whole` is for events that were asked for by name: their descriptions are cut later.
    """
    event, zone = found.event, calendars.user.zone
    is_foreign = calendars.authorship.is_foreign(found.series.calendar_name, found.series.calendar)
    clean: Callable[[str], str] = stripped if is_foreign else str
    times = describe_span((found.start, found.end), zone)
    if event.start.is_date:
        last = found.end - timedelta(seconds=1)
        times |= {"start": shown(found.start, zone)[:10], "end": shown(last, zone)[:10]}
    limits = _TEXT_LIMITS | ({"DESCRIPTION": _WHOLE_DESCRIPTION} if whole else {})
    title, location, description = (
        _cut(clean(event.component.text(name)).strip(), size, name == "DESCRIPTION" and not whole)
        for name, size in limits.items()
    )
    details = {
        "location": location,
        "description": description,
        "recurrence": clean(str(found.series.rules[0]))[:200] if found.series.rules else "",
    }
    fields = {
        "id": id_of(found),
        "title": title,
        **times,
        "all_day": event.start.is_date,
        "busy": event.is_busy,
        "recurring": found.series.is_recurring,
        "calendar": found.series.calendar_name,
        **{name: text for name, text in details.items() if text},
    }
    return fields, is_foreign


def describe_span(span: Span, zone: tzinfo) -> Fields:
    return {
        "start": shown(span[0], zone),
        "end": shown(span[1], zone),
        "weekday": weekday(span[0], zone),
    }


def skipped(reading: Reading) -> list[str]:
    notes = [
        f"{failure} Its events are missing here. {failure.hint}" for failure in reading.unreadable
    ]
    named = reading.skipped[:_SKIPPED_NAMED]
    notes += (each.note(reading.call, reading.authorship) for each in named)
    more = len(reading.skipped) - _SKIPPED_NAMED
    return notes + ([f"{more} more events were skipped."] if more > 0 else [])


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


def _cut(text: str, limit: int, query_helps: bool) -> str:
    way_on = "a query for it shows more" if query_helps else "the user's calendar holds the rest"
    return text if len(text) <= limit else f"{text[:limit]}… [cut; {way_on}]"
