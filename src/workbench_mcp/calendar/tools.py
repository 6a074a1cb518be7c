"""The calendar tools, resources and prompt."""

from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from workbench_mcp.calendar.notice import noted
from workbench_mcp.calls import Call, Reply
from workbench_mcp.control.plans import Plan
from workbench_mcp.text import compact_json
from workbench_mcp.toolset import Offset, Positive, Toolset

if TYPE_CHECKING:
    from workbench_mcp.calendar.bookings import Bookings

Minutes = Annotated[int, Field(ge=1, le=527_040)]
Scope = Literal["this", "following", "all"]

_INSTRUCTIONS = (
    "Calendar: times are ISO 8601, in the user's zone unless they carry an offset. A plain date is "
    "all day, and as an end it includes that day. Take dates and weekdays from replies. If "
    "`skipped` is not empty, say so: the user may be busier than shown."
)
_PLAN = """\
Help me plan the seven days from {today} ({zone}).

1. Call list_events, and tell me if a calendar could not be read.
2. Sum up each day, and point out clashes and overloaded days.
3. Use find_free_slot to find time for {focus}.
4. Propose a plan. Create or move events only once I have agreed."""


toolset = Toolset(lambda _: _INSTRUCTIONS)


def _today(call: Call) -> date:
    return call.workspace.now().astimezone(call.workspace.settings.zone).date()


@toolset.read
def list_events(
    call: Call,
    start: str | None = None,
    end: str | None = None,
    query: str | None = None,
    calendar: str | None = None,
    limit: Positive = 100,
    offset: Offset = 0,
) -> Reply:
    """List occurrences in all calendars. By default 7 days from today, or a year with query
    (words or people). query with only end looks back."""
    from workbench_mcp.calendar import queries

    fields = queries.list_events(
        call,
        call.workspace.calendars,
        call.workspace.now(),
        start=start,
        end=end,
        query=query,
        calendar=calendar,
        limit=limit,
        offset=offset,
    )
    return noted(call, fields)


@toolset.read
def find_free_slot(
    call: Call,
    duration_minutes: Minutes,
    after: str | None = None,
    before: str | None = None,
    max_slots: Positive = 5,
    any_time: bool = False,
    other_timezones: list[str] | None = None,
) -> Reply:
    """Find the earliest slot of each free gap, across all calendars. Only in working hours,
    unless any_time."""
    from workbench_mcp.calendar import queries

    calendars, now = call.workspace.calendars, call.workspace.now()
    zones = other_timezones or ()
    fields = queries.find_free_slot(
        call, calendars, now, duration_minutes, after, before, max_slots, any_time, zones
    )
    return noted(call, fields)


def coming_days(call: Call, typed: str) -> list[str]:
    days = ((_today(call) + timedelta(days=ahead)).isoformat() for ahead in range(31))
    return [day for day in days if day.startswith(typed)]


@toolset.resource("calendar://day/{day}", "application/json", day=coming_days)
def events_of_day(call: Call, day: str) -> str:
    """The events of one day, given as 2027-04-03."""
    return compact_json(list_events(call, day, day, limit=1_000))


@toolset.resource("calendar://today", "application/json")
def events_today(call: Call) -> str:
    """Today's events."""
    return events_of_day(call, _today(call).isoformat())


@toolset.prompt()
def plan_my_week(call: Call, focus: str = "") -> str:
    """Plan the coming seven days round what is already in the calendar."""
    wish = compact_json(focus) if focus.strip() else "focused work"
    return _PLAN.format(
        today=_today(call).isoformat(), zone=call.workspace.settings.zone, focus=wish
    )


def _bookings(call: Call) -> "Bookings":
    from workbench_mcp.calendar.bookings import Bookings

    return Bookings(call, call.workspace.calendars, call.workspace.now())


@toolset.additive_change
def create_event(
    call: Call,
    title: str,
    start: str,
    end: str | None = None,
    duration_minutes: Minutes | None = None,
    timezone: str | None = None,
    location: str | None = None,
    description: str | None = None,
    recurrence: str | None = None,
    calendar: str | None = None,
    busy: bool | None = None,
    allow_conflict: bool = False,
    attendees: list[str] | None = None,
    reminders: list[int] | None = None,
) -> Plan:
    """Add an event, an hour long by default. recurrence is an RRULE, attendees addresses,
    reminders minutes before. Refuses to double-book. Can be undone."""
    from workbench_mcp.calendar.bookings import Details, When

    texts = {"SUMMARY": title, "LOCATION": location, "DESCRIPTION": description}
    when = When(start, end, duration_minutes, timezone)
    details = Details(texts, busy, attendees, reminders, recurrence)
    return _bookings(call).create(details, when, calendar, allow_conflict=allow_conflict)


@toolset.change
def update_event(
    call: Call,
    event_id: str,
    title: str | None = None,
    start: str | None = None,
    end: str | None = None,
    location: str | None = None,
    description: str | None = None,
    scope: Scope = "this",
    allow_conflict: bool = False,
    busy: bool | None = None,
    attendees: list[str] | None = None,
    reminders: list[int] | None = None,
    recurrence: str | None = None,
) -> Plan:
    """Change an event. start and end are this occurrence's; a new start keeps the length.
    Lists replace the old. Can be undone."""
    from workbench_mcp.calendar.bookings import Details, When

    texts = {"SUMMARY": title, "LOCATION": location, "DESCRIPTION": description}
    details, when = Details(texts, busy, attendees, reminders, recurrence), When(start, end)
    return _bookings(call).update(event_id, details, when, scope, allow_conflict=allow_conflict)


@toolset.change
def delete_event(call: Call, event_id: str, scope: Scope = "this") -> Plan:
    """Delete an event, or occurrences of a series. Can be undone."""
    return _bookings(call).delete(event_id, scope)
