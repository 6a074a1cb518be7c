"""What an update or a deletion does to a series. Works on copies, and stores nothing."""

import itertools
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from workbench_mcp.calendar.ical import Component
from workbench_mcp.calendar.origins import ORIGIN
from workbench_mcp.calendar.people import Person, organizer_of, set_attendees
from workbench_mcp.calendar.reminders import set_reminders
from workbench_mcp.calendar.rule import WEEKDAYS, Rule
from workbench_mcp.calendar.series import (
    ALL_DAY_MARKS,
    BUSY_MARKS,
    Event,
    Occurrence,
    Series,
    User,
    revision_of,
)
from workbench_mcp.calendar.times import Moment, parse_stamp
from workbench_mcp.errors import ToolFailure

Scope = Literal["this", "following", "all"]

HORIZON = timedelta(days=366 * 30)
"""How far a rule is followed in search of its next time."""

_SECOND = timedelta(seconds=1)
_COMPARED = 400
"""More than a year of a daily rule, which may keep to some months."""
_COPIES = {"DESCRIPTION": ["X-ALT-DESC"], "LOCATION": ["X-APPLE-STRUCTURED-LOCATION", "GEO"]}
"""Outlook and Apple would go on showing these in place of the new text."""
_ANOTHER_WAY = (
    'Change single occurrences, or delete with scope "following" and create a new series.'
)


@dataclass(frozen=True)
class Times:
    start: Moment
    end: Moment


@dataclass(frozen=True)
class EventEdit:
    texts: Mapping[str, str] = field(default_factory=dict)
    """By property name."""
    times: Times | None = None
    moves: bool = True
    resizes: bool = True
    """What was asked for. The rest of `times` is one occurrence's own, and must not spread."""
    busy: bool | None = None
    attendees: Sequence[Person] | None = None
    reminders: Sequence[int] | None = None
    rule: Rule | None = None
    ends_rule: bool = False


@dataclass(frozen=True)
class Edited:
    original: Component | None
    """What becomes of the series itself. None if nothing is left of it."""
    split_off: Component | None = None
    slot: Moment | None = None
    """Where the addressed occurrence now is, in `split_off` if there is one."""
    dropped: int = 0
    """Occurrences with changes of their own, for which a new rule has no place."""


def new_event(change: EventEdit, now: datetime) -> Component:
    event = Component("VEVENT", [f"UID:{uuid.uuid4()}", f"CREATED:{_stamp(now)}"])
    _apply(event, change)
    event.lines += [f"RRULE:{change.rule}"] if change.rule else []
    event.lines += [f"DTSTAMP:{_stamp(now)}", f"LAST-MODIFIED:{_stamp(now)}"]
    return event


def with_standard_until(series: Series) -> Series:
    """Models write UNTIL in any form, but other programs take only the one that fits the start."""
    if series.master and series.rules and (until := series.untils[0]):
        rule = _ending(series.rules[0], series.first.at_wall(until))
        series.master.component.set_line("RRULE", f":{rule}")
    return _copy(series)


def update(found: Occurrence, scope: Scope, change: EventEdit, now: datetime) -> Edited:
    series, slot = _copy(found.series), found.slot
    if not slot or scope == "this":
        if slot and (change.rule or change.ends_rule):
            raise ToolFailure(
                "A rule belongs to a series, not to one occurrence. Nothing was changed.",
                hint='Use scope "following" to keep the earlier ones as they were, or "all".',
            )
        _apply(event := _own_event(series, found), change)
        _touch(event, series.user, now)
        if change.rule:
            single = _copy(series)
            return _with_rule(single, single.first, change)
        return Edited(series.calendar, slot=slot)
    if scope == "all" or not _has_past(series, slot):
        return _with_rule(series, _update_all(series, slot, change, now), change)
    later = _from_slot_on(_copy(series), slot)
    edited = _with_rule(later, _update_all(later, slot, change, now), change)
    return replace(edited, original=_up_to_slot(series, slot, now), split_off=edited.original)


def _with_rule(changed: Series, slot: Moment, change: EventEdit) -> Edited:
    if not change.rule and not change.ends_rule:
        return Edited(changed.calendar, slot=slot)
    series = _copy(changed)
    master, rule = _plain_master(series), change.rule
    if not rule:
        return _as_single(series, slot)
    old = master.start.wall
    if not (first := next(rule.between(old, old, old + HORIZON), None)):
        raise ToolFailure(f"The rule {rule} has no times.", "Check its days and months.")
    _start_at(master, master.start.at_wall(first), series.user)
    master.component.set_line("RRULE", f":{rule}")
    series = with_standard_until(_copy(series))
    last = series.untils[0] or datetime.max  # noqa: DTZ901

    def next_from(wall: datetime, within: timedelta = HORIZON) -> datetime | None:
        return next(rule.between(first, wall, min(last, wall + within)), None)

    if change.times and change.moves and next_from(slot.wall) != slot.wall:
        raise ToolFailure(
            f"The start is not one of the times of the rule {rule}.",
            hint='Give one that is, or use scope "following" to count the rule from there.',
        )
    before = len(series.overrides)
    _drop_overrides(series, lambda x: x not in series.added and not next_from(x, timedelta()))
    series = _copy(series)
    # The reply shows the nearest occurrence that is left.
    times = rule.between(first, slot.wall, min(last, slot.wall + HORIZON))
    slots = map(
        slot.at_wall, itertools.chain(times, rule.between(first, first, min(last, slot.wall)))
    )
    nearest = next((each for each in slots if series.find(series.stamp_of(each))), series.first)
    return Edited(series.calendar, slot=nearest, dropped=before - len(series.overrides))


def _as_single(series: Series, slot: Moment) -> Edited:
    """The addressed occurrence is all that is left."""
    found = series.find(series.stamp_of(slot))
    assert found
    event = _own_event(series, found)
    event.remove("RECURRENCE-ID")
    series.calendar.children = [*series.calendar.named("VTIMEZONE"), event]
    return Edited(series.calendar)


def _start_at(master: Event, start: Moment, user: User) -> None:
    end = start.at_instant(master.end_if_at(start), user.zone)
    _apply(master.component, EventEdit(times=Times(start, end)))


def delete(found: Occurrence, scope: Scope, now: datetime) -> Edited:
    series, slot = _copy(found.series), found.slot
    if not slot or scope == "all" or (scope == "following" and not _has_past(series, slot)):
        return Edited(None)
    if scope == "following":
        return Edited(_up_to_slot(series, slot, now))
    stamp = series.stamp_of(slot)
    if (override := series.overrides.get(stamp)) and not override.replaces_later_too:
        _drop_overrides(series, lambda wall: series.stamp_of(slot.at_wall(wall)) == stamp)
    if series.master:
        series.master.component.lines.append(f"EXDATE{series.as_stated(slot).written()}")
        _touch(series.master.component, series.user, now)
    return Edited(series.calendar if series.calendar.named("VEVENT") else None)


def _own_event(series: Series, found: Occurrence) -> Component:
    """The VEVENT that speaks for this occurrence alone. It is made if there is none."""
    if not found.slot:
        assert series.master
        return series.master.component
    if override := series.overrides.get(series.stamp_of(found.slot)):
        if override.replaces_later_too:
            raise _too_intricate()
        return override.component
    event = found.event.component.copy()
    event.remove("RRULE", "RDATE", "EXDATE")
    event.set_line("RECURRENCE-ID", series.as_stated(found.slot).written())
    start, end = (
        found.slot.at_instant(each, series.user.zone) for each in (found.start, found.end)
    )
    _apply(event, EventEdit(times=Times(start, end)))
    series.calendar.children.append(event)
    return event


def _update_all(series: Series, slot: Moment, change: EventEdit, now: datetime) -> Moment:
    # A superseded version, once touched or left behind by a move, would come back to life.
    current = [event.component for event in (series.master, *series.overrides.values()) if event]
    series.calendar.children = [*series.calendar.named("VTIMEZONE"), *current]
    for component in current:
        _apply(component, replace(change, times=None))
        _touch(component, series.user, now)
    if not (times := change.times):
        return slot
    master, zone = _plain_master(series), series.user.zone
    if times.start.is_date != slot.is_date:
        raise ToolFailure("A series cannot change between all-day and timed.", _ANOTHER_WAY)
    shift = series.slot_of(times.start).wall - slot.wall if change.moves else timedelta()
    length = times.end.instant(zone) - times.start.instant(zone)
    if slot.is_date:
        length = times.end.wall - times.start.wall
    length = length if change.resizes else master.length

    def moved(moment: Moment) -> Moment:
        return slot.at_wall(series.slot_of(moment).wall + shift)

    def place(event: Component, start: Moment) -> None:
        if start.is_date:
            end = start.at_wall(start.wall + length)
        else:
            end = start.at_instant(start.instant(zone) + length, zone)
        _apply(event, EventEdit(times=Times(start, end)))

    place(master.component, moved(master.start))
    _set_dates(master.component, "EXDATE", list(map(moved, series.excluded)))
    _set_dates(master.component, "RDATE", [moved(slot.at_wall(wall)) for wall in series.added])
    keeps_rule = not change.rule and not change.ends_rule
    if change.ends_rule:  # Only the addressed occurrence has to be found again.
        master.component.remove("RRULE")
        _set_dates(master.component, "RDATE", [moved(slot)])
    for rule, until in zip(series.rules, series.untils, strict=True) if keeps_rule else ():
        shifted = _shifted(rule, master.start.wall, until, shift)
        if until:
            last = until.replace(hour=0, minute=0, second=0) if slot.is_date else until
            # From the last occurrence, since UNTIL itself may lie anywhere before the next.
            back = timedelta(days=366 * min(rule.interval, 100))
            ruled = rule.between(master.start.wall, last - back, until)
            shifted = _ending(shifted, slot.at_wall(max(ruled, default=last) + shift))
        master.component.set_line("RRULE", f":{shifted}")
    for stamp, event in series.overrides.items():
        assert event.replaces
        event.component.set_line("RECURRENCE-ID", moved(event.replaces).written())
        # An occurrence that was given a time of its own keeps it.
        if stamp == series.stamp_of(slot):
            _apply(event.component, EventEdit(times=times))
        elif event.length == master.length and series.stamp_of(event.start) == stamp:
            place(event.component, moved(event.replaces))
    return moved(slot)


def _shifted(rule: Rule, first: datetime, until: datetime | None, shift: timedelta) -> Rule:
    """The rule that gives each occurrence `shift` later, if there is such a rule."""
    new = first + shift
    days = (new.date() - first.date()).days
    shifted = rule
    if days and rule.weekdays and rule.frequency in {"DAILY", "WEEKLY"}:
        names = ",".join(WEEKDAYS[(day + days) % 7] for _, day in sorted(rule.weekdays))
        week_start = WEEKDAYS[(rule.week_start + days) % 7] if rule.interval > 1 else None
        shifted = rule.changed(BYDAY=names, WKST=week_start)
    elif days and rule.by.get("BYMONTHDAY") == frozenset({first.day}):
        shifted = rule.changed(BYMONTHDAY=str(new.day))
    last = min(until or first + HORIZON, first + HORIZON)
    before = itertools.islice(rule.between(first, first, last), _COMPARED)
    after = itertools.islice(shifted.between(new, new, last + shift), _COMPARED)
    if [wall + shift for wall in before] != list(after):
        # The rule is not quoted: an invitation's may carry any text in an X- part.
        raise ToolFailure("The series' rule cannot be moved like that as a whole.", _ANOTHER_WAY)
    return shifted


def _has_past(series: Series, slot: Moment) -> bool:
    walls = [
        series.slot_of(event.replaces).wall for event in series.overrides.values() if event.replaces
    ]
    return (
        min([*walls, *series.added, series.first.wall if series.master else slot.wall]) < slot.wall
    )


def _up_to_slot(series: Series, slot: Moment, now: datetime) -> Component:
    master = _plain_master(series).component
    for rule in series.rules:
        first = series.first.wall
        if next(rule.between(first, slot.wall, slot.wall + HORIZON), None):
            until = min(slot.wall - _SECOND, series.untils[0] or slot.wall)
            master.set_line("RRULE", f":{_ending(rule.changed(COUNT=None), slot.at_wall(until))}")
    excluded = [moment for moment in series.excluded if series.slot_of(moment).wall < slot.wall]
    # The start counts even after UNTIL. It is later than the past if that is extra dates only.
    _set_dates(master, "EXDATE", excluded + [series.first] * (series.first.wall >= slot.wall))
    _set_dates(master, "RDATE", [slot.at_wall(wall) for wall in series.added if wall < slot.wall])
    _drop_overrides(series, lambda wall: wall >= slot.wall)
    _touch(master, series.user, now)
    return series.calendar


def _from_slot_on(series: Series, slot: Moment) -> Series:
    master, first = _plain_master(series), series.first.wall
    for rule in series.rules:
        if not next(rule.between(first, slot.wall, slot.wall), None):
            raise ToolFailure(
                "This occurrence is an extra one, off the series' rule.", _ANOTHER_WAY
            )
        if rule.count:
            used = sum(1 for _ in rule.between(first, first, slot.wall - _SECOND))
            master.component.set_line("RRULE", f":{rule.changed(COUNT=str(rule.count - used))}")
    _start_at(master, slot, series.user)
    series.calendar.remove(ORIGIN)
    later = [moment for moment in series.excluded if series.slot_of(moment).wall >= slot.wall]
    _set_dates(master.component, "EXDATE", later)
    _set_dates(master.component, "RDATE", [slot.at_wall(w) for w in series.added if w >= slot.wall])
    _drop_overrides(series, lambda wall: wall < slot.wall)
    uid = str(uuid.uuid4())
    for event in series.calendar.named("VEVENT"):
        event.set_text("UID", uid)
    return _copy(series)


def _plain_master(series: Series) -> Event:
    has_ranges = any(event.replaces_later_too for event in series.overrides.values())
    if not series.master or has_ranges or len(series.rules) > 1 or any(series.added.values()):
        raise _too_intricate()
    return series.master


def _too_intricate() -> ToolFailure:
    return ToolFailure(
        "This series is built in a way that Workbench can read but not safely rearrange: it has "
        "several rules, periods, a changed range, or no first event.",
        hint="Change other occurrences one by one, or use the calendar's own program.",
    )


def _ending(rule: Rule, last: Moment) -> Rule:
    """RFC 5545 wants UNTIL in UTC wherever the start has a zone."""
    until = Moment(last.instant(UTC).replace(tzinfo=None), zone=UTC) if last.zone else last
    return rule.changed(UNTIL=until.stamp())


def _drop_overrides(series: Series, at: Callable[[datetime], bool]) -> None:
    def stays(component: Component) -> bool:
        if component.name != "VEVENT":
            return True
        replaces = Event(component, series.calendar, series.user).replaces
        return not (replaces and at(series.slot_of(replaces).wall))

    series.calendar.children = list(filter(stays, series.calendar.children))


def _set_dates(event: Component, name: str, moments: list[Moment]) -> None:
    event.remove(name)
    event.lines += (name + moment.written() for moment in moments)


def _apply(event: Component, change: EventEdit) -> None:
    for name, text in change.texts.items():
        event.set_text(name, text)
        event.remove(*_COPIES.get(name, ()))
    if change.busy is not None:
        event.set_line("TRANSP", ":OPAQUE" if change.busy else ":TRANSPARENT")
        event.remove(*BUSY_MARKS)
    if change.attendees is not None:
        set_attendees(event, change.attendees)
    if change.reminders is not None:
        set_reminders(event, change.reminders)
    if change.times:
        old = event.first("DTSTART")
        if not (old and parse_stamp(old.value).is_date and change.times.start.is_date):
            event.remove(*ALL_DAY_MARKS)
        event.remove("DURATION")
        event.set_line("DTSTART", change.times.start.written())
        event.set_line("DTEND", change.times.end.written())


def reissued(earlier: Component, current: Component | None, user: User, now: datetime) -> Component:
    """For the undo of a meeting. Guests' programs ignore a version that is not the newest."""
    item = earlier.copy()
    events = [event for each in (earlier, current) if each for event in each.named("VEVENT")]
    # A server that cancels a meeting counts that as a version.
    latest = max(revision_of(event)[0] for event in events) + (not current)
    for event in item.named("VEVENT"):
        if _is_organised_by(event, user):
            event.set_line("SEQUENCE", f":{latest}")
        _touch(event, user, now)
    return item


def _is_organised_by(event: Component, user: User) -> bool:
    organizer = organizer_of(event)
    return not organizer or not user.email or user.has_address(organizer.address)


def _touch(event: Component, user: User, now: datetime) -> None:
    # Only the organiser numbers versions. A server refuses that from a guest (RFC 6638).
    if _is_organised_by(event, user):
        event.set_line("SEQUENCE", f":{revision_of(event)[0] + 1}")
    event.set_line("DTSTAMP", f":{_stamp(now)}")
    event.set_line("LAST-MODIFIED", f":{_stamp(now)}")


def _copy(series: Series) -> Series:
    return Series(series.calendar.copy(), series.user, series.calendar_name)


def _stamp(now: datetime) -> str:
    return f"{now.astimezone(UTC):%Y%m%dT%H%M%SZ}"
