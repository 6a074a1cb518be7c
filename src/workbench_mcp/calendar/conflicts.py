"""Refuses to double-book."""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import accumulate

from workbench_mcp.calendar import availability
from workbench_mcp.calendar.availability import Span
from workbench_mcp.calendar.calendars import Calendars, Reading
from workbench_mcp.calendar.queries import (
    DAYS_FOR_SLOTS,
    describe,
    describe_span,
    free_slots,
    skipped,
)
from workbench_mcp.calendar.series import Occurrence, Series
from workbench_mcp.calendar.typed import shown, weekday
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure

HORIZON = timedelta(days=365)


def check(
    call: Call,
    calendars: Calendars,
    now: datetime,
    subject: Occurrence,
    proposed: list[Series],
    replaced: Series | None,
    *,
    whole_series: bool,
) -> dict[str, object]:
    """Raises if newly taken time is busy. Returns what the reply should say of the check."""
    low, high = subject.start, subject.end
    if whole_series:
        low = min(low, max(now, subject.series.bounds()[0]))
        high = max(high, subject.start + HORIZON)
    reading = calendars.read(call, low, high + timedelta(days=DAYS_FOR_SLOTS))
    reading.require_all(
        "So clashes cannot be ruled out, and nothing was changed.",
        hint="If the user accepts that, set allow_conflict=true.",
    )
    if replaced:
        own = (replaced.calendar_name, replaced.key)
        reading.series = [each for each in reading.series if (each.calendar_name, each.key) != own]
    mine = Reading(call, low, high, proposed)
    taken = list(mine.busy())
    if mine.skipped:
        raise ToolFailure(
            f"It cannot be checked for clashes. {mine.skipped[0]}", "Use a simpler rule."
        )
    # Time that the event already had is no new clash.
    had = (
        {(each.start, each.end) for each in Reading(call, low, high, [replaced]).busy()}
        if replaced
        else set()
    )
    if whole_series:
        claims = [each for each in taken if (each.start, each.end) not in had]
    else:
        claims = [each for each in taken if each.slot == subject.slot]
        # One occurrence may also run into the others of its own series.
        reading.series += proposed
    if clash := _first_clash(claims, replace(reading, high=high), subject):
        raise _refusal(calendars, reading, now, *clash)
    zone = calendars.user.zone
    facts = {
        "conflicts_checked_until": whole_series and shown(high, zone)[:10],
        "skipped": skipped(reading),
    }
    return {name: value for name, value in facts.items() if value}


def _first_clash(
    claims: Collection[Occurrence], reading: Reading, subject: Occurrence
) -> tuple[Occurrence, Occurrence] | None:
    ordered = sorted(claims, key=lambda claim: claim.start)
    reach = list(accumulate((claim.end for claim in ordered), max))
    for other in reading.busy() if ordered else ():
        is_subject = other.series is subject.series and other.slot == subject.slot
        index = bisect_right(reach, other.start)
        if not is_subject and index < len(ordered) and ordered[index].start < other.end:
            return ordered[index], other
    return None


def _refusal(
    calendars: Calendars, reading: Reading, now: datetime, claim: Occurrence, other: Occurrence
) -> ToolFailure:
    zone = calendars.user.zone
    theirs = describe(other, zone)
    window = (max(now, claim.start), reading.high)
    if claim.event.start.is_date:
        slot = _free_days(calendars, reading, window, claim.event.length)
    else:
        slot = next(iter(free_slots(calendars, reading, window, claim.end - claim.start, 1)), None)
    way_on = "No slot of that length is free in working hours soon after; try find_free_slot."
    if slot:
        way_on = f"The next free slot starts {weekday(slot[0], zone)} {shown(slot[0], zone)}."
    return ToolFailure(
        f"{weekday(claim.start, zone)} {shown(claim.start, zone)} clashes with {theirs['title']!r} "
        f"({theirs['start']} to {theirs['end']}, in {theirs['calendar']}). Nothing was changed.",
        hint=f"{way_on} If the user wants both, set allow_conflict=true.",
        **({"next_free_slot": describe_span(slot, zone)} if slot else {}),
    )


def _free_days(
    calendars: Calendars, reading: Reading, window: Span, length: timedelta
) -> Span | None:
    zone = calendars.user.zone
    for begin, end in availability.gaps(
        [window], ((each.start, each.end) for each in reading.busy())
    ):
        day = (begin - timedelta(microseconds=1)).astimezone(zone).toordinal() + 1
        midnight = datetime.fromordinal(day).replace(tzinfo=zone)
        if midnight + length <= end:
            return midnight.astimezone(UTC), (midnight + length).astimezone(UTC)
    return None
