"""Reads a column as numbers, however its writer's country spells them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.tables.loading import excerpt
from workbench_mcp.sql.tables.verdict import CELL, Verdict, text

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


def judge(values: Collection[str], usual_mark: str | None, is_sure: bool) -> Verdict | None:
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
