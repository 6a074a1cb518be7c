"""ICS files, taken apart into one small calendar for each UID, and put together again."""

import io
import re
import zipfile
import zlib
from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC

from workbench_mcp.calendar.ical import (
    BrokenEvent,
    Component,
    digest,
    fingerprint,
    new_item,
    parameter_text,
    parse,
)
from workbench_mcp.calendar.messages import apply_method, without_withdrawn
from workbench_mcp.calendar.series import key_of, revision_of
from workbench_mcp.calendar.times import Moment, definition_of, known_zone, read_moment
from workbench_mcp.decoding import detect
from workbench_mcp.errors import ToolFailure

FILE_BYTES = 100 * 2**20

_TZID = re.compile(r';TZID=("[^"]*"|[^;:]*)', re.IGNORECASE)
_TIMES = ("DTSTART", "DTEND", "RECURRENCE-ID", "EXDATE", "RDATE")


@dataclass(frozen=True)
class Contents:
    """Of one ICS file."""

    items: list[Component]
    not_events: Counter[str]
    heading: Component
    """The calendar's own lines, such as its name."""

    @property
    def is_export(self) -> bool:
        """Of a whole calendar, and not an invitation or an answer to one."""
        return self.heading.word("METHOD") in {"", "PUBLISH"}


def read_items(data: bytes, encodings: Sequence[str]) -> list[Component]:
    return [item for contents in read_files(data, encodings) for item in contents.items]


def read_files(data: bytes, encodings: Sequence[str]) -> list[Contents]:
    """An ICS file, or each one in a zip. An event that is in several counts in the first."""
    _require_size(len(data))
    if not data.startswith(b"PK"):
        return [_read_file(data, encodings)]
    files, seen = [], set[str]()
    for name, member in _unpacked(data):
        try:
            contents = _read_file(member, encodings)
        except ToolFailure as failure:
            raise failure.reworded(f"It holds {name!r}. {failure}") from None
        files.append(replace(contents, items=[x for x in contents.items if key_of(x) not in seen]))
        seen.update(map(key_of, contents.items))
    return files


def _require_size(size: int) -> None:
    if size > FILE_BYTES:
        raise ToolFailure(f"It is over {FILE_BYTES // 2**20} MB.", "Export a shorter period.")


def _unpacked(data: bytes) -> Iterator[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = [
                each
                for each in archive.infolist()
                if each.filename.lower().endswith(".ics") and "__MACOSX/" not in each.filename
            ]
            if not members:
                raise ToolFailure("It is a zip with no .ics file in it.", "Export the calendar.")
            _require_size(sum(each.file_size for each in members))
            for member in members:
                with archive.open(member) as file:  # With a size, as the stated one may be false.
                    yield member.filename, file.read(member.file_size + 1)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        raise ToolFailure(
            "It is a zip that is damaged or has a password.", "Download it again, or unpack it."
        ) from None


def _read_file(data: bytes, encodings: Sequence[str]) -> Contents:
    # Some programs fold a line inside a character, so folds go before decoding.
    data = data if b"\0" in data[:100] else re.sub(rb"\r?\n[ \t]", b"", data)
    text = data.decode(detect(data, encodings).encoding or "utf-8", "replace")
    calendars = [top for top in parse(text.lstrip("\ufeff \r\n")) if top.name == "VCALENDAR"]
    if not calendars:
        raise ToolFailure(
            "It is not an iCalendar file: it has no BEGIN:VCALENDAR.",
            hint="Use an .ics export, or the address that ends in .ics.",
        )
    if not calendars[-1].is_closed:
        raise ToolFailure("It is cut off: it has no END:VCALENDAR.", "Download or export it again.")
    for calendar in calendars:
        apply_method(calendar)
    names = Counter(child.name for calendar in calendars for child in calendar.children)
    del names["VEVENT"], names["VTIMEZONE"]
    return Contents(list(_items(calendars)), names, Component("VCALENDAR", calendars[0].lines))


def write_file(items: Iterable[Component]) -> Component:
    """One calendar, with a definition of every zone that is named in it."""
    zones: dict[str, Component] = {}
    events = []
    for item in items:
        own = {zone.text("TZID"): zone for zone in item.named("VTIMEZONE")}
        copies = [event.copy() for event in item.named("VEVENT")]
        for tzid in _zones_named(copies):
            name = tzid
            if tzid in own and not known_zone(tzid) and zones.get(tzid, own[tzid]) != own[tzid]:
                # Two files meant different things by one name.
                name = f"{tzid} {digest(own[tzid].unfolded())[:6]}"
                own[name] = own[tzid].copy()
                own[name].set_text("TZID", name)
                _rename_zone(copies, tzid, name)
            if name not in zones:
                with suppress(BrokenEvent):  # On a date or a UTC time, any name goes unread.
                    zones[name] = own.get(name) or definition_of(name, item)
        events += copies
    return new_item(events, zones.values())


def _items(calendars: list[Component]) -> Iterator[Component]:
    by_uid: defaultdict[str, list[tuple[Component, Component]]] = defaultdict(list)
    for calendar in calendars:
        for event in calendar.named("VEVENT"):
            if not event.text("UID").strip():
                event.set_text("UID", f"{fingerprint(new_item([event]))}@workbench")
            by_uid[event.text("UID")].append((event, calendar))
    zones = {
        id(each): {zone.text("TZID"): zone for zone in each.named("VTIMEZONE")}
        for each in calendars
    }
    for uid, found in by_uid.items():
        calendar = found[0][1]
        defined = ChainMap(*(zones[id(each)] for _, each in found))
        for events in _distinct(without_withdrawn(found), uid):
            _apply_default_zone(events, calendar.text("X-WR-TIMEZONE").strip())
            yield new_item(
                events, (defined[tzid] for tzid in _zones_named(events) if tzid in defined)
            )


def _distinct(events: list[Component], uid: str) -> Iterator[list[Component]]:
    """Careless exporters give one UID to unrelated events. A higher SEQUENCE is a new version."""
    masters = [event for event in events if not event.first("RECURRENCE-ID")]
    overrides = [event for event in events if event.first("RECURRENCE-ID")]
    if len(masters) > 1:
        newest = max(revision_of(master)[0] for master in masters)
        current = (master for master in masters if revision_of(master)[0] == newest)
        masters = list({fingerprint(new_item([master])): master for master in current}.values())
    yield masters[:1] + overrides
    for master in masters[1:]:
        master.set_text("UID", f"{uid}-{str(fingerprint(new_item([master])))[:12]}")
        yield [master]


def _apply_default_zone(events: list[Component], tzid: str) -> None:
    """Google names the zone once for a file. Each event takes it along where it matters."""
    if not tzid or not (zone := known_zone(tzid)):
        return
    for event in events:
        for name in _TIMES:
            repeats = name in {"DTSTART", "DTEND"} and event.first("RRULE")
            given = event.all(name)
            if len(given) != 1 or given[0].parameters.keys() - {"VALUE"}:
                continue
            try:
                moment = read_moment(given[0], event)
            except BrokenEvent:
                continue
            if not moment.is_date and (repeats or not moment.zone):
                local = Moment(moment.wall, False, zone, tzid)
                local = local.at_instant(moment.instant(UTC), zone) if moment.zone else local
                event.set_line(name, local.written())


def _zones_named(events: list[Component]) -> list[str]:
    given = (line for event in events for name in _TIMES for line in event.all(name))
    return sorted({line.parameters["TZID"] for line in given if "TZID" in line.parameters})


def _rename_zone(events: list[Component], old: str, new: str) -> None:
    def renamed(found: re.Match[str]) -> str:
        return f";TZID={parameter_text(new)}" if found[1].strip('"') == old else found[0]

    for event in events:
        event.lines = [
            _TZID.sub(renamed, line) if line.upper().startswith(_TIMES) else line
            for line in event.lines
        ]
