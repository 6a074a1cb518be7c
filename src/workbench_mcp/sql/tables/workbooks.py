"""Reads the sheets of a workbook or a web page. Their cells take the same way as a text file's."""

import email
import email.policy
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from html.parser import HTMLParser
from itertools import chain, groupby, repeat
from xml.etree.ElementTree import ParseError

from workbench_mcp.sql.options import Area
from workbench_mcp.sql.tables import biff, exported, layout, ods, xlsx
from workbench_mcp.sql.tables.cells import settled_mark
from workbench_mcp.sql.tables.layout import Grid
from workbench_mcp.sql.tables.loading import COLUMN_LIMIT, Loading, Locked, Note, Part, Unreadable
from workbench_mcp.sql.tables.xlsx import Code, Number, Sheet

_POINT_OR_THOUSANDS = re.compile(r"[^0-9.,]*[1-9][0-9]{0,2}\.[0-9]{3}(?![0-9.,])")
# A stream's name, or in an XLS the record FilePass, right after the first.
_ENCRYPTED = re.compile(
    "EncryptedPackage".encode("utf-16-le") + rb"|(?s:\x09\x08\x10\0\0\x06.{14}(\x86\0\0\0)?/\0)"
)


def load_workbook(loading: Loading) -> list[Part]:
    from python_calamine import CalamineError, PasswordError

    faults = (CalamineError, zipfile.BadZipFile, ParseError, struct.error, LookupError, ValueError)
    with loading.open() as file:
        try:
            if file.read(2) != b"PK":
                return _load_sheets(loading, biff.sheets(file, is_zip=False))
            names = (archive := zipfile.ZipFile(file)).namelist()
            if xlsx.BOOK not in names:
                is_ods = "mimetype" in names
                return _load_sheets(
                    loading, ods.sheets(archive) if is_ods else biff.sheets(file, is_zip=True)
                )
            part = loading.options.is_plain and exported.load_workbook(loading, archive)
            return [part] if part else _load_sheets(loading, xlsx.sheets(archive))
        except faults as error:
            file.seek(0)
            if isinstance(error, PasswordError) or _ENCRYPTED.search(file.read()):
                raise Locked from None
            raise Unreadable(f"it is not a sound workbook ({error})") from None


def load_markup(loading: Loading, is_mime: bool) -> list[Part]:
    page = _Page()
    with loading.open_text() as text:
        page.feed("".join(_pages_of_archive(loading)) if is_mime else text.read())
    page.handle_endtag("table")
    if not any(sheet.cells for sheet in page.sheets):
        raise Unreadable("it is a web page or XML with no table in it")
    return _load_sheets(loading, iter(page.sheets))


def _pages_of_archive(loading: Loading) -> Iterator[str]:
    """MHTML, which SAP saves as .xls. Excel's has a page for each sheet, and one for their tabs."""
    with loading.open() as file:
        archive = email.message_from_bytes(file.read(), policy=email.policy.default)
    for part in archive.walk():
        is_tabs = "tabstrip" in part.get("Content-Location", "")
        if part.get_content_type() == "text/html" and not is_tabs:
            yield part.get_content()


def _load_sheets(loading: Loading, sheets: Iterator[Sheet]) -> list[Part]:
    filled: Iterable[Sheet] = (sheet for sheet in sheets if sheet.cells)
    asked = []
    if wanted := (loading.options.table or "").lower():
        # Options are meant for one sheet, and need not fit the others.
        filled, stem = list(filled), f"{loading.file.stem.lower()}_"
        names = {wanted, wanted.removeprefix(stem), wanted.removeprefix(stem).rpartition("_")[0]}
        asked = [s for s in filled if names & {name.lower() for name in (s.name, *s.tables)}]
    found = [
        (sheet.name, parts)
        for sheet in filled
        if (parts := [Part("")] if asked and sheet not in asked else _load_sheet(loading, sheet))
    ]
    if asked and not any(part.table for _, parts in found for part in parts):
        return []
    for name, parts in found:
        for number, part in enumerate(parts, 1):
            own = name if len(found) > 1 else ""
            part.aliases, part.is_split = [name, part.suffix], len(parts) > 1 and not part.suffix
            part.suffix = own if len(parts) == 1 else part.suffix or f"{own}_{number}".lstrip("_")
    return [part for _, parts in found for part in parts]


def _load_sheet(loading: Loading, sheet: Sheet) -> list[Part]:
    options, cells = loading.options, sheet.cells
    xlsx.mark_totals(sheet)
    values = list(chain.from_iterable(map(dict.values, cells.values())))
    may_be_open = options.decimal == "," or re.search(r"\.[0-9]{3}(?![0-9])", " ".join(values))
    texts = {c for c in values if not isinstance(c, Number)} if may_be_open else ()
    has_codes = Code in map(type, values)
    del values
    # A real number's point is certain. In text, as in a text file, other text must settle it.
    is_open = options.decimal == "," or any(map(_POINT_OR_THOUSANDS.match, texts))
    shown = {settled_mark([text]) for text in texts if is_open} - {None}
    mark = options.decimal or (shown.pop() if len(shown) == 1 else None)
    marks = ".," if not is_open else "" if mark else None
    for row in cells.values() if is_open else ():
        for column, cell in row.items():
            if isinstance(cell, Number):  # No group of thousands has four digits.
                row[column] = _POINT_OR_THOUSANDS.sub(r"\g<0>0", cell, 1).replace(".", mark or ".")
    repeats, runs = _fill_merged(sheet), _runs(sheet)

    def load(area: Area, header_row: int | None, is_one_table: bool) -> list[Part]:
        rows = [number for number in sorted(cells) if area.top <= number <= area.bottom]
        used = set[int]().union(*map(cells.__getitem__, rows))
        columns = sorted(c for c in used if area.left <= c <= area.right)
        places = {column: index for index, column in enumerate(columns)}
        lines = ((n, layout.tidied(list(map(cells[n].pop, columns, repeat(""))))) for n in rows)

        def is_beside_record(number: int, column: int) -> bool:
            """Whether the sum is in a box at the table's side, past an empty column."""
            own = next((run for run in runs if column in run), [])
            outside = cells.get(number, {}).keys() & places.keys() - {*own}
            typed = (cells[number][c] for c in outside if (number, c) not in sheet.totals)
            return any(layout.kind_of(cell) == "number" for cell in typed)

        grid = Grid(
            (line for line in lines if any(line[1])),
            marks,
            header_row,
            is_one_table,
            is_sheet=True,
            frozen=sheet.frozen,
            edges=(area.left, min(area.right, COLUMN_LIMIT - 1)),
        )
        grid.totals = {
            n
            for n, column in sheet.totals
            if column in places and not options.keep_totals and not is_beside_record(n, column)
        }
        grid.codes = {
            n: {index for c, index in places.items() if isinstance(cells[n].get(c), Code)}
            for n in (rows if has_codes else ())
        }
        grid.repeats = {n: {places[c] for c in own if c in places} for n, own in repeats.items()}
        return layout.load_grid(loading, grid)

    if options.range or options.header_row is not None:
        parts = load(Area.of(options.range or "A1:XFD"), options.header_row, bool(options.range))
    else:
        parts = []
        corners = {area[:2] for area, _ in sheet.tables.values()}
        for name, ((top, left, bottom, last), has_header) in sheet.tables.items():
            right = last  # A column may have been added without making the table wider.
            while right + 1 in cells.get(top, ()) and (top, right + 1) not in corners:
                right += 1
            for part in load(Area(top, left, bottom, right), top if has_header else 0, True):
                part.suffix = name
                parts.append(part)
        others = [part for area in _bands(sheet) for part in load(area, None, False)]
        kept = [part for part in others if not parts or _is_table(loading, part)]
        for part in parts if kept != others else ():
            part.notes.append(Note("Loose cells outside it are left out.", only_in_schema=True))
        parts += kept
    hidden = [f"row {number}" for number in sheet.hidden]
    for part in parts if hidden else ():
        part.notes.append(Note("Hidden or filtered rows are read like the others", hidden))
    return parts


def _is_table(loading: Loading, part: Part) -> bool:
    """Or is it only the remarks that are scattered round a named table?"""
    table = loading.connection.table(part.table)
    (counts,) = table.aggregate("count(COLUMNS(*))").fetchall()
    is_dense = sum(counts) * 2 > len(table) * len(counts)
    return min(table.shape) > 1 and (is_dense or any(k.id != "varchar" for k in table.types))


def _fill_merged(sheet: Sheet) -> dict[int, list[int]]:
    """Repeats each cell that spans rows. Returns the columns of the repeats, by row."""
    repeats: dict[int, list[int]] = {}
    last = max(sheet.cells)
    for top, left, bottom, _ in sheet.merged:
        cell = sheet.cells.get(top, {}).get(left, "")
        for number in range(top + 1, min(bottom, last) + 1) if cell else ():
            if number in sheet.cells:  # Else the record is merely two rows high.
                sheet.cells[number][left] = cell
                repeats.setdefault(number, []).extend([left] * (layout.kind_of(cell) == "number"))
    return repeats


def _runs(sheet: Sheet) -> list[list[int]]:
    """The columns in use, parted at the empty ones."""
    used = sorted(set[int]().union(*sheet.cells.values()))
    return [[c for _, c in run] for _, run in groupby(enumerate(used), lambda p: p[1] - p[0])]


def _bands(sheet: Sheet) -> list[Area]:
    """An empty column parts two tables, if they differ in their rows or repeat their names."""
    runs, starts, before = _runs(sheet), [0], None
    for run in runs if len(runs) > 1 else ():
        rows = [n for n, row in sorted(sheet.cells.items()) if len(row.keys() & run) > 1]
        if len(rows) > 1:
            shape = (rows[-1], {sheet.cells[rows[0]].get(column) for column in run})
            kinds = [layout.kind_of(sheet.cells[rows[1]].get(column, "")) for column in run]
            is_whole = kinds[0] != "number" and "number" in kinds  # Not just more columns.
            if before and ((before[0] != shape[0] and is_whole) or before[1] & shape[1]):
                starts.append(run[0])
            before = shape
    ends = [start - 1 for start in starts[1:]] + [COLUMN_LIMIT]
    return [
        Area(1, left, max(sheet.cells), right) for left, right in zip(starts, ends, strict=True)
    ]


class _Page(HTMLParser):
    """HTML tables, and Excel's XML of 2003. Programs save both under the name .xls."""

    def __init__(self) -> None:
        super().__init__()
        self.sheets = [Sheet("")]
        self._row = self._column = 0
        self._spanned: dict[int, int] = {}
        self._text: list[str] | None = None
        self._span = 1

    def handle_starttag(self, tag: str, attrs: Sequence[tuple[str, str | None]]) -> None:
        given = {name.removeprefix("ss:"): value or "" for name, value in attrs}
        count = {k: min(int(v), 2**20) for k, v in given.items() if v.isdecimal() and len(v) < 9}
        self.handle_endtag(tag)
        if tag == "worksheet":
            self.sheets.append(Sheet(given.get("name", "")))
            self._row, self._spanned = 0, {}
        elif tag in {"tr", "row"}:
            self._row, self._column = count.get("index", self._row + 1), 0
        elif tag in {"td", "th", "cell"}:
            self._column = count.get("index", self._column + 1) - 1
            while tag != "cell" and self._spanned.get(self._column, 0) >= self._row:
                self._column += 1
            self._text, self._span = [], count.get("colspan") or count.get("mergeacross", 0) + 1
            if (below := count.get("rowspan", count.get("mergedown", 0) + 1) - 1) > 0:
                self.sheets[-1].merged.append(
                    Area(self._row, self._column, self._row + below, self._column)
                )
                self._spanned |= dict.fromkeys(
                    range(self._column, self._column + self._span), self._row + below
                )
        elif tag in {"br", "p", "div"}:
            self.handle_data(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in {"td", "th", "cell", "tr", "row", "table"} and self._text is not None:
            if text := " ".join("".join(self._text).split()):
                self.sheets[-1].cells.setdefault(self._row, {})[self._column] = text
            self._text, self._column = None, self._column + self._span
        self._row += tag == "table" and len(self.sheets) == 1  # A gap, which parts tables.

    def handle_data(self, data: str) -> None:
        if self._text is not None:
            self._text.append(data)
