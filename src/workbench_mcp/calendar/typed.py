"""Dates and times as a person or a model types them. What is ambiguous is refused."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from workbench_mcp.calendar.moments import Moment
from workbench_mcp.calendar.zones import known_zone
from workbench_mcp.errors import ToolFailure, nearest

_YEARS = range(1700, 3000)
_SHAPE = re.compile(
    r"\d{4}-?\d\d-?\d\d"
    r"(?P<time>[T ]\d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? ?(Z|[+-]\d\d(:?\d\d){0,2})?)?"
)
"""`fromisoformat` alone takes 11.30 for 11:00, and the offset after a date for a time."""
_EXAMPLES = "Use ISO 8601: 2027-04-03 for a day, or 2027-04-03T14:30, with or without an offset."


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
    if zone := known_zone(name):
        return zone
    raise ToolFailure(
        f"{name!r} is not a time zone.",
        hint=f"Use an IANA name. Did you mean {nearest(name, available_timezones())!r}?",
    )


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
