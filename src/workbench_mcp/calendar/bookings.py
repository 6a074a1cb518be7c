"""`create_event`, `update_event` and `delete_event`. Each looks, and returns a plan."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

from workbench_mcp.calendar import changes, editing
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.editing import Edited, EventEdit, Scope, Times
from workbench_mcp.calendar.ical import BrokenEvent, new_item
from workbench_mcp.calendar.queries import check, describe
from workbench_mcp.calendar.rule import Rule
from workbench_mcp.calendar.series import Occurrence, Series, key_of
from workbench_mcp.calendar.sources import WritableSource, Write
from workbench_mcp.calendar.times import (
    Moment,
    Typed,
    moment_of,
    read_time,
    read_zone,
    require_order,
)
from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.plans import Plan
from workbench_mcp.errors import ToolFailure

TEXT_LIMIT = 100_000

_USUAL_LENGTH = timedelta(hours=1)
_DAY = timedelta(days=1)
_RULE_HINT = "recurrence is an RRULE, such as FREQ=WEEKLY;BYDAY=MO,WE;COUNT=10."


@dataclass(frozen=True)
class When:
    start: str | None = None
    end: str | None = None
    minutes: int | None = None
    timezone: str | None = None


@dataclass(frozen=True)
class Bookings:
    call: Call
    calendars: Calendars
    now: datetime

    def create(
        self,
        texts: Mapping[str, str | None],
        when: When,
        recurrence: str | None,
        calendar: str | None,
        *,
        busy: bool,
        allow_conflict: bool,
    ) -> Plan:
        user = self.calendars.user
        times = _new_times(when, read_zone(when.timezone) if when.timezone else user.zone)
        with _explained():
            rule = Rule.parse(recurrence) if recurrence else None
            source = self.calendars.writable(self.call, calendar)
            item = new_item(
                [editing.new_event(EventEdit(_given(texts), times), rule, busy, self.now)]
            )
            series = editing.with_standard_until(Series(item, user, source.name))
            _require_plain_rule(series, times.start)
            subject = series.find(series.stamp_of(times.start) if rule else None)
            assert subject
            checked = {} if allow_conflict else self._check(subject, [series], None, bool(rule))
            days = [] if allow_conflict else _days(subject, bool(rule))
            writes = [Write(series.key, None, series.calendar)]
            return self._plan(source, writes, self._told("event", subject) | checked, days)

    def update(
        self,
        event_id: str,
        texts: Mapping[str, str | None],
        when: When,
        scope: Scope,
        *,
        busy: bool | None,
        allow_conflict: bool,
    ) -> Plan:
        given = _given(texts)
        if not given and not when.start and not when.end and busy is None:
            raise ToolFailure(
                "There is nothing to change.", "Give a title, time, location, description or busy."
            )
        with _explained():
            source, found = self._find(event_id)
            times = _changed_times(found, when) if when.start or when.end else None
            change = EventEdit(
                given, times, moves=bool(when.start), resizes=bool(when.end), busy=busy
            )
            edited = editing.update(found, scope, change, self.now)
            proposed = [
                Series(item, self.calendars.user, source.name)
                for item in (edited.original, edited.split_off)
                if item
            ]
            subject = proposed[-1].find(proposed[-1].stamp_of(edited.slot) if edited.slot else None)
            if not subject:
                raise ToolFailure(
                    "The change would take this occurrence out of its series.", 'Use scope "this".'
                )
            checked: Fields = {}
            days = []
            is_wide = bool(found.slot) and scope != "this"
            had_the_time = not is_wide and found.event.is_busy and _within(subject, found)
            if (times or busy) and not allow_conflict and not had_the_time:
                checked = self._check(subject, proposed, found.series, is_wide)
                days = _days(subject, is_wide)
            return self._plan(
                source, _writes(found, edited), self._told("event", subject) | checked, days
            )

    def delete(self, event_id: str, scope: Scope) -> Plan:
        with _explained():
            source, found = self._find(event_id)
            writes = _writes(found, editing.delete(found, scope, self.now))
            reply = self._told("deleted", found) | {"scope": scope if found.slot else "this"}
            return self._plan(source, writes, reply)

    def _find(self, event_id: str) -> tuple[WritableSource, Occurrence]:
        source, found = self.calendars.find(self.call, event_id)
        people = (
            person.value
            for event in found.series.calendar.named("VEVENT")
            if event.first("ATTENDEE")
            for person in event.all("ATTENDEE") + event.all("ORGANIZER")
        )
        if source.sends_mail and not all(map(self.calendars.user.has_address, people)):
            title = describe(self.call, self.calendars, found)["title"]
            raise ToolFailure(
                f"{title!r} has other attendees. Changing it may make the server send "
                "them mail, which could not be undone, so nothing was changed.",
                hint="Ask the user to change it in their own calendar program.",
            )
        return source, found

    def _check(
        self, subject: Occurrence, proposed: list[Series], replaced: Series | None, whole: bool
    ) -> Fields:
        return check(
            self.call, self.calendars, self.now, subject, proposed, replaced, whole_series=whole
        )

    def _told(self, name: str, subject: Occurrence) -> Fields:
        event = describe(self.call, self.calendars, subject)
        return {name: event, "timezone": str(self.calendars.user.zone)}

    def _plan(
        self, source: WritableSource, writes: list[Write], reply: Fields, days: Sequence[str] = ()
    ) -> Plan:
        return changes.plan_writes(self.call, self.calendars, source, writes, reply, relies_on=days)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenEvent as error:
        raise ToolFailure(f"The event cannot be stored, because {error}.", _RULE_HINT) from None


def _days(subject: Occurrence, is_series: bool) -> list[str]:
    """The time that was found free, as targets: two bookings of one slot must take turns."""
    first, last = (moment.astimezone(UTC).toordinal() for moment in (subject.start, subject.end))
    if is_series or last - first > 31:
        return ["days"]
    return [f"days/{day}" for day in range(first, last + 1)]


def _writes(found: Occurrence, edited: Edited) -> list[Write]:
    added = [Write(key_of(edited.split_off), None, edited.split_off)] if edited.split_off else []
    return [Write(found.series.key, found.series.calendar, edited.original), *added]


def _within(new: Occurrence, old: Occurrence) -> bool:
    return old.start <= new.start and new.end <= old.end


def _given(texts: Mapping[str, str | None]) -> dict[str, str]:
    given = {name: text for name, text in texts.items() if text is not None}
    if not given.get("SUMMARY", "x").strip():
        raise ToolFailure("The title is empty.", "Give the event a name.")
    if any(len(text) > TEXT_LIMIT for text in given.values()):
        raise ToolFailure(
            f"An event's texts may have {TEXT_LIMIT:,} characters each.", "Shorten it."
        )
    return given


def _new_times(when: When, zone: tzinfo) -> Times:
    start = read_time("start", when.start or "", zone)
    length = timedelta(minutes=when.minutes) if when.minutes else None
    if start.is_date and length and length % _DAY:
        raise ToolFailure(
            f"start {when.start!r} has no time, but duration_minutes is not a number of days.",
            hint="Add a time to start, or leave duration_minutes out for an all-day event.",
        )
    times = _times(start, when.end, length or (_DAY if start.is_date else _USUAL_LENGTH), zone)
    if when.end and length and times != _times(start, None, length, zone):
        raise ToolFailure("end and duration_minutes disagree.", "Give one or the other.")
    return times


def _changed_times(found: Occurrence, when: When) -> Times:
    """A new start keeps the length, and a new end keeps the start."""
    zone, old = found.series.user.zone, found.event
    start = (
        read_time("start", when.start, zone)
        if when.start
        else Typed(found.start, old.start.is_date)
    )
    if start.is_date and not old.start.is_date and not when.end:
        clock = found.start.astimezone(zone)
        raise ToolFailure(
            f"start {when.start!r} has no time, but the event is not all-day. Nothing was changed.",
            hint=f"To keep its time, give {start.instant.astimezone(zone).date()}T{clock:%H:%M}. "
            "To make it all-day, give a plain date as end too.",
        )
    length = old.length if start.is_date else found.end - found.start
    if old.start.is_date and not start.is_date:
        length = _USUAL_LENGTH
    times = _times(start, when.end, length, zone)
    if start.is_date or old.start.is_date:
        return times
    # The event stays in its own zone.
    return Times(
        *(old.start.at_instant(each.instant(zone), zone) for each in (times.start, times.end))
    )


def _times(start: Typed, end_text: str | None, length: timedelta, zone: tzinfo) -> Times:
    first = moment_of(start, zone)
    if not end_text:
        if start.is_date:
            return Times(first, first.at_wall(first.wall + length))
        return Times(first, moment_of(Typed(start.instant + length, False), zone))
    end = read_time("end", end_text, zone, as_end=True)
    if start.is_date and not end.is_date:
        raise ToolFailure(
            "start is a plain date, but end has a time.", "Give both a time, or neither."
        )
    require_order(start.instant, end.instant, zone, ("start", "end"))
    return Times(first, moment_of(Typed(end.instant, start.is_date), zone))


def _require_plain_rule(series: Series, start: Moment) -> None:
    """Calendar programs disagree on what the others mean."""
    for rule, until in zip(series.rules, series.untils, strict=True):
        if "COUNT" in rule.parts and (until or not rule.count):
            raise ToolFailure("COUNT must be 1 or more, and cannot go with UNTIL.", _RULE_HINT)
        if until and until < start.wall:
            raise ToolFailure("The recurrence's UNTIL is before the start.", _RULE_HINT)
        first = next(rule.between(start.wall, start.wall, start.wall + 366 * 30 * _DAY), None)
        if first != start.wall:
            hint = (
                f"Its first match is {first:%Y-%m-%dT%H:%M}; start there." if first else _RULE_HINT
            )
            raise ToolFailure(f"The start is not one of the times of the rule {rule}.", hint)
