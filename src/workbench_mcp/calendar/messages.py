"""Scheduling messages (RFC 5546), as the plain events that they amount to.

An item is stored without the METHOD of its file, so the meaning has to go into the events.
"""

from collections.abc import Iterator, Sequence

from workbench_mcp.calendar.ical import Component, digest
from workbench_mcp.calendar.series import revision_of

_ANSWERS = {"REPLY", "COUNTER", "DECLINECOUNTER", "REFRESH"}
"""They repeat a part of an event, or propose another time for it. Neither is the event."""


def apply_method(calendar: Component) -> None:
    method = calendar.word("METHOD")
    for event in calendar.named("VEVENT"):
        if method == "CANCEL":
            _cancel(event)
        elif method == "ADD" and not event.first("RECURRENCE-ID") and not event.first("RRULE"):
            _copy_time(event, "DTSTART", "RECURRENCE-ID")
        elif method in _ANSWERS:
            event.name = f"METHOD:{method}"
    busy = [event for each in calendar.named("VFREEBUSY") for event in _busy_periods(each)]
    calendar.children = [child for child in calendar.children if child.name != "VFREEBUSY"] + busy


def without_withdrawn(versions: Sequence[tuple[Component, Component]]) -> list[Component]:
    """Of the events of one UID, each with its calendar, those that no cancellation replaces."""
    cancelled = {
        event.text("RECURRENCE-ID"): event
        for event, calendar in versions
        if calendar.word("METHOD") == "CANCEL"
    }
    return [
        event
        for event, _ in versions
        if not any(
            other and other is not event and revision_of(other)[0] >= revision_of(event)[0]
            for other in (cancelled.get(event.text("RECURRENCE-ID")), cancelled.get(""))
        )
    ]


def _cancel(event: Component) -> None:
    event.set_line("STATUS", ":CANCELLED")
    # A cancellation need not repeat the time.
    if not event.first("DTSTART"):
        event.remove("DTEND")
        event.set_line("DTSTART", ":19700101T000000Z")
        _copy_time(event, "RECURRENCE-ID", "DTSTART")


def _copy_time(event: Component, source: str, target: str) -> None:
    for line in event.lines_named(source):
        event.set_line(target, line[len(source) :])


def _busy_periods(times: Component) -> Iterator[Component]:
    """A kind that is not known counts as busy, as RFC 5545 asks."""
    for line in times.all("FREEBUSY"):
        if (kind := line.parameters.get("FBTYPE", "BUSY").upper()) == "FREE":
            continue
        zone = f';TZID="{line.parameters["TZID"]}"' if "TZID" in line.parameters else ""
        for period in filter(None, map(str.strip, line.value.split(","))):
            start, _, end = period.partition("/")
            lines = [
                f"UID:{digest([period, kind])}@workbench",
                f"SUMMARY:{'Busy (tentative)' if kind == 'BUSY-TENTATIVE' else 'Busy'}",
                f"DTSTART{zone}:{start}",
                f"DURATION:{end}" if "P" in end.upper() else f"DTEND{zone}:{end}",
            ]
            yield Component("VEVENT", lines, is_closed=times.is_closed)
