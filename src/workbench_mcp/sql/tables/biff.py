"""Reads XLS and XLSB. calamine gives the values, and their records what it leaves out: number
formats, formulas, errors, tables and hidden rows. The numbers are from [MS-XLS] and [MS-XLSB]."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from functools import cache
from struct import calcsize, unpack_from
from typing import BinaryIO

from workbench_mcp.sql.options import Area, column_letters
from workbench_mcp.sql.tables import xlsx
from workbench_mcp.sql.tables.xlsx import Sheet

_ERRORS = {0: "#NULL!", 7: "#DIV/0!", 15: "#VALUE!", 23: "#REF!", 29: "#NAME?", 36: "#NUM!"}
_OPERATORS = {0x03: "+", 0x04: "-", 0x06: "/", 0x10: ","}
_FUNCTIONS = {
    0: "COUNT", 4: "SUM", 5: "AVERAGE", 6: "MIN", 7: "MAX", 24: "ABS", 27: "ROUND", 169: "COUNTA",
    227: "MEDIAN", 228: "SUMPRODUCT", 344: "SUBTOTAL", 345: "SUMIF", 480: "IFERROR",
}  # fmt: skip
# The types of a reference's row and column, and how many rows and columns there are.
_EXCEL_95, _EXCEL_97, _XLSB = ("HB", 2**14, 2**8), ("HH", 2**16, 2**8), ("IH", 2**20, 2**14)


@dataclass
class _Book:
    codes: dict[int, str] = field(default_factory=xlsx.BUILT_IN.copy)
    formats: list[int] = field(default_factory=list)
    """The key in `codes` of each style."""
    is_mac: bool = False


_Table = tuple[str, Area, bool, bool]
_Styled = tuple[Sheet, dict[tuple[int, int], int], list[_Table]]


def sheets(file: BinaryIO, is_zip: bool) -> Iterator[Sheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    file.seek(0)
    with CalamineWorkbook.from_filelike(file) as values:
        book = _Book()
        found = _xlsb(zipfile.ZipFile(file), book) if is_zip else _xls(file, book)
        for about, (sheet, styles, tables) in zip(values.sheets_metadata, found, strict=False):
            if about.typ != SheetTypeEnum.WorkSheet:
                continue
            codes = (book.codes.get(key, "") for key in book.formats)
            spellers = {n: xlsx.speller(code, book.is_mac) for n, code in enumerate(codes)}
            source, sheet.name = values.get_sheet_by_name(about.name), about.name.strip()
            for line, row in enumerate(source.iter_rows() if source.start else (), 1):
                for column, value in enumerate(row, (source.start or (0, 0))[1]):
                    if isinstance(value, timedelta):
                        text = xlsx.duration(value.total_seconds())
                    elif isinstance(value, str | bool | date | time):
                        text = value.isoformat() if isinstance(value, date | time) else str(value)
                    else:
                        style = styles.get((line, column), -1)
                        text = spellers.get(style, xlsx.number)(float(value))
                    if text.strip():
                        sheet.cells.setdefault(line, {}).setdefault(column, text)
            sheet.hidden = [line for line in sheet.hidden if line in sheet.cells]
            sheet.merged = [
                Area(t + 1, left, b + 1, r) for (t, left), (b, r) in source.merged_cell_ranges or ()
            ]
            for table in tables:
                xlsx.add_table(sheet, *table)
            yield sheet


def _xls(file: BinaryIO, book: _Book) -> Iterator[_Styled]:
    import olefile

    container = olefile.OleFileIO(file)
    stream = container.openstream("Workbook" if container.exists("Workbook") else "Book").read()
    is_old = unpack_from("<H", stream, 4)[0] < 0x600
    starts: list[int] = []

    def records(at: int) -> Iterator[tuple[int, bytes]]:
        depth = 0  # A chart lies inside its sheet.
        while at + 4 <= len(stream):
            kind, size = unpack_from("<HH", stream, at)
            at += 4 + size
            if not (depth := depth + (kind == 0x809) - (kind == 0x0A)):
                return
            if depth == 1:
                yield kind, stream[at - size : at]

    for kind, data in records(0):
        if kind == 0x41E:  # Format.
            codec = "cp1252" if is_old else "utf-16-le" if data[4] & 1 else "latin-1"
            book.codes[unpack_from("<H", data)[0]] = data[5 - 2 * is_old :].decode(codec, "replace")
        elif kind == 0xE0:  # XF.
            book.formats += unpack_from("<H", data, 2)
        elif kind == 0x85:  # BoundSheet8.
            starts += unpack_from("<I", data)
        book.is_mac |= kind == 0x22 and data[0] == 1
    for start in starts:
        sheet, styles, place, tables = Sheet(""), {}, (0, 0), []
        for kind, data in records(start):
            if kind in {0x06, 0xBD, 0x203, 0x205, 0x27E}:  # Formula, MulRk, Number, BoolErr, RK.
                row, column = unpack_from("<HH", data)
                place = (row + 1, column)
                for n in range((len(data) - 6) // 6 if kind == 0xBD else 1):
                    (styles[row + 1, column + n],) = unpack_from("<H", data, 4 + 6 * n)
            if kind == 0x205 and data[7]:
                _add_error(sheet, place, data[6])
            elif kind == 0x06 and data[6] == 2 and data[12:14] == b"\xff\xff":
                _add_error(sheet, place, data[8])
            if kind in {0x06, 0x4BC}:  # A shared formula follows its first cell.
                at = 22 if kind == 0x06 else 10
                tokens = data[at : at + unpack_from("<H", data, at - 2)[0]]
                sheet.formulas[place] = _formula(tokens, place, *_EXCEL_95 if is_old else _EXCEL_97)
            elif kind == 0x208 and data[12] & 0x20:  # Row.
                sheet.hidden.append(unpack_from("<H", data)[0] + 1)
            elif kind in {0x872, 0x878}:  # Feature11, Feature12.
                at = 27 + 8 * unpack_from("<H", data, 19)[0]
                length, is_wide = unpack_from("<HB", data, at + 64)
                name = data[at + 67 :][: length << is_wide].decode(
                    "utf-16-le" if is_wide else "latin-1"
                )
                tables.append(_table(name, unpack_from("<4H", data, 27), data[at:]))
        yield sheet, styles, tables


def _xlsb(archive: zipfile.ZipFile, book: _Book) -> Iterator[_Styled]:
    def records(path: str) -> Iterator[tuple[int, bytes]]:
        stream, at = archive.read(path), 0
        while at < len(stream):
            kind_and_size = [0, 0]
            for n in (0, 1):
                for shift in range(0, 28, 7):
                    kind_and_size[n] |= (stream[at] & 127) << shift
                    if stream[(at := at + 1) - 1] < 128:
                        break
            yield kind_and_size[0], stream[at : (at := at + kind_and_size[1])]

    def text(data: bytes, at: int) -> str:
        return data[at + 4 : at + 4 + 2 * unpack_from("<I", data, at)[0]].decode("utf-16-le")

    links, paths = xlsx.links(archive, "xl/workbook.bin"), []
    for kind, data in records(path) if (path := dict(links.values()).get("styles")) else ():
        if kind == 44:  # BrtFmt.
            book.codes[unpack_from("<H", data)[0]] = text(data, 2)
        elif kind == 617:  # BrtBeginCellXFs. Those before it are named styles.
            book.formats = []
        elif kind == 47:  # BrtXF.
            book.formats += unpack_from("<H", data, 2)
    for kind, data in records("xl/workbook.bin"):
        paths += [links[text(data, 8)][1]] if kind == 156 else []  # BrtBundleSh.
        book.is_mac |= kind == 153 and bool(data[0] & 1)
    for path in paths:
        sheet, styles, place = Sheet(""), {}, (0, 0)
        for kind, data in records(path):
            if kind == 0:  # BrtRowHdr.
                place = (unpack_from("<I", data)[0] + 1, 0)
                sheet.hidden += [place[0]] * bool(data[11] & 0x10)
            elif kind < 12:  # A cell.
                column, style = unpack_from("<II", data)
                styles[place := (place[0], column)] = style & 0xFFFFFF
            if kind in {3, 11}:
                _add_error(sheet, place, data[8])
            elif kind in {9, 427}:  # BrtFmlaNum, BrtShrFmla.
                at = 22 if kind == 9 else 20
                tokens = data[at : at + unpack_from("<I", data, at - 4)[0]]
                sheet.formulas[place] = _formula(tokens, place, *_XLSB)
        tables = []
        for target in (to for link, to in xlsx.links(archive, path).values() if link == "table"):
            data = dict(records(target))[343]  # BrtBeginList.
            name = text(data, 68 + 2 * max(0, *unpack_from("<i", data, 64)))  # The second of two.
            tables.append(_table(name, unpack_from("<4I", data), data[16:]))
        yield sheet, styles, tables


def _table(name: str, edges: tuple[int, ...], about: bytes) -> _Table:
    (top, bottom, left, right), (headers, totals) = edges, unpack_from("<8x2I", about)
    return name, Area(top + 1, left, bottom + 1, right), bool(headers), bool(totals)


def _add_error(sheet: Sheet, place: tuple[int, int], code: int) -> None:
    sheet.cells.setdefault(place[0], {})[place[1]] = _ERRORS.get(code, "#N/A")


@cache
def _shapes(types: str) -> dict[int, str]:
    """What follows each kind of token."""
    cell, area = f"<{types}", f"<2{types[0]}2{types[1]}"
    fixed = {0x15: "<", 0x19: "<BH", 0x1E: "<H", 0x21: "<H", 0x22: "<BH", 0x26: "6x", 0x29: "2x"}
    return fixed | dict.fromkeys(_OPERATORS, "<") | {0x24: cell, 0x2C: cell, 0x25: area, 0x2D: area}


def _formula(tokens: bytes, place: tuple[int, int], types: str, height: int, width: int) -> str:
    """As text, from postfix tokens. Empty if it has one that no total needs."""

    def cell(row: int, column: int, is_offset: bool) -> str:
        flags = (row if types == "HB" else column) * is_offset
        row = (row + (place[0] - 1) * bool(flags & 0x8000)) % height
        return f"{column_letters((column + place[1] * bool(flags & 0x4000)) % width)}{row + 1}"

    shapes, stack, at = _shapes(types), [""], 0
    while at < len(tokens):
        kind = tokens[at] if tokens[at] < 0x20 else tokens[at] & 0x1F | 0x20
        if not (shape := shapes.get(kind)) or at + calcsize(shape) >= len(tokens):
            return ""
        got, at = unpack_from(shape, tokens, at + 1), at + 1 + calcsize(shape)
        if kind in {0x24, 0x25, 0x2C, 0x2D}:  # A cell or an area.
            corners = zip(got[: len(got) // 2], got[len(got) // 2 :], strict=True)
            stack.append(":".join(cell(*corner, kind > 0x25) for corner in corners))
        elif kind in _OPERATORS:
            stack[-2:] = [_OPERATORS[kind].join(stack[-2:])]
        elif kind == 0x1E:
            stack.append(str(got[0]))
        elif kind in {0x21, 0x22} or (kind == 0x19 and got[0] & 0x10):
            name = "SUM" if kind == 0x19 else _FUNCTIONS.get(got[-1], "OTHER")
            count = got[0] if kind == 0x22 else 1 if name in {"SUM", "ABS"} else 2
            stack[-count:] = [f"{name}({','.join(stack[-count:])})"]
    return stack[-1]
