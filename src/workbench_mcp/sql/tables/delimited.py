"""Reads CSV and its kin, whatever the separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import duckdb

from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.tables import doubts, tidy, totals
from workbench_mcp.sql.tables.columns import SAMPLE_ROWS, Habit, alarm, create_typed
from workbench_mcp.sql.tables.layout import REMARK, Row
from workbench_mcp.sql.tables.loading import LINE_LIMIT, Loading, Part, Unreadable
from workbench_mcp.sql.tables.numbers import is_number

_SEPARATORS = "\t;|,"  # A tie goes to the one that is least likely to be part of a value.
_NO_SEPARATOR = "\x1f"
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)
_HEAD_CHARACTERS = 256 * 1024
_SMALL_BYTES = 256 * 1024
_TAIL_BYTES = 8 * 1024
_UNTIDY_EDGES = (" ", "\t", "\u00a0", "\u3000", '="')


@dataclass(frozen=True)
class _Quoting:
    note: str | None = None
    strict: bool = True
    escape: str | None = None
    is_used: bool = True


def load(loading: Loading) -> list[Part]:
    csv.field_size_limit(LINE_LIMIT)
    notes = loading.spool_text()
    with open(loading.spool, encoding="utf-8", newline="") as file:
        head = file.read(_HEAD_CHARACTERS)
    declared = _DECLARED.match(head)
    separator = declared[1] if declared else _separator(head)
    # Semicolons are used where the decimal mark is a comma, though not only there.
    habit = Habit(None if separator == ";" else ".", is_likely=separator == ",")
    part = None
    if loading.file.source.size > _SMALL_BYTES and not declared:
        with suppress(duckdb.InvalidInputException, csv.Error):
            part = _load_if_tidy(loading, separator, habit)
    part = part or _load_any(loading, separator, habit, bool(declared), '\\"' in head)
    part.notes[:0] = doubts.swallowed_rows(loading.connection, part.table, separator)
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


def _load_if_tidy(loading: Loading, separator: str, habit: Habit) -> Part | None:
    """DuckDB reads several times faster than Python, but gives up at the first untidy row."""
    with closing(_rows(loading, separator, _Quoting(), False)) as rows:
        tidied = tidy.Tidied(islice(rows, SAMPLE_ROWS))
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
    source = tidy.read_csv(loading, separator, len(columns), "strict_mode = true")
    part = create_typed(loading, f"(FROM {source} WHERE {alarm(untidy, 'untidy')})", columns, habit)
    part.notes[:0] = [
        *totals.warnings(loading.connection, part.table),
        *doubts.lone_rows(loading.connection, part.table),
    ]
    return part


def _load_any(
    loading: Loading, separator: str, habit: Habit, is_declared: bool, has_backslashes: bool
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
            with closing(_rows(loading, separator, quoting, is_declared)) as rows:
                part = tidy.load(loading, rows, habit)
        except csv.Error as error:
            problems.append(str(error))
        else:
            part.notes += filter(None, [quoting.note])
            return part
    raise Unreadable(problems[0])


def _rows(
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
