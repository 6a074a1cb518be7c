"""`create_event`, `update_event` and `delete_event`. Each looks, and returns a plan."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice

from workbench_mcp.calendar import changes, editing
from workbench_mcp.calendar.calendars import OCCURRENCE_LIMIT, Calendars
from workbench_mcp.calendar.editing import Edited, EventEdit, Scope, Times
from workbench_mcp.calendar.ical import BrokenEvent, new_item
from workbench_mcp.calendar.origins import is_imported
from workbench_mcp.calendar.people import name_organizer, read_attendees
from workbench_mcp.calendar.queries import check, describe
from workbench_mcp.calendar.reminders import read_reminders
from workbench_mcp.calendar.rule import COUNT_LIMIT, Rule
from workbench_mcp.calendar.series import Occurrence, Series, key_of
from workbench_mcp.calendar.sources import LOCAL, WritableSource, Write
from workbench_mcp.calendar.times import (
    Typed,
    moment_of,
    read_time,
    read_zone,
    require_order,
)
from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.plans import Plan
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import counted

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
class Details:
    """What a call says of an event, beyond its time. None leaves a thing as it is."""

    texts: Mapping[str, str | None]
    busy: bool | None
    attendees: Sequence[str] | None
    reminders: Sequence[int] | None
    recurrence: str | None

    def as_edit(self, times: Times | None, *, all_day: bool) -> EventEdit:
        people, minutes = self.attendees, self.reminders
        return EventEdit(
            _given(self.texts),
            times,
            busy=self.busy,
            attendees=None if people is None else read_attendees(people),
            reminders=None if minutes is None else read_reminders(minutes, all_day=all_day),
            rule=Rule.parse(self.recurrence) if self.recurrence else None,
            ends_rule=self.recurrence == "",
        )


@dataclass(frozen=True)
class Bookings:
    call: Call
    calendars: Calendars
    now: datetime

    def create(
        self, details: Details, when: When, calendar: str | None, *, allow_conflict: bool
    ) -> Plan:
        zone = read_zone(when.timezone) if when.timezone else self.calendars.user.zone
        times = _new_times(when, zone)
        with _explained():
            change = details.as_edit(times, all_day=times.start.is_date)
            source, repeats = self.calendars.writable(self.call, calendar), bool(change.rule)
            item = new_item([editing.new_event(change, self.now)])
            if change.attendees:
                name_organizer(item, source.own_address(self.call))
            series = editing.with_standard_until(Series(item, source.user, source.name))
            _require_plain_rule(series)
            self.calendars.authorship.note_edit(source.name, None, series.calendar)
            subject = series.find(series.stamp_of(times.start) if repeats else None)
            assert subject
            checked = {} if allow_conflict else self._check(subject, [series], None, repeats)
            days = [] if allow_conflict else _days(subject, repeats)
            writes = [Write(series.key, None, series.calendar)]
            reply = self._told("event", subject) | checked
            return self._plan(source, writes, reply, days, "" if calendar else self._where())

    def update(
        self, event_id: str, details: Details, when: When, scope: Scope, *, allow_conflict: bool
    ) -> Plan:
        others = (details.busy, details.attendees, details.reminders, details.recurrence)
        if not (_given(details.texts) or when.start or when.end) and others == (None,) * 4:
            raise ToolFailure(
                "There is nothing to change.",
                "Give a title, time, location, description, attendees, reminders, recurrence or "
                "busy.",
            )
        with _explained():
            source, found = self.calendars.find(self.call, event_id)
            times = _changed_times(found, when) if when.start or when.end else None
            change = details.as_edit(times, all_day=(times or found.event).start.is_date)
            change = replace(change, moves=bool(when.start), resizes=bool(when.end))
            edited = editing.update(found, scope, change, self.now)
            items = list(filter(None, (edited.original, edited.split_off)))
            if change.attendees:
                name_organizer(items[-1], source.own_address(self.call))
            self.calendars.authorship.note_edit(source.name, found.series.calendar, *items)
            proposed = [Series(item, source.user, source.name) for item in items]
            if change.rule:
                _require_plain_rule(proposed[-1])
            subject = proposed[-1].find(proposed[-1].stamp_of(edited.slot) if edited.slot else None)
            if not subject:
                raise ToolFailure(
                    "The change would take this occurrence out of its series.", 'Use scope "this".'
                )
            checked: Fields = {}
            days = []
            is_wide = bool(subject.slot) and (scope != "this" or bool(change.rule))
            had_the_time = not is_wide and found.event.is_busy and _within(subject, found)
            if (times or change.busy or change.rule) and not allow_conflict and not had_the_time:
                checked = self._check(subject, proposed, found.series, is_wide)
                days = _days(subject, is_wide)
            reply = self._told("event", subject) | checked
            return self._plan(source, _writes(found, edited), reply, days, _left_out(found, edited))

    def delete(self, event_id: str, scope: Scope) -> Plan:
        with _explained():
            source, found = self.calendars.find(self.call, event_id)
            writes = _writes(found, editing.delete(found, scope, self.now))
            self.calendars.authorship.note_edit(source.name, writes[0].before, writes[0].after)
            reply = self._told("deleted", found) | {"scope": scope if found.slot else "this"}
            return self._plan(source, writes, reply)

    def _where(self) -> str:
        """Never picked unasked, as a calendar on a server may be shared."""
        if "default" in self.calendars.settings.calendar.model_fields_set:
            return ""
        if not (names := ", ".join(map(repr, self.calendars.on_servers(self.call)))):
            return ""
        return (
            f"This is in {LOCAL!r}, which no phone or other program shows. Tell the user that it "
            f"could go in {names} instead: with the calendar argument, or always with `default` "
            "under [calendar]."
        )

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
        self,
        source: WritableSource,
        writes: list[Write],
        reply: Fields,
        days: Sequence[str] = (),
        note: str = "",
    ) -> Plan:
        if notes := " ".join(filter(None, [note, *_who_knows(source, writes)])):
            reply = reply | {"note": notes}
        return changes.plan_writes(self.call, self.calendars, source, writes, reply, relies_on=days)


def _left_out(found: Occurrence, edited: Edited) -> str:
    if found.slot and not edited.slot:
        return "It no longer repeats: the other occurrences in that scope are deleted."
    dropped = counted(edited.dropped, "occurrence")
    return f"The new rule leaves out {dropped} that had been changed." if edited.dropped else ""


def _who_knows(source: WritableSource, writes: list[Write]) -> Iterator[str]:
    before, after = writes[0].before, writes[-1].after
    if source.sends_mail:
        events = after.named("VEVENT") if after else []
        if any(event.first("ATTENDEE") and not event.first("ORGANIZER") for event in events):
            yield (
                "It has no organiser, so the server will not mail the attendees. For that, the "
                "user has to set `email` under [calendar]."
            )
        return
    if changes.guests_of(writes, source.user.email):
        yield "Nobody was told: the local calendar sends no mail to attendees."
    if before and is_imported(before):
        yield "This is an imported copy. The original is unchanged."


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


def _require_plain_rule(series: Series) -> None:
    """Calendar programs disagree on what the others mean."""
    start = series.first
    for rule, until in zip(series.rules, series.untils, strict=True):
        if "COUNT" in rule.parts and (until or not rule.count):
            raise ToolFailure("COUNT must be 1 or more, and cannot go with UNTIL.", _RULE_HINT)
        if (rule.count or 0) > COUNT_LIMIT:
            raise ToolFailure(f"COUNT must be from 1 to {COUNT_LIMIT:,}.", _RULE_HINT)
        if until and until < start.wall:
            raise ToolFailure("The recurrence's UNTIL is before the start.", _RULE_HINT)
        first = next(rule.between(start.wall, start.wall, start.wall + editing.HORIZON), None)
        if first != start.wall:
            hint = (
                f"Its first match is {first:%Y-%m-%dT%H:%M}; start there." if first else _RULE_HINT
            )
            raise ToolFailure(f"The start is not one of the times of the rule {rule}.", hint)
        year = start.wall + 366 * _DAY
        times = rule.between(start.wall, start.wall, min(year, until or year))
        if next(islice(times, OCCURRENCE_LIMIT, None), None):
            raise ToolFailure(
                f"The rule gives over {OCCURRENCE_LIMIT:,} occurrences in a year, which is too "
                "many to list.",
                hint="Let it repeat less often, or end it with COUNT or UNTIL.",
            )
