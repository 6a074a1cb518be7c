"""Imports into the local calendar, and exports from it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from workbench_mcp.calendar import changes
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.event import revision_of
from workbench_mcp.calendar.files import fingerprint, read_file, write_file
from workbench_mcp.calendar.ical import Component
from workbench_mcp.calendar.sources.source import Indexed, Write
from workbench_mcp.calls import Call
from workbench_mcp.state.journal import Journal


@dataclass
class Imported:
    added: int = 0
    updated: int = 0
    unchanged: int = 0
    kept_own: int = 0
    """The file's version differs, but is no newer than the one already here."""
    skipped: list[str] = field(default_factory=list)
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
    result = Imported(skipped=[entry.problem for entry in entries if entry.problem])
    result.skipped += (
        f"{count} {name} skipped: only events are imported."
        for name, count in contents.not_events.items()
    )
    readable = {entry.key: entry.item for entry in entries if entry.series}
    with journal.exclusive(call):
        present = local.get(call, list(readable))
        writes = []
        for key, item in readable.items():
            own = present.get(key)
            if own and fingerprint(own) == fingerprint(item):
                result.unchanged += 1
            elif own and _revision(own) > _revision(item):
                result.kept_own += 1
            else:
                writes.append(Write(key, own, item))
        result.updated = sum(bool(write.before) for write in writes)
        result.added = len(writes) - result.updated
        if writes:
            result.change_id = changes.record(call, journal, local, writes).id
    return result


def export_text(calendars: Calendars) -> str:
    return write_file(calendars.local.everything()).written()


def _revision(item: Component) -> tuple[str, int]:
    revisions = [revision_of(event) for event in item.named("VEVENT")]
    return max(when for _, when in revisions), max(sequence for sequence, _ in revisions)
