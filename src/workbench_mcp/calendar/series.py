"""Events, the series that share one UID, and the occurrences that they come to."""

import hashlib
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from operator import attrgetter

from workbench_mcp.calendar.ical import BrokenEvent, Component
from workbench_mcp.calendar.people import attendees_of
from workbench_mcp.calendar.rule import Rule
from workbench_mcp.calendar.times import YEARS, Moment, parse_duration, parse_stamp, read_moment

_NONE = timedelta()

ALL_DAY_MARKS = (
    "X-MICROSOFT-CDO-ALLDAYEVENT",
    "X-MICROSOFT-MSNCALENDAR-ALLDAYEVENT",
    "X-FUNAMBOL-ALLDAY",
)
BUSY_MARKS = ("X-MICROSOFT-CDO-BUSYSTATUS", "X-MICROSOFT-MSNCALENDAR-BUSYSTATUS")
FOR_EVER = datetime(YEARS[-1], 12, 31, tzinfo=UTC)

_MINUTE = timedelta(minutes=1)
_DAY = timedelta(days=1)
_CLOCK_CHANGE = timedelta(hours=2)
_FURTHEST_EAST = timedelta(hours=13)
"""New Zealand in summer. A midnight in UTC cannot tell that from the few islands at -11."""


# One VEVENT: when it is, and what it means for the user's time.


@dataclass(frozen=True)
class User:
    zone: tzinfo
    email: str | None = None
    is_onlooker: bool = False
    """Of a calendar whose events are not the user's own time, such as a colleague's."""

    def has_address(self, address: str) -> bool:
        plain = address.strip().casefold().removeprefix("mailto:")
        return bool(self.email) and plain == str(self.email).casefold()


class Event:
    def __init__(self, component: Component, calendar: Component, user: User) -> None:
        self.component = component
        self._user = user
        if not component.is_closed:
            raise BrokenEvent("it is cut off before its end")
        if not (start := component.first("DTSTART")):
            raise BrokenEvent("it has no start")
        self.start = self.stated_start = read_moment(start, calendar)
        self._days, self._exact = self._length(calendar)
        if not self.start.is_date and any(
            component.word(x) in {"TRUE", "1"} for x in ALL_DAY_MARKS
        ):
            self._read_as_days()
        self.is_anniversary = False
        replaced = component.first("RECURRENCE-ID")
        self.replaces = read_moment(replaced, calendar) if replaced else None
        self.replaces_later_too = bool(replaced and "RANGE" in replaced.parameters)

    @property
    def title(self) -> str:
        return self.component.text("SUMMARY").strip()

    @property
    def length(self) -> timedelta:
        return self._days + self._exact

    @property
    def is_cancelled(self) -> bool:
        return self.component.word("STATUS") in {"CANCELLED", "CANCELED"}

    @property
    def is_busy(self) -> bool:
        is_declined = any(
            person.status == "declined" and self._user.has_address(person.address)
            for person in attendees_of(self.component)
        )
        said = set(map(self.component.word, ("TRANSP", *BUSY_MARKS))) - {""}
        is_free = bool(said & {"TRANSPARENT", "FREE"}) if said else self.is_anniversary
        return not (is_free or is_declined or self._user.is_onlooker)

    def end_if_at(self, start: Moment) -> datetime:
        return start.at_wall(start.wall + self._days).instant(self._user.zone) + self._exact

    def _read_as_days(self) -> None:
        """Outlook writes an all-day event from its author's midnight, at times converted to UTC."""
        start, days = self.start, round(self.length / _DAY)
        is_whole = days and abs(self.length - days * _DAY) < _CLOCK_CHANGE
        at_midnight = start.wall.time() == time()
        if (is_whole and (at_midnight or start.zone)) or (at_midnight and not self.length):
            day = (start.wall + _FURTHEST_EAST).date()
            self.start = Moment(datetime.combine(day, time()), is_date=True)
            self._days, self._exact = max(1, days) * _DAY, _NONE

    def _length(self, calendar: Component) -> tuple[timedelta, timedelta]:
        start, zone = self.start, self._user.zone
        days, exact = _NONE, _NONE
        if given := self.component.first("DTEND"):
            end = read_moment(given, calendar)
            if start.is_date or not (start.zone or end.zone):
                days = end.wall - start.wall
            else:
                exact = end.instant(start.zone or zone) - start.instant(zone)
        elif given := self.component.first("DURATION"):
            days, exact = parse_duration(given.value)
        if days + exact < _NONE:
            raise BrokenEvent("it ends before it starts")
        if start.is_date:
            end_wall = start.wall + days + exact
            whole_days = (end_wall - start.wall).days + (end_wall.time() != time())
            return timedelta(days=max(1, whole_days)), _NONE
        return days, exact


def revision_of(component: Component) -> tuple[int, str]:
    """Orders two versions of one event."""
    sequence = component.word("SEQUENCE")
    is_number = sequence.isdecimal() and len(sequence) < 10
    return int(sequence) if is_number else 0, component.word("LAST-MODIFIED")


# All the events that share one UID, and the occurrences that they come to.


Wanted = Callable[[Event], bool]


@dataclass(frozen=True)
class Occurrence:
    start: datetime
    end: datetime
    """Both in UTC."""
    event: Event
    series: "Series"
    slot: Moment | None
    """Where the rule put it, before any move. None for a single event."""


class Series:
    """Built from a VCALENDAR that holds one UID. Raises BrokenEvent."""

    def __init__(self, calendar: Component, user: User, calendar_name: str = "") -> None:
        self.calendar = calendar
        self.calendar_name = calendar_name
        self.user = user
        components = sorted(calendar.named("VEVENT"), key=revision_of)
        events = [Event(component, calendar, user) for component in components]
        self.key = key_of(calendar)
        self.master = next((event for event in reversed(events) if not event.replaces), None)
        self.first = (self.master or events[0]).start
        self.overrides = {
            self.stamp_of(event.replaces): event for event in events if event.replaces
        }
        lines = self.master.component if self.master else Component("")
        if lines.first("EXRULE"):
            raise BrokenEvent("it uses EXRULE, which is obsolete and not supported")
        self.rules = [Rule.parse(rule.value) for rule in lines.all("RRULE") if rule.value.strip()]
        is_yearly = any(rule.frequency == "YEARLY" for rule in self.rules)
        for event in events:
            event.is_anniversary = is_yearly and event.start.is_date
        self.untils = [self._until(rule) for rule in self.rules]
        self.excluded = [moment for moment, _ in self._listed(lines, "EXDATE")]
        self.added = {
            self.slot_of(moment).wall: end for moment, end in self._listed(lines, "RDATE")
        }
        self._excluded_stamps = set(map(self.stamp_of, self.excluded))
        self._excluded_days = {moment.wall for moment in self.excluded if moment.is_date}

    @property
    def is_recurring(self) -> bool:
        return bool(self.rules or self.added or self.overrides)

    def slot_of(self, moment: Moment) -> Moment:
        """The same time, said as the series' start says it."""
        first = self.first
        if first.is_date:
            # Exchange names a day by its local midnight, at times converted to UTC.
            stated = self.master.stated_start if self.master else first
            is_converted = moment.zone is UTC or (moment.zone and stated.zone)
            wall = moment.wall + _FURTHEST_EAST if is_converted else moment.wall
            return first.at_wall(datetime.combine(wall.date(), time()))
        if moment.is_date:
            return first.at_wall(datetime.combine(moment.wall.date(), first.wall.time()))
        if moment.zone in (None, first.zone):
            return first.at_wall(moment.wall)
        return first.at_wall(first.wall_at(moment.instant(self.user.zone), self.user.zone))

    def as_stated(self, slot: Moment) -> Moment:
        """Other programs match an exception only in the form that the start has in the file."""
        stated = self.master.stated_start if self.master else self.first
        return stated.at_wall(slot.wall + (stated.wall - self.first.wall))

    def stamp_of(self, moment: Moment) -> str:
        """Names a slot, however it is spelt."""
        slot = self.slot_of(moment)
        return f"{slot.instant(UTC):%Y%m%dT%H%M%SZ}" if slot.zone else slot.stamp()

    def between(
        self, low: datetime, high: datetime, wanted: Wanted = lambda _: True
    ) -> Iterator[Occurrence]:
        """Those that overlap the window, by start. Cancelled ones are left out."""
        is_off = self.master and self.master.is_cancelled
        moved = [
            self._occurrence(event, event.start, self.slot_of(event.replaces))
            for stamp, event in self.overrides.items()
            if event.replaces and stamp not in self._excluded_stamps
            if not event.is_cancelled and wanted(event)
            if not is_off or event.component.first("STATUS")
        ]
        runs = [
            self._regular(event, begin, end, low, high)
            for event, begin, end in self._stretches()
            if not event.is_cancelled and wanted(event)
        ]
        by_start = attrgetter("start")
        for found in heapq.merge(sorted(moved, key=by_start), *runs, key=by_start):
            if found.start < high and (found.end > low or found.start >= low):
                yield found

    def find(self, stamp: str | None) -> Occurrence | None:
        if stamp is None:
            single = None if self.is_recurring else self.master
            return self._occurrence(single, self.first, None) if single else None
        if (event := self.overrides.get(stamp)) and event.replaces:
            if event.is_cancelled or stamp in self._excluded_stamps:
                return None
            return self._occurrence(event, event.start, self.slot_of(event.replaces))
        wall = self.slot_of(parse_stamp(stamp)).wall
        for event, begin, end in self._stretches():
            near = self._slots(max(begin, wall - _CLOCK_CHANGE), min(end, wall + _CLOCK_CHANGE))
            for slot in near:
                if self.stamp_of(slot) == stamp and not event.is_cancelled:
                    return self._from_slot(event, slot)
        return None

    def bounds(self) -> tuple[datetime, datetime]:
        """Every occurrence lies within these, in whatever zone the user is."""
        events = [*filter(None, [self.master]), *self.overrides.values()]
        walls = [*(event.start.wall for event in events), *self.added]
        last = FOR_EVER.replace(tzinfo=None)
        is_open = any(event.replaces_later_too for event in events) or any(self.added.values())
        first = self.first.wall
        ends = [
            rule.last(first, min(last, first + 100 * 365 * _DAY)) or until
            for rule, until in zip(self.rules, self.untils, strict=True)
        ]
        walls += filter(None, ends)
        is_open = is_open or None in ends
        latest = max(walls).replace(tzinfo=UTC)
        longest = max(event.length for event in events)
        is_open = is_open or longest > FOR_EVER - latest
        earliest = min(walls).replace(tzinfo=UTC)
        return earliest - _DAY, FOR_EVER if is_open else latest + longest + _DAY

    def _stretches(self) -> Iterator[tuple[Event, datetime, datetime]]:
        """The master's slots, less those that a RANGE=THISANDFUTURE event takes over."""
        if not self.master:
            return
        ranged = {
            self.slot_of(event.replaces).wall: event
            for event in self.overrides.values()
            if event.replaces and event.replaces_later_too
        }
        begins = [datetime.min, *sorted(ranged), datetime.max]  # noqa: DTZ901
        for begin, end in itertools.pairwise(begins):
            yield ranged.get(begin, self.master), begin, end

    def _regular(
        self, event: Event, begin: datetime, end: datetime, low: datetime, high: datetime
    ) -> Iterator[Occurrence]:
        if not self.is_recurring:
            yield self._occurrence(event, self.first, None)
            return
        zone, shift = self.user.zone, self._shift(event)
        earliest = self.first.wall_at(low, zone) - _CLOCK_CHANGE - shift
        earliest -= min(event.length, earliest - datetime(100, 1, 1))  # noqa: DTZ001
        latest = self.first.wall_at(high, zone) + _CLOCK_CHANGE - shift
        starts = set()  # The hour that a clock change skips falls on the one after it.
        for slot in self._slots(max(begin, earliest), min(end, latest), long_ones_too=True):
            if (
                begin <= slot.wall < end
                and (found := self._from_slot(event, slot)).start not in starts
            ):
                starts.add(found.start)
                yield found

    def _slots(
        self, low: datetime, high: datetime, long_ones_too: bool = False
    ) -> Iterator[Moment]:
        """Those that are neither excluded nor replaced."""
        first = self.first.wall
        listed = [
            wall
            for wall in sorted({first, *self.added})
            if wall <= high and (wall >= low or (long_ones_too and self.added.get(wall)))
        ]
        ruled = (
            rule.between(first, low, min(high, until or high))
            for rule, until in zip(self.rules, self.untils, strict=True)
        )
        walls: Iterable[datetime] = heapq.merge(listed, *ruled)
        if self.first.is_date:  # RFC 5545 has a rule's times of day ignored here.
            walls = (datetime.combine(wall.date(), time()) for wall in walls)
        for wall, _ in itertools.groupby(walls):
            slot = self.first.at_wall(wall)
            if self._excluded_stamps or self.overrides:
                stamp = self.stamp_of(slot)
                if stamp in self._excluded_stamps or stamp in self.overrides:
                    continue
            if datetime.combine(wall.date(), time()) not in self._excluded_days:
                yield slot

    def _shift(self, event: Event) -> timedelta:
        if not event.replaces:
            return timedelta()
        return self.slot_of(event.start).wall - self.slot_of(event.replaces).wall

    def _from_slot(self, event: Event, slot: Moment) -> Occurrence:
        found = self._occurrence(event, slot.at_wall(slot.wall + self._shift(event)), slot)
        own_end = self.added.get(slot.wall)
        return Occurrence(found.start, own_end, event, self, slot) if own_end else found

    def _occurrence(self, event: Event, start: Moment, slot: Moment | None) -> Occurrence:
        return Occurrence(start.instant(self.user.zone), event.end_if_at(start), event, self, slot)

    def _until(self, rule: Rule) -> datetime | None:
        """The last time on the wall clock that the rule allows."""
        if "UNTIL" not in rule.parts:
            return None
        until = parse_stamp(rule.parts["UNTIL"])
        if until.is_date:
            return until.wall + _DAY - timedelta(seconds=1)
        if self.first.is_date and until.zone:
            # Either a local midnight, or the last moment before one.
            is_before = until.wall.minute % 15 == 14
            return self.slot_of(until.at_wall(until.wall + _MINUTE)).wall - _DAY * is_before
        return self.slot_of(until).wall

    def _listed(self, lines: Component, name: str) -> Iterator[tuple[Moment, datetime | None]]:
        """Each value of EXDATE or RDATE, with its own end if it is a period."""
        for line in lines.all(name):
            for value in filter(str.strip, line.value.split(",")):
                start, _, rest = value.partition("/")
                moment = read_moment(line, self.calendar, start)
                if "P" in rest.upper():
                    days, exact = parse_duration(rest)
                    yield moment, moment.instant(self.user.zone) + days + exact
                else:
                    end = read_moment(line, self.calendar, rest) if rest else None
                    yield moment, end.instant(self.user.zone) if end else None


def key_of(calendar: Component) -> str:
    """A short, safe stand-in for the UID."""
    return hashlib.sha256(calendar.named("VEVENT")[0].text("UID").encode()).hexdigest()[:16]


def title_of(calendar: Component) -> str:
    return calendar.named("VEVENT")[0].text("SUMMARY").strip()[:80] or "(no title)"
