"""One VEVENT: when it is, and what it means for the user's time."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo

from workbench_mcp.calendar.ical import BrokenEvent, Component
from workbench_mcp.calendar.moments import Moment, parse_duration, read_moment

_NONE = timedelta()


@dataclass(frozen=True)
class User:
    zone: tzinfo
    email: str | None = None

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
        self.start = read_moment(start, calendar)
        self._days, self._exact = self._length(calendar)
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
        return self.component.word("STATUS") == "CANCELLED"

    @property
    def is_busy(self) -> bool:
        component = self.component
        is_declined = any(
            self._user.has_address(attendee.value)
            and attendee.parameters.get("PARTSTAT", "").upper() == "DECLINED"
            for attendee in component.all("ATTENDEE")
        )
        return not (
            is_declined
            or component.word("TRANSP") == "TRANSPARENT"
            or component.word("X-MICROSOFT-CDO-BUSYSTATUS") == "FREE"
        )

    def end_if_at(self, start: Moment) -> datetime:
        return start.at_wall(start.wall + self._days).instant(self._user.zone) + self._exact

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
