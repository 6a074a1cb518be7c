"""What is on and what is free: `list_events`, `find_free_slot`, and the check for conflicts."""

import heapq
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from itertools import accumulate, chain, islice, pairwise, starmap, takewhile, tee
from typing import get_args

from workbench_mcp.calendar.calendars import HOW_TO_ADD, Calendars, Reading, id_of
from workbench_mcp.calendar.people import (
    Person,
    attendees_of,
    everyone_in,
    is_address,
    organizer_of,
)
from workbench_mcp.calendar.reminders import reminders_of
from workbench_mcp.calendar.series import Event, Occurrence, Series, Wanted
from workbench_mcp.calendar.times import read_time, read_zone, require_order, shown, weekday
from workbench_mcp.calls import PAGE_LIMIT, Call, Fields, continuation
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import folded
from workbench_mcp.settings.sections import CalendarSettings, Weekday
from workbench_mcp.text import fill_page, shorten, stripped

Span = tuple[datetime, datetime]

_DAYS = get_args(Weekday)
_QUARTER_HOUR = timedelta(minutes=15)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

TEXT_LIMITS = {"SUMMARY": 300, "LOCATION": 300, "DESCRIPTION": 500}
_WHOLE_DESCRIPTION = 10_000
_ATTENDEES_ROOM = 1_200
_WHOLE_ATTENDEES_ROOM = 12_000
_SKIPPED_NAMED = 10

DAYS_LISTED = 7
DAYS_SEARCHED = 365
YEARS_LOOKED_BACK = 10
DAYS_FOR_SLOTS = 30
ZONE_LIMIT = 10
SLOT_LIMIT = 200

_SKIPPED_ROOM = 4_000
_WHOLE_DAYS_ROOM = 5_000
_SLOTS_ROOM = 25_500
_BRIEF = ("id", "title", "start", "end", "recurring", "calendar")
_EVENTS_BLAMED = 1_000
_DAY = timedelta(days=1)
_LEAP_YEAR = 366 * _DAY
_IF_BLOCKED = (
    " `blocked_by` takes up whole days. If the user is free during it, mark it so: with "
    "update_event and busy=false, or for a read-only calendar in its own program."
)

HORIZON = timedelta(days=365)

Clash = tuple[Occurrence, Occurrence]
"""The one that was asked for, and the one in its way."""


# Free time: what is left of working hours once the busy stretches are taken out.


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


def open_spans(settings: CalendarSettings, zones: Sequence[tzinfo], window: Span) -> Iterator[Span]:
    """What is working time in every one of the zones."""
    if not zones:
        yield window
        return
    for span in working_spans(settings, zones[0], window):
        yield from open_spans(settings, zones[1:], span)


def with_room(free: Iterable[Span], length: timedelta) -> Iterator[Span]:
    """The gaps that have room, each from its first quarter hour, which is one in every zone."""
    for begin, end in free:
        start = begin + (_EPOCH - begin) % _QUARTER_HOUR
        if start + length <= end:
            yield start, end


# Occurrences, spans and what was skipped, as replies show them.


def describe(call: Call, calendars: Calendars, found: Occurrence) -> Fields:
    """For an occurrence that is going into the reply to `call`."""
    call.untrusted |= is_foreign(calendars, found)
    return fields_of(calendars, found, whole=False)


def is_foreign(calendars: Calendars, found: Occurrence) -> bool:
    return calendars.authorship.is_foreign(found.series.calendar_name, found.series.calendar)


def fields_of(calendars: Calendars, found: Occurrence, *, whole: bool) -> Fields:
    """`whole` is for events that were asked for by name: their descriptions are cut later."""
    event, zone = found.event, calendars.user.zone
    clean: Callable[[str], str] = stripped if is_foreign(calendars, found) else str
    times = describe_span((found.start, found.end), zone)
    if event.start.is_date:
        last = found.end - timedelta(seconds=1)
        times |= {"start": shown(found.start, zone)[:10], "end": shown(last, zone)[:10]}
    limits = TEXT_LIMITS | ({"DESCRIPTION": _WHOLE_DESCRIPTION} if whole else {})
    title, location, description = (
        _cut(clean(event.component.text(name)).strip(), size, name == "DESCRIPTION" and not whole)
        for name, size in limits.items()
    )
    details = {
        "location": location,
        "description": description,
        "recurrence": clean(str(found.series.rules[0]))[:200] if found.series.rules else "",
        **_people(event, clean, _WHOLE_ATTENDEES_ROOM if whole else _ATTENDEES_ROOM),
        "reminders": reminders_of(event.component, found.start, found.end),
    }
    return {
        "id": id_of(found),
        "title": title,
        **times,
        "all_day": event.start.is_date,
        "busy": event.is_busy,
        "recurring": found.series.is_recurring,
        "calendar": found.series.calendar_name,
        **{name: text for name, text in details.items() if text},
    }


def _people(event: Event, clean: Callable[[str], str], room: int) -> Fields:
    def told(person: Person) -> Fields:
        facts = {"email": person.address, "name": person.name, "status": person.status}
        return {key: shorten(clean(text), 254) for key, text in facts.items() if text}

    organizer, everyone = organizer_of(event.component), attendees_of(event.component)
    attendees, more = fill_page(map(told, everyone), room)
    return {
        "organizer": organizer and told(organizer),
        "attendees": attendees,
        **({"attendees_truncated": True, "attendee_count": len(everyone)} if more else {}),
    }


def describe_span(span: Span, zone: tzinfo) -> Fields:
    return {
        "start": shown(span[0], zone),
        "end": shown(span[1], zone),
        "weekday": weekday(span[0], zone),
    }


def skipped(reading: Reading) -> list[str]:
    notes = [
        f"{failure} Its events are missing here. {failure.user_hint}"
        for failure in reading.unreadable
    ]
    events = (each.note(reading.call, reading.authorship) for each in reading.skipped)
    named, _ = fill_page(islice(events, _SKIPPED_NAMED), _SKIPPED_ROOM)
    more = len(reading.skipped) - len(named)
    return notes + named + ([f"{more} more events were skipped."] if more else [])


def _cut(text: str, limit: int, query_helps: bool) -> str:
    way_on = "a query for it shows more" if query_helps else "the user's calendar holds the rest"
    return shorten(text, limit, f" [cut; {way_on}]")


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
    looks_back = bool(query and end and not start)
    if end and looks_back:
        high = read_time("end", end, zone, as_end=True, exact=False).instant
        low = high - YEARS_LOOKED_BACK * _LEAP_YEAR
    else:
        first = start or now.astimezone(zone).date().isoformat()
        days = DAYS_SEARCHED if query else DAYS_LISTED
        names = ("start" if start else "start, which is today unless given", "end")
        low, high = _window(first, end, days, zone, names)
    reading = calendars.read(call, low, high, calendar)
    words = list(map(_finder, _searchable(query or "").split()))

    @cache
    def matches(event: Event) -> bool:
        if not words:
            return True
        people = (f"{person.name} {person.address}" for person in everyone_in(event.component))
        text = _searchable(" ".join([*map(event.component.text, TEXT_LIMITS), *people]))
        return all(word.search(text) for word in words)

    ordered = _newest_first(reading, matches) if looks_back else reading.occurrences(matches)
    found, again = tee(islice(ordered, offset, None))
    described = (fields_of(calendars, each, whole=bool(query)) for each in found)
    events, more = fill_page(described, PAGE_LIMIT - _SKIPPED_ROOM, limit)
    call.untrusted |= any(is_foreign(calendars, each) for each in islice(again, len(events)))
    note = ""
    if not events and not calendars.is_set_up():
        note = f"No calendar is set up. {HOW_TO_ADD}"
    elif not events and query and not (start or end):
        note = "The past was not searched. To look back, give `now` as end, and no start."
    return {
        "now": shown(now, zone),
        "timezone": str(zone),
        "start": shown(low, zone),
        "end": shown(high, zone),
        "calendars": reading.calendar_names,
        **({"order": "newest first"} if looks_back else {}),
        "events": events,
        **continuation(more, offset + len(events)),
        "skipped": skipped(reading),
        **({"note": note} if note else {}),
    }


def _newest_first(reading: Reading, wanted: Wanted) -> Iterator[Occurrence]:
    """A year at a time, as rules can only be followed forwards."""
    for years in range(YEARS_LOOKED_BACK):
        high = reading.high - years * _LEAP_YEAR
        year = replace(reading, low=high - _LEAP_YEAR, high=high, skipped=[])
        found = list(year.occurrences(wanted))
        reading.skipped += [each for each in year.skipped if each not in reading.skipped]
        # One that began earlier comes with its own year.
        yield from (x for x in reversed(found) if x.start >= year.low or year.low == reading.low)


def find_free_slot(
    call: Call,
    calendars: Calendars,
    now: datetime,
    minutes: int,
    after: str | None,
    before: str | None,
    max_slots: int,
    any_time: bool,
    other_timezones: Sequence[str],
) -> Fields:
    zone, settings = calendars.user.zone, calendars.settings.calendar
    if len(other_timezones) > ZONE_LIMIT:
        raise ToolFailure(f"other_timezones takes up to {ZONE_LIMIT} zones.", "Give fewer.")
    others = list(map(read_zone, other_timezones))
    zones = others if any_time else [zone, *others]
    low = max(now, read_time("after", after, zone, exact=False).instant) if after else now
    names = ("after" if after and low > now else "now", "before")
    low, high = _window(low.isoformat(), before, DAYS_FOR_SLOTS, zone, names)
    reading = calendars.read(call, low, high)
    reading.require_all("So no time can be called free.")
    taken, seen = tee(reading.busy())
    length = timedelta(minutes=minutes)
    window = max(low, now), high

    def slot(start: datetime, end: datetime) -> Fields:
        there = {str(other): shown(start, other) for other in others}
        fields = describe_span((start, start + length), zone) | {"free_until": shown(end, zone)}
        return fields | ({"start_in": there} if there else {})

    spans = heapq.merge(map(_span, taken), reading.perhaps_busy(calendars.user), key=min)
    free, again = tee(free_gaps(calendars, spans, window, length, zones))
    wanted = min(max_slots, SLOT_LIMIT)
    slots, is_cut = fill_page(starmap(slot, islice(free, wanted)), _SLOTS_ROOM)
    searched = window
    if is_cut or len(slots) == wanted:
        searched = window[0], list(islice(again, len(slots)))[-1][0]
    hours = {"working_hours": f"{settings.working_hours} {','.join(settings.working_days)}"}
    none: Fields = {}
    if not slots:
        own = "the user's own" if others else "them too"
        within = "" if any_time else f" within working hours. any_time=true looks outside {own}"
        none["note"] = f"In this period, no {minutes} minutes from a quarter hour are free{within}."
        if others and not next(free_gaps(calendars, (), window, length, zones), None):
            none["note"] += " Working hours in these zones do not overlap for that long."
        if blocker := _day_long_blocker(calendars, seen, window, length, zones):
            none["note"] += _IF_BLOCKED
            none["blocked_by"] = describe(call, calendars, blocker)
    return {
        "now": shown(now, zone),
        "timezone": str(zone),
        **(hours if zones else {}),
        "before": shown(high, zone),
        "slots": slots,
        **none,
        **_days_taken(calendars, reading, searched, length, zones),
        "skipped": skipped(reading),
    }


def _days_taken(
    calendars: Calendars, reading: Reading, window: Span, length: timedelta, zones: Sequence[tzinfo]
) -> Fields:
    """Events of whole days that cover time where a slot could have been. A series comes once."""
    found: dict[Event, Occurrence] = {}
    for each in takewhile(lambda each: each.start < window[1], reading.busy(at_least=_DAY)):
        covered = max(each.start, window[0]), min(each.end, window[1])
        if each.event not in found and next(free_gaps(calendars, (), covered, length, zones), None):
            found[each.event] = each
    told = (describe(reading.call, calendars, each) for each in found.values())
    brief = ({key: each[key] for key in _BRIEF} for each in told)
    rows, more = fill_page(brief, _WHOLE_DAYS_ROOM)
    count = {"days_taken_by_count": len(found)} if more else {}
    return {"days_taken_by": rows, **count} if rows else {}


def _day_long_blocker(
    calendars: Calendars,
    busy: Iterable[Occurrence],
    window: Span,
    length: timedelta,
    zones: Sequence[tzinfo],
) -> Occurrence | None:
    """One that stands where the first slot would be, were it not for events of whole days."""
    nearest = list(islice(busy, _EVENTS_BLAMED))
    known = (window[0], nearest[-1].start) if len(nearest) == _EVENTS_BLAMED else window
    shorter = ((each.start, each.end) for each in nearest if each.event.length < _DAY)
    if not (gap := next(free_gaps(calendars, shorter, known, length, zones), None)):
        return None
    return next(
        (each for each in nearest if each.start < gap[0] + length and each.end > gap[0]), None
    )


def free_gaps(
    calendars: Calendars,
    busy: Iterable[Span],
    window: Span,
    length: timedelta,
    zones: Sequence[tzinfo],
) -> Iterator[Span]:
    """Within the working hours of each of `zones`."""
    return with_room(gaps(open_spans(calendars.settings.calendar, zones, window), busy), length)


def _finder(word: str) -> re.Pattern[str]:
    """Any part of a word will do, but ana@example.com is not diana@example.com."""
    word = word.strip("\"'“”<>(),;:?!") or word
    if is_address(word := word.removeprefix("mailto:")) and "." in word.partition("@")[2][:-1]:
        return re.compile(rf"(?<![\w.+-]){re.escape(word)}(?![\w-]|\.\w)", re.ASCII)
    return re.compile(re.escape(word))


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


# Refuses to double-book.


def check(
    call: Call,
    calendars: Calendars,
    now: datetime,
    subject: Occurrence,
    proposed: list[Series],
    replaced: Series | None,
    *,
    whole_series: bool,
) -> Fields:
    """Raises if newly taken time is busy. Returns what the reply should say of the check."""
    low, high, authorship = subject.start, subject.end, calendars.authorship
    if whole_series:
        low = min(low, max(now, subject.series.bounds()[0]))
        high = max(high, max(now, subject.start) + HORIZON)
    mine = Reading(call, authorship, low, high, proposed)
    taken = list(mine.busy())
    if mine.skipped:
        note = mine.skipped[0].note(call, authorship)
        raise ToolFailure(f"It cannot be checked for clashes. {note}", "Use a simpler rule.")
    # Time that the event already had is no new clash.
    had = list(Reading(call, authorship, low, high, [replaced] if replaced else []).busy())
    own: Iterator[Clash]
    if whole_series:
        spans, old_pairs = set(map(_span, had)), {(_span(a), _span(b)) for a, b in _overlaps(had)}
        claims = [each for each in taken if _span(each) not in spans]
        own = ((b, a) for a, b in _overlaps(taken) if (_span(a), _span(b)) not in old_pairs)
    else:
        claims = [each for each in taken if each.slot == subject.slot]
        own = _clashes(claims, (each for each in taken if each.slot != subject.slot))
    if not (claims or (whole_series and taken)):
        return {}
    reading = calendars.read(call, low, high + timedelta(days=DAYS_FOR_SLOTS))
    reading.require_all(
        "So clashes cannot be ruled out, and nothing was changed.",
        hint="If the user accepts that, set allow_conflict=true.",
    )
    if replaced:
        key = (replaced.calendar_name, replaced.key)
        reading.series = [each for each in reading.series if (each.calendar_name, each.key) != key]
    reach = max((claim.end for claim in claims), default=low)
    others = takewhile(lambda other: other.start < reach, reading.busy())
    if clash := next(chain(_clashes(claims, others), own), None):
        # The rest of its series is in the way of a single occurrence, but it is not in its own.
        rest = [] if whole_series else proposed
        around = Reading(call, authorship, low, reading.high, reading.series + rest)
        busy = (
            _span(each)
            for each in around.busy()
            if each.series is not subject.series or each.slot != subject.slot
        )
        avoided = heapq.merge(busy, reading.perhaps_busy(calendars.user), key=min)
        raise _refusal(call, calendars, avoided, (max(now, clash[0].start), reading.high), clash)
    zone = calendars.user.zone
    facts = {
        "conflicts_checked_until": whole_series and shown(high, zone)[:10],
        "skipped": skipped(reading),
    }
    return {name: value for name, value in facts.items() if value}


def _span(found: Occurrence) -> Span:
    return found.start, found.end


def _overlaps(ordered: list[Occurrence]) -> Iterator[Clash]:
    return ((one, following) for one, following in pairwise(ordered) if following.start < one.end)


def _clashes(claims: list[Occurrence], others: Iterable[Occurrence]) -> Iterator[Clash]:
    """`claims` are in order of start."""
    reach = list(accumulate((claim.end for claim in claims), max))
    for other in others if claims else ():
        index = bisect_right(reach, other.start)
        if index < len(claims) and claims[index].start < other.end:
            yield claims[index], other


def _refusal(
    call: Call, calendars: Calendars, busy: Iterable[Span], window: Span, clash: Clash
) -> ToolFailure:
    zone = calendars.user.zone
    claim, other = clash
    theirs = describe(call, calendars, other)
    slot = None
    with suppress(ToolFailure):  # A period too crowded to search must not hide the clash.
        if claim.event.start.is_date:
            slot = _free_days(zone, busy, window, claim.event.length)
        elif gap := next(free_gaps(calendars, busy, window, claim.end - claim.start, [zone]), None):
            slot = gap[0], gap[0] + (claim.end - claim.start)
    way_on = "No free slot of that length was found soon after; try find_free_slot."
    if slot:
        way_on = f"The next free slot starts {weekday(slot[0], zone)} {shown(slot[0], zone)}."
    return ToolFailure(
        f"{weekday(claim.start, zone)} {shown(claim.start, zone)} clashes with {theirs['title']!r} "
        f"({theirs['start']} to {theirs['end']}, in {theirs['calendar']}). Nothing was changed.",
        hint=f"{way_on} If the user wants both, set allow_conflict=true.",
        user_hint=f"{way_on} To have both, book it with allow_conflict=true.",
        **({"next_free_slot": describe_span(slot, zone)} if slot else {}),
    )


def _free_days(zone: tzinfo, busy: Iterable[Span], window: Span, length: timedelta) -> Span | None:
    for begin, end in gaps([window], busy):
        day = (begin - timedelta(microseconds=1)).astimezone(zone).toordinal() + 1
        midnight = datetime.fromordinal(day).replace(tzinfo=zone)
        if midnight + length <= end:
            return midnight.astimezone(UTC), (midnight + length).astimezone(UTC)
    return None
