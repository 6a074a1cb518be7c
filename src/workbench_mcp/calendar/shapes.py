"""Occurrences, spans and what was skipped, as replies show them."""

from collections.abc import Callable
from datetime import timedelta, tzinfo

from workbench_mcp.calendar.availability import Span
from workbench_mcp.calendar.calendars import Calendars, Reading, id_of
from workbench_mcp.calendar.series import Occurrence
from workbench_mcp.calendar.typed import shown, weekday
from workbench_mcp.calls import Call, Fields
from workbench_mcp.invisible import stripped

TEXT_LIMITS = {"SUMMARY": 300, "LOCATION": 300, "DESCRIPTION": 500}
_WHOLE_DESCRIPTION = 10_000
_SKIPPED_NAMED = 10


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


def _cut(text: str, limit: int, query_helps: bool) -> str:
    way_on = "a query for it shows more" if query_helps else "the user's calendar holds the rest"
    return text if len(text) <= limit else f"{text[:limit]}… [cut; {way_on}]"
