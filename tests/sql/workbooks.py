"""Writes the least that makes a workbook, in each format."""

import struct
import zipfile
from datetime import date
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"
_SHEETS = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_OPEN_DOCUMENT = "urn:oasis:names:tc:opendocument:xmlns"
_SUM = bytes([0x19, 0x10, 0, 0])
ERROR = object()


class Xml(str):
    """What follows a cell's reference, as it is to be written."""


class Formatted(NamedTuple):
    value: float
    code: str


class Summed(NamedTuple):
    """In XLS and XLSB: SUM over these rows of its own column, counted from 0."""

    value: float
    first: int
    last: int


def formula(text, result):
    return Xml(f"><f>{escape(text)}</f><v>{result}</v>")


def make_workbook(path, sheets, merged=(), hidden=(), settings="", tables=(), view=""):
    """`sheets` maps names to rows. `merged` lists ranges such as "A2:A3", `hidden` rows.

    `tables` has the attributes of each named table of the first sheet.
    """
    numbered = list(enumerate(sheets, 1))
    listed = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="s{n}"/>' for n, name in numbered)
    links = [(f"s{n}", "worksheet", f"worksheets/sheet{n}.xml") for n, _ in numbered]
    cells = [cell for rows in sheets.values() for row in rows for cell in row]
    codes = [cell.code for cell in cells if isinstance(cell, Formatted)]
    own = "".join(
        f'<numFmt numFmtId="{n}" formatCode={quoteattr(c)}/>' for n, c in enumerate(codes, 164)
    )
    styles = "".join(f'<xf numFmtId="{n}"/>' for n in (0, 14, *range(164, 164 + len(codes))))
    formats = f"<numFmts>{own}</numFmts><cellXfs>{styles}</cellXfs>"
    merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", _links([("b", "officeDocument", "xl/workbook.xml")]))
        book.writestr("xl/_rels/workbook.xml.rels", _links(links))
        book.writestr("xl/styles.xml", f'<styleSheet xmlns="{_SHEETS}">{formats}</styleSheet>')
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{_SHEETS}" xmlns:r="{_OFFICE}"><sheets>{listed}</sheets>'
            f"{settings}</workbook>",
        )
        parts = [(f"t{n}", "table", f"../tables/t{n}.xml") for n in range(len(tables))]
        book.writestr("xl/worksheets/_rels/sheet1.xml.rels", _links(parts))
        for n, table in enumerate(tables):
            book.writestr(f"xl/tables/t{n}.xml", f'<table xmlns="{_SHEETS}" {table}/>')
        for n, name in numbered:
            rows = "".join(
                _row(number, row, hidden, codes) for number, row in enumerate(sheets[name], 1)
            )
            body = f"{view}<sheetData>{rows}</sheetData><mergeCells>{merges}</mergeCells>"
            book.writestr(
                f"xl/worksheets/sheet{n}.xml", f'<worksheet xmlns="{_SHEETS}">{body}</worksheet>'
            )
    return path


def _links(links):
    items = (f'<Relationship Id="{i}" Type="{_OFFICE}/{k}" Target="{to}"/>' for i, k, to in links)
    return f'<Relationships xmlns="{_PACKAGE}">{"".join(items)}</Relationships>'


def _row(number, row, hidden, codes):
    cells = (
        f'<c r="{chr(ord("A") + index)}{number}"{_cell(value, codes)}</c>'
        for index, value in enumerate(row)
        if value is not None
    )
    return f'<row r="{number}" hidden="{int(number in hidden)}">{"".join(cells)}</row>'


def _cell(value, codes):
    if isinstance(value, Formatted):
        return f' s="{codes.index(value.code) + 2}"><v>{value.value}</v>'
    if value is ERROR:
        return ' t="e"><v>#DIV/0!</v>'
    if isinstance(value, Xml):
        return value
    if isinstance(value, str):
        return f' t="inlineStr"><is><t>{escape(value)}</t></is>'
    if isinstance(value, date):
        return f' s="1"><v>{_serial(value)}</v>'
    return f"><v>{value!r}</v>"


def _serial(day):
    return (day - date(1899, 12, 30)).days


def make_ods(path, sheets, ranges=None):
    tables = "".join(
        f'<table:table table:name="{name}">{"".join(map(_ods_row, rows))}</table:table>'
        for name, rows in sheets.items()
    )
    for name, cells in (ranges or {}).items():
        tables += (
            f'<table:database-range table:name="{name}" table:target-range-address="{cells}"/>'
        )
    spaces = " ".join(f'xmlns:{n}="{_OPEN_DOCUMENT}:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>{tables}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def _ods_row(row):
    cells = ""
    for value in ("#DIV/0!" if value is ERROR else value for value in row):
        if isinstance(value, Xml):
            cells += f"<table:table-cell {value}</table:table-cell>"
            continue
        kind = {str: "string", date: "date"}.get(type(value), "float")
        key = "value" if kind == "float" else f"{kind}-value"
        cells += f'<table:table-cell office:value-type="{kind}" office:{key}="{value}"/>'
    return f"<table:table-row>{cells}</table:table-row>"


def make_xlsb(path, rows, tables=None):
    """One sheet, in BIFF12 records. A row is a dict by column.

    `tables` has by name the first and last row, and the first and last column, counted from 0.
    """

    def record(kind, data=b""):
        return (
            bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7])
            + bytes([len(data)])
            + data
        )

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    codes = [cell.code for row in rows for cell in row.values() if isinstance(cell, Formatted)]
    sheet = record(148, struct.pack("<4I", 0, 9, 0, 9)) + record(145)
    for number, row in enumerate(rows):
        sheet += record(0, struct.pack("<I13x", number))
        for column, cell in row.items():
            style = codes.index(cell.code) + 1 if isinstance(cell, Formatted) else 0
            value = cell.value if style else cell
            if isinstance(value, Summed):
                tokens = struct.pack("<B2I2H", 0x25, *value[1:], column, column) + _SUM
                kind, data = 9, struct.pack("<d2xI", value.value, len(tokens)) + tokens + bytes(4)
            else:
                is_text = isinstance(value, str)
                kind, data = (6, wide(value)) if is_text else (5, struct.pack("<d", value))
            sheet += record(kind, struct.pack("<II", column, style) + data)
    ids = range(164, 164 + len(codes))
    styles = record(615, struct.pack("<I", len(codes)))
    styles += b"".join(record(44, struct.pack("<H", n) + wide(codes[n - 164])) for n in ids)
    styles += record(617, struct.pack("<I", len(codes) + 1))
    styles += b"".join(record(47, struct.pack("<2xH12x", n)) for n in (0, *ids))
    listed = record(156, struct.pack("<II", 0, 1) + wide("s") + wide("S"))
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", _links([("b", "officeDocument", "xl/workbook.bin")]))
        links = [("s", "worksheet", "worksheets/s.bin"), ("f", "styles", "styles.bin")]
        book.writestr("xl/_rels/workbook.bin.rels", _links(links))
        book.writestr("xl/styles.bin", styles)
        for name, edges in (tables or {}).items():
            table = struct.pack("<4I8x2I32xi", *edges, 1, 0, -1) + wide(name)
            book.writestr("xl/tables/t.bin", record(343, table))
            links = _links([("t", "table", "../tables/t.bin")])
            book.writestr("xl/worksheets/_rels/s.bin.rels", links)
        book.writestr("xl/workbook.bin", listed + record(144) + record(157) + record(132))
        book.writestr("xl/worksheets/s.bin", sheet + record(146))
    return path


def make_xls(path, sheets, is_locked=False, tables=None):
    """BIFF8 records, as the one stream of a compound file."""
    cells = [cell for rows in sheets.values() for row in rows for cell in row]
    codes = [cell.code for cell in cells if isinstance(cell, Formatted)]
    features = [
        _record(
            0x872,
            struct.pack("<19xH6x4H8x2I48xHB", 1, *edges, 1, 0, len(name), 0)
            + name.encode("latin-1"),
        )
        for name, edges in (tables or {}).items()
    ]
    bodies = [
        _xls_part(
            0x10,
            *(_xls_cell(r, c, v, codes) for r, row in enumerate(rows) for c, v in enumerate(row)),
            *features,
        )
        for rows in sheets.values()
    ]

    def head(start):
        styles = [
            _record(0x41E, struct.pack("<HHB", n, len(code), 1) + code.encode("utf-16-le"))
            for n, code in enumerate(codes, 164)
        ]
        ids = (0, 14, *range(164, 164 + len(codes)))
        styles += [_record(0xE0, struct.pack("<HH16x", 0, n)) for n in ids]
        listed = []
        for name, body in zip(sheets, bodies, strict=True):
            about = struct.pack("<I2xBB", start, len(name), 1) + name.encode("utf-16-le")
            listed.append(_record(0x85, about))
            start += len(body)
        return _xls_part(0x05, *[_record(0x2F, b"\1\0\1\0\1\0")] * is_locked, *styles, *listed)

    stream = b"".join([head(len(head(0))), *bodies])
    assert len(stream) <= 4096
    end, free = -2, -1
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x9i109i", 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, end, 0, end, 0, 0, *[free] * 108
    )
    sectors = struct.pack("<128i", -3, end, *range(3, 10), end, *[free] * 118)
    entries = b"".join(
        struct.pack("<64sHBB3i36xiQ", name.encode("utf-16-le"), 2 * len(name) + 2, *about)
        for name, *about in (
            ("Root Entry", 5, 1, free, free, 1, end, 0),
            ("Workbook", 2, 1, free, free, free, 2, 4096),
        )
    )
    path.write_bytes(header + sectors + entries.ljust(512, b"\0") + stream.ljust(4096, b"\0"))
    return path


def _record(kind, data):
    return struct.pack("<HH", kind, len(data)) + data


def _xls_part(kind, *records):
    start = _record(0x809, struct.pack("<HH12x", 0x600, kind))
    return b"".join([start, *records, _record(0x0A, b"")])


def _xls_cell(row, column, value, codes):
    style = isinstance(value, date)
    if isinstance(value, Formatted):
        value, style = value.value, codes.index(value.code) + 2
    place = struct.pack("<3H", row, column, style)
    if isinstance(value, Summed):
        tokens = struct.pack("<B4H", 0x25, *value[1:], column, column) + _SUM
        return _record(0x06, place + struct.pack("<d6xH", value.value, len(tokens)) + tokens)
    if value is ERROR:
        return _record(0x205, place + bytes([7, 1]))
    if isinstance(value, str):
        return _record(0x204, place + struct.pack("<HB", len(value), 1) + value.encode("utf-16-le"))
    number = _serial(value) if isinstance(value, date) else value
    return _record(0x203, place + struct.pack("<d", number))
