"""Writes to a calendar through the journal, and takes them back."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from workbench_mcp import diff
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.ical import Component, fingerprint, parse
from workbench_mcp.calendar.notice import noted
from workbench_mcp.calendar.series import title_of
from workbench_mcp.calendar.sources import WritableSource, Write
from workbench_mcp.calls import UNTRUSTED_KEY, Call, Fields
from workbench_mcp.control.entries import Entry
from workbench_mcp.control.journal import Draft, Journal
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import shown
from workbench_mcp.text import stripped

DOMAIN = "calendar"

_DIFFED_ITEMS = 2
_NOISE = ("UID", "DTSTAMP", "CREATED", "LAST-MODIFIED", "SEQUENCE")


def record(
    call: Call,
    journal: Journal,
    calendars: Calendars,
    source: WritableSource,
    writes: Sequence[Write],
    *,
    undoes: str | None = None,
    reply: Fields | None = None,
) -> Entry:
    """Call inside `journal.exclusive`. The journal keeps each item's earlier text, one a line."""
    kept = [
        json.dumps(
            [write.key, write.before and write.before.written(), fingerprint(write.after)]
        ).encode()
        + b"\n"
        for write in writes
    ]
    subject = writes[0].after or writes[0].before
    assert subject
    size = sum(len(line) for write in writes if write.after for line in write.after.unfolded())
    journal.require_room(max(size, sum(map(len, kept))), source.name)
    authorship, is_named = calendars.authorship, len(writes) <= _DIFFED_ITEMS
    what = authorship.title(call, source.name, subject) if is_named else f"{len(writes):,} events"
    plan: dict[str, Any] = {"calendar": source.name, "place": source.place}
    if is_named and authorship.is_foreign(source.name, subject):
        plan[UNTRUSTED_KEY] = True
    difference = _diff(source.name, writes)
    items = (item for write in writes for item in (write.before, write.after) if item)
    if call.preview and any(authorship.is_foreign(source.name, item) for item in items):
        call.untrusted, difference = True, stripped(difference)
    draft = Draft(
        domain=DOMAIN,
        target=shown(f"{source.name}: {what}"),
        size=size,
        diff=difference,
        version=fingerprint(writes[0].before) or "absent",
        plan=plan,
        keep=kept,
        undoes=undoes,
        reply=noted(call, reply or {}),
    )

    def apply(entry: Entry) -> None:
        # A call of its own: once begun, a write is not given up because the caller left.
        steady = Call(call.tool, call.caller)
        source.write(steady, writes)
        if source.sends_mail:
            _note_stored_form(steady, journal, source, entry, [write.key for write in writes])

    return journal.record(call, draft, apply)


class CalendarRestorer:
    def __init__(self, journal: Journal, calendars: Callable[[], Calendars]) -> None:
        self._journal = journal
        self._calendars = calendars

    def undo(self, call: Call, entry: Entry) -> Entry:
        calendars, source = self._calendars(), self._source(call, entry)
        kept = list(self._kept(entry))
        current = source.get(call, [key for key, _, _ in kept])
        writes = []
        for key, before, after in kept:
            now = current.get(key)
            if fingerprint(now) != entry.plan.get("stored", {}).get(key, after):
                subject = now or before
                title = subject and calendars.authorship.title(call, source.name, subject)
                raise ToolFailure(
                    f"{f'The event {title!r}' if title else 'An event'} has changed "
                    f"since change {entry.id}, so nothing was undone.",
                    hint="Undo the later changes to it first; list_changes shows them.",
                )
            writes += [Write(key, now, before)] if now or before else []
        return record(call, self._journal, calendars, source, writes, undoes=entry.id)

    def settle(self, entry: Entry, crashed: bool) -> bool:
        call = Call(entry.tool, entry.caller)
        kept = list(self._kept(entry))
        keys = [key for key, _, _ in kept]
        try:
            source = self._source(call, entry)
            current = source.get(call, keys)
            changed = {
                key
                for key, before, _ in kept
                if fingerprint(current.get(key)) != fingerprint(before)
            }
            new = {key for key, before, _ in kept if not before}
            if changed and changed <= new and len(changed) < len(kept):
                # Half of a split, which would show the later occurrences twice.
                source.write(call, [Write(key, current[key], None) for key in changed])
                return False
        except ToolFailure as failure:
            raise ToolFailure(
                f"It is not known whether the change to {entry.target} was made. {failure}",
                hint="Do not repeat it. Check with list_events once the calendar answers again.",
            ) from None
        # After a crash, what is there may hold someone's later edit, which an undo must spare.
        if changed and source.sends_mail and not crashed:
            _note_stored_form(call, self._journal, source, entry, keys)
        return bool(changed)

    def is_visible(self, entry: Entry) -> bool:
        return True

    def _source(self, call: Call, entry: Entry) -> WritableSource:
        return self._calendars().writable(call, entry.plan["calendar"], entry.plan.get("place"))

    def _kept(self, entry: Entry) -> Iterator[tuple[str, Component | None, str | None]]:
        for line in b"".join(self._journal.entries.kept(entry.id)).splitlines():
            key, before, after = json.loads(line)
            yield key, before and parse(before)[0], after


def _note_stored_form(
    call: Call, journal: Journal, source: WritableSource, entry: Entry, keys: list[str]
) -> None:
    """A server may reword what it is sent. An undo has to compare with what it really holds."""
    current = source.get(call, keys)
    stored = {key: fingerprint(current.get(key)) for key in keys}
    journal.entries.amend(replace(entry, plan=entry.plan | {"stored": stored}))


def _diff(name: str, writes: Sequence[Write]) -> str:
    def text(item: Component | None) -> str:
        lines = (
            line for event in (item.named("VEVENT") if item else ()) for line in event.unfolded()
        )
        return "".join(f"{line}\n" for line in lines if not line.upper().startswith(_NOISE))

    if len(writes) <= _DIFFED_ITEMS:
        old, new = (
            "".join(text(getattr(write, side)) for write in writes) for side in ("before", "after")
        )
        return diff.unified(f"calendar {name}", f"calendar {name}", old, new, context=20)
    return diff.capped(
        ("-" if not write.after else "~" if write.before else "+") + shown(stripped(title_of(item)))
        for write in writes
        if (item := write.after or write.before)
    )
