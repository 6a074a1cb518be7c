"""Reads XLSX cell by cell, with what libraries leave out or pay dearly for: formulas beside their
results, number formats, named tables, and cells far from the rest."""

import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from itertools import chain
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring

from workbench_mcp.sql.options import Area, column_index
from workbench_mcp.sql.tables.cells import ANY_CURRENCY, is_date, unit_of
from workbench_mcp.sql.tables.loading import UNCALCULATED, Note

_Speller = Callable[[float], str]
BOOK = "xl/workbook.xml"
_USUAL_LENGTH = 19
_BUILT_IN = {
    **dict.fromkeys((*range(14, 18), 22, *range(27, 32), *range(34, 37), *range(50, 59)), "y"),
    **dict.fromkeys((*range(18, 22), 32, 33, 45, 47), "h"),
    46: "[h]",
}
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^]]*\]|General|E[+-]', re.IGNORECASE)
_CURRENCY = re.compile(r'\[\$([^]-]+)-?([^]]*)|"([^"]+)"|\[[^]]*\]|[_*].|([$€£¥￥₹₩₽₺₪฿₫₱₦₴])')
# By locale, where a sign stands for several currencies.
_LOCAL = {
    "$1009": "CA$", "$C0C": "CA$", "$C09": "AU$", "$1409": "NZ$", "$1004": "S$", "$80A": "MX$",
    "kr414": "NOK", "kr41D": "SEK", "kr.406": "DKK", "¥804": "CNY", "￥804": "CNY",
}  # fmt: skip
_CELLS = re.compile(r"(?<![\w!])\$?[A-Z]{1,3}\$?[1-9][0-9]*(?::\$?[A-Z]{1,3}\$?[1-9][0-9]*)?")
_BETWEEN_FUNCTIONS = re.compile(r'"[^"]*"|(?<=[(,])[0-9]+(?=[,)])|/2$|[-+(), ]|ROUND|IFERROR|ABS')
_SUMS = {"SUM", "SUBTOTAL", "_xlfn.AGGREGATE", "AGGREGATE"}
_STATISTICS = {"AVERAGE", "MEDIAN", "MIN", "MAX", "COUNT", "COUNTA", "SUMIF", "SUMIFS"}


class Number(str):
    """The text of a cell that holds a real number."""


class Code(str):
    """The text of a number whose format gives it a fixed count of digits."""


class _Precise(float):
    """Stored with more digits than a spreadsheet writes, as an export does for microseconds."""


@dataclass
class Sheet:
    name: str
    cells: dict[int, dict[int, str]] = field(default_factory=dict)
    """By row from 1, and by column from 0."""
    merged: list[Area] = field(default_factory=list)
    tables: dict[str, tuple[Area, bool]] = field(default_factory=dict)
    """By name, with whether each has a header."""
    totals: set[tuple[int, int]] = field(default_factory=set)
    codes: dict[int, list[int]] = field(default_factory=dict)
    formulas: dict[tuple[int, int], str] = field(default_factory=dict)
    hidden: list[int] = field(default_factory=list)
    frozen: int = 0
    """How many rows stay in view."""
    notes: list[Note] = field(default_factory=list)


def sheets(archive: zipfile.ZipFile) -> Iterator[Sheet]:
    book, parts = fromstring(archive.read(BOOK)), links(archive, BOOK)
    is_mac = any(e.get("date1904") in {"1", "true"} for e in book.iterfind("{*}workbookPr"))
    # Programs that cannot calculate write 0 for a result, and ask the reader to do it.
    is_stale = any(e.get("fullCalcOnLoad") for e in book.iterfind("{*}calcPr"))
    named = {posixpath.basename(name).lower(): name for name in archive.namelist()}
    strings: list[str] = []
    formats: list[_Speller] = [number]
    if path := named.get("sharedstrings.xml"):
        strings = [
            _text(item) for item in _streamed(archive, path, "*") if item.tag.endswith("}si")
        ]
    if path := named.get("styles.xml"):
        styles = fromstring(archive.read(path))
        codes = {
            int(e.attrib["numFmtId"]): e.get("formatCode", "")
            for e in styles.iterfind("{*}numFmts/*")
        }
        ids = (int(e.get("numFmtId", 0)) for e in styles.iterfind("{*}cellXfs/*"))
        formats = spellers(codes, ids, is_mac) or formats
    for entry in book.iterfind("{*}sheets/*"):
        kind, path = parts.get(
            next((v for k, v in entry.items() if k.endswith("}id")), ""), ("", "")
        )
        if kind == "worksheet":
            sheet = Sheet(entry.attrib["name"].strip())
            _read_cells(
                sheet,
                _streamed(archive, path, "*/{*}sheetViews", "*/{*}sheetData", "*/{*}mergeCells"),
                strings,
                formats,
                is_stale,
            )
            for kind, target in links(archive, path).values():
                if kind == "table":
                    _add_table(sheet, fromstring(archive.read(target)))
            yield sheet


def links(archive: zipfile.ZipFile, path: str) -> dict[str, tuple[str, str]]:
    """The kind and path of each part that a part refers to, by its id."""
    folder, name = posixpath.split(path)
    listed = f"{folder}/_rels/{name}.rels"
    return {
        e.attrib["Id"]: (
            posixpath.basename(e.attrib["Type"]),
            posixpath.normpath(posixpath.join(folder, e.attrib["Target"])).lstrip("/"),
        )
        for e in (fromstring(archive.read(listed)) if listed in archive.namelist() else ())
    }


def _streamed(archive: zipfile.ZipFile, path: str, *lists: str) -> Iterator[Element]:
    """The children of the elements at `lists`. iterparse would cost a step for each descendant."""
    builder = TreeBuilder()
    top, parser = builder.start("", {}), XMLParser(target=builder)
    with archive.open(path) as file:
        for block in chain(iter(partial(file.read, 2**16), b""), [b""]):
            parser.feed(block) if block else parser.close()
            parents = [parent for at in lists for parent in top.iterfind(at)]
            for parent in parents:
                # Only the very last child can be unfinished.
                count = max(0, len(parent) - (bool(block) and parent is parents[-1]))
                yield from parent[:count]
                del parent[:count]


def _text(item: Element) -> str:
    """Without the phonetic guide that Japanese text may have."""
    runs = (
        item
        if len(item) == 1 and not len(item[0])
        else [*item.iterfind("{*}t"), *item.iterfind("{*}r/{*}t")]
    )
    text = "".join(run.text or "" for run in runs)
    return (
        re.sub("_x(00[0-9A-F]{2})_", lambda m: chr(int(m[1], 16)), text) if "_x" in text else text
    )


def _read_cells(
    sheet: Sheet,
    rows: Iterator[Element],
    strings: list[str],
    formats: list[_Speller],
    is_stale: bool,
) -> None:
    @lru_cache(maxsize=2**16)
    def spelt(style: str, value: str) -> str:
        stored = _Precise(value) if len(value) > _USUAL_LENGTH else float(value)
        return formats[int(style) if int(style) < len(formats) else 0](stored)

    line, zeros = 0, []
    for row in rows:
        if row.tag.endswith("}sheetView"):
            for pane in row.iterfind("{*}pane[@state='frozen']"):
                sheet.frozen = int(float(pane.get("ySplit", 0)))
            continue
        if ref := row.get("ref"):
            sheet.merged.append(Area.of(ref))
            continue
        line, column, cells = int(row.get("r", line + 1)), -1, {}
        for cell in row:
            place, kind, value, formula = cell.get("r"), cell.get("t", "n"), None, None
            column = column_index(place.rstrip("0123456789")) if place else column + 1
            for child in cell:
                if child.tag.endswith("}f"):
                    formula = child.text or ""
                else:
                    value = _text(child) if len(child) else child.text or value
            if formula is not None:
                is_stale = is_stale and value in {"0", None}
                zeros += [(line, column)] if is_stale else []
                sheet.formulas[line, column] = formula
            if not value:
                value = UNCALCULATED if formula is not None and kind != "str" else ""
            elif kind == "n":
                value = spelt(cell.get("s", "0"), value)
            elif kind in {"s", "b"}:
                value = (strings if kind == "s" else ["FALSE", "TRUE"])[int(value)]
            if isinstance(value, Code):
                sheet.codes.setdefault(line, []).append(column)
            if value.strip():
                cells[column] = value
        if cells:
            sheet.cells[line] = cells
            sheet.hidden += [line] * (row.get("hidden") in {"1", "true"})
    for line, column in zeros if is_stale else ():
        sheet.cells.setdefault(line, {})[column] = UNCALCULATED


def mark_totals(sheet: Sheet) -> None:
    for (line, column), formula in sheet.formulas.items():
        # Most formulas stay within their own row, which is quick to see.
        is_wide = ":" in formula or formula.count(str(line)) <= formula.count("+")
        if is_wide and line in sheet.cells and _is_total(sheet, line, column, formula):
            sheet.totals.add((line, column))


def _is_total(sheet: Sheet, line: int, column: int, formula: str) -> bool:
    """Whether the formula sums the rows beside it in its own column, or adds to a total there."""
    functions = set(_BETWEEN_FUNCTIONS.sub(" ", _CELLS.sub(",", formula)).split())
    if not functions <= _SUMS | _STATISTICS:
        return False
    areas = [Area.of(cells) for cells in _CELLS.findall(re.sub('"[^"]*"', "", formula))]
    own = [area for area in areas if area.left == area.right == column]
    if not own or (own != areas and not functions & {"SUMIF", "SUMIFS"}):
        return False
    if len(own) > 1 and any((area.top, column) in sheet.totals for area in own):
        return True
    # A forecast for a date is a record, though it may be the average of those before it.
    if not functions or (functions - _SUMS and any(map(is_date, sheet.cells[line].values()))):
        return False
    top, bottom = min(area.top for area in own), max(area.bottom for area in own)
    between = range(bottom + 1, line) if bottom < line else range(line + 1, top)
    return not top <= line <= bottom and all(
        column not in sheet.cells.get(n, ()) or (n, column) in sheet.totals for n in between[:20]
    )


def _add_table(sheet: Sheet, table: Element) -> None:
    area = Area.of(table.attrib["ref"])
    if table.get("totalsRowCount", "0") != "0":
        sheet.totals |= {(area.bottom, column) for column in range(area.left, area.right + 1)}
    else:  # Programs other than Excel add rows below a table without making it longer.
        end, columns, is_record = area.bottom, range(area.left, area.right + 1), False
        while count := len(sheet.cells.get(end + 1, {}).keys() & columns):
            end, is_record = end + 1, is_record or count * 2 >= len(columns)
        area = area._replace(bottom=end) if is_record else area
    for name, (other, has_header) in sheet.tables.items():  # But not into the next one.
        if other.left <= area.right and area.left <= other.right:
            if other.top < area.top <= other.bottom:
                sheet.tables[name] = (other._replace(bottom=area.top - 1), has_header)
            elif area.top < other.top <= area.bottom:
                area = area._replace(bottom=other.top - 1)
    sheet.tables[table.get("displayName") or table.attrib["name"]] = (
        area,
        table.get("headerRowCount") != "0",
    )


def spellers(codes: dict[int, str], ids: Iterable[int], is_mac: bool) -> list[_Speller]:
    return [_speller(codes.get(id, _BUILT_IN.get(id, "")), is_mac) for id in ids]


@lru_cache(maxsize=2**10)
def _speller(code: str, is_mac: bool) -> _Speller:
    """Spells a number with what its format means: a date, a code's zeros, or a currency."""
    code = code.partition(";")[0]
    bare = _LITERALS.sub("", code).lower()
    if re.search(r"\[[hms]", bare):
        return lambda days: duration(days * 86_400)
    if re.search("[ymdhs]", bare):
        return partial(
            _moment,
            is_mac=is_mac,
            is_clock=not re.search("[yd]", bare) and bool(re.search("[hs]", bare)),
        )
    if re.fullmatch(r"\(?0[0 )-]+0", digits := re.sub(r'[\\"]', "", code)):
        return partial(_code, digits)
    for sign, locale, text, plain in _CURRENCY.findall(code):
        unit = _LOCAL.get(sign + locale.upper()) or (sign or text or plain).strip()
        if sign or unit_of(f"1 {unit}") or re.fullmatch("[A-Z]{3}", unit):
            return partial(amount, currency(unit))
    return number


def currency(sign: str) -> str:
    """As a cell's text has to spell it."""
    return sign if not sign or unit_of(f"1 {sign}") else ANY_CURRENCY + re.sub("[0-9 ()]", "", sign)


def amount(unit: str, value: float) -> str:
    return Number(f"{number(value)} {unit}") if unit else number(value)


def number(value: float) -> str:
    if value.is_integer() and abs(value) < 2**63:
        return str(int(value) if abs(value) < 2**53 else int(Decimal(repr(value))))
    # Excel works to 15 digits, and shows 0.1 + 0.2 as 0.3.
    text = shown if len(shown := f"{value:.15g}") <= 14 else repr(value)
    return Number(format(Decimal(text), "f") if 1e-9 <= abs(value) < 1 else text)


def duration(seconds: float) -> str:
    minutes, rest = divmod(abs(round(seconds)), 60)
    return f"{'-' * (seconds < 0)}{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _moment(days: float, is_mac: bool, is_clock: bool) -> str:
    if not 0 <= days < 2_957_000:
        return number(days)
    if (days < 1 and not is_mac) or (is_clock and days < 1_000):
        return duration(days * 86_400)
    # Excel counts a 29 February 1900.
    start = datetime.fromisoformat(
        "1904-01-01" if is_mac else "1899-12-31" if days < 60 else "1899-12-30"
    )
    since = timedelta(milliseconds=round(days * 86_400_000))  # Past that, a sum of times is noise.
    moment = start + (timedelta(days) if isinstance(days, _Precise) else since)
    return moment.isoformat().removesuffix("T00:00:00")


def _code(pattern: str, value: float) -> str:
    if not value.is_integer() or not 0 <= value < 10 ** pattern.count("0"):
        return number(value)
    return Code(pattern.replace("0", "{}").format(*f"{int(value):0{pattern.count('0')}}"))
