"""A fresh server's first week, beside parsing and expanding the file with the stock libraries."""

import os
import statistics
import subprocess
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import icalendar
import recurring_ical_events

from benchmarks.harness import COMMAND, Figure, isolated, seconds, started

SINGLES, SERIES = 10_000, 500

_WEEK = datetime(2027, 3, 1, tzinfo=UTC), datetime(2027, 3, 8, tzinfo=UTC)
_RUNS = 5


def measure(scratch: Path) -> Iterator[Figure]:
    usual, large = (_imported(scratch, singles) for singles in (SINGLES, 10 * SINGLES))

    def by_stock() -> int:
        calendar = icalendar.Calendar.from_ical(usual.read_bytes())
        return len(recurring_ical_events.of(calendar).between(*_WEEK))

    expected = by_stock()
    rounds = [
        (_first_week(usual, expected), _first_week(large), seconds(by_stock)) for _ in range(_RUNS)
    ]
    ours, ours_large, stock = (
        1000 * statistics.median(times) for times in zip(*rounds, strict=True)
    )
    label = f"First list_events for a week, {SINGLES:,} events and {SERIES} series"
    yield Figure(label, ours, stock, "stock libraries", "ms", 0.25)
    yield Figure(
        "The same with ten times the single events", ours_large, ours, "the above", "ms", 2
    )


def _first_week(file: Path, expected: int | None = None) -> float:
    window = {"start": _WEEK[0].isoformat(), "end": _WEEK[1].isoformat()}
    with started([*COMMAND, "serve"], **_environment(file)) as server:
        taken = seconds(lambda: server.call("list_events", **window))
        if expected and '"truncated":false' not in (
            last := server.call("list_events", offset=expected - 1, limit=1, **window)
        ):
            raise AssertionError("list_events finds more than the stock libraries")
        if expected and '"events":[]' in last:
            raise AssertionError("list_events finds fewer than the stock libraries")
    return taken


def _environment(file: Path) -> dict[str, str]:
    return isolated(file.with_suffix("")) | {"WORKBENCH_TIMEZONE": "Europe/Berlin"}


def _imported(scratch: Path, singles: int) -> Path:
    """Single events spread evenly over ten years, and weekly series begun up to five years ago."""
    origin, step = _WEEK[0] - timedelta(days=3000), timedelta(days=3650) / singles
    events = [(origin + n * step, "") for n in range(singles)]
    events += (
        (_WEEK[0] - timedelta(hours=87 * n + 5), "RRULE:FREQ=WEEKLY\n") for n in range(SERIES)
    )
    body = "".join(
        f"BEGIN:VEVENT\nUID:{n}\nSUMMARY:Event {n}\nDTSTAMP:20260101T000000Z\n"
        f"DTSTART;TZID=Europe/Berlin:{start:%Y%m%dT%H%M%S}\nDURATION:PT30M\n{rule}END:VEVENT\n"
        for n, (start, rule) in enumerate(events)
    )
    file = scratch / f"{singles}.ics"
    file.write_text(
        f"BEGIN:VCALENDAR\nVERSION:2.0\nPRODID:benchmark\n{body}END:VCALENDAR\n", newline="\r\n"
    )
    command = [*COMMAND, "calendar", "import", str(file)]
    subprocess.run(command, env=os.environ | _environment(file), check=True, capture_output=True)
    return file
