"""Reads back what `export_query` wrote: every row is a record, and text is text as it stands."""

import csv
import io
import mmap
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from xml.etree.ElementTree import Element, fromstring

import re2

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.export import signature
from workbench_mcp.sql.export.dump import FORMULA
from workbench_mcp.sql.options import column_index
from workbench_mcp.sql.tables import layout, xlsx
from workbench_mcp.sql.tables.cells import EXACT
from workbench_mcp.sql.tables.columns import TextTable
from workbench_mcp.sql.tables.currencies import is_wanted
from workbench_mcp.sql.tables.loading import LINE_LIMIT, Loading, Part

_GUARD = f"^'({FORMULA})"
_SPELLINGS = {True: '(?:"[^"]*")*', False: f"(?:{EXACT})?", None: ""}
"""Of a cell, by whether its column is text. None is for one that has been empty so far."""
_DAY_ZERO = datetime.fromisoformat("1899-12-30")


def load_text(loading: Loading, start: str) -> Part | None:
    """None unless the file, which has a byte order mark, is an export from end to end."""
    csv.field_size_limit(LINE_LIMIT)
    for separator in ",\t":
        found = next(csv.reader(io.StringIO(start, ""), delimiter=separator), [])
        names = [re.sub(_GUARD, r"\1", name) for name in found]
        heads = {text: signature.header(names, separator, text) for text in (True, False)}
        forms = [text for text, head in heads.items() if start.startswith(head[3:].decode())]
        if names and all(names) and forms:
            break
    else:
        return None
    loading.spool_bytes()
    are_text: list[bool | None] = [forms[0]] if len(forms) == 1 else [None] * len(names)
    if not _is_regular(loading.spool, len(heads[forms[0]]), separator, are_text):
        return None
    if all(are_text) and all(re.fullmatch(EXACT, name) for name in names):
        return None  # So is a file with no header, in which all is quoted.
    table = _table(loading, names, separator, are_text)
    for column in table.columns:
        column.is_omitted = not is_wanted(column.name, loading.query)
    for column in (column for column in table.columns if column.is_quoted):
        bare = f"regexp_replace({column.cell}, {literal(_GUARD)}, '\\1')"
        column.cell = f"if(prefix({column.cell}, ''''), {bare}, {column.cell})"
    table.see()
    return table.create()


def _is_regular(path: str, at: int, separator: str, are_text: list[bool | None]) -> bool:
    """Whether each column has only strings or only values. It fills in `are_text`."""
    options = re2.Options()
    options.max_mem = 2**29  # For the widest table.
    cell = re.compile(f'((?:"[^"]*")+|{EXACT}|)[{separator}\n]'.encode())
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        data[: at - 1] = b"c" * (at - 1)  # DuckDB loses all rows after some names that span lines.
        while at < len(data):
            row = separator.join(_SPELLINGS[kind] for kind in are_text)
            if found := re2.compile(f"(?:{row}\n)+".encode(), options).match(data, at):
                at = found.end()
            before, end = list(are_text), at
            for index, known in enumerate(before):  # The row may have a column's first value.
                if found := cell.match(data, end):
                    text, end = found[1], found.end()
                    are_text[index] = text.startswith(b'"') if text and known is None else known
            if are_text == before:
                return at == len(data)
    return True


def load_workbook(loading: Loading, archive: zipfile.ZipFile) -> Part | None:
    """None unless it is an export that no program has saved since."""
    parts = set(archive.namelist())
    if "xl/sharedStrings.xml" in parts or not {"docProps/custom.xml", "docProps/core.xml"} <= parts:
        return None
    own = fromstring(archive.read("docProps/custom.xml"))
    written, *numbers = own.findtext(f"*[@name='{signature.PROPERTY}']/*", "").split() or [""]
    if written != fromstring(archive.read("docProps/core.xml")).findtext("{*}modified"):
        return None
    count, *of_values = map(int, numbers)
    rows = xlsx.streamed(archive, "xl/worksheets/sheet1.xml", "*/{*}sheetData")
    names = [xlsx.text_of(cell[0]) for cell in next(rows, ())]
    are_text: list[bool | None] = [index not in of_values for index in range(len(names))]
    with open(loading.spool, "w", encoding="utf-8", newline="") as spool:
        spool.write("header\n")
        spool.writelines(_lines(rows, count, xlsx.format_codes(archive), are_text))
    table = _table(loading, names, ",", are_text)
    table.see()
    sheets = fromstring(archive.read(xlsx.BOOK)).iterfind("{*}sheets/*")
    return replace(table.create(), aliases=[sheet.attrib["name"] for sheet in sheets])


def _lines(
    rows: Iterator[Element], count: int, codes: Sequence[str], are_text: list[bool | None]
) -> Iterator[str]:
    """As CSV. A row of nothing but NULL is not stored."""
    empty, done = "," * (len(are_text) - 1) + "\n", 0
    for row in rows:
        cells, number = [""] * len(are_text), int(row.attrib["r"]) - 1
        for cell in row:
            index, kind = column_index(cell.attrib["r"].rstrip("0123456789")), cell.get("t")
            if kind == "inlineStr":
                cells[index] = '"' + xlsx.text_of(cell[0]).replace('"', '""') + '"'
                continue
            value, are_text[index] = cell[0].text or "", False
            code = codes[int(cell.get("s", 0))]
            cells[index] = ("false", "true")[int(value)] if kind == "b" else _spelt(value, code)
        yield empty * (number - done - 1) + ",".join(cells) + "\n"
        done = number
    yield empty * (count - done)


def _spelt(value: str, code: str) -> str:
    if not code.startswith(("yyyy", "hh")):
        text = repr(float(value)).removesuffix(".0")
        return format(Decimal(text), "f") if "e-0" in text else text
    # Only a time with microseconds is written with more digits than Excel's.
    days, is_fine = float(value), len(value) > len("46035.39600694444")
    since = timedelta(days) if is_fine and days > 1 else timedelta(0, round(days * 86_400, 3))
    text = (_DAY_ZERO + since).isoformat(" ")
    return text[11:] if code.startswith("hh") else text if "hh" in code else text[:10]


def _table(
    loading: Loading, names: list[str], separator: str, are_text: Sequence[bool | None]
) -> TextTable:
    options = f"""header = false, skip = 1, allow_quoted_nulls = false, new_line = '\\n',
        max_line_size = {LINE_LIMIT}"""
    table = layout.text_table(loading, names, len(names), None, separator, options)
    table.is_exact = True
    for column, is_text in zip(table.columns, are_text, strict=True):
        column.is_quoted = bool(is_text)
    return table
