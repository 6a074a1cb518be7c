"""A date or time as an event states it, and how to write one back."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo

from workbench_mcp.calendar.ical import BrokenEvent, Component, Property, parameter_text
from workbench_mcp.calendar.zones import find_zone

YEARS = range(1600, 9000)
"""Leaves room for any offset or length without overflow."""

_STAMP = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)(?:T(\d\d):?(\d\d):?(\d\d)?(Z)?)?", re.IGNORECASE)
_DURATION = re.compile(r"\+?P(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?")
_LONGEST = timedelta(days=200 * 365)


@dataclass(frozen=True)
class Moment:
    wall: datetime
    """What the clock shows, with no zone. Midnight for a date."""
    is_date: bool = False
    zone: tzinfo | None = None
    """None for a date or a floating time, which follow the user's zone."""
    tzid: str | None = None

    def instant(self, user_zone: tzinfo) -> datetime:
        """In UTC, the only zone in which sums and comparisons are safe from clock changes."""
        return self.wall.replace(tzinfo=self.zone or user_zone).astimezone(UTC)

    def at_wall(self, wall: datetime) -> "Moment":
        return Moment(wall, self.is_date, self.zone, self.tzid)

    def wall_at(self, instant: datetime, user_zone: tzinfo) -> datetime:
        return instant.astimezone(self.zone or user_zone).replace(tzinfo=None, fold=0)

    def at_instant(self, instant: datetime, user_zone: tzinfo) -> "Moment":
        """In this zone if it can be said there. The repeated hour of a clock change cannot."""
        moment = self.at_wall(self.wall_at(instant, user_zone))
        if self.is_date or moment.instant(user_zone) == instant:
            return moment
        return Moment(instant.astimezone(UTC).replace(tzinfo=None), zone=UTC)

    def written(self) -> str:
        """What follows the property's name."""
        if self.is_date:
            return f";VALUE=DATE:{self.stamp()}"
        return (
            f";TZID={parameter_text(self.tzid)}:{self.stamp()}" if self.tzid else f":{self.stamp()}"
        )

    def stamp(self) -> str:
        if self.is_date:
            return f"{self.wall:%Y%m%d}"
        return f"{self.wall:%Y%m%dT%H%M%S}{'Z' if self.zone and not self.tzid else ''}"


def parse_stamp(text: str) -> Moment:
    try:
        if not (found := _STAMP.fullmatch(text.strip())):
            raise ValueError
        year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
        wall = datetime(year, month, day, hour, minute, min(second, 59))  # noqa: DTZ001
    except ValueError:
        raise BrokenEvent(f"{text[:40]!r} is not a date or time") from None
    wall = wall if year in YEARS else wall.replace(year=min(max(year, YEARS[0]), YEARS[-1]), day=1)
    return Moment(wall, is_date=not found[4], zone=UTC if found[7] else None)


def read_moment(given: Property, calendar: Component, text: str | None = None) -> Moment:
    """`text` is one of several values on the line."""
    moment = parse_stamp(given.value if text is None else text)
    if (tzid := given.parameters.get("TZID")) and not moment.is_date and not moment.zone:
        return replace(moment, zone=find_zone(tzid, calendar), tzid=tzid)
    return moment


def parse_duration(text: str) -> tuple[timedelta, timedelta]:
    """Days, which follow the clock, and the exact time beyond them."""
    if not (found := _DURATION.fullmatch(text.strip().upper())) or len(text) > 24:
        raise BrokenEvent(f"{text[:40]!r} is not a length of time")
    weeks, days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    days, seconds = 7 * weeks + days, 3600 * hours + 60 * minutes + seconds
    if days + seconds // 86_400 > _LONGEST.days:
        raise BrokenEvent("it lasts over 200 years")
    return timedelta(days=days), timedelta(seconds=seconds)
