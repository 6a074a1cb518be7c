"""One reader a format: CSV and its kin, workbooks, Parquet, JSON Lines and SQLite."""

import csv
import io
import json
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, BinaryIO

import duckdb
from duckdb import DuckDBPyConnection

from workbench_mcp.sql.engine import exact, literal, quoted
from workbench_mcp.sql.tables.cells import NO_TYPE, is_number, settled_mark, text
from workbench_mcp.sql.tables.columns import (
    SAMPLE_ROWS,
    DecimalMark,
    TextColumn,
    alarm,
    create_typed,
)
from workbench_mcp.sql.tables.layout import (
    LONE_ROWS,
    PROSE,
    REMARK,
    Row,
    Tidied,
    is_prose,
    load_rows,
    read_csv,
    total_warnings,
)
from workbench_mcp.sql.tables.loading import (
    COLUMN_LIMIT,
    LINE_LIMIT,
    Loading,
    Part,
    Unreadable,
    excerpt,
)

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_CELLS_JUDGED = 1_000
_WIDEST = 200  # Each column has a pattern of its own, as long as the table is wide.

_SEPARATORS = "\t;|,"  # A tie goes to the one that is least likely to be part of a value.
_NO_SEPARATOR = "\x1f"
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_HEAD_CHARACTERS = 256 * 1024
_SMALL_BYTES = 256 * 1024
_TAIL_BYTES = 8 * 1024
_UNTIDY_EDGES = (" ", "\t", "\u00a0", "\u3000", '="')

_CHUNK_BYTES = 2**20
_BOOK = "xl/workbook.xml"
_POINT_OR_THOUSANDS = re.compile(r"[^0-9.,]*[1-9][0-9]{0,2}\.[0-9]{3}[^0-9.,]*")
_MARKED = re.compile(r"[0-9][.,][0-9]")
# What calamine passes over without a word.
_FORMULA = rb"(?:</f>|<f\b[^<>]*/>)"
_SIGNS = {
    re.compile(rb"""\st=["']e["']"""): "cells with errors, such as #DIV/0!. They are NULL.",
    re.compile(_FORMULA + rb"(?:<v\s*/>|<v></v>)?</c>"): "formulas with no saved result. They "
    "are NULL until the user opens and saves it in a spreadsheet program.",
    re.compile(rb"""<row\s[^<>]*hidden=["'][1t]"""): "rows that are hidden or filtered out. "
    "They are read like the others.",
}
_PLACEHOLDER = {
    re.compile(_FORMULA + rb"<v>0</v>"): "formulas that may never have been calculated, and read "
    "as 0. The user should recalculate and save it in a spreadsheet program."
}

_SQLITE_SECONDS = 3_600  # The server holds the deadline.
# DuckDB gives strings these types by their looks, which respells them and bars LIKE.
_GUESSED = re.compile(r"(?:^|(?<= ))(?:UUID|TIME)(?=[,)[]|$)")
_NO_DATES = "dateformat = 'none %Y', timestampformat = 'none %Y'"  # It would guess day and month.


# Looks in a loaded text file for rows that were read by the rules, but perhaps not as meant.


def lone_rows(connection: DuckDBPyConnection, table: str) -> list[str]:
    """Looked for afterwards, so that a sparse file is not sent the slow way."""
    described = connection.table(table)
    first, *others = map(quoted, described.columns)
    if len(others) < 2 or described.types[0].id != "varchar":
        return []
    is_lone = " AND ".join(f"{other} IS NULL" for other in others)
    found = connection.execute(  # Descending, so that words come before dates and times.
        f"""SELECT {first}, count(*) FROM {table}
        WHERE {is_lone} AND regexp_matches({first}, {literal(PROSE)})
        GROUP BY 1 ORDER BY 1 DESC LIMIT {_CELLS_JUDGED + 1}"""
    ).fetchall()
    if not (counts := {cell: count for cell, count in found if is_prose(cell)}):
        return []
    total = f"{'at least ' * (len(found) > _CELLS_JUDGED)}{sum(counts.values()):,}"
    return [LONE_ROWS.format(f"{total}, such as {excerpt(min(counts))}")]


def swallowed_rows(connection: DuckDBPyConnection, table: str, separator: str) -> list[str]:
    """Two stray quotes in one column make one value of all that lies between them.

    It shows in that each of the value's lines has just the separators that its row would have.
    """
    described = connection.table(table)
    last = len(described.columns) - 1
    if not 0 < last < _WIDEST:
        return []
    mark = f"\\x{{{ord(separator):x}}}"
    cell = f"[^{mark}\\n]*"

    def line(separators: int) -> str:
        # A space after it makes a comma part of a sentence or an address.
        return f"{cell}(?:{mark}(?:[^ {mark}\\n]{cell})?){{{separators}}}"

    suspects = []
    for index, (name, kind) in enumerate(zip(described.columns, described.types, strict=True)):
        if kind.id == "varchar":
            shape = literal(f"{line(last - index)}\\n(?:{line(last)}\\n)*{line(index)}")
            suspects.append(
                f"CASE WHEN contains({quoted(name)}, chr(10)) THEN "
                f"nullif(regexp_extract({quoted(name)}, '^' || {shape} || '$'), '') END"
            )
    if not suspects:
        return []
    value = f"coalesce({', '.join(suspects)})"
    ((count, example),) = connection.execute(
        f"SELECT count(value), min(value) FROM (SELECT {value} AS value FROM {table})"
    ).fetchall()
    if not count:
        return []
    return [
        f"Quoted values that seem to hold whole rows: {count:,}, such as {excerpt(example)}. "
        "If those quotes are strays, rows are missing here, and the user has to mend the file."
    ]


# Reads CSV and its kin, whatever the separator.


@dataclass(frozen=True)
class _Quoting:
    note: str | None = None
    strict: bool = True
    escape: str | None = None
    is_used: bool = True


def load_delimited(loading: Loading) -> list[Part]:
    csv.field_size_limit(LINE_LIMIT)
    notes = loading.spool_text()
    with open(loading.spool, encoding="utf-8", newline="") as file:
        head = file.read(_HEAD_CHARACTERS)
    declared = _DECLARED.match(head)
    separator = declared[1] if declared else _separator(head)
    # Semicolons are used where the decimal mark is a comma, though not only there.
    decimal_mark = DecimalMark(None if separator == ";" else ".", is_likely=separator == ",")
    part = None
    if loading.file.source.size > _SMALL_BYTES and not declared:
        with suppress(duckdb.InvalidInputException, csv.Error):
            part = _load_if_tidy(loading, separator, decimal_mark)
    part = part or _load_any(loading, separator, decimal_mark, bool(declared), '\\"' in head)
    part.notes[:0] = swallowed_rows(loading.connection, part.table, separator)
    part.notes += notes
    return [part]


def _separator(head: str) -> str:
    """The one that splits the most rows into the same number of cells."""
    best, best_score = _NO_SEPARATOR, 0
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(head, ""), delimiter=separator, skipinitialspace=True)
        rows = list(islice(filter(None, reader), SAMPLE_ROWS))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        if len(rows[0]) == 1:
            # Perhaps one column, in which a few values hold the mark, or all are like 1,5.
            split = [separator.join(row) for row in rows if len(row) > 1]
            is_rare = len(split) < 2 or (len(split) * 2 < len(rows) and len(rows[-1]) == 1)
            is_text = separator == "," and head.count(",") == head.count(", ")
            is_text = is_text and not any(is_number(cell) for row in rows for cell in row)
            if is_rare or is_text or all(map(is_number, split)):
                continue
        if (score := max(widths.values())) > best_score:
            best, best_score = separator, score
    return best


def _load_if_tidy(loading: Loading, separator: str, decimal_mark: DecimalMark) -> Part | None:
    """DuckDB reads several times faster than Python, but gives up at the first untidy row."""
    with closing(_delimited_rows(loading, separator, _Quoting(), False)) as rows:
        tidied = Tidied(islice(rows, SAMPLE_ROWS))
        sample = list(tidied)
    if tidied.notes or tidied.layout.first_data_row != 1:
        return None
    edges: set[str] = set()
    with open(loading.spool, "rb") as file:
        # Looking for one byte in the file is much quicker than testing each value.
        for chunk in iter(partial(file.read, _SMALL_BYTES), b""):
            edges |= {edge for edge in _UNTIDY_EDGES if edge.encode()[0] in chunk}
        # DuckDB passes over an empty line, and would take the footnotes after it for rows.
        file.seek(max(0, file.tell() - _TAIL_BYTES))
        if b"" in file.read().strip().splitlines():
            return None
    columns = tidied.columns(sample)
    for column in columns:
        column.untidy_edges = sorted(edges)
    is_empty = " AND ".join(f"{column.cell} IS NULL" for column in columns)
    untidy = f"({is_empty}) OR c0 = {literal(tidied.layout.header[0])}"
    if len(columns) > 1:
        is_lone = " AND ".join(f"{column.cell} IS NULL" for column in columns[1:])
        untidy += f" OR ({is_lone} AND regexp_matches(c0, {literal('^' + REMARK)}))"
    source = read_csv(loading, separator, len(columns), "strict_mode = true")
    part = create_typed(
        loading, f"(FROM {source} WHERE {alarm(untidy, 'untidy')})", columns, decimal_mark
    )
    part.notes[:0] = [
        *total_warnings(loading.connection, part.table),
        *lone_rows(loading.connection, part.table),
    ]
    return part


def _load_any(
    loading: Loading,
    separator: str,
    decimal_mark: DecimalMark,
    is_declared: bool,
    has_backslashes: bool,
) -> Part:
    ways = [_Quoting()]
    if has_backslashes:
        ways.append(_Quoting("A backslash is read as escaping what follows it.", escape="\\"))
    if separator in {"\t", _NO_SEPARATOR}:
        ways.append(_Quoting("Quotes are read as part of the values.", is_used=False))
    ways.append(_Quoting("Some values go on after their closing quote.", strict=False))
    problems = []
    for quoting in ways:
        try:
            with closing(_delimited_rows(loading, separator, quoting, is_declared)) as rows:
                part = load_rows(loading, rows, decimal_mark)
        except csv.Error as error:
            problems.append(str(error))
        else:
            part.notes += filter(None, [quoting.note])
            return part
    raise Unreadable(problems[0])


def _delimited_rows(
    loading: Loading, separator: str, quoting: _Quoting, is_declared: bool
) -> Generator[Row, None, None]:
    with open(loading.spool, encoding="utf-8", newline="") as file:
        reader = csv.reader(
            (line.removesuffix("\x1a") for line in file),  # DOS ends a file so.
            delimiter=separator,
            skipinitialspace=separator != " ",
            strict=quoting.strict,
            escapechar=quoting.escape,
            quoting=csv.QUOTE_MINIMAL if quoting.is_used else csv.QUOTE_NONE,
        )
        line = 0
        try:
            for row in reader:
                # Read leniently, an open quote would swallow the rows after it.
                if not quoting.strict and reader.line_num > line + 1:
                    raise csv.Error
                yield [] if is_declared and not line else row
                line = reader.line_num
        except csv.Error as error:
            is_long = "field limit" in str(error)
            problem = "a value of over 16 MB" if is_long else "a quote that is not closed properly"
            raise csv.Error(f"line {line + 1} has {problem}") from None


# Reads the sheets of a workbook. Their cells take the same way as a text file's.


def load_workbook(loading: Loading) -> list[Part]:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    with loading.file.source.open() as file:
        try:
            with CalamineWorkbook.from_filelike(file) as book:
                parts = [
                    part
                    for about in book.sheets_metadata
                    if "WorkSheet" in str(about.typ)
                    and (part := _load_sheet(loading, book.get_sheet_by_name(about.name)))
                ]
            notes = _unseen(file)
        except PasswordError:
            raise Unreadable("it is protected by a password") from None
        except (CalamineError, zipfile.BadZipFile) as error:
            raise Unreadable(f"it is not a sound workbook ({error})") from None
    if not parts:
        raise Unreadable("it is empty")
    for part in parts:
        part.notes[:0] = notes
        part.suffix = part.suffix if len(parts) > 1 else ""
    return parts


def _load_sheet(loading: Loading, sheet: "CalamineSheet") -> Part | None:
    if sheet.start is None or not any(map(any, _sheet_rows(sheet, {}))):
        return None
    merged = {
        (top, left): bottom
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ()
        if bottom > top and left == right
    }
    texts, largest = _survey(sheet)
    # A real number's point is certain. In text, as in a text file, other text must settle it.
    in_doubt = any(map(_POINT_OR_THOUSANDS.fullmatch, texts))
    marks = {settled_mark([text]) for text in texts} - {None} if in_doubt else {"."}
    decimal_mark = DecimalMark(marks.pop() if len(marks) == 1 else None, is_certain=True)
    part = load_rows(loading, _sheet_rows(sheet, merged, in_doubt), decimal_mark)
    part.suffix = sheet.name.strip()
    if largest >= 2**53:
        part.notes.append(
            "A workbook holds 15 digits of a number. Some here have more, which may be wrong."
        )
    if merged:
        part.notes.append("Text in a cell that is merged down several rows is repeated in each.")
    return part


def _survey(sheet: "CalamineSheet") -> tuple[list[str], float]:
    """The numbers with a mark that are stored as text, and the size of the largest real one."""
    texts, largest = set(), 0.0
    for cell in chain.from_iterable(sheet.iter_rows()):
        if isinstance(cell, float):
            largest = max(largest, abs(cell))
        elif isinstance(cell, str) and _MARKED.search(cell):
            texts.add(cell.strip())
    return list(filter(is_number, texts)), largest


def _sheet_rows(
    sheet: "CalamineSheet", merged: dict[tuple[int, int], int], in_doubt: bool = False
) -> Iterator[Row]:
    """`merged` gives the last row of each cell that spans rows, by its row and column."""
    margin = sheet.start[1] if sheet.start else 0
    spanning: dict[int, tuple[int, str]] = {}
    for number, cells in enumerate(sheet.iter_rows()):
        row = [cell if isinstance(cell, str) else _spelt(cell, in_doubt) for cell in cells]
        for index, cell in enumerate(cells if merged else ()):
            if (number, index + margin) in merged:
                # A repeated amount would be summed twice.
                label = "" if isinstance(cell, int | float) else row[index]
                spanning[index] = (merged[number, index + margin], label)
            elif index in spanning and number <= spanning[index][0]:
                row[index] = spanning[index][1]
        yield row


def _spelt(cell: float | date | time | timedelta, in_doubt: bool) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**63:
            return str(int(Decimal(repr(cell))))
        # Excel works to 15 digits, and shows 0.1 + 0.2 as 0.3.
        shown = f"{cell:.15g}"
        text = shown if len(shown) <= 14 else repr(cell)
        if in_doubt and _POINT_OR_THOUSANDS.fullmatch(text):
            return f"{text}0"  # No group of thousands has four digits.
        return format(Decimal(text), "f") if 1e-9 <= abs(cell) < 1 else text
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(round(cell.total_seconds())), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _unseen(file: BinaryIO) -> list[str]:
    """Notes on what the cells' values do not show. Only XLSX is searched for it."""
    unknown = ["In this format, a cell with an error such as #DIV/0! is NULL, like an empty one."]
    if not zipfile.is_zipfile(file):
        return unknown
    found = set()
    with zipfile.ZipFile(file) as archive:
        if _BOOK not in archive.namelist():
            return unknown
        # Programs that cannot calculate write 0 for a result, and ask the reader to do it.
        signs = _SIGNS | (_PLACEHOLDER if b"fullCalcOnLoad" in archive.read(_BOOK) else {})
        for name in archive.namelist():
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                with archive.open(name) as sheet:
                    text = b""
                    while chunk := sheet.read(_CHUNK_BYTES):
                        text = text[-200:] + chunk
                        found |= {sign for sign in signs if sign.search(text)}
    return [f"This workbook has {words}" for sign, words in signs.items() if sign in found]


# Reads the formats whose values already have types: Parquet, JSON Lines and SQLite.


def load_parquet(loading: Loading) -> list[Part]:
    with loading.file.source.open() as source, open(loading.spool, "wb") as spool:
        shutil.copyfileobj(source, spool)
    select = f"FROM read_parquet({literal(loading.spool)}, hive_partitioning = false)"
    return [Part(loading.create_table(select), [])]


def load_json_lines(loading: Loading) -> list[Part]:
    notes = loading.spool_text()
    with open(loading.spool, "rb") as file:
        if not any(line.strip() for line in file):
            raise Unreadable("it is empty")
    try:
        part = _load_spooled_json(loading)
    except (duckdb.InvalidInputException, duckdb.BinderException):
        if not (number := _cut_unfinished_line(loading.spool)):
            raise
        part = _load_spooled_json(loading)
        part.notes.insert(0, f"Line {number} is left out: the file ends in the middle of it.")
    part.notes += notes
    return [part]


def _cut_unfinished_line(path: str) -> int | None:
    """A log that is being written may end in half a line. Any other bad line is an error."""
    has_records = False
    with open(path, "r+b") as file:
        for number, line in enumerate(file, 1):  # DuckDB's own line numbers are not the file's.
            if _is_object(line):
                has_records = True
            elif has_records and line.startswith(b"{") and not line.endswith(b"\n"):
                file.truncate(file.tell() - len(line))
                return number
            elif line.strip():
                raise Unreadable(f"line {number} is not one JSON object")
    return None


def load_sqlite(loading: Loading) -> list[Part]:
    """For a file in a folder, whose tables are to be joined with other files'."""
    from workbench_mcp.sql.sqlite import names_and_kinds, opened

    parts = []
    with opened(loading.file.source, _SQLITE_SECONDS) as connection:
        connection.execute("BEGIN")
        listed = names_and_kinds(connection)
        others = ", ".join(name for name, kind in listed if kind != "table")
        for name in [name for name, kind in listed if kind == "table"]:
            described = connection.execute(f"PRAGMA table_xinfo({quoted(name)})")
            columns = [str(row[1]) for row in described]
            rows = connection.execute(f"SELECT * FROM {quoted(name)}")
            with open(loading.spool, "w", encoding="utf-8") as spool:
                try:
                    for row in rows:
                        record = dict(zip(columns, row, strict=True))
                        spool.write(json.dumps(record, default=exact) + "\n")
                except UnicodeDecodeError:
                    raise Unreadable(f"text in {name} is not valid UTF-8") from None
                is_empty = spool.tell() == 0
            if is_empty:
                nulls = ", ".join(f"NULL::{NO_TYPE} AS {quoted(column)}" for column in columns)
                parts.append(Part(loading.create_table(f"SELECT {nulls} LIMIT 0"), []))
            else:
                parts.append(_load_spooled_json(loading))
            parts[-1].suffix = name
    if parts and others:
        parts[0].notes.append(f"To use {others}, set database to {loading.file.name} itself.")
    return parts


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _has_renamed_keys(described: list[tuple[str, ...]]) -> bool:
    """Of two keys that differ only in case, DuckDB numbers the second: name and Name_1."""
    names = {row[0].lower() for row in described}
    return any(f"{name}_1" in names for name in names)


def _load_spooled_json(loading: Loading) -> Part:
    def read(options: str) -> str:
        return f"""read_json({literal(loading.spool)}, format = 'newline_delimited', records = true,
            hive_partitioning = false, maximum_object_size = {LINE_LIMIT}, {options})"""

    whole = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    found = loading.connection.execute(f"DESCRIBE FROM {read(f'{whole}, {_NO_DATES}')}").fetchall()
    if len(found) > COLUMN_LIMIT:
        raise Unreadable(f"it has {len(found):,} keys; the limit is {COLUMN_LIMIT:,}")
    found = [(name, _GUESSED.sub("VARCHAR", kind)) for name, kind, *_ in found]
    # Fractions and mixed values are judged as text, so that they become exact decimals.
    kinds = {name: "VARCHAR" if kind in {"DOUBLE", "JSON"} else kind for name, kind in found}
    declared = ", ".join(f"{quoted(name)}: {literal(kind)}" for name, kind in kinds.items())
    rows = read(f"auto_detect = false, columns = {{{declared}}}")
    if _has_renamed_keys(found):  # Declared under their new names, they would be read as NULL.
        as_text = dict.fromkeys(("DOUBLE", "VARCHAR"), "{0}::VARCHAR AS {0}")
        as_text["JSON"] = "{0} ->> '$' AS {0}"
        cells = ", ".join(as_text.get(kind, "{0}").format(quoted(name)) for name, kind in found)
        rows = f"(SELECT {cells} FROM {read(f'{whole}, {_NO_DATES}')})"
    columns = [TextColumn(name, quoted(name), only_dates=kind == "VARCHAR") for name, kind in found]
    texts = [column for column in columns if kinds[column.name] == "VARCHAR"]
    for column in columns:
        column.fixed = None if kinds[column.name] == "VARCHAR" else text()
    if texts:
        cells = ", ".join(column.cell for column in texts)
        sample = loading.connection.execute(f"SELECT {cells} FROM {rows} LIMIT {SAMPLE_ROWS}")
        for column, values in zip(texts, zip(*sample.fetchall(), strict=True), strict=True):
            column.see(values)
    return create_typed(loading, rows, columns, DecimalMark(".", is_certain=True))
