"""Time zones, dates and times: as calendars state them, and as people type them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from workbench_mcp.calendar.ical import (
    BrokenEvent,
    Component,
    Property,
    parameter_text,
    parse,
    property_of,
)
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.model import zone_advice

_DISPLAY_NAME = re.compile(r"\(?(?:UTC|GMT) ?(?:([+-])(\d\d?)[:.]?(\d\d)?)?\)?\s*(.*)")

YEARS = range(1600, 9000)
"""Leaves room for any offset or length without overflow."""

_STAMP = re.compile(r"(\d{4})-?(\d\d)-?(\d\d)(?:T(\d\d):?(\d\d):?(\d\d)?(Z)?|Z)?", re.IGNORECASE)
_DURATION = re.compile(r"\+?P(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?)?")
_LONGEST = timedelta(days=200 * 365)

_YEARS = range(1700, 3000)
_SHAPE = re.compile(
    r"\d{4}-?\d\d-?\d\d"
    r"(?P<time>[T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? ?(Z|[+-]\d\d(:?\d\d){0,2})?)?"
)
"""`fromisoformat` alone takes 11.30 for 11:00, and the offset after a date for a time."""
_MISTAKEN_ZONES = {"EST": "America/New_York", "MST": "America/Denver"}
_EXAMPLES = "Use ISO 8601: 2027-04-03 for a day, or 2027-04-03T14:30, with or without an offset."


# From the many ways in which calendars name a time zone to its rules. Never a guess.


@lru_cache(maxsize=512)
def known_zone(tzid: str) -> tzinfo | None:
    """For an IANA name, perhaps behind a vendor's prefix, or one of Windows' names."""
    parts = tzid.strip().split("/")
    for start in range(len(parts) if tzid.startswith("/") else 1):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo("/".join(parts[start:]))
    name = _windows_names().get(tzid.strip())
    return ZoneInfo(name) if name else None


def find_zone(tzid: str, calendar: Component) -> tzinfo:
    """A file's own definition holds for that file alone, whatever others call by its name."""
    if zone := known_zone(tzid):
        return zone
    for definition in calendar.named("VTIMEZONE"):
        if definition.text("TZID") == tzid:
            return _defined(definition.written())
    if zone := _by_other_spelling(tzid) or _by_display_name(tzid):
        return zone
    raise BrokenEvent(f"its time zone {tzid!r} is unknown, and the file does not define it")


def with_unknown_zones_as_utc(calendar: Component) -> Component | None:
    """None if all its zones are known."""
    unknown = set()
    for event in calendar.named("VEVENT"):
        for line in event.lines:
            if tzid := property_of(line).parameters.get("TZID"):
                try:
                    find_zone(tzid, calendar)
                except BrokenEvent:
                    unknown.add(tzid)
    offsets = ["DTSTART:16010101T000000", "TZOFFSETFROM:+0000", "TZOFFSETTO:+0000"]
    patched = calendar.copy()
    for tzid in unknown:
        zone = Component("VTIMEZONE", [], [Component("STANDARD", offsets)])
        zone.set_text("TZID", tzid)
        patched.children.insert(0, zone)
    return patched if unknown else None


def definition_of(tzid: str, calendar: Component) -> Component:
    """A VTIMEZONE, for a zone that the calendar names without defining."""
    return parse(_written(find_zone(tzid, calendar), tzid))[0]


@lru_cache(maxsize=64)
def _written(zone: tzinfo, tzid: str) -> str:
    from icalendar import Timezone

    last = date(datetime.now(UTC).year + 30, 1, 1)
    return str(Timezone.from_tzinfo(zone, tzid, date(1990, 1, 1), last).to_ical().decode())


@lru_cache(maxsize=64)
def _defined(text: str) -> tzinfo:
    from icalendar import Timezone

    # Real zones change their clocks by yearly rules. Others could keep dateutil busy for hours.
    rules = re.findall(r"^RRULE.*", text, re.MULTILINE | re.IGNORECASE)
    if not all("FREQ=YEARLY" in rule.upper() for rule in rules):
        raise BrokenEvent("the definition of its time zone has a rule that is not yearly")
    try:
        definition = Timezone.from_ical(text)
        assert isinstance(definition, Timezone)
        zone: tzinfo = definition.to_tz(lookup_tzid=False)
        zone.utcoffset(datetime.now(UTC).replace(tzinfo=None))
    except Exception as error:  # icalendar and dateutil raise many kinds.
        raise BrokenEvent(f"the definition of its time zone cannot be read ({error})") from None
    return zone


@lru_cache(maxsize=64)
def _by_other_spelling(tzid: str) -> tzinfo | None:
    """Such as `tzone://Microsoft/Utc`, `US-Eastern`, `europe/berlin` or `Pacific Daylight Time`."""
    name = tzid.strip().casefold().removeprefix("tzone://microsoft/")
    name = re.sub(r" (daylight time|(time )?\(us (&|and) canada\))$", " standard time", name)
    key = _zones_by_letters().get(_letters(name))
    return ZoneInfo(key) if key else None


@lru_cache(maxsize=1)
def _zones_by_letters() -> dict[str, str]:
    # Not those with an offset in their name: IANA's GMT+1 lies west, and everyone else's east.
    names = {name: name for name in available_timezones() - {"localtime"}} | _windows_names()
    names |= dict.fromkeys(("Z", "Coordinated Universal Time"), "UTC")
    return {_letters(name): key for name, key in names.items() if not re.search(r"\d", name)}


def _letters(name: str) -> str:
    return re.sub(r"[\s/_.-]", "", name.casefold())


@lru_cache(maxsize=64)
def _by_display_name(tzid: str) -> tzinfo | None:
    """Outlook's `(UTC+01:00) Amsterdam, Berlin`. The offset alone would miss summer time."""
    if not (found := _DISPLAY_NAME.fullmatch(tzid.strip())):
        return None
    sign, hours, minutes, words = found.groups()
    offset = timedelta(hours=int(hours or 0), minutes=int(minutes or 0)) * (
        -1 if sign == "-" else 1
    )
    if not words or words.startswith("Coordinated Universal Time"):
        return timezone(offset) if abs(offset) < timedelta(days=1) else None
    for zone in map(ZoneInfo, _zones_called(words)):
        year = datetime.now(UTC).year
        if offset == min(
            datetime(year, month, 1, tzinfo=zone).utcoffset() or timedelta() for month in (1, 7)
        ):
            return zone
    return None


def _zones_called(words: str) -> Iterator[str]:
    region = re.sub(r"( Time)? \(US.*", "", words)
    if name := _windows_names().get(f"{region} Standard Time"):
        yield name
    for city in re.split(r"[,:]", words):
        ending = "/" + city.strip().replace(" ", "_")
        yield from sorted(name for name in available_timezones() if name.endswith(ending))


def _windows_names() -> dict[str, str]:
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    return WINDOWS_TO_OLSON


# A date or time as an event states it, and how to write one back.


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
    if given.parameters.get("VALUE", "").upper() == "DATE" and moment.wall.time() == time():
        return Moment(moment.wall, is_date=True)  # Some feeds pad a date with a midnight.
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


# Dates and times as a person or a model types them. What is ambiguous is refused.


@dataclass(frozen=True)
class Typed:
    instant: datetime
    """In UTC. For a date, its first moment."""
    is_date: bool


def read_time(
    name: str, text: str, zone: tzinfo, *, as_end: bool = False, exact: bool = True
) -> Typed:
    """A date `as_end` includes that day. A window's edge need not be `exact` at a clock change."""
    cleaned = text.strip().upper()
    if re.match(r"\d\d?[/.-]\d\d?[/.-]\d\d", cleaned):
        raise ToolFailure(
            f"{name} {text!r} is ambiguous: day and month come in either order.", _EXAMPLES
        )
    if not (shape := _SHAPE.fullmatch(cleaned)):
        raise ToolFailure(f"{name} {text!r} is not a date or time.", _EXAMPLES)
    try:
        found = datetime.fromisoformat(cleaned).replace(microsecond=0)
        if found.year not in _YEARS:
            raise ValueError(f"the year must be from {_YEARS[0]} to {_YEARS[-1]}")
    except ValueError as error:
        raise ToolFailure(f"{name} {text!r} is not a date or time ({error}).", _EXAMPLES) from None
    if found.tzinfo:
        return Typed(found.astimezone(UTC), False)
    is_date = not shape["time"]
    local = (found + timedelta(days=is_date and as_end)).replace(tzinfo=zone)
    other = local.replace(fold=1)
    if exact and not is_date and local.utcoffset() != other.utcoffset():
        if local.astimezone(UTC) > other.astimezone(UTC):
            raise ToolFailure(
                f"{name} {text!r} does not exist in {zone}: the clock change skips it.",
                hint=f"Choose another, such as {local.astimezone(UTC).astimezone(zone):%H:%M}.",
            )
        raise ToolFailure(
            f"{name} {text!r} comes twice in {zone}, because of the clock change.",
            hint=f"Give {local.isoformat()} or {other.isoformat()}.",
        )
    return Typed(local.astimezone(UTC), is_date)


def read_zone(name: str) -> tzinfo:
    if meant := _MISTAKEN_ZONES.get(name.strip().upper()):
        raise ToolFailure(
            f"{name!r} has no summer time, so it would be an hour off for much of the year.",
            hint=f"Name a place, such as {meant!r}.",
        )
    if zone := known_zone(name):
        return zone
    raise ToolFailure(f"{name!r} is not a time zone.", hint=zone_advice(name))


def moment_of(typed: Typed, zone: tzinfo) -> Moment:
    """In a named zone, never a fixed offset, so that a series follows the clock."""
    if typed.is_date:
        return Moment(datetime.fromordinal(typed.instant.astimezone(zone).toordinal()), True)
    is_named = isinstance(zone, ZoneInfo) and zone.key not in {None, "UTC", "Etc/UTC", "local"}
    blank = typed.instant.replace(tzinfo=None)
    style = Moment(blank, False, zone, str(zone)) if is_named else Moment(blank, zone=UTC)
    return style.at_instant(typed.instant, zone)


def require_order(start: datetime, end: datetime, zone: tzinfo, names: tuple[str, str]) -> None:
    if end <= start:
        raise ToolFailure(
            f"{names[1]} ({shown(end, zone)}) is not after {names[0]} ({shown(start, zone)}).",
            hint="Check both dates. What runs past midnight ends on the next day.",
        )


def shown(instant: datetime, zone: tzinfo) -> str:
    return instant.astimezone(zone).isoformat(timespec="seconds")


def weekday(instant: datetime, zone: tzinfo) -> str:
    names = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
    return names[instant.astimezone(zone).weekday()]
