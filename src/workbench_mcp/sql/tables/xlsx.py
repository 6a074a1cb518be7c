"""Reads XLSX cell by cell, with what libraries leave out or pay dearly for: formulas beside their
results, number formats, named tables, and cells far from the rest."""

import posixpath
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache, partial
from itertools import chain
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring

from workbench_mcp.sql.options import Area, column_index
from workbench_mcp.sql.tables.cells import ANY_CURRENCY, is_date, unit_of
from workbench_mcp.sql.tables.layout import kind_of
from workbench_mcp.sql.tables.loading import UNCALCULATED

_Speller = Callable[[float], str]
BOOK = "xl/workbook.xml"
BUILT_IN = {
    **dict.fromkeys((*range(14, 18), 22, *range(27, 32), *range(34, 37), *range(50, 59)), "y"),
    **dict.fromkeys((*range(18, 22), 32, 33, 45, 47), "h"),
    **dict.fromkeys((5, 6, 7, 8, 42, 44), "$0"),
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
_WEIGHTED = {"SUMIF", "SUMIFS", "SUMPRODUCT"}
_STATISTICS = {"AVERAGE", "MEDIAN", "MIN", "MAX", "COUNT", "COUNTA", *_WEIGHTED}


class Number(str):
    """The text of a cell that holds a real number."""


class Code(str):
    """The text of a number whose format gives it a fixed count of digits."""


@dataclass
class Sheet:
    name: str
    cells: dict[int, dict[int, str]] = field(default_factory=dict)
    """By row from 1, and by column from 0."""
    merged: list[Area] = field(default_factory=list)
    tables: dict[str, tuple[Area, bool]] = field(default_factory=dict)
    """By name, with whether each has a header."""
    totals: set[tuple[int, int]] = field(default_factory=set)
    formulas: dict[tuple[int, int], str] = field(default_factory=dict)
    hidden: list[int] = field(default_factory=list)
    frozen: int = 0
    """How many rows stay in view."""


def sheets(archive: zipfile.ZipFile) -> Iterator[Sheet]:
    book, parts = fromstring(archive.read(BOOK)), links(archive, BOOK)
    is_mac = any(e.get("date1904") in {"1", "true"} for e in book.iterfind("{*}workbookPr"))
    # Programs that cannot calculate write 0 for a result, and ask the reader to do it.
    is_stale = any(e.get("fullCalcOnLoad") for e in book.iterfind("{*}calcPr"))
    path = _part(archive, "sharedstrings.xml")
    items = streamed(archive, path, "*") if path else ()
    strings = [text_of(item) for item in items if item.tag.endswith("}si")]
    formats = [speller(code, is_mac) for code in format_codes(archive)] or [number]
    for entry in book.iterfind("{*}sheets/*"):
        kind, path = parts.get(
            next((v for k, v in entry.items() if k.endswith("}id")), ""), ("", "")
        )
        if kind == "worksheet":
            sheet = Sheet(entry.attrib["name"].strip())
            _read_cells(
                sheet,
                streamed(archive, path, "*/{*}sheetViews", "*/{*}sheetData", "*/{*}mergeCells"),
                strings,
                formats,
                is_stale,
            )
            for kind, target in links(archive, path).values():
                if kind == "table":
                    table = fromstring(archive.read(target)).attrib
                    add_table(
                        sheet,
                        table.get("displayName") or table["name"],
                        Area.of(table["ref"]),
                        has_header=table.get("headerRowCount") != "0",
                        has_totals=table.get("totalsRowCount", "0") != "0",
                    )
            yield sheet


def _part(archive: zipfile.ZipFile, name: str) -> str | None:
    return next((p for p in archive.namelist() if posixpath.basename(p).lower() == name), None)


def format_codes(archive: zipfile.ZipFile) -> list[str]:
    """The number format of each style."""
    styles = fromstring(archive.read(path) if (path := _part(archive, "styles.xml")) else "<a/>")
    own = {int(e.attrib["numFmtId"]): e.get("formatCode") for e in styles.iterfind("{*}numFmts/*")}
    ids = (int(e.get("numFmtId", 0)) for e in styles.iterfind("{*}cellXfs/*"))
    return [own.get(id) or BUILT_IN.get(id, "") for id in ids]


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


def streamed(archive: zipfile.ZipFile, path: str, *lists: str) -> Iterator[Element]:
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


def text_of(item: Element) -> str:
    """Without the phonetic guide that Japanese text may have."""
    runs = (
        item
        if len(item) == 1 and not len(item[0])
        else [*item.iterfind("{*}t"), *item.iterfind("{*}r/{*}t")]
    )
    text = "".join(run.text or "" for run in runs)
    return (
        re.sub("_x((?:00|FF)[0-9A-F]{2})_", lambda m: chr(int(m[1], 16)), text)
        if "_x" in text
        else text
    )


def _read_cells(
    sheet: Sheet,
    rows: Iterator[Element],
    strings: list[str],
    formats: list[_Speller],
    is_stale: bool,
) -> None:
    @cache
    def by_style(style: str | None) -> Callable[[str], str]:
        spell = formats[index if (index := int(style or 0)) < len(formats) else 0]

        @lru_cache(maxsize=2**16)
        def spelt(value: str) -> str:
            if spell is number and len(value) < 15 and value.isdigit() and value[0] != "0":
                return value
            return spell(float(value))

        return spelt

    line, zeros = 0, []
    for row in rows:
        if (tag := row.tag).endswith("}sheetView"):
            for pane in row.iterfind("{*}pane[@state='frozen']"):
                sheet.frozen = int(float(pane.get("ySplit", 0)))
            continue
        if ref := row.get("ref"):
            sheet.merged.append(Area.of(ref))
            continue
        line, column, cells = int(row.get("r", line + 1)), -1, {}
        value_tag, formula_tag, text_tag, end = *_tags(tag), -len(str(line))
        for cell in row:  # Every step here is paid for each cell.
            place, kind, value = cell.get("r"), cell.get("t", "n"), cell.findtext(value_tag)
            column = column_index(place[:end]) if place else column + 1
            if not value or len(cell) > 1:
                if (inline := cell.find(text_tag)) is not None:
                    value = text_of(inline)
                if (formula := cell.findtext(formula_tag)) is not None:
                    is_stale = is_stale and (value == "0" or not value)
                    zeros += [(line, column)] if is_stale else []
                    sheet.formulas[line, column] = formula
                    if not value and kind != "str":
                        cells[column] = UNCALCULATED
                if not value:
                    continue
            if kind == "n":
                cells[column] = by_style(cell.get("s"))(value)
                continue
            if kind in {"s", "b"}:
                value = (strings if kind == "s" else ["FALSE", "TRUE"])[int(value)]
            if value.strip():
                cells[column] = value
        if cells:
            sheet.cells[line] = cells
            if row.get("hidden") in {"1", "true"}:
                sheet.hidden.append(line)
    for line, column in zeros if is_stale else ():
        sheet.cells.setdefault(line, {})[column] = UNCALCULATED


@cache
def _tags(row: str) -> tuple[str, str, str]:
    """Of a value, a formula and a cell's own text, in the row's namespace."""
    space = row.removesuffix("row")
    return f"{space}v", f"{space}f", f"{space}is"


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
    if not own or (own != areas and not functions & _WEIGHTED):
        return False
    if len(own) > 1 and any((area.top, column) in sheet.totals for area in own):
        return True
    # A forecast for a date is a record, though it may be the average of those before it.
    is_plain = not functions and len(own) > 1 and not _CELLS.sub("", formula).strip("+ ")
    is_dated = any(map(is_date, sheet.cells[line].values()))
    if not (functions or is_plain) or (is_dated and (is_plain or functions - _SUMS)):
        return False
    top, bottom = min(area.top for area in own), max(area.bottom for area in own)
    between = range(bottom + 1, line) if bottom < line else range(line + 1, top)
    return not top <= line <= bottom and all(
        column not in sheet.cells.get(n, ()) or (n, column) in sheet.totals for n in between[:20]
    )


def add_table(sheet: Sheet, name: str, area: Area, has_header: bool, has_totals: bool) -> None:
    columns = range(area.left, area.right + 1)
    if has_totals:
        sheet.totals |= {(area.bottom, column) for column in columns}
    else:  # Programs other than Excel add rows below a table without making it longer.
        last, end = sheet.cells.get(area.bottom, {}), area.bottom
        valued = {c for c in columns if kind_of(last.get(c, "")) in {"number", "date"}}
        while own := (row := sheet.cells.get(end := end + 1, {})).keys() & columns:
            has_value = any(kind_of(row[c]) != "word" for c in own & valued)
            if has_value or len(own) * 2 > len(columns):
                area = area._replace(bottom=end)
    for known, (other, own_header) in sheet.tables.items():  # But not into the next one.
        if other.left <= area.right and area.left <= other.right:
            if other.top < area.top <= other.bottom:
                sheet.tables[known] = (other._replace(bottom=area.top - 1), own_header)
            elif area.top < other.top <= area.bottom:
                area = area._replace(bottom=other.top - 1)
    sheet.tables[name] = (area, has_header)


@lru_cache(maxsize=2**10)
def speller(code: str, is_mac: bool) -> _Speller:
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
    digits = re.sub(r'[\\"]|\[(?:<|\$-)[^]]*\]', "", code)
    if re.fullmatch(r"(?:[A-Z]+[-/]|\()?0[0 )-]+0", digits):
        return partial(_code, digits)
    for sign, locale, text, plain in _CURRENCY.findall(re.sub(r"(?:\\\w)+", _quoted, code)):
        unit = _LOCAL.get(sign + locale.upper()) or (sign or text or plain).strip()
        if sign or unit_of(f"1 {unit}") or re.fullmatch("[A-Z]{3}", unit):
            return partial(amount, currency(unit))
    return number


def _quoted(escaped: re.Match[str]) -> str:
    return '"' + escaped[0].replace("\\", "") + '"'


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
    return Number(format(Decimal(text), "f") if 1e-9 <= abs(value) < 1e-4 else text)


def duration(seconds: float) -> str:
    minutes, rest = divmod(abs(round(seconds)), 60)
    return f"{'-' * (seconds < 0)}{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _moment(days: float, is_mac: bool, is_clock: bool) -> str:
    if not 0 <= days + 1_462 * is_mac < 2_958_465.999_999_99:
        return number(days)
    if (days < 1 and not is_mac) or (is_clock and days < 1_000):
        return duration(days * 86_400)
    # Excel counts a 29 February 1900.
    start = datetime.fromisoformat(
        "1904-01-01" if is_mac else "1899-12-31" if days < 60 else "1899-12-30"
    )
    since = timedelta(milliseconds=round(days * 86_400_000))  # Past that, a sum of times is noise.
    return (start + since).isoformat().removesuffix("T00:00:00")


def _code(pattern: str, value: float) -> str:
    if not value.is_integer() or not 0 <= value < 10 ** pattern.count("0"):
        return number(value)
    return Code(pattern.replace("0", "{}").format(*f"{int(value):0{pattern.count('0')}}"))
