"""Reads CSV and its kin, whatever the separator."""

import csv
import io
import os
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import duckdb
import re2

from workbench_mcp.sql.engine import literal, quoted
from workbench_mcp.sql.export.dump import FORMULA
from workbench_mcp.sql.tables import currencies, layout, totals
from workbench_mcp.sql.tables.cells import is_number
from workbench_mcp.sql.tables.columns import SAMPLE_ROWS
from workbench_mcp.sql.tables.layout import Grid, Line
from workbench_mcp.sql.tables.loading import (
    LINE_LIMIT,
    Doubt,
    Loading,
    Note,
    Part,
    Unreadable,
    excerpt,
)

_SEPARATORS = "\t;|,"  # A tie goes to the one that is least likely to be part of a value.
_NO_SEPARATOR = "\x1f"
_DECLARED = re.compile(r'"?sep=(.)"?[\r\n]', re.IGNORECASE)
BLOCK = 256 * 1024
_THREADS = min(4, os.cpu_count() or 1)
_TAIL_BYTES = 8 * 1024
_NOT_QUOTES = bytes(set(range(256)) - set(b'"\n'))
_UNTIDY_EDGES = (" ", "\t", "\u00a0", "\u3000", '="')


def load_delimited(loading: Loading, head: str) -> list[Part]:
    csv.field_size_limit(LINE_LIMIT)
    options, declared = loading.options, _DECLARED.match(head)
    separator = options.separator or (declared[1] if declared else _separator(head))
    # Semicolons and dotted dates are used where the decimal mark is a comma, though not only there.
    is_open = separator == ";" or re.search(r"\b[0-9]{2}\.[0-9]{2}\.[0-9]{4}\b", head[:10_000])
    marks = ".," if separator == "," else "" if is_open else "."
    if len(head) >= BLOCK and not (declared or options.range) and "\n" in head:
        with suppress(duckdb.InvalidInputException, csv.Error):
            if part := _load_if_tidy(loading, head, separator, marks):
                return [part]
    ways: list[dict[str, Any]] = [{"strict": True}]
    ways += [{"strict": True, "escapechar": "\\"}] if '\\"' in head else []
    ways += (
        [{"strict": True, "quoting": csv.QUOTE_NONE}] if separator in {"\t", _NO_SEPARATOR} else []
    )
    problems = []
    for way in [*ways, {"strict": False}]:
        try:
            with loading.open_text() as text:
                lines = islice(_lines(text, separator, way), bool(declared), None)
                grid = Grid(options.within(lines), marks, options.header_row, bool(options.range))
                parts = layout.load_grid(loading, grid)
        except csv.Error as error:
            problems.append(str(error))
        else:
            for number, part in enumerate(parts if parts[1:] else (), 1):
                part.suffix, part.is_split = str(number), True
            if separator == _NO_SEPARATOR and " " in head.partition("\n")[0].strip():
                more = ' If spaces part its columns, set "delimiter" to " " instead.'
                for part in parts:
                    part.doubts = [replace(d, remedy=d.remedy + more) for d in part.doubts]
            return [_checked(loading, part, separator) for part in parts]
    raise Unreadable(problems[0])


def remove_guards(loading: Loading, part: Part) -> None:
    """A file that is written for Excel has a ' before text that would run as a formula."""
    if not part.table:
        return
    described, guarded, changed = loading.connection.table(part.table), f"^'{FORMULA}", []
    for name, kind in zip(described.columns, described.types, strict=True):
        cell = quoted(name)
        is_guarded = f"prefix({cell}, '''') AND regexp_matches({cell}, {literal(guarded)})"
        update = f"UPDATE {part.table} SET {cell} = {cell}[2:] WHERE {is_guarded}"
        if kind.id == "varchar" and loading.fetch(update) != [(0,)]:
            changed.append(name)
    if changed:
        note = "A leading ' is taken for a guard against formulas, and left out, in"
        part.notes.append(Note(note, changed, changed))


def _separator(head: str) -> str:
    """The one that splits the most rows into the same number of cells."""
    best, best_score = _NO_SEPARATOR, 0.0
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(head, ""), delimiter=separator, skipinitialspace=True)
        rows = list(islice(filter(None, reader), SAMPLE_ROWS))
        split = [separator.join(row) for row in rows if len(row) > 1]
        if not split:
            continue
        if len(rows[0]) == 1:
            # Perhaps one column, in which a few values hold the mark, or all are like 1,5.
            is_rare = len(split) < 2 or (len(split) * 2 < len(rows) and len(rows[-1]) == 1)
            is_text = separator == "," and head.count(",") == head.count(", ")
            is_text = is_text and not any(is_number(cell) for row in rows for cell in row)
            if is_rare or is_text or all(map(is_number, split)):
                continue
        # A mark that only a short row's quoted value holds leaves the quotes unbalanced.
        widths = Counter(
            len(row)
            for row in rows
            if len(row) > 1 and not any(c.endswith('"') and '"' not in c[:-1] for c in row)
        )
        if (score := max(widths.values(), default=0.5)) > best_score:
            best, best_score = separator, score
    return best


def _lines(text: Iterable[str], separator: str, way: dict[str, Any]) -> Iterator[Line]:
    """Rows are numbered as a spreadsheet would show them."""
    reader = csv.reader(
        (line.removesuffix("\x1a").removeprefix("\ufeff") for line in text),  # Left by DOS and cat.
        delimiter=separator,
        skipinitialspace=separator != " ",
        **way,
    )
    line = 0
    try:
        for number, row in enumerate(map(layout.tidied, reader), 1):
            # Read leniently, an open quote would swallow the rows after it.
            if not way["strict"] and reader.line_num > line + 1:
                raise csv.Error
            if any(row):
                yield number, row
            line = reader.line_num
    except csv.Error:
        problem = "a quote that is not closed properly, or a value of over 16 MB"
        raise csv.Error(f"line {line + 1} has {problem}") from None


def _load_if_tidy(loading: Loading, head: str, separator: str, marks: str) -> Part | None:
    """DuckDB reads many times faster than Python, but gives up at the first untidy row."""
    first, text = loading.options.header_row, io.StringIO(head[: head.rindex("\n")], "")
    lines = [
        line
        for line in islice(_lines(text, separator, {"strict": True}), SAMPLE_ROWS)
        if line[0] >= (first or 0)
    ]
    if not lines or not (records := lines[(header := layout.find_header(lines, first)).used :]):
        return None
    sample, start = [row for _, row in records], records[0][0]
    width, has_gaps = len(header.row or sample[0]), records[-1][0] - start >= len(sample)
    if has_gaps or any(len(row) != width for row in sample):
        return None
    text.seek(0)
    list(islice(csv.reader(text, delimiter=separator, skipinitialspace=True), start - 1))
    seen, tail = _spool_records(loading, head[: text.tell()], separator)
    if "gap" in seen:  # DuckDB passes over it, and would take what follows for more records.
        return None
    last, has_totals, has_breaks = tail.strip().splitlines()[1:], "total" in seen, "break" in seen
    bottom = [layout.tidied(row) for row in csv.reader(last, delimiter=separator)]
    if layout.footnotes(list(enumerate(filter(any, bottom))), sample[:20]):
        return None
    cells = [f"c{index}" for index in range(width)]
    is_lone = " AND ".join(f"{cell} IS NULL" for cell in cells[:0:-1]) or "true"
    is_remark = f"regexp_matches(c0, {literal(layout.REMARK)})" if width > 1 else "false"
    is_remark += "".join(f" OR c0 = {literal(row[0])}" for row in header.above)
    is_repeat = " AND ".join(
        f"coalesce({c}, '') = {literal(name)}"
        for c, name in zip(cells[:0:-1], header.row[:0:-1], strict=False)
    )
    where = f"CASE WHEN {is_lone} THEN if({is_remark}, error('untidy'), c0 IS NOT NULL)"
    if is_repeat:
        is_repeat += f" AND contains(c0, {literal(header.row[0])})" * bool(header.row[0])
        then = "error('untidy')" if header.above else "false"  # The titles may come again too.
        where += f" WHEN {is_repeat} THEN {then}"
    options = "header = false, strict_mode = true"
    table_of = partial(layout.text_table, loading, header.names, width, marks, separator, options)
    table = table_of(f"{where} ELSE true END")
    table.see(sample)
    for column in table.columns:
        ends = (
            f"{end}({column.cell}, '{edge}')"
            for edge in _UNTIDY_EDGES
            if edge in seen
            for end in ("prefix", "suffix")
        )
        column.untidy = " OR ".join(ends) or "false"
    if loading.query and not has_totals and not has_breaks:
        for index, column in enumerate(table.columns):
            is_wanted = currencies.is_wanted(column.name, loading.query, sample[0][index])
            column.is_omitted = not is_wanted and not column.is_unnamed
            # One value shows that a row is a record, so the omitted columns need no parsing.
            if is_wanted and index and header.row and all(row[index] for row in sample):
                is_record = f"{column.cell} <> {literal(header.row[index])}"
                table.quick_rows = table_of(f"if({is_record}, true, error('misfit'))").rows
    part, _ = layout.create_part(table, header, has_totals, bottom[-1] if bottom else [])
    return _checked(loading, part, separator) if has_breaks else part


def _spool_records(loading: Loading, skipped: str, separator: str) -> tuple[set[str], str]:
    """Returns what may occur, and the end of the text. That is untidy edges, a "total", a "gap"
    between rows, and a "break" within a value."""
    seen: set[str] = set()
    mark = rf"\x{{{ord(separator):x}}}"
    edge, starts_empty = rf'[\r\n"{mark}]', rf'(?:^|\n)(?:\r?\n.*\S|(?:"")?{mark})'
    odd = re2.compile(f"(?:^|{edge}){totals.LABEL}(?:$|{edge})|{starts_empty}".encode())

    def look_through(block: bytes) -> None:
        """That is much quicker than testing each value."""
        seen.update(edge for edge in _UNTIDY_EDGES if edge.encode()[0] in block)
        if b'"' in block and b'"' in block.translate(None, _NOT_QUOTES).replace(b'""', b""):
            seen.add("break")
        if "total" in seen or odd.search(block):
            seen.add("gap" if re.search(rb"\n\r?\n", b"\n" + block.rstrip()) else "total")

    with loading.open_text() as text, open(loading.spool, "w+b") as spool:
        if loading.detected.encoding == "utf-8":
            text.buffer.seek(len(skipped.encode()))
            blocks = iter(lambda: text.buffer.read(BLOCK) + text.buffer.readline(), b"")
        else:
            text.read(len(skipped))
            blocks = map(str.encode, iter(lambda: text.read(BLOCK) + text.readline(), ""))
        looks: deque[Future[None]] = deque()
        with ThreadPoolExecutor(_THREADS) as threads:  # RE2 lets go of the interpreter.
            for block in blocks:
                spool.write(block)
                looks.append(threads.submit(look_through, block))
                if len(looks) > 4 * _THREADS:
                    looks.popleft().result()
        for look in looks:
            look.result()
        spool.seek(max(0, spool.tell() - _TAIL_BYTES))
        return seen, spool.read().decode(errors="replace")


def _checked(loading: Loading, part: Part, separator: str) -> Part:
    """Two stray quotes in one column make one value of all the rows between them.

    It shows in that each of the value's lines has just the separators that its row would have.
    """
    described = loading.connection.table(part.table)
    last, mark = len(described.columns) - 1, f"\\x{{{ord(separator):x}}}"

    def line(separators: int) -> str:  # A space after it makes a comma part of a sentence.
        return f"[^{mark}\\n]*(?:{mark}(?:[^ {mark}\\n][^{mark}\\n]*)?){{{separators}}}"

    suspects = [
        f"if(contains({quoted(name)}, chr(10)), nullif(regexp_extract({quoted(name)}, "
        f"{literal(f'^{line(last - n)}{chr(10)}(?:{line(last)}{chr(10)})*{line(n)}$')}), ''), NULL)"
        for n, (name, kind) in enumerate(zip(described.columns, described.types, strict=True))
        if kind.id == "varchar" and 1 < last < 200 and name not in (loading.options.as_text or ())
    ]
    ((value,),) = (
        loading.fetch(f"SELECT min(coalesce({', '.join(suspects)})) FROM {part.table}")
        if suspects
        else [(None,)]
    )
    if value:
        remedy = 'Remove the stray quotes from the file, or else name its column in "as_text".'
        part.doubts.append(
            Doubt(f"The quoted value {excerpt(value)} seems to hold whole rows", remedy)
        )
    return part
