"""Judges from its values whether a column of text holds numbers or dates, and in which form."""

import re
from collections.abc import Collection, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.tables.loading import excerpt

CELL = "\0"
"""Stands for the cell in a piece of SQL."""
NO_TYPE = '"NULL"'
"""Of an empty column. As text it could not be summed, and would make text of a UNION's numbers."""

_SPACES = " \u00a0\u202f\u2009"
_APOSTROPHES = "'\u2019"
_MINUS = "\u2212\u2013-"  # The hyphen comes last, where a character class takes it as itself.
_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|KRW|SGD|HKD"
_UNIT = rf"(?:US|CA|AU|NZ|HK|[ACRS])?\$|[€£¥￥₹₩₽₺₪฿円元%]|kr\.?|zł|Kč|Fr\.|{_CODES}"
_PARTS = re.compile(
    rf"(?P<before>\(?(?:[+{_MINUS}][{_SPACES}]?)?(?:(?P<lead>{_UNIT})[{_SPACES}]*)?[({_MINUS}]?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_APOSTROPHES}{_SPACES}]*[0-9])?)"
    rf"(?P<exponent>[eE][+-]?[0-9]{{1,3}})?"
    rf"(?P<after>[)-]?(?:[{_SPACES}]*(?P<trail>{_UNIT}))?\)?)"
)
_INFINITY = r"(?i)[+-]?inf(?:inity)?"
# How a spreadsheet's accounting format shows zero.
_DASHED_ZERO = rf"(?:{_UNIT})[{_SPACES}]*[{_MINUS}]|[{_MINUS}][{_SPACES}]*(?:{_UNIT})"
_PADDED = re.compile(r"0[0-9]+([.,][0-9]+)?")
_SHORTENED = re.compile(r"[1-9]([.,][0-9]{1,5})?E\+[12][0-9]")
_EITHER_WAY = r"[1-9][0-9]{0,2}(?:[.,][0-9]{3})?|0|[1-9][0-9]*"
_COULD_BE_A_CODE = re.compile(r"[0-9]+(?: [0-9]+)+|\([0-9]+\)|[0-9]+-")
_LONGEST = 80
_NAMES = {".": "point", ",": "comma"}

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


# How one column of text is to be read.


@dataclass
class Verdict:
    type: str
    forms: dict[str, str] | None = None
    """SQL that reads a cell, by the pattern that the cell matches. None keeps any text as it is.

    The patterns, which both RE2 and Python read, admit only values that would leave the verdict
    as it is. So a column in which all match needs no more judging.
    """
    notes: list[str] = field(default_factory=list)
    marks: Set[str] = frozenset()
    """Values that mean "missing"."""
    is_plain_integer: bool = False

    def value(self, cell: str) -> str:
        """SQL for the value, which is NULL if the cell does not fit."""
        if self.forms is None:
            return cell
        cases = " ".join(
            f"WHEN regexp_full_match({cell}, {literal(pattern)}) THEN {sql.replace(CELL, cell)}"
            for pattern, sql in self.forms.items()
        )
        if self.is_plain_integer:  # Spelling it back is a quicker proof than the pattern.
            cast = f"TRY_CAST({cell} AS {self.type})"
            cases = f"WHEN {cast}::VARCHAR = {cell} THEN {cast} {cases}"
        return f"CASE {cases} END" if cases else f"NULL::{self.type}"

    def is_filled(self, cell: str) -> str:
        marks = ", ".join(map(literal, sorted(self.marks)))
        return f"{cell} NOT IN ({marks})" if marks else f"{cell} IS NOT NULL"


def text(note: str | None = None) -> Verdict:
    return Verdict("VARCHAR", notes=[note] if note else [])


# Reads a column as numbers, however its writer's country spells them.


@dataclass(frozen=True)
class _Number:
    value: str
    before: str
    digits: str
    exponent: str
    after: str
    unit: str


def is_number(value: str) -> bool:
    number = _split(value)
    return bool(_marks([number]) if number else re.fullmatch(_DASHED_ZERO, value))


def settled_mark(values: Collection[str]) -> str | None:
    """The decimal mark, if these are numbers that can be read in only one way."""
    numbers = _split_all(values)
    marks = _marks(numbers) if numbers else []
    return marks[0] if len(marks) == 1 else None


def judge_numbers(values: Collection[str], usual_mark: str | None, is_sure: bool) -> Verdict | None:
    """None if they are not all numbers. `usual_mark` decides what the values leave open."""
    infinite = {v for v in values if v[-1] in "fFyY" and re.fullmatch(_INFINITY, v)}
    if not (numbers := _split_all([value for value in values if value not in infinite])):
        return None
    if objection := _objection(numbers):
        return objection
    if not (marks := _marks(numbers)):
        if all(_marks([number]) for number in numbers):
            point, comma = (next(n for n in numbers if _marks([n]) == [m]) for m in ".,")
            both = f"{excerpt(point.value)} and {excerpt(comma.value)}"
            return text(f"stays text: it mixes decimal marks, as in {both}.")
        return None
    marked = next((n for n in numbers if "." in n.digits or "," in n.digits), None)
    in_doubt = marked is not None and len(marks) == 2
    if marked and in_doubt and not usual_mark:
        note = (
            f"stays text: in {excerpt(marked.value)} the mark may set off decimals or thousands. "
            "Ask the user which, then use replace() and CAST."
        )
        return Verdict("VARCHAR", {_around(numbers, _EITHER_WAY): CELL}, [note])
    mark = usual_mark if usual_mark in marks else marks[0]
    verdict = _reading(numbers, mark, infinite=bool(infinite))
    if verdict.forms is None:
        return verdict
    if zero := next((value for value in values if re.fullmatch(_DASHED_ZERO, value)), None):
        verdict.forms[_DASHED_ZERO] = f"0::{verdict.type}"
        verdict.notes.append(f"has {excerpt(zero)} read as 0.")
    if marked and in_doubt and not (is_sure and mark == "." and "," not in marked.digits):
        assumed = (
            f"is assumed to have a decimal {_NAMES[mark]}; {excerpt(marked.value)} leaves it open."
        )
        verdict.notes.append(assumed)
    elif marked and mark == ",":
        verdict.notes.append("is read with decimal commas.")
    return verdict


def _split(value: str) -> _Number | None:
    parts = _PARTS.fullmatch(value) if len(value) <= _LONGEST else None
    if not parts or (parts["lead"] and parts["trail"]) or parts["lead"] == "%":
        return None
    around = parts["before"] + parts["after"]
    signs = sum(map(around.count, f"+({_MINUS}"))
    if signs > 1 or around.count("(") != around.count(")"):
        return None
    unit = parts["lead"] or parts["trail"] or ""
    exponent = parts["exponent"] or ""
    return _Number(value, parts["before"], parts["digits"], exponent, parts["after"], unit)


def _split_all(values: Collection[str]) -> list[_Number]:
    """Empty unless all are numbers. A zero that is written as a dash tells nothing."""
    numbers = []
    for value in values:
        if number := _split(value):
            numbers.append(number)
        elif not re.fullmatch(_DASHED_ZERO, value):
            return []
    return numbers


def _grouped(mark: str) -> str:
    """The whole part in groups: of three, or of two as in India."""
    other = "," if mark == "." else "."
    indian = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if mark == "." else ""
    return f"[1-9][0-9]{{0,2}}(?:[{other}{_APOSTROPHES}{_SPACES}][0-9]{{3}})+{indian}"


def _marks(numbers: list[_Number]) -> list[str]:
    return [mark for mark in ".," if all(_digits(mark).fullmatch(n.digits) for n in numbers)]


@cache
def _digits(mark: str) -> re.Pattern[str]:
    return re.compile(rf"(?:0|[1-9][0-9]*|{_grouped(mark)})?(?:[{mark}][0-9]+)?")


def _objection(numbers: list[_Number]) -> Verdict | None:
    """Digits that are not amounts, or amounts that must not be added up."""
    for number in numbers:
        is_phone = (
            number.before.strip() == "+" and len(number.digits) > 7 and number.digits.isdigit()
        )
        if is_phone or _PADDED.fullmatch(number.digits):
            return text(f"stays text, to keep codes such as {excerpt(number.value)} as they are.")
    powers = [number for number in numbers if number.exponent]
    if powers and all(n.digits.isdigit() and n.exponent[1:].isdigit() for n in powers):
        return text(f"stays text, since {excerpt(powers[0].value)} may be a code.")
    units = {number.unit for number in numbers if number.unit or number.digits != "0"}
    if len(units - {""}) > 1 or {"", "%"} <= units:
        listed = ", ".join(sorted(unit or "none" for unit in units))
        return text(f"stays text: it mixes units ({listed}), which cannot be added up.")
    return None


def _around(numbers: list[_Number], digits: str) -> str:
    """A pattern for `digits` with the signs and units that were seen, and a plain minus."""
    seen = {(number.before, number.after) for number in numbers}
    seen |= {("-", "")} if ("", "") in seen else set()
    return "|".join(f"{_escaped(b)}(?:{digits}){_escaped(a)}" for b, a in sorted(seen))


def _escaped(words: str) -> str:
    return "".join(f"[{letter}]" if letter in "().$+" else letter for letter in words)


def _reading(numbers: list[_Number], mark: str, infinite: bool) -> Verdict:
    pieces = [number.digits.partition(mark) for number in numbers]
    whole_digits = max(sum(map(str.isdigit, whole)) for whole, _, _ in pieces)
    scale = max(len(fraction) for _, _, fraction in pieces)
    unit = max(number.unit for number in numbers)
    shift = 2 if unit == "%" else 0
    has_powers = any(number.exponent for number in numbers)
    # Long fractions of up to 17 digits are what programs print for binary floats.
    precise = any(len((whole + fraction).lstrip("0")) > 17 for whole, _, fraction in pieces)
    if has_powers or infinite or (scale > 9 and not precise):
        kind, room, places = "DOUBLE", 15, "+"
        if any(not n.exponent and len(n.digits.partition(mark)[0]) > room for n in numbers):
            return text("stays text: no one type of number holds all its values exactly.")
    else:
        total = 18 if whole_digits + scale + shift <= 18 and scale + shift <= 4 else 38
        room, places = total - scale - shift, f"{{1,{scale}}}"
        if whole_digits > room:
            return text("stays text: its numbers have more than 38 digits.")
        kind = f"DECIMAL({total},{scale + shift})"
        if scale + shift == 0:
            fits = total == 18 or all(n.digits.isdigit() and int(n.digits) < 2**63 for n in numbers)
            kind, room = ("BIGINT", 19) if fits else ("HUGEINT", 38)
    is_grouped = any(whole and not whole.isdigit() for whole, _, _ in pieces)
    whole = f"0|[1-9][0-9]{{0,{room - 1}}}" + (f"|{_grouped(mark)}" if is_grouped else "")
    digits = f"(?:{whole})"
    if scale or kind == "DOUBLE":
        bare = any(not whole for whole, _, _ in pieces)
        fraction = f"[{mark}][0-9]{places}"
        digits = f"{digits}(?:{fraction})?" + (f"|{fraction}" if bare else "")
    digits = f"(?:{digits})(?:[eE][+-]?[0-9]{{1,3}})?" if has_powers else digits
    is_plain = not is_grouped and all(n.before in "-" and not n.after for n in numbers)
    pattern = f"-?(?:{digits})" if is_plain else _around(numbers, digits)
    # A product of narrow decimals overflows at 18 digits, but they are much quicker to parse.
    parsed, kind = kind, kind.replace("DECIMAL(18,", "DECIMAL(38,")
    forms = {pattern: f"TRY_CAST({_plain_sql(mark, is_plain, unit)} AS {parsed})::{kind}"}
    forms |= {_INFINITY: f"TRY_CAST({CELL} AS DOUBLE)"} if infinite else {}
    notes = ["is read as fractions: 5% is 0.05."] if shift else [f"is in {unit}."] if unit else []
    if odd := next((n for n in numbers if _COULD_BE_A_CODE.fullmatch(n.value)), None):
        notes.append(f"is read as numbers, though one is written {excerpt(odd.value)}.")
    if short := next((n for n in numbers if _SHORTENED.fullmatch(n.value)), None):
        notes.append(
            f"has {excerpt(short.value)}, as a spreadsheet shortens a long number. "
            "If so, the file has lost its last digits."
        )
    return Verdict(kind, forms, notes, is_plain_integer=is_plain and kind == "BIGINT")


def _plain_sql(mark: str, is_plain: bool, unit: str) -> str:
    """SQL that respells the cell as DuckDB reads numbers."""
    sql = CELL
    if not is_plain:
        bare = f"replace({CELL}, {literal(unit)}, '')" if unit else CELL
        body = f"regexp_extract({bare}, '[.,]?[0-9](?:.*[0-9])?')"
        negative = f"regexp_matches({CELL}, '(?:^|[^eE])[({_MINUS}]')"
        digits = f"regexp_replace({body}, '[^0-9eE+{mark}-]', '', 'g')"
        sql = f"CASE WHEN {negative} THEN '-' ELSE '' END || {digits}"
        sql += " || 'e-2'" if unit == "%" else ""
    return sql if mark == "." else f"replace({sql}, ',', '.')"


# Reads a column as dates or timestamps. Day and month are only ever told apart by a value.


@dataclass(frozen=True)
class _Date:
    value: str
    format: str
    """For strptime, or a key of `_ISO_FORMS`, which a plain cast reads several times faster."""


def is_date(value: str) -> bool:
    return _format_of(value) is not None


def judge_dates(values: Collection[str]) -> Verdict | None:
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
