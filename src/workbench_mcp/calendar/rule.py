"""Recurrence rules, expanded on the wall clock and only within a window.

dateutil always starts at the series' beginning and looks for a next occurrence until the year
9999, so an old, dense or impossible rule can hold it for hours. The tests compare this with it.
"""

import itertools
import re
from calendar import isleap, monthrange
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from workbench_mcp.calendar.ical import BrokenEvent

WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
COUNT_LIMIT = 100_000

_STEP_SECONDS = {"SECONDLY": 1, "MINUTELY": 60, "HOURLY": 3600}
_FREQUENCIES = (*_STEP_SECONDS, "DAILY", "WEEKLY", "MONTHLY", "YEARLY")
_RANGES = {
    "BYSECOND": range(60),
    "BYMINUTE": range(60),
    "BYHOUR": range(24),
    "BYMONTH": range(1, 13),
    "BYMONTHDAY": range(-31, 32),
    "BYYEARDAY": range(-366, 367),
    "BYWEEKNO": range(-53, 54),
    "BYSETPOS": range(-366, 367),
}
_OTHER_PARTS = {"FREQ", "INTERVAL", "COUNT", "UNTIL", "BYDAY", "WKST"}
_WORK_LIMIT = 500_000
_DAY = timedelta(days=1)


class TooDense(BrokenEvent):
    """The rule is sound, so it does take up time, but it cannot be said which."""


@dataclass(frozen=True)
class Rule:
    parts: dict[str, str]
    frequency: str
    interval: int
    count: int | None
    week_start: int
    weekdays: frozenset[tuple[int, int]]
    """Each is which one of the month or year (0 for all), and the day of the week."""
    by: dict[str, frozenset[int]]

    @classmethod
    def parse(cls, text: str) -> "Rule":
        cleaned = "".join(text.upper().split()).removeprefix("RRULE:")
        parts = {
            name: value for name, _, value in (p.partition("=") for p in cleaned.split(";")) if name
        }
        try:
            return cls._of(parts)
        except ValueError as error:
            raise BrokenEvent(f"its rule {text[:100]!r} is not valid: {error}") from None

    @classmethod
    def _of(cls, parts: dict[str, str]) -> "Rule":
        if parts.get("FREQ") not in _FREQUENCIES:
            raise ValueError(f"FREQ must be one of {', '.join(_FREQUENCIES)}")
        for name in parts.keys() - _RANGES.keys() - _OTHER_PARTS:
            if not name.startswith("X-") and (name, parts[name]) != ("RSCALE", "GREGORIAN"):
                raise ValueError(f"{name} is not supported")
        by = {
            name: _numbers(parts, name, allowed)
            for name, allowed in _RANGES.items()
            if name in parts
        }
        (interval,) = _numbers({"INTERVAL": "1"} | parts, "INTERVAL", range(1, 10**6))
        count = None
        if not parts.get("COUNT", "-").startswith("-"):  # Some programs write -1 for no end.
            (count,) = _numbers(parts, "COUNT", range(1, 10**9))
        days = [_weekday(day) for day in parts["BYDAY"].split(",")] if "BYDAY" in parts else []
        week_start = _weekday(parts.get("WKST", "MO"))[1]
        return cls(parts, parts["FREQ"], interval, count, week_start, frozenset(days), by)

    def changed(self, **parts: str | None) -> "Rule":
        return self._of({name: value for name, value in (self.parts | parts).items() if value})

    def __str__(self) -> str:
        return ";".join(f"{name}={value}" for name, value in self.parts.items())

    def between(self, first: datetime, low: datetime, high: datetime) -> Iterator[datetime]:
        """In order, from `low` to `high` inclusive. UNTIL has a zone, so it is the caller's."""
        if not self.count:
            return _Expansion(self, first, max(low, first), high).walls()
        if last := self._last_if_even(first):
            return _Expansion(self, first, max(low, first), min(high, last)).walls()
        found = _Expansion(self, first, first, high).walls()
        return (wall for wall in itertools.islice(found, self.count) if wall >= low)

    def last(self, first: datetime, high: datetime) -> datetime | None:
        """Where COUNT ends it. None if that is after `high`, or too far on to count."""
        if last := self._last_if_even(first):
            return last if last <= high else None
        if self.count and self.count <= COUNT_LIMIT:
            with suppress(TooDense):
                found = list(self.between(first, first, high))
                return found[-1] if len(found) == self.count else None
        return None

    def _last_if_even(self, first: datetime) -> datetime | None:
        """Equal steps need no counting."""
        step = (_STEP_SECONDS | {"DAILY": 86_400, "WEEKLY": 7 * 86_400}).get(self.frequency)
        if not step or not self.count or self.by or self.weekdays:
            return None
        room = _seconds(datetime.max) - _seconds(first)  # noqa: DTZ901
        return first + timedelta(seconds=min(step * self.interval * (self.count - 1), room))


class _Expansion:
    def __init__(self, rule: Rule, first: datetime, low: datetime, high: datetime) -> None:
        self._rule, self._first, self._low, self._high = rule, first, low, high
        self._by = dict(rule.by)
        self._weekdays = rule.weekdays
        self._work = 0
        # What a rule leaves unsaid is taken from the first occurrence.
        if not rule.weekdays and not rule.by.keys() & {"BYMONTHDAY", "BYYEARDAY", "BYWEEKNO"}:
            if rule.frequency == "YEARLY":
                self._by.setdefault("BYMONTH", frozenset({first.month}))
            if rule.frequency in {"YEARLY", "MONTHLY"}:
                self._by["BYMONTHDAY"] = frozenset({first.day})
            if rule.frequency == "WEEKLY":
                self._weekdays = frozenset({(0, first.weekday())})

    def walls(self) -> Iterator[datetime]:
        if self._high < self._low:
            return
        step = _STEP_SECONDS.get(self._rule.frequency)
        for wall in self._within_days(step) if step else self._of_periods():
            self._spend(1)
            if wall > self._high:
                return
            if wall >= self._low:
                yield wall

    def _of_periods(self) -> Iterator[datetime]:
        seconds = self._seconds_within(86_400)
        for start, length in self._periods():
            self._spend(length)
            days = [day for day in (start + _DAY * n for n in range(length)) if self._takes(day)]
            for index in self._chosen(len(days) * len(seconds)):
                day, second = divmod(index, len(seconds))
                yield datetime.combine(days[day], time()) + timedelta(seconds=seconds[second])

    def _periods(self) -> Iterator[tuple[date, int]]:
        """The first day and length of each period in use, from the one that holds `low`."""
        rule, first, low, high = self._rule, self._first.date(), self._low.date(), self._high.date()
        if rule.frequency in {"DAILY", "WEEKLY"}:
            length = 7 if rule.frequency == "WEEKLY" else 1
            origin = first.toordinal() - (first.weekday() - rule.week_start) % length
            for day in _steps(origin, length * rule.interval, low.toordinal(), high.toordinal()):
                yield date.fromordinal(day), length
        elif rule.frequency == "MONTHLY":
            origin, start, end = (day.year * 12 + day.month - 1 for day in (first, low, high))
            for months in _steps(origin, rule.interval, start, end):
                year, month = months // 12, months % 12 + 1
                yield date(year, month, 1), monthrange(year, month)[1]
        else:
            for year in _steps(first.year, rule.interval, low.year, high.year):
                yield date(year, 1, 1), 365 + isleap(year)

    def _within_days(self, unit: int) -> Iterator[datetime]:
        within = self._seconds_within(unit)
        offsets = [within[index] for index in self._chosen(len(within))]
        origin, low, high = (
            _seconds(wall) // unit * unit for wall in (self._first, self._low, self._high)
        )
        limits = [
            (size, self._by[name])
            for name, size in (("BYHOUR", 3600), ("BYMINUTE", 60), ("BYSECOND", 1))
            if size >= unit and name in self._by
        ]
        for day in range(self._low.toordinal(), self._high.toordinal() + 1):
            self._spend(1)
            if not offsets or not self._takes(date.fromordinal(day)):
                continue
            begin = max(low, day * 86_400)
            for tick in _steps(
                origin, unit * self._rule.interval, begin, min(high, day * 86_400 + 86_399)
            ):
                self._spend(1)
                second = tick - day * 86_400
                if tick >= begin and all(
                    second // size % 60 in allowed for size, allowed in limits
                ):
                    midnight = datetime.fromordinal(day)
                    yield from (midnight + timedelta(seconds=second + more) for more in offsets)

    def _seconds_within(self, unit: int) -> list[int]:
        first = self._first
        hours = self._by.get("BYHOUR", [first.hour]) if unit > 3600 else [0]
        minutes = self._by.get("BYMINUTE", [first.minute]) if unit > 60 else [0]
        seconds = self._by.get("BYSECOND", [first.second]) if unit > 1 else [0]
        return sorted(
            3600 * h + 60 * m + s for h, m, s in itertools.product(hours, minutes, seconds)
        )

    def _chosen(self, size: int) -> range | list[int]:
        if not (positions := self._by.get("BYSETPOS")):
            return range(size)
        return sorted({p - 1 if p > 0 else size + p for p in positions if 0 < abs(p) <= size})

    def _takes(self, day: date) -> bool:
        by = self._by
        if "BYMONTH" in by and day.month not in by["BYMONTH"]:
            return False
        if "BYMONTHDAY" in by and by["BYMONTHDAY"].isdisjoint(_in_month(day)):
            return False
        if "BYYEARDAY" in by and by["BYYEARDAY"].isdisjoint(_in_year(day)):
            return False
        if "BYWEEKNO" in by:
            # A week belongs to the year that its fourth day is in.
            fourth = day + _DAY * (3 - (day.weekday() - self._rule.week_start) % 7)
            if by["BYWEEKNO"].isdisjoint(_in_weeks(_in_year(fourth))):
                return False
        return not self._weekdays or any(
            weekday == day.weekday() and self._is_nth(day, which)
            for which, weekday in self._weekdays
        )

    def _is_nth(self, day: date, which: int) -> bool:
        frequency = self._rule.frequency
        if not which or frequency not in {"MONTHLY", "YEARLY"}:
            return True
        of_month = frequency == "MONTHLY" or "BYMONTH" in self._by
        return which in _in_weeks(_in_month(day) if of_month else _in_year(day))

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _WORK_LIMIT:
            raise TooDense("it repeats too often to follow over so long a time")


def _steps(origin: int, step: int, low: int, high: int) -> range:
    """From the last step at or before `low`."""
    return range(origin + max(0, low - origin) // step * step, high + 1, step)


def _seconds(wall: datetime) -> int:
    return wall.toordinal() * 86_400 + wall.hour * 3600 + wall.minute * 60 + wall.second


def _in_month(day: date) -> tuple[int, int]:
    """Its position, counted from the start and from the end."""
    return day.day, day.day - monthrange(day.year, day.month)[1] - 1


def _in_year(day: date) -> tuple[int, int]:
    number = day.timetuple().tm_yday
    return number, number - 366 - isleap(day.year)


def _in_weeks(position: tuple[int, int]) -> tuple[int, int]:
    return (position[0] + 6) // 7, position[1] // 7


def _numbers(parts: dict[str, str], name: str, allowed: range) -> frozenset[int]:
    texts = parts[name].split(",") if name.startswith("BY") else [parts[name]]
    if not all(re.fullmatch(r"[+-]?\d{1,9}", text) and int(text) in allowed for text in texts):
        raise ValueError(f"{name} must be from {allowed[0]} to {allowed[-1]}")
    return frozenset(map(int, texts))


def _weekday(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(rf"([+-]?\d\d?)?({'|'.join(WEEKDAYS)})", text)):
        raise ValueError(f"{text!r} is not a day such as MO or -1FR")
    return int(found[1] or 0), WEEKDAYS.index(found[2])
