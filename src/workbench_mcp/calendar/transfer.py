"""Imports into the local calendar, and exports from it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from workbench_mcp.calendar import changes
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.ical import Component, fingerprint, new_item
from workbench_mcp.calendar.ics_file import read_file, write_file
from workbench_mcp.calendar.series import Series, User, revision_of
from workbench_mcp.calendar.sources import Indexed, Write
from workbench_mcp.calls import Call
from workbench_mcp.control.journal import Journal


@dataclass
class Imported:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    kept_own: int = 0
    """The file's version differs, but is no newer than the one already here."""
    skipped: list[str] = field(default_factory=list)
    not_events: Counter[str] = field(default_factory=Counter)
    change_id: str | None = None


def import_file(
    call: Call,
    calendars: Calendars,
    journal: Journal,
    data: bytes,
    watch: Callable[[list[Component]], Iterable[Component]],
) -> Imported:
    """One change, so that one undo takes it back. `watch` may show progress."""
    local = calendars.local
    contents = read_file(data, calendars.settings.files.encodings)
    entries = [Indexed.of(item, calendars.user, local.name) for item in watch(contents.items)]
    problems = [
        entry.problem.note(call, calendars.authorship) for entry in entries if entry.problem
    ]
    result = Imported(skipped=problems, not_events=contents.not_events)
    readable = {entry.key: entry.item for entry in entries if entry.series}
    with journal.exclusive(call):
        present = local.get(call, list(readable))
        writes = []
        for key, given in readable.items():
            own = present.get(key)
            item = _newer(own, given, calendars.user) if own else given
            if item is None:
                result.kept_own += 1
            elif fingerprint(own) == fingerprint(item):
                result.unchanged += 1
            else:
                writes.append(Write(key, own, item))
        result.updated = sum(bool(write.before) for write in writes)
        result.added = len(writes) - result.updated
        if writes:
            result.change_id = changes.record(call, journal, calendars, local, writes).id
    return result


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
