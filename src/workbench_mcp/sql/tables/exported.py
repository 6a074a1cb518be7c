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

import duckdb
import re2

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.export import signature
from workbench_mcp.sql.export.dump import FORMULA
from workbench_mcp.sql.options import column_index
from workbench_mcp.sql.tables import layout, totals, xlsx
from workbench_mcp.sql.tables.cells import EXACT
from workbench_mcp.sql.tables.columns import TextTable
from workbench_mcp.sql.tables.currencies import is_wanted
from workbench_mcp.sql.tables.delimited import BLOCK
from workbench_mcp.sql.tables.loading import LINE_LIMIT, Doubt, Loading, Part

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
    are_text: list[bool | None] = [None] * len(names)
    if forms == [True] or (forms == [False] and not names[1:]):
        are_text = [forms[0]] * len(names)
    if not _is_regular(loading.spool, len(heads[forms[0]]), separator, are_text):
        return None
    is_all_quoted = all(are_text) and not signature.bare_name(names, forms[0])
    if is_all_quoted and any(map(signature.LIKE_A_VALUE.match, names)):
        return None  # So is a file with no header, in which all is quoted.
    table = _table(loading, names, separator, are_text)
    for column in table.columns:
        column.is_omitted = not is_wanted(column.name, loading.query)
    for column in (column for column in table.columns if column.is_quoted):
        bare = f"regexp_replace({column.cell}, {literal(_GUARD)}, '\\1')"
        column.cell = f"if(prefix({column.cell}, ''''), {bare}, {column.cell})"
    table.see()
    doubts = _added_totals(table, separator) if False in are_text else []
    (part := table.create()).doubts += doubts
    return part


def _added_totals(table: TextTable, separator: str) -> list[Doubt]:
    """A total that was added in the export's own style cannot be told from one of its rows."""
    with open(table.loading.spool, "rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - BLOCK))
        end = file.read()
    labelled = f'"{totals.LABEL}"[{separator}\\n]'
    unlabelled = rf"\n{separator}(?:.*\n){{1,3}}$"
    if table.loading.options.keep_totals or not re2.search(
        f"{labelled}|{unlabelled}".encode(), end
    ):
        return []
    copy = replace(table, columns=[replace(column) for column in table.columns])
    try:
        labels, doubts = totals.leave_out(copy)
    except (duckdb.OutOfRangeException, ArithmeticError):  # No total of such numbers exists.
        return []
    doubts += (totals.doubt_about(label) for label in labels.values())
    return [replace(doubt, is_only_for_sums=True) for doubt in doubts[-1:]]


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
    sheets = fromstring(archive.read(xlsx.BOOK)).findall("{*}sheets/*")
    if len(sheets) != 1 or not {"docProps/custom.xml", signature.SHEET} <= parts:
        return None
    own = fromstring(archive.read("docProps/custom.xml"))
    checksum, *numbers = own.findtext(f"*[@name='{signature.PROPERTY}']/*", "").split() or [""]
    if checksum != str(archive.getinfo(signature.SHEET).CRC):
        return None
    count, *of_values = map(int, numbers)
    rows = xlsx.streamed(archive, signature.SHEET, "*/{*}sheetData")
    names = [xlsx.text_of(cell[0]) for cell in next(rows, ())]
    are_text: list[bool | None] = [False if n in of_values else None for n in range(len(names))]
    with open(loading.spool, "w", encoding="utf-8", newline="") as spool:
        spool.write("header\n")
        spool.writelines(_lines(rows, count, xlsx.format_codes(archive), are_text))
    table = _table(loading, names, ",", are_text)
    table.see()
    return replace(table.create(), aliases=[sheets[0].attrib["name"]])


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
                are_text[index] = are_text[index] is not False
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
