"""An event before and after a change, side by side."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice

from workbench_mcp.calendar.ical import BrokenEvent, Component
from workbench_mcp.calendar.series import Event, User
from workbench_mcp.calendar.sources import Write
from workbench_mcp.calendar.wording import OF_A_SERIES, facts_of, span_text
from workbench_mcp.calls import Fields
from workbench_mcp.text import shorten

_EVENTS = 5
_TEXT_LIMIT = 300
_SHORT_LIST = 3

_Occurrences = dict[datetime | None, Event]
"""By the time of the occurrence that each replaces, and the series itself under None."""
_Facts = dict[str, list[str]]


def compared(writes: Sequence[Write], user: User) -> list[Fields]:
    """Each has a `title` and `facts`: a label with its text before and after. The first is its
    time. Long texts are cut, so only the diff has it all."""
    with suppress(BrokenEvent):  # Such an event can still be deleted or brought back.
        events = (each for write in writes for each in _compared(write, user))
        return list(islice(events, _EVENTS))
    return []


def _compared(write: Write, user: User) -> Iterator[Fields]:
    items = write.before, write.after
    sides = [_occurrences(item, user) for item in items]
    slots = [slot for side in sides for slot in side]
    # A series that comes or goes whole is told by its first event.
    for slot in dict.fromkeys(slots) if all(sides) else [None if None in slots else slots[0]]:
        old, new = (_facts(*each, slot, user) for each in zip(items, sides, strict=True))
        if old != new:
            [title] = (new or old)["Title"]
            rows = (_row(label, old.get(label, []), new.get(label, [])) for label in old | new)
            facts = [row for row in rows if any(row[1:]) and row != ["Title", title, title]]
            yield {"title": shorten(title, _TEXT_LIMIT), "facts": facts}


def _row(label: str, *sides: list[str]) -> list[str]:
    """Of a long list, such as the guests, only those that come or go."""
    shared = set(sides[0]) & set(sides[1])
    left_out = shared if len(shared) > _SHORT_LIST else set()
    texts = ("\n".join(each for each in side if each not in left_out) for side in sides)
    return [label, *(shorten(text, _TEXT_LIMIT) for text in texts)]


def _occurrences(item: Component | None, user: User) -> _Occurrences:
    events = [Event(each, item, user) for each in item.named("VEVENT")] if item else []
    return {each.replaces.instant(user.zone) if each.replaces else None: each for each in events}


def _facts(item: Component | None, side: _Occurrences, slot: datetime | None, user: User) -> _Facts:
    if not item or not (event := side.get(slot) or side.get(None)):
        return {}
    start = event.start.at_instant(slot, user.zone) if slot and slot not in side else event.start
    facts = {"When": [span_text(start, event.end_if_at(start), user)]}
    for label, text in facts_of(event, item, user):
        if text and label != "When" and not (slot and label in OF_A_SERIES):
            facts.setdefault(label, []).append(text)
    return facts
