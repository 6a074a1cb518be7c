"""Imports into the local calendar, and exports from it."""

from collections.abc import Callable, Iterable

from workbench_mcp.calendar import changes
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.ical import Component, fingerprint, new_item
from workbench_mcp.calendar.ics_file import read_file, write_file
from workbench_mcp.calendar.series import Series, User, revision_of
from workbench_mcp.calendar.sources import Indexed, Write
from workbench_mcp.calls import Call
from workbench_mcp.control.plans import Plan


def plan_import(
    call: Call,
    calendars: Calendars,
    data: bytes,
    watch: Callable[[list[Component]], Iterable[Component]],
) -> Plan:
    """One change, so that one undo takes it back. `watch` may show progress.

    The reply's `kept_own` counts those whose version in the file differs, but is no newer.
    """
    local = calendars.local
    contents = read_file(data, calendars.settings.files.encodings)
    entries = [Indexed.of(item, calendars.user, local.name) for item in watch(contents.items)]
    problems = [
        entry.problem.note(call, calendars.authorship) for entry in entries if entry.problem
    ]
    readable = {entry.key: entry.item for entry in entries if entry.series}
    present = local.get(call, list(readable))
    counts, writes = dict.fromkeys(("added", "updated", "unchanged", "kept_own"), 0), []
    for key, given in readable.items():
        own = present.get(key)
        item = _newer(own, given, calendars.user) if own else given
        if item is None or fingerprint(own) == fingerprint(item):
            counts["unchanged" if item else "kept_own"] += 1
        else:
            counts["updated" if own else "added"] += 1
            writes.append(Write(key, own, item))
    reply = {**counts, "skipped": problems, "not_events": contents.not_events}
    if not writes:
        return Plan(changes.DOMAIN, local.name, reply=reply)
    return changes.plan_writes(call, calendars, local, writes, reply)


def export_text(calendars: Calendars) -> str:
    return write_file(calendars.local.everything()).written()


def _newer(own: Component, given: Component, user: User) -> Component | None:
    """What the file makes of an item that is already here. None if the one here is newer."""
    if fingerprint(own) == fingerprint(given):
        return own
    incoming = Series(given, user)
    if incoming.master:
        return None if _revision(own.named("VEVENT")) > _revision(given.named("VEVENT")) else given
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
        if stamp not in events or _revision([events[stamp]]) <= _revision([event])
    }
    zones = {zone.text("TZID"): zone for item in (given, own) for zone in item.named("VTIMEZONE")}
    master = [series.master.component] if series.master else []
    return new_item([*master, *(events | newer).values()], zones.values()) if newer else None


def _revision(events: list[Component]) -> tuple[str, int]:
    revisions = list(map(revision_of, events))
    return max(when for _, when in revisions), max(sequence for sequence, _ in revisions)
