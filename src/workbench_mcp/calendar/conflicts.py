"""Refuses to double-book."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import accumulate, chain, pairwise, takewhile

from workbench_mcp.calendar import availability
from workbench_mcp.calendar.availability import Span
from workbench_mcp.calendar.calendars import Calendars, Reading
from workbench_mcp.calendar.queries import DAYS_FOR_SLOTS, free_gaps
from workbench_mcp.calendar.series import Occurrence, Series
from workbench_mcp.calendar.shapes import describe, describe_span, skipped
from workbench_mcp.calendar.typed import shown, weekday
from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure

HORIZON = timedelta(days=365)

Clash = tuple[Occurrence, Occurrence]
"""The one that was asked for, and the one in its way."""


def check(
    call: Call,
    calendars: Calendars,
    now: datetime,
    subject: Occurrence,
    proposed: list[Series],
    replaced: Series | None,
    *,
    whole_series: bool,
) -> Fields:
    """Raises if newly taken time is busy. Returns what the reply should say of the check."""
    low, high, authorship = subject.start, subject.end, calendars.authorship
    if whole_series:
        low = min(low, max(now, subject.series.bounds()[0]))
        high = max(high, max(now, subject.start) + HORIZON)
    mine = Reading(call, authorship, low, high, proposed)
    taken = list(mine.busy())
    if mine.skipped:
        note = mine.skipped[0].note(call, authorship)
        raise ToolFailure(f"It cannot be checked for clashes. {note}", "Use a simpler rule.")
    # Time that the event already had is no new clash.
    had = list(Reading(call, authorship, low, high, [replaced] if replaced else []).busy())
    own: Iterator[Clash]
    if whole_series:
        spans, old_pairs = set(map(_span, had)), {(_span(a), _span(b)) for a, b in _overlaps(had)}
        claims = [each for each in taken if _span(each) not in spans]
        own = ((b, a) for a, b in _overlaps(taken) if (_span(a), _span(b)) not in old_pairs)
    else:
        claims = [each for each in taken if each.slot == subject.slot]
        own = _clashes(claims, (each for each in taken if each.slot != subject.slot))
    if not (claims or (whole_series and taken)):
        return {}
    reading = calendars.read(call, low, high + timedelta(days=DAYS_FOR_SLOTS))
    reading.require_all(
        "So clashes cannot be ruled out, and nothing was changed.",
        hint="If the user accepts that, set allow_conflict=true.",
    )
    if replaced:
        key = (replaced.calendar_name, replaced.key)
        reading.series = [each for each in reading.series if (each.calendar_name, each.key) != key]
    reach = max((claim.end for claim in claims), default=low)
    others = takewhile(lambda other: other.start < reach, reading.busy())
    if clash := next(chain(_clashes(claims, others), own), None):
        # The rest of its series is in the way of a single occurrence, but it is not in its own.
        rest = [] if whole_series else proposed
        around = Reading(call, authorship, low, reading.high, reading.series + rest)
        busy = (
            _span(each)
            for each in around.busy()
            if each.series is not subject.series or each.slot != subject.slot
        )
        raise _refusal(call, calendars, busy, (max(now, clash[0].start), reading.high), clash)
    zone = calendars.user.zone
    facts = {
        "conflicts_checked_until": whole_series and shown(high, zone)[:10],
        "skipped": skipped(reading),
    }
    return {name: value for name, value in facts.items() if value}


def _span(found: Occurrence) -> Span:
    return found.start, found.end


def _overlaps(ordered: list[Occurrence]) -> Iterator[Clash]:
    return ((one, following) for one, following in pairwise(ordered) if following.start < one.end)


def _clashes(claims: list[Occurrence], others: Iterable[Occurrence]) -> Iterator[Clash]:
    """`claims` are in order of start."""
    reach = list(accumulate((claim.end for claim in claims), max))
    for other in others if claims else ():
        index = bisect_right(reach, other.start)
        if index < len(claims) and claims[index].start < other.end:
            yield claims[index], other


def _refusal(
    call: Call, calendars: Calendars, busy: Iterable[Span], window: Span, clash: Clash
) -> ToolFailure:
    zone = calendars.user.zone
    claim, other = clash
    theirs = describe(call, calendars, other)
    slot = None
    with suppress(ToolFailure):  # A period too crowded to search must not hide the clash.
        if claim.event.start.is_date:
            slot = _free_days(zone, busy, window, claim.event.length)
        elif gap := next(free_gaps(calendars, busy, window, claim.end - claim.start), None):
            slot = gap[0], gap[0] + (claim.end - claim.start)
    way_on = "No free slot of that length was found soon after; try find_free_slot."
    if slot:
        way_on = f"The next free slot starts {weekday(slot[0], zone)} {shown(slot[0], zone)}."
    return ToolFailure(
        f"{weekday(claim.start, zone)} {shown(claim.start, zone)} clashes with {theirs['title']!r} "
        f"({theirs['start']} to {theirs['end']}, in {theirs['calendar']}). Nothing was changed.",
        hint=f"{way_on} If the user wants both, set allow_conflict=true.",
        **({"next_free_slot": describe_span(slot, zone)} if slot else {}),
    )


def _free_days(zone: tzinfo, busy: Iterable[Span], window: Span, length: timedelta) -> Span | None:
    for begin, end in availability.gaps([window], busy):
        day = (begin - timedelta(microseconds=1)).astimezone(zone).toordinal() + 1
        midnight = datetime.fromordinal(day).replace(tzinfo=zone)
        if midnight + length <= end:
            return midnight.astimezone(UTC), (midnight + length).astimezone(UTC)
    return None
