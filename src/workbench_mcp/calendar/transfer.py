"""Imports into the local calendar, and exports from it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from workbench_mcp.calendar import changes
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.ical import Component, digest, fingerprint, new_item
from workbench_mcp.calendar.ics_file import Contents, read_files, write_file
from workbench_mcp.calendar.origins import ORIGIN
from workbench_mcp.calendar.people import Person, in_meetings, is_address
from workbench_mcp.calendar.series import Series, User, key_of, revision_of
from workbench_mcp.calendar.sources import Indexed, Write
from workbench_mcp.calendar.times import shown
from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.plans import Plan


def plan_import(
    call: Call,
    calendars: Calendars,
    data: bytes,
    watch: Callable[[list[Component]], Iterable[Component]],
    *,
    remove_missing: bool = False,
) -> Plan:
    """One change, so that one undo takes it back. `watch` may show progress.

    The reply's `kept_own` counts those whose version in the file differs, but is no newer.
    """
    local, user = calendars.local, calendars.user
    files = read_files(data, calendars.settings.files.encodings)
    items = [item for file in files for item in file.items]
    entries = [Indexed.of(item, user, local.name) for item in watch(items)]
    problems = [
        entry.problem.note(call, calendars.authorship) for entry in entries if entry.problem
    ]
    readable = {entry.key: entry.item for entry in entries if entry.series}
    present = local.get(call, [entry.key for entry in entries])
    origins = [(file, _origin(file, present)) for file in files]
    origin_of = {key_of(item): origin for file, origin in origins for item in file.items}
    counts, writes = dict.fromkeys(("added", "updated", "unchanged", "kept_own"), 0), []
    for key, given in readable.items():
        own = present.get(key)
        item = _newer(own, given, user) if own else given
        if item is None or fingerprint(own) == fingerprint(item):
            counts["unchanged" if item else "kept_own"] += 1
        else:
            counts["updated" if own else "added"] += 1
            item.set_text(ORIGIN, (own and own.text(ORIGIN)) or origin_of[key])
            writes.append(Write(key, own, item))
    exports = {origin for file, origin in origins if file.is_export}
    missing = [item for each in exports for item in local.imported_from(each, origin_of.keys())]
    writes += [Write(key_of(item), item, None) for item in missing if remove_missing]
    reply = {
        **counts,
        "skipped": problems,
        "not_events": sum((file.not_events for file in files), Counter[str]()),
        "missing": sorted(_told(call, calendars, missing), key=lambda x: x["start"], reverse=True),
        "email": None if user.email else _owner(files),
    }
    if not writes:
        return Plan(changes.DOMAIN, local.name, reply=reply)
    return changes.plan_writes(call, calendars, local, writes, reply)


def _origin(file: Contents, present: Mapping[str, Component]) -> str:
    """The same for each export of one calendar.

    Many calendars have no name, or are just called "Calendar". Those are known by their events.
    """
    heading, keys = file.heading, list(map(key_of, file.items))
    name = heading.text("X-WR-CALNAME").strip()
    kind = digest([name, str(file.is_export)])[:12]
    if unique := name if is_address(name) else heading.text("X-WR-RELCALID"):
        return kind + digest([unique])[:12]
    earlier = Counter(present[key].text(ORIGIN) for key in keys if key in present)
    for origin, _ in earlier.most_common():
        if origin.startswith(kind):
            return origin
    return kind + digest(keys)[:12]


def _told(call: Call, calendars: Calendars, items: Iterable[Component]) -> Iterator[Fields]:
    zone = calendars.user.zone
    for item in items:
        series = Series(item, calendars.user)
        if not (series.master and series.master.is_cancelled):
            yield {
                "title": calendars.authorship.title(call, calendars.local.name, item),
                "start": shown(series.first.instant(zone), zone)[:10],
                "recurring": series.is_recurring,
            }


def _owner(files: Sequence[Contents]) -> str | None:
    """Google names a calendar after its owner, and Outlook says who that is. Failing that, it is
    whoever is in most of its meetings, if that is just one person."""
    meetings = [{x.key for x in in_meetings(item)} for file in files for item in file.items]
    counts = Counter(key for people in meetings for key in people)
    named = [file.heading.text("X-WR-CALNAME").strip() for file in files]
    named += [Person.of(owner).address for file in files for owner in file.heading.all("X-OWNER")]
    named = [name for name in named if is_address(name) and ".calendar.google." not in name]
    if named:
        return max(named, key=lambda name: counts[name.casefold()])
    (first, most), (_, next_most), *_ = [*counts.most_common(2), ("", 0), ("", 0)]
    is_clear = most > next_most and 2 * most > sum(map(bool, meetings))
    return first if is_clear and is_address(first) else None


def export_text(calendars: Calendars) -> str:
    return write_file(calendars.local.everything()).written()


def _newer(own: Component, given: Component, user: User) -> Component | None:
    """What the file makes of an item that is already here. None if the one here is newer."""
    if fingerprint(own) == fingerprint(given):
        return own
    incoming = Series(given, user)
    if incoming.master:
        is_newer = _replaces(given.named("VEVENT"), own.named("VEVENT"))
        return given if is_newer else None
    # An invitation's update holds just the occurrences that changed. The rest of the series stays.
    series = Series(own, user)
    events = {stamp: event.component for stamp, event in series.overrides.items()}
    changed = {
        series.stamp_of(event.replaces): event.component
        for event in incoming.overrides.values()
        if event.replaces
    }
    newer = {
        stamp: event
        for stamp, event in changed.items()
        if stamp not in events or _replaces([event], [events[stamp]])
    }
    zones = {zone.text("TZID"): zone for item in (given, own) for zone in item.named("VTIMEZONE")}
    master = [series.master.component] if series.master else []
    return new_item([*master, *(events | newer).values()], zones.values()) if newer else None


def _replaces(given: list[Component], own: list[Component]) -> bool:
    """A cancellation seldom says when it was last modified, so its SEQUENCE is enough."""
    theirs, ours = _revision(given), _revision(own)
    is_cancellation = all(event.word("STATUS") == "CANCELLED" for event in given)
    return theirs >= ours or (is_cancellation and not theirs[0] and theirs[1] >= ours[1])


def _revision(events: list[Component]) -> tuple[str, int]:
    revisions = list(map(revision_of, events))
    return max(when for _, when in revisions), max(sequence for sequence, _ in revisions)
