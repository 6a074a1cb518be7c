"""Plans writes to a calendar, and the writes that take them back."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from workbench_mcp import diff
from workbench_mcp.calendar.calendars import Calendars
from workbench_mcp.calendar.comparison import compared
from workbench_mcp.calendar.editing import reissued
from workbench_mcp.calendar.ical import Component, fingerprint, parse
from workbench_mcp.calendar.notice import noted
from workbench_mcp.calendar.people import carry_answers, fingerprint_without_answers, in_meetings
from workbench_mcp.calendar.series import User, title_of
from workbench_mcp.calendar.sources import WritableSource, Write
from workbench_mcp.calendar.wording import event_text
from workbench_mcp.calls import UNTRUSTED_KEY, Call, Fields
from workbench_mcp.control.entries import Entry, Record
from workbench_mcp.control.history import changed_since
from workbench_mcp.control.plans import Caution, Plan
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import shown
from workbench_mcp.text import one_line, stripped

DOMAIN = "calendar"

_DIFFED_ITEMS = 2
_UNDONE = {"create": "Brought back", "update": "Restored", "delete": "Removed"}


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
    if is_named:
        details["events"] = compared(writes, source.user)
    difference = _diff(source.name, writes, source.user)
    guests = guests_of(writes, source.user.email) if source.sends_mail else []
    guests = guests and guests_of(writes, source.own_address(call))
    if not is_own and not guests:  # Where others will see it, what is invisible is spelt out.
        difference = stripped(difference)
    call.untrusted |= call.preview and not is_own
    leaves = f"{shown(source.name)} is a calendar on a server, so the change leaves this machine."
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
            stored = _note_stored_form(steady, source, record, [write.key for write in writes])
            own = authorship.own_events
            own.keep(
                stored.get(write.key) for write in writes if write.after and write.after in own
            )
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
        cautions=lambda: [Caution(leaves, is_about_place=True)] if source.sends_mail else [],
        quotes_others=lambda: not is_own,
        seen_by_others=f"The calendar's server may mail {', '.join(guests)}." if guests else "",
    )


def guests_of(writes: Sequence[Write], own_address: str | None) -> list[str]:
    """Everyone else in the meetings, before or after: one who is dropped is told so too."""
    items = (item for write in writes for item in (write.before, write.after) if item)
    addresses = {person.key for item in items for person in in_meetings(item)}
    others = addresses - {(own_address or "").casefold()}
    return sorted(one_line(stripped(address)) for address in others)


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
                if not _is_as_left(now, key, after, entry.details):
                    subject = now or before
                    title = subject and calendars.authorship.title(call, source.name, subject)
                    raise changed_since(f"The event {title!r}" if title else "An event", entry)
                restored = _restored(call, source, before, now)
                writes += [Write(key, now, restored)] if now or before else []
                foreseen[source.place, key] = restored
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


def _is_as_left(item: Component | None, key: str, written: str | None, details: Fields) -> bool:
    """A guest's answer is not an edit."""
    unanswered = details.get("unanswered", {})
    if key in unanswered:
        return bool(fingerprint_without_answers(item) == unanswered[key])
    return bool(fingerprint(item) == details.get("stored", {}).get(key, written))


def _restored(
    call: Call, source: WritableSource, earlier: Component | None, current: Component | None
) -> Component | None:
    versions = [Write("", earlier, current)]
    if not earlier or not source.sends_mail or not guests_of(versions, source.user.email):
        return earlier
    user = replace(source.user, email=source.own_address(call))
    item = reissued(earlier, current, user, datetime.now(UTC))
    if current:
        carry_answers(current, item)
    return item


def _action(write: Write) -> str:
    return "delete" if not write.after else "update" if write.before else "create"


def _note_stored_form(
    call: Call, source: WritableSource, record: Record, keys: list[str]
) -> Mapping[str, Component]:
    """A server may reword what it is sent. An undo has to compare with what it really holds."""
    current = source.get(call, keys)
    record.amend(unanswered={key: fingerprint_without_answers(current.get(key)) for key in keys})
    return current


def _diff(name: str, writes: Sequence[Write], user: User) -> str:
    def text(item: Component | None) -> str:
        return event_text(item, user) if item else ""

    if len(writes) <= _DIFFED_ITEMS:
        old, new = (
            "".join(text(getattr(write, side)) for write in writes) for side in ("before", "after")
        )
        new += "Other details change.\n" * (old == new)
        return diff.unified(f"calendar {name}", f"calendar {name}", old, new, context=20)
    return diff.capped(
        ("-" if not write.after else "~" if write.before else "+") + shown(stripped(title_of(item)))
        for write in writes
        if (item := write.after or write.before)
    )
