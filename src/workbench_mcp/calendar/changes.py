"""Plans writes to a calendar, and the writes that take them back."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence

from workbench_mcp import diff
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.ical import Component, fingerprint, parse
from workbench_mcp.calendar.notice import noted
from workbench_mcp.calendar.series import title_of
from workbench_mcp.calendar.sources import WritableSource, Write
from workbench_mcp.calls import UNTRUSTED_KEY, Call, Fields
from workbench_mcp.control.entries import Entry, Record
from workbench_mcp.control.history import changed_since
from workbench_mcp.control.plans import Plan
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import shown
from workbench_mcp.text import stripped

DOMAIN = "calendar"

_DIFFED_ITEMS = 2
_UNDONE = {"create": "Brought back", "update": "Restored", "delete": "Removed"}
_NOISE = ("UID", "DTSTAMP", "CREATED", "LAST-MODIFIED", "SEQUENCE")


def plan_writes(
    call: Call,
    calendars: Calendars,
    source: WritableSource,
    writes: Sequence[Write],
    reply: Fields,
    *,
    relies_on: Sequence[str] = (),
    undoes: Entry | None = None,
) -> Plan:
    """The journal keeps each item's earlier text, one a line."""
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
    authorship, is_named = calendars.authorship, len(writes) <= _DIFFED_ITEMS
    what = authorship.title(call, source.name, subject) if is_named else f"{len(writes):,} events"
    items = (item for write in writes for item in (write.before, write.after) if item)
    is_own = not any(authorship.is_foreign(source.name, item) for item in items)
    details: Fields = {"calendar": source.name, "place": source.place, "is_own": is_own}
    if is_named and authorship.is_foreign(source.name, subject):
        details[UNTRUSTED_KEY] = True
    difference = _diff(source.name, writes)
    if call.preview and not is_own:
        call.untrusted, difference = True, stripped(difference)
    steps = [{"action": _action(write), "key": write.key} for write in writes]
    if undoes:
        verb = _UNDONE[steps[0]["action"]] if len({_action(w) for w in writes}) == 1 else "Restored"
        named = f"the event {what!r}" if is_named else what
        reply = {"summary": shown(f"{verb} {named} in {source.name}.")}

    def apply(record: Record) -> Fields:
        # A call of its own: once begun, a write is not given up because the caller left.
        steady = Call(call.tool, call.caller)
        source.write(steady, writes)
        if source.sends_mail:
            _note_stored_form(steady, source, record, [write.key for write in writes])
        return {}

    return Plan(
        DOMAIN,
        shown(f"{source.name}: {what}"),
        difference,
        version=fingerprint(writes[0].before) or "absent",
        reply=noted(call, reply),
        steps=steps,
        targets=[*(f"events/{source.place}/{write.key}" for write in writes), *relies_on],
        apply=apply,
        size=size,
        details=details,
        keep=kept,
        room=max(size, sum(map(len, kept))),
        undoes=undoes,
    )


class CalendarRestorer:
    def __init__(self, calendars: Callable[[], Calendars]) -> None:
        self._calendars = calendars

    def plan_undos(self, call: Call, records: Iterable[Record]) -> Iterator[Plan]:
        foreseen: dict[tuple[str, str], Component | None] = {}
        for record in records:
            calendars, entry = self._calendars(), record.entry
            source, kept = self._source(call, entry), list(_kept(record))
            current = source.get(call, [key for key, _, _ in kept])
            writes = []
            for key, before, after in kept:
                now = foreseen.get((source.place, key), current.get(key))
                if fingerprint(now) != entry.details.get("stored", {}).get(key, after):
                    subject = now or before
                    title = subject and calendars.authorship.title(call, source.name, subject)
                    raise changed_since(f"The event {title!r}" if title else "An event", entry)
                writes += [Write(key, now, before)] if now or before else []
                foreseen[source.place, key] = before
            yield plan_writes(call, calendars, source, writes, {}, undoes=entry)

    def recover(self, record: Record, crashed: bool) -> bool:
        entry = record.entry
        call, kept = Call(entry.tool, entry.caller), list(_kept(record))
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
                user_hint="Look at the calendar once it answers again.",
            ) from None
        # After a crash, what is there may hold someone's later edit, which an undo must spare.
        if changed and source.sends_mail and not crashed:
            _note_stored_form(call, source, record, keys)
        return bool(changed)

    def is_visible(self, entry: Entry) -> bool:
        return True

    def concerns(self, record: Record, path: str) -> bool:
        return False

    def show(self, call: Call, record: Record) -> tuple[list[Fields], str]:
        details = record.entry.details
        call.untrusted |= not details.get("is_own")
        steps = [
            {"action": step["action"], "event_id": f"{details['calendar']}:{step['key']}"}
            for step in record.steps
        ]
        return steps, record.diff if details.get("is_own") else stripped(record.diff)

    def is_intact(self, record: Record) -> bool:
        return True

    def discard(self, entry: Entry) -> None:
        """All of it is in the database."""

    def _source(self, call: Call, entry: Entry) -> WritableSource:
        details = entry.details
        return self._calendars().writable(call, details["calendar"], details.get("place"))


def _kept(record: Record) -> Iterator[tuple[str, Component | None, str | None]]:
    for line in b"".join(record.read()).splitlines():
        key, before, after = json.loads(line)
        yield key, before and parse(before)[0], after


def _action(write: Write) -> str:
    return "delete" if not write.after else "update" if write.before else "create"


def _note_stored_form(call: Call, source: WritableSource, record: Record, keys: list[str]) -> None:
    """A server may reword what it is sent. An undo has to compare with what it really holds."""
    current = source.get(call, keys)
    record.amend(stored={key: fingerprint(current.get(key)) for key in keys})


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
