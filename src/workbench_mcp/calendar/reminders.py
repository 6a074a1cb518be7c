"""Alarms, as minutes before an event starts."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from workbench_mcp.calendar.ical import BrokenEvent, Component
from workbench_mcp.calendar.times import parse_duration, parse_stamp
from workbench_mcp.errors import ToolFailure

REMINDER_LIMIT = 10

_EARLIEST = 366 * 24 * 60
_LATEST = -24 * 60
"""An all-day event starts at midnight, so 09:00 on its day is -540."""


def reminders_of(event: Component, start: datetime, end: datetime) -> list[int]:
    minutes = {_minutes(alarm, start, end) for alarm in event.named("VALARM")}
    return sorted(each for each in minutes if each is not None)[:REMINDER_LIMIT]


def read_reminders(minutes: Sequence[int], *, all_day: bool) -> list[int]:
    latest = _LATEST if all_day else 0
    if len(minutes) > REMINDER_LIMIT or not all(latest <= each <= _EARLIEST for each in minutes):
        raise ToolFailure(
            f"reminders takes up to {REMINDER_LIMIT} numbers of minutes before the start, from "
            f"{latest:,} to {_EARLIEST:,}.",
            hint="A quarter of an hour before is 15, and a day before is 1440.",
        )
    return sorted(set(minutes))


def set_reminders(event: Component, minutes: Sequence[int]) -> None:
    """One that stays keeps its sound, or goes on being sent by mail."""
    kept = [(_before_start(alarm), alarm) for alarm in event.named("VALARM")]
    event.children = [child for child in event.children if child.name != "VALARM"]
    for each in minutes:
        trigger = f"TRIGGER:{'-' * (each > 0)}PT{abs(each)}M"
        new = Component("VALARM", ["ACTION:DISPLAY", "DESCRIPTION:Reminder", trigger])
        event.children += [alarm for before, alarm in kept if before == each] or [new]


def _before_start(alarm: Component) -> int | None:
    """None for one that is tied to the end, or to a time of its own."""
    trigger = alarm.first("TRIGGER")
    # Apple marks "no alarm" with one whose action is NONE.
    if trigger and alarm.word("ACTION") != "NONE" and not _is_from_end(alarm):
        return _lead(trigger.value)
    return None


def _minutes(alarm: Component, start: datetime, end: datetime) -> int | None:
    if not (trigger := alarm.first("TRIGGER")) or alarm.word("ACTION") == "NONE":
        return None
    if (lead := _lead(trigger.value)) is not None:
        return lead - _in_minutes(end - start) * _is_from_end(alarm)
    with suppress(BrokenEvent):
        return _in_minutes(start - parse_stamp(trigger.value).instant(UTC))
    return None


def _is_from_end(alarm: Component) -> bool:
    trigger = alarm.first("TRIGGER")
    return bool(trigger and trigger.parameters.get("RELATED", "").upper() == "END")


def _lead(duration: str) -> int | None:
    with suppress(BrokenEvent):
        minutes = _in_minutes(sum(parse_duration(duration.strip().lstrip("-")), timedelta()))
        return minutes if duration.strip().startswith("-") else -minutes
    return None


def _in_minutes(length: timedelta) -> int:
    return length // timedelta(minutes=1)
