"""From the many ways in which calendars name a time zone to its rules. Never a guess."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from workbench_mcp.calendar.ical import BrokenEvent, Component, parse

_DISPLAY_NAME = re.compile(r"\(?(?:UTC|GMT) ?(?:([+-])(\d\d?)[:.]?(\d\d)?)?\)?\s*(.*)")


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
    if zone := _by_display_name(tzid):
        return zone
    raise BrokenEvent(f"its time zone {tzid!r} is unknown, and the file does not define it")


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
