"""Judges from its values whether text holds numbers, dates or times, and in which form."""

import re
from collections.abc import Collection, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.tables.loading import Doubt, excerpt

CELL = "\0"
"""Stands for the cell in a piece of SQL."""
NO_TYPE = '"NULL"'
"""Of an empty column. As text it could not be summed, and would make text of a UNION's numbers."""

_SPACES = " \u00a0\u202f\u2009"
_APOSTROPHES = "'\u2019"
_MINUS = "\u2212\u2013-"  # The hyphen comes last, where a character class takes it as itself.
CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|KRW|SGD|HKD"
ANY_CURRENCY = "¤"
"""Comes before a sign that is not listed here, which a workbook says is a currency."""
_UNIT = (
    rf"(?:US|CA|AU|NZ|HK|MX|[ACRS])?\$|[€£¥￥₹₩₽₺₪฿₫₱₦₴円元%]|kr\.?|zł|Kč|Fr\.|Ft|lei|{CODES}"
    rf"|{ANY_CURRENCY}[^0-9 ()]+"
)
_PARTS = re.compile(
    rf"(?P<before>\(?(?:[+{_MINUS}][{_SPACES}]?)?(?:(?P<lead>{_UNIT})[{_SPACES}]*)?[({_MINUS}]?)"
    rf"(?P<digits>[.,]?[0-9](?:[0-9.,{_APOSTROPHES}{_SPACES}]*[0-9])?)"
    rf"(?P<exponent>[eE][+-]?[0-9]{{1,3}})?"
    rf"(?P<after>[)-]?(?:[{_SPACES}]*(?P<trail>{_UNIT}))?\)?(?P<side> ?[CD][Rr])?)"
)
_INFINITY = r"(?i)[+-]?inf(?:inity)?"
# How a spreadsheet's accounting format shows zero.
_DASHED_ZERO = rf"(?:{_UNIT})[{_SPACES}]*[{_MINUS}]|[{_MINUS}][{_SPACES}]*(?:{_UNIT})"
_PADDED = re.compile("0[0-9]+")
_SHORTENED = re.compile(r"[1-9]([.,][0-9]{1,5})?E\+[12][0-9]")
_EITHER_WAY = r"[1-9][0-9]{0,2}(?:[.,][0-9]{3})?|0|[1-9][0-9]*"
_LONGEST = 80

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
MONTH = f"(?:{_PATTERNS['%B']}|{_PATTERNS['%b']})"
# %1 and %2 are a day and a month, in an order that the whole column has to settle.
_DAYS = (
    *(f"%Y{mark}%m{mark}%d" for mark in "-/."),
    *(f"%1{mark}%2{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")),
    "%1. %2. %Y",
    "%Y年%m月%d日",
    "%d%b%Y",
    *(f"%d{mark}{m}{mark}{y}" for mark in " -/" for m in ("%b", "%B") for y in ("%Y", "%y")),
    "%b-%d-%Y",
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
_ISO_TIME = f"{_ISO_DAY}[T ][0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}(?:[.][0-9]{{1,9}})?"
# A plain cast reads these several times faster than strptime.
_ISO_FORMS = {
    "day": _ISO_DAY,
    "time:": _ISO_TIME,
    "time:%z": f"{_ISO_TIME}(?:{_PATTERNS['%z']}| UTC)",
}
_ORDERS = {"dmy": ("%d", "%m", "%y"), "mdy": ("%m", "%d", "%y"), "ymd": ("%y", "%m", "%d")}
_YEARS_AHEAD = 10
_SECONDS = "(?::[0-5][0-9](?:[.][0-9]{1,6})?)?"
_TIME = f"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]{_SECONDS}"
_AM_PM = "(?:0?[1-9]|1[0-2])(?::[0-5][0-9]){0,2} ?[AaPp][Mm]"
_DURATION = f"-?[0-9]{{1,6}}:[0-5][0-9]{_SECONDS}"
_UP_TO_TWELVE = "0?[0-9]|1[0-2]"
_COULD_BE_A_DATE = re.compile(
    rf"(?=.{{6,50}}$)(?:[0-9]{{1,4}}[-/. 年].*[-/. 月]|[0-9]*{_PATTERNS['%b']}|{_PATTERNS['%a']})"
)

# What a reader would take for a value, even in a spelling that is not read here. RE2 reads these.
_WORD = "[A-Za-zÀ-žА-я]"
_ANY_MONTH = (
    "(?i:j[aä]n|ene|gen|f[eé][bv]|m[aä]a?r|mrt|a[bpv]r|ma[giy]|mei|ju[iln]|giu|lug|a[ou][gû]|ago"
    f"|se[pt]|o[cktu]t|nov|d[eéi][cz]){_WORD}{{0,6}}"
)
NEARLY = {
    "date": r"(?:[0-9]{4}|[0-9]{1,2})[-/.] ?[0-9]{1,2}[-/] ?[0-9]{2,4}(?:[ T,].*)?"
    r"|[0-9]{1,2}[-/][0-9]{4}"
    rf"|[0-9]{{4}}[-/][01]?[0-9]|[0-9]{{1,2}}/[0-9]{{1,2}}|{_PATTERNS['%a']}[a-z]*,? .*[0-9]{{4}}.*"
    rf"|[0-9]{{1,2}}\. ?[0-9]{{1,2}}\. ?[0-9]{{4}}(?:[ ,].*)?|(?:[0-9]{{1,2}}\.){{2}}[0-9]{{2}}"
    rf"|[0-9]{{1,2}}(?:\.|st|nd|rd|th)?[-/ ]{_WORD}{{3,9}}\.?[-/ ][0-9]{{2,4}}"
    rf"|Q[1-4][-/ ][0-9]{{2,4}}|[0-9]{{1,2}}[- ]{_PATTERNS['%b']}"
    rf"|(?:[0-9]{{1,2}}(?: de )?)?{_ANY_MONTH}\.?(?:[-/ ']| de )?(?:19|20)?[0-9]{{2}}"
    rf"|{MONTH}\.?[-/ '][0-9].*",
    "time": rf"{_DURATION} ?(?:{_WORD}\.?){{0,4}}|{_AM_PM}|[0-9]+ ?h ?[0-9]+ ?(?:m|min)?",
    "number": rf"[<>~≈(+{_MINUS}]{{0,2}} ?(?:{_UNIT})? ?[({_MINUS}]?[.,]?[0-9]"
    rf"[0-9.,{_APOSTROPHES}{_SPACES}]*(?:[)*+{_MINUS}] ?)?"
    rf"(?:{_UNIT}|°?{_WORD}{{1,3}}[²³.]?| {_WORD}{{4,7}})?\)?"
    r"|-?[A-Z][A-Za-z]{0,2}\.? ?-?[0-9][0-9.,]*[.,][0-9]{2,3}",
}
_CHOICES = {"date_order": '"dmy", "mdy" or "ymd"', "decimal": '"." or ","'}


@dataclass
class Verdict:
    """How one column of text is to be read."""

    type: str = "VARCHAR"
    forms: dict[str, str] | None = None
    """SQL that reads a cell, by the pattern that the cell matches. None keeps any text as it is.

    The patterns admit only values that would leave the verdict as it is. So a column in which
    all match needs no more judging.
    """
    notes: list[str] = field(default_factory=list)
    doubt: Doubt | None = None
    marks: Set[str] = frozenset()
    """Values that mean "missing"."""
    shortcut: str = ""
    """A WHEN clause that reads the usual cell faster than its pattern."""
    units: Set[str] = frozenset()
    settled: tuple[str, str] | None = None
    is_final: bool = False
    """It is text for a known reason."""

    def value(self, cell: str) -> str:
        """SQL for the value, which is NULL if the cell does not fit."""
        if self.forms is None:
            return cell
        cases = self.shortcut + " ".join(
            f"WHEN regexp_full_match({CELL}, {literal(pattern)}) THEN {sql}"
            for pattern, sql in self.forms.items()
        )
        return f"CASE {cases} END".replace(CELL, cell) if cases else f"NULL::{self.type}"

    def is_filled(self, cell: str) -> str:
        marks = ", ".join(map(literal, sorted(self.marks)))
        return f"{cell} NOT IN ({marks})" if marks else f"{cell} IS NOT NULL"


def _doubtful(cause: str) -> Verdict:
    return Verdict(doubt=Doubt(cause))


def _open(cause: str, option: str, pattern: str | None = None) -> Verdict:
    """With a `pattern`, a later value that does not match may yet settle it, or another file."""
    doubt = Doubt(cause, f'Set "{option}" to {_CHOICES[option]}.', option=option if pattern else "")
    return Verdict(forms={pattern: CELL} if pattern else None, doubt=doubt)


# Reads a column as numbers, however its writer's country spells them.


class _Number(NamedTuple):
    value: str
    before: str
    digits: str
    exponent: str
    after: str
    unit: str
    side: str


def is_number(value: str, marks: str = ".,") -> bool:
    if number := _split(value):
        return any(_digits(mark).fullmatch(number.digits) for mark in marks)
    return bool(re.fullmatch(_DASHED_ZERO, value))


def amounts(value: str) -> set[Decimal]:
    """What the cell may be worth, with either decimal mark. Hours give seconds."""
    if re.fullmatch(_DURATION, value):
        parts = zip(value.lstrip("-").split(":"), (3600, 60, 1), strict=False)
        return {sum((Decimal(part) * n for part, n in parts), Decimal()) * (1, -1)["-" in value]}
    if not (number := _split(value)):
        return set()
    sign = "-" * bool(re.search(f"[({_MINUS}]|D[Rr]$", number.before + number.after))
    bare = (re.sub(f"[^0-9{mark}]", "", number.digits) for mark in _marks([number]))
    found = (Decimal(sign + digits.replace(",", ".") + number.exponent) for digits in bare)
    return {round(amount, 6) for amount in found if abs(amount) < 1e20}


def unit_of(value: str) -> str:
    return number.unit.strip("%") if (number := _split(value)) else ""


def currency_of(cell: str) -> str:
    return f"nullif(ltrim(regexp_extract({cell}, {literal(_UNIT)}), '{ANY_CURRENCY}'), '')"


def settled_mark(values: Collection[str]) -> str | None:
    """The decimal mark, if these are numbers that can be read in only one way."""
    marks = _marks(_split_all(values))
    return marks[0] if len(marks) == 1 else None


def judge_numbers(values: Collection[str], given: str | None, usual: str | None) -> Verdict | None:
    """None if they are not all numbers. The `usual` mark decides what the values leave open."""
    infinite = {v for v in values if v[-1] in "fFyY" and re.fullmatch(_INFINITY, v)}
    if not (numbers := _split_all([value for value in values if value not in infinite])):
        return None
    if objection := _objection(numbers):
        return objection
    if not (marks := [mark for mark in _marks(numbers) if mark == (given or mark)]):
        if given or not all(_marks([number]) for number in numbers):
            return None
        point, comma = (excerpt(next(n for n in numbers if _marks([n]) == [m]).value) for m in ".,")
        return _open(f"mixes decimal marks, as in {point} and {comma}", "decimal")
    marked = next((n for n in numbers if "." in n.digits or "," in n.digits), None)
    if marked and len(marks) == 2 and not usual:
        cause = f"has {excerpt(marked.value)}, where the mark may set off decimals or thousands"
        return _open(cause, "decimal", _around(numbers, _EITHER_WAY))
    verdict = _reading(numbers, usual if usual in marks else marks[0], bool(infinite))
    verdict.settled = ("decimal", marks[0]) if len(marks) == 1 else None
    if verdict.forms:
        verdict.forms[_DASHED_ZERO] = f"0::{verdict.type}"
    return verdict


def _split(value: str) -> _Number | None:
    parts = _PARTS.fullmatch(value) if len(value) <= _LONGEST else None
    if not parts or (parts["lead"] and parts["trail"]) or parts["lead"] == "%":
        return None
    before, digits, exponent, after, side = (
        parts[name] or "" for name in ("before", "digits", "exponent", "after", "side")
    )
    signs = sum(map((before + after).count, f"+({_MINUS}")) + bool(side)
    if signs > 1 or before.count("(") != after.count(")"):
        return None
    unit = parts["lead"] or parts["trail"] or ""
    return _Number(value, before, digits, exponent, after, unit, side.strip().upper())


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
    """Digits that are codes, or amounts that are not all of one kind."""
    powers = [number for number in numbers if number.exponent]
    if (powers and all((n.digits + n.exponent[1:]).isdigit() for n in powers)) or any(
        _PADDED.fullmatch(n.digits) or ("+" in n.before and n.digits[7:] and n.digits.isdigit())
        for n in numbers
    ):
        return Verdict(is_final=True)
    filled = [number for number in numbers if number.digits.strip("0.,")]
    if "%" in (units := {number.unit for number in filled}) and len(units) > 1:
        return _doubtful("mixes percentages with other numbers")
    # Where only credits are marked, CR is a plus to a bank and a minus to a card's issuer.
    if {"", "CR"} <= {number.side for number in filled}:
        return _doubtful("marks only some amounts as CR or DR")
    return None


def _around(numbers: list[_Number], digits: str) -> str:
    """A pattern for `digits` with the signs and units that were seen, and a plain minus."""
    seen = {(number.before, number.after) for number in numbers}
    seen |= {("-", "")} if ("", "") in seen else set()
    escaped = str.maketrans({letter: f"[{letter}]" for letter in "().$+"})
    return "|".join(
        f"{b.translate(escaped)}(?:{digits}){a.translate(escaped)}" for b, a in sorted(seen)
    )


def _reading(numbers: list[_Number], mark: str, infinite: bool) -> Verdict:
    pieces = [number.digits.partition(mark) for number in numbers]
    whole_digits = max(sum(map(str.isdigit, whole)) for whole, _, _ in pieces)
    scale = max(len(fraction) for _, _, fraction in pieces)
    units = {number.unit for number in numbers} - {""}
    shift = 2 if "%" in units else 0
    has_powers = any(number.exponent for number in numbers)
    # Long fractions of up to 17 digits are what programs print for binary floats.
    precise = any(len((whole + fraction).lstrip("0")) > 17 for whole, _, fraction in pieces)
    if has_powers or infinite or (scale > 9 and not precise):
        kind, room, places = "DOUBLE", 15, "+"
    else:
        total = 18 if whole_digits + scale + shift <= 18 and scale + shift <= 4 else 38
        kind, room, places = (
            f"DECIMAL({total},{scale + shift})",
            total - scale - shift,
            f"{{1,{scale}}}",
        )
        if scale + shift == 0:
            fits = total == 18 or all(n.digits.isdigit() and int(n.digits) < 2**63 for n in numbers)
            kind, room = ("BIGINT", 19) if fits else ("HUGEINT", 38)
    if whole_digits > room:
        return _doubtful("has more digits than a type of number holds")
    is_grouped = any(whole and not whole.isdigit() for whole, _, _ in pieces)
    digits = f"0|[1-9][0-9]{{0,{room - 1}}}" + (f"|{_grouped(mark)}" if is_grouped else "")
    if scale or kind == "DOUBLE":
        digits = f"(?:{digits})(?:[{mark}][0-9]{places})?|[{mark}][0-9]{places}"
    digits = f"(?:{digits})(?:[eE][+-]?[0-9]{{1,3}})?" if has_powers else digits
    sql = CELL
    if not (is_plain := not is_grouped and all(n.before in "-" and not n.after for n in numbers)):
        bare = f"regexp_replace({CELL}, {literal(_UNIT)}, '')" if units else CELL
        body = f"regexp_extract({bare}, '[.,]?[0-9](?:.*[0-9])?')"
        sign = f"if(regexp_matches({CELL}, '(?:^|[^eE])[({_MINUS}]|D[Rr]$'), '-', '')"
        sql = f"{sign} || regexp_replace({body}, '[^0-9eE+{mark}-]', '', 'g')"
        sql += " || 'e-2'" if shift else ""
    cast = f"TRY_CAST({sql if mark == '.' else f'replace({sql}, chr(44), chr(46))'} AS {kind})"
    # A product of narrow decimals overflows at 18 digits, but they are much quicker to parse.
    kind = kind.replace("DECIMAL(18,", "DECIMAL(38,")
    forms = {_around(numbers, digits): f"{cast}::{kind}"}
    forms |= {_INFINITY: f"TRY_CAST({CELL} AS DOUBLE)"} if infinite else {}
    verdict = Verdict(kind, forms, units={unit.lstrip(ANY_CURRENCY) for unit in units - {"%"}})
    if is_plain and mark == "." and kind != "DOUBLE":
        verdict.shortcut = f"WHEN {cast}::VARCHAR = {CELL} THEN {cast}::{kind} "
    if shift:
        verdict.notes.append("is read as fractions: 5% is 0.05")
    if any(number.side for number in numbers):
        verdict.notes.append("has DR read as a minus")
    if any(_SHORTENED.fullmatch(number.value) for number in numbers):
        verdict.notes.append("may have lost its last digits, as a spreadsheet wrote it with E+")
    return verdict


# Reads a column of an export.

_WHOLE = "-?(?:0|[1-9][0-9]*)"
_FIXED = rf"{_WHOLE}(?:\.[0-9]+)?"
_FLOAT = f"{_FIXED}(?:e[+-]?[0-9]+)?|-?(?i:inf(?:inity)?|nan)"
_OFFSET = "[+-][0-9]{2}(?::[0-9]{2}){0,2}"
EXACT = (
    f"{_FLOAT}|true|false|-?[0-9]{{2,3}}:[0-9:.]{{5,}}"
    rf"|[0-9]{{4,}}-[0-9]{{2}}-[0-9]{{2}}(?: \(BC\))?(?: [-0-9:.+]+)?(?: BC)?"
)
"""Any value that an export writes without quotes."""


def judge_exact(values: Collection[str], are_strings: bool) -> Verdict:
    """Strings, which JSON has in place of dates, get a type only if it spells them as they are."""
    clock = "[0-9]{2}:[0-9]{2}:[0-9]{2}"
    micro = "(?:[.][0-9]{0,5}[1-9])?" if are_strings else "(?:[.][0-9]{1,6})?"
    moment = f"{_ISO_DAY}T{clock}" if are_strings else f"{_ISO_DAY}(?: {clock})?"
    forms = {
        "DATE": _ISO_DAY,
        "TIME": clock + micro,
        "TIMESTAMP": moment + micro,
        "TIMESTAMP_NS": moment + "(?:[.][0-9]{0,8}[1-9])?",
        "TIMESTAMPTZ": moment + micro + _OFFSET,
    }
    if not are_strings:
        forms |= {"BOOLEAN": "true|false"} | _exact_numbers(values)
    for kind, pattern in forms.items() if values else ():
        if all(map(re.compile(pattern).fullmatch, values)):
            cast = f"TRY_CAST({CELL} AS {kind})"
            if kind == "DOUBLE":  # A later value may be a decimal that a double would round.
                significant = f"trim(regexp_replace({CELL}, 'e.*|[-.]', '', 'g'), '0')"
                cast = f"if(strlen({significant}) < 18, {cast}, NULL)"
            return Verdict(kind, {pattern: cast})
    return Verdict()


def _exact_numbers(values: Collection[str]) -> dict[str, str]:
    """Patterns by type, the best first."""
    if not all(re.fullmatch(_FLOAT, value) for value in values):
        return {}
    scale = max(len(value.partition(".")[2]) for value in values)
    if all(re.fullmatch(_WHOLE, value) and len(value) < 50 for value in values):
        return {"HUGEINT" if max(abs(int(value)) for value in values) >> 63 else "BIGINT": _WHOLE}
    fixed = f"-?(?:0|[1-9][0-9]{{0,{37 - scale}}})(?:[.][0-9]{{1,{scale}}})?"
    decimal = {f"DECIMAL(38,{scale})": fixed} if 0 < scale < 38 else {}
    if any(repr(float(v)) != "nan" and Decimal(repr(float(v))) != Decimal(v) for v in values):
        return decimal
    return (decimal if scale <= 9 else {}) | {"DOUBLE": _FLOAT}


# Reads a column as dates, timestamps, times or durations.


def is_date(value: str) -> bool:
    return bool(format_of(value) or re.fullmatch(f"{_DURATION}|{_AM_PM}", value))


def judge_times(values: Collection[str]) -> Verdict | None:
    if all(re.fullmatch(f"{_TIME}|{_AM_PM}", value) for value in values):
        clock = f"try_strptime(replace({CELL}, ' ', ''), ['%I:%M%p', '%I:%M:%S%p', '%I%p'])::TIME"
        return Verdict("TIME", {_TIME: f"TRY_CAST({CELL} AS TIME)", _AM_PM: clock})
    if not all(re.fullmatch(_DURATION, value) for value in values):
        return None
    if len(colons := {value.count(":") for value in values}) > 1:
        return _doubtful("mixes durations like 59:30 and 1:02:03")
    pattern = _DURATION[:-1] if colons == {2} else _DURATION.removesuffix(_SECONDS)
    notes = ["is read as hours and minutes"] if colons == {1} else []
    return Verdict("INTERVAL", {pattern: f"TRY_CAST({CELL} AS INTERVAL)"}, notes)


def judge_dates(values: Collection[str], given: str | None) -> Verdict | None:
    """None if they are not all dates."""
    by_format: dict[str, list[str]] = {}
    for value in values:
        if not (found := format_of(value)):
            return None
        by_format.setdefault(found, []).append(value)
    if len(zoned := {"%z" in format for format in by_format}) > 1:
        return _doubtful("has a time zone on only some times")
    kind = "TIMESTAMPTZ" if any(zoned) else "TIMESTAMP" if ":" in "".join(by_format) else "DATE"
    verdict, forms = Verdict(kind), {}
    for format in sorted(by_format):
        ordered, pattern = format, _pattern(format)
        if format.startswith("%1"):  # Dates with different separators came from different hands.
            alike = [v for f, some in by_format.items() if f[:3] == format[:3] for v in some]
            order = given or _order(alike, format)
            if isinstance(order, Verdict):
                return order
            verdict.settled = verdict.settled if format[2] == "." else ("date_order", order)
            if "%y" in format and not given and len(alike) == 1:
                pattern = alike[0]  # A second value may show that the year comes first.
            first, second, third = _ORDERS[order if "%y" in format or order != "ymd" else "dmy"]
            ordered = format.replace("%y", third).replace("%1", first).replace("%2", second)
        cell = f"regexp_replace({CELL}, 'Z$', '+00')" if "%z" in format else CELL
        sql = f"try_strptime({cell}, {literal(ordered)})"
        if "%y" in format:
            last = datetime.now(UTC).year + _YEARS_AHEAD
            sql = f"({sql} - to_years(if(year({sql}) > {last}, 100, 0)))"
            verdict.notes = [f"has two-digit years, read as {last - 99} to {last}"]
        forms[pattern] = f"TRY_CAST({CELL if format in _ISO_FORMS else sql} AS {kind})"
    if "day" in by_format:
        verdict.shortcut = f"WHEN {CELL} LIKE '____-__-__' THEN {forms[_ISO_DAY]} "
    if any(zoned):
        verdict.notes.append("is moved to the user's time zone, so its days and hours are theirs")
    verdict.forms = forms
    return verdict


def _order(values: list[str], format: str) -> str | Verdict:
    """Day and month are told apart by a value, or by dots, which only day-first countries use."""
    parts = [[int(part) for part in re.findall("[0-9]+", value)[:3]] for value in values]
    day_first, month_first = (
        next((value for value, own in zip(values, parts, strict=True) if own[place] > 12), "")
        for place in (0, 1)
    )
    if day_first and month_first:
        both = f"{excerpt(day_first)} and {excerpt(month_first)}"
        return _open(f"mixes day-first and month-first dates, as in {both}", "date_order")
    if month_first or format[2] == ".":
        return "mdy" if month_first else "dmy"
    if not day_first:
        pattern = _pattern(format).replace(_PATTERNS["%1"], _UP_TO_TWELVE, 2)
        cause = f"has dates like {excerpt(values[0])}, in which day and month cannot be told apart"
        return _open(cause, "date_order", f"{pattern}|{_ISO_DAY}")
    firsts, _, lasts = map(set, zip(*parts, strict=True))
    # As in 26/01/05 and 26/01/14, for years vary less than days.
    if (
        max(lasts) <= 31
        and max(firsts) <= datetime.now(UTC).year % 100 + 1
        and len(firsts) < len(lasts)
    ):
        cause = f"has dates like {excerpt(day_first)}, which may start with the year or the day"
        return _open(
            cause, "date_order", f"(?:{'|'.join(map(str, sorted(firsts)))})[-/].*[-/][0-2]."
        )
    return "dmy"


def format_of(value: str) -> str | None:
    """None unless it is a date, with or without a time."""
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
def _pattern(format: str) -> str:
    return _ISO_FORMS.get(format) or re.sub(r"%.|\.", lambda m: f"(?:{_PATTERNS[m[0]]})", format)
