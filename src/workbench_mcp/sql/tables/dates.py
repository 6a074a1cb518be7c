"""Reads a column as dates or timestamps. Day and month are only ever told apart by a value."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.tables.loading import excerpt
from workbench_mcp.sql.tables.verdict import CELL, Verdict, text

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_LONG_MONTHS = "january february march april june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_PATTERNS = {
    "%Y": "[0-9]{4}",
    **dict.fromkeys(("%y", "%M", "%S"), "[0-9]{2}"),
    **dict.fromkeys(("%d", "%m", "%H", "%I", "%1", "%2"), "[0-9]{1,2}"),
    "%f": "[0-9]{1,6}",
    "%b": f"(?i:{_MONTHS.replace(' ', '|')})",
    "%B": f"(?i:{_LONG_MONTHS.replace(' ', '|')})",
    "%a": f"(?i:{'|'.join(day[:3] for day in _WEEKDAYS.split())})",
    "%A": f"(?i:{_WEEKDAYS.replace(' ', '|')})",
    "%p": "(?i:[ap]m)",
    "%z": "Z|[+-][0-9]{2}(?::?[0-9]{2})?",
    ".": "[.]",
}
# %1 and %2 are a day and a month, in an order that the whole column has to settle.
_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%1{mark}%2{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")),
    "%1. %2. %Y",
    "%Y年%m月%d日",
    *(f"%d{mark}{m}{mark}{y}" for mark in " -/" for m in ("%b", "%B") for y in ("%Y", "%y")),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
    *(f"{day}, {m} %d, %Y" for day in ("%a", "%A") for m in ("%b", "%B")),
    *(f"{day}, %d {m} %Y" for day in ("%a", "%A") for m in ("%b", "%B")),
)
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
_TIMES = tuple(
    f"{gap}{clock}{zone}"
    for gap in (" ", "T", ", ")
    for clock in _CLOCKS
    for zone in ("", "%z", " %z")
)
_ISO_DAY = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_TIME = f"{_ISO_DAY}[T ][0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}"
_ISO_FORMS = {
    "day": _ISO_DAY,
    "time": f"{_ISO_TIME}(?:[.][0-9]{{1,6}})?",
    "zone": f"{_ISO_TIME}(?:[.][0-9]{{1,6}})?(?:{_PATTERNS['%z']}| UTC)",
    "fine time": f"{_ISO_TIME}[.][0-9]{{7,9}}",
    "fine zone": f"{_ISO_TIME}[.][0-9]{{7,9}}(?:{_PATTERNS['%z']})",
}
_UP_TO_TWELVE = "0?[0-9]|1[0-2]"
_COULD_BE_A_DATE = re.compile(
    rf"(?=.{{6,50}}$)(?:[0-9]{{1,4}}[-/. 年].*[-/. 月]|{_PATTERNS['%b']}|{_PATTERNS['%a']})"
)


@dataclass(frozen=True)
class _Date:
    value: str
    format: str
    """For strptime, or a key of `_ISO_FORMS`, which a plain cast reads several times faster."""


def is_date(value: str) -> bool:
    return _format_of(value) is not None


def judge(values: Collection[str]) -> Verdict | None:
    """None if they are not all dates."""
    dates = []
    for value in values:
        if not (found := _format_of(value)):
            return None
        dates.append(_Date(value, found))
    formats = sorted({date.format for date in dates})
    zoned = ["%z" in format or "zone" in format for format in formats]
    if any(zoned) and not all(zoned):
        return text("stays text: only some of its times have a time zone.")
    timed = any(":" in format or "time" in format for format in formats)
    kind = "TIMESTAMPTZ" if any(zoned) else "TIMESTAMP" if timed else "DATE"
    notes = []
    order = ("", "")
    years = ""
    if unordered := [date.value for date in dates if "%1" in date.format]:
        day_first, month_first = (_first_above_twelve(unordered, place) for place in (0, 1))
        if day_first and month_first:
            both = f"{excerpt(day_first)} and {excerpt(month_first)}"
            return text(f"stays text: it mixes day-first and month-first dates, as in {both}.")
        if not (day_first or month_first):
            return _undecided(unordered[0], formats)
        # Dates with different separators came from different hands.
        for mark in "/.-":
            alike = [value for value in unordered if mark in value[:3]]
            if alike and not any(_first_above_twelve(alike, place) for place in (0, 1)):
                return _undecided(alike[0], formats, is_final=True)
        short = [date.value for date in dates if re.match("%1.%2.%y", date.format)]
        firsts, lasts = ({_number(value, place) for value in short} for place in (0, 2))
        if day_first and short and max(lasts) <= 31 and max(firsts) <= _next_year():
            if len(firsts) < len(lasts):  # As in 26/01/05, for years vary less than days.
                return text(
                    f"stays text: {excerpt(short[0])} may start with the year or the day. "
                    "Ask the user which, then use strptime."
                )
            years = "|".join(f"{last:02}" for last in sorted(lasts))  # Another may be a day.
        order = ("%d", "%m") if day_first else ("%m", "%d")
        first = "day" if day_first else "month"
        notes.append(f"is read {first} first, as {excerpt(day_first or month_first)} shows.")
    if any(zoned):
        notes.append("is moved to the user's time zone, so its days and hours are the user's.")
    if any("%y" in format for format in formats):
        notes.append("is assumed to end in two-digit years, from 1969 to 2068.")
    if any("fine" in format for format in formats):
        notes.append("is read to the microsecond; finer digits are left out.")
    forms = {_pattern(f, years if "%1" in f else ""): _sql(f, order, kind) for f in formats}
    return Verdict(kind, forms, notes)


def _format_of(value: str) -> str | None:
    if not _COULD_BE_A_DATE.match(value):
        return None
    for name, pattern in _ISO_FORMS.items():
        if re.fullmatch(pattern, value):
            return name
    for day in _DAYS:
        if start := re.match(f"{_pattern(day)}(?![0-9])", value):
            if day == "%1.%2.%y" and start.end() < len("31.12.26"):
                return None  # A version, such as 1.2.10.
            if not (rest := value[start.end() :]):
                return day
            return next((day + time for time in _TIMES if re.fullmatch(_pattern(time), rest)), None)
    return None


@cache
def _pattern(format: str, short_years: str = "") -> str:
    if format in _ISO_FORMS:
        return _ISO_FORMS[format]
    patterns = _PATTERNS | ({"%y": short_years} if short_years else {})
    return re.sub(r"%.|\.", lambda token: f"(?:{patterns[token[0]]})", format)


def _sql(format: str, order: tuple[str, str], kind: str) -> str:
    if format in _ISO_FORMS:
        return f"TRY_CAST({CELL} AS {kind})"
    ordered = format.replace("%1", order[0]).replace("%2", order[1])
    cell = f"regexp_replace({CELL}, 'Z$', '+00')" if "%z" in format else CELL
    return f"try_strptime({cell}, {literal(ordered)})::{kind}"


def _first_above_twelve(values: list[str], place: int) -> str:
    return next((value for value in values if _number(value, place) > 12), "")


def _number(value: str, place: int) -> int:
    return int(re.findall("[0-9]+", value)[place])


def _next_year() -> int:
    return datetime.now(UTC).year % 100 + 1


def _undecided(example: str, formats: list[str], is_final: bool = False) -> Verdict:
    number = f"(?:{_PATTERNS['%1']})"
    patterns = [
        _pattern(format).replace(number, f"(?:{_UP_TO_TWELVE})", 2 if "%1" in format else 0)
        for format in formats
    ]
    format = _format_of(example) or ""
    day_first, month_first = (
        literal(format.replace("%1", first).replace("%2", second))
        for first, second in (("%d", "%m"), ("%m", "%d"))
    )
    note = (
        f"stays text: day and month cannot be told apart in dates such as {excerpt(example)}. "
        f"Ask the user which comes first, then use strptime with {day_first} or {month_first}."
    )
    return text(note) if is_final else Verdict("VARCHAR", dict.fromkeys(patterns, CELL), [note])
