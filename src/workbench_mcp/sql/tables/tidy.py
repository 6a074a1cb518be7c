"""Turns rows as people lay them out into a table, and says what that left out or filled in."""

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from workbench_mcp.sql.engine import distinct_names, literal
from workbench_mcp.sql.tables import layout, totals
from workbench_mcp.sql.tables.columns import SAMPLE_ROWS, Habit, TextColumn, create_typed
from workbench_mcp.sql.tables.layout import Row, extent
from workbench_mcp.sql.tables.loading import (
    COLUMN_LIMIT,
    LINE_LIMIT,
    Loading,
    Part,
    Unreadable,
    excerpt,
)

LONE_ROWS = "Rows with only a heading or remark in them, kept as data: {}."

_SAMPLE_CELLS = 20_000
_FOOTNOTE_ROWS = 10
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # How exports stop Excel from taking a code for a number.
_FULL_WIDTH_NUMBER = re.compile("[\uff0c-\uff19]+")
_MAY_BE_WRAPPED = re.compile('="|[\uff10-\uff19]')


class Tidied:
    """Iterate it once for the rows. After that, `notes` and `width` are final."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, int] = {}
        self._footnotes: list[str] = []
        trimmed = map(self._trimmed, rows)
        self._skipped = 0
        for first in trimmed:
            if any(first):
                break
            self._skipped += 1
        else:
            raise Unreadable("it is empty")
        head = [*([[]] * self._skipped), first, *islice(trimmed, SAMPLE_ROWS)]
        self.layout = layout.find(head)
        self._rows = chain(head[self.layout.first_data_row :], trimmed)
        self.width = len(self.layout.header)

    def __iter__(self) -> Iterator[Row]:
        header = self.layout.header
        named, title = extent(header) or len(header), header[: extent(header)]
        # Lone cells after a gap are footnotes, unless more rows follow.
        held: list[tuple[int, Row]] = []
        gap = 0
        previous: Row = []
        for number, row in enumerate(self._rows, self.layout.first_data_row + 1):
            if not any(row):
                gap += 1
                continue
            if row == ["```"]:  # The end of a block that was pasted from a chat.
                continue
            is_lone = (gap or held) and named > 1 and sum(map(bool, row)) == 1
            if gap:
                self._count("empty", number - gap, gap)
                is_heading = sum(map(bool, row)) > 1 and row[: extent(row)] != title
                if is_heading and layout.is_wordy(row) and not layout.is_wordy(previous):
                    self._count("heading", number)
                gap = 0
            previous = row
            if is_lone and len(held) < _FOOTNOTE_ROWS and layout.is_prose(max(row)):
                held.append((number, row))
                continue
            for held_number, lone in held:
                if not self._leaves_out(lone, held_number):
                    self._count("lone", held_number)
                    yield self._padded(lone)
            held = []
            if named > 1 and not any(row[1:]):
                if self._leaves_out(row, number):
                    continue
                if named > 2 and layout.is_prose(row[0]):
                    self._count("lone", number)
            if len(title) > 1 and row[0] == title[0] and row[: extent(row)] == title:
                self._count("repeated", number)
            elif len(row) == named:
                yield row
            else:
                if len(row) < named:
                    self._count("short", number)
                elif extent(row) > named:
                    self._count("long", number)
                    self.width = max(self.width, extent(row))
                yield self._padded(row)
        self._footnotes = [max(row) for _, row in held]

    @property
    def notes(self) -> list[str]:
        wordings = {
            "heading": "Rows that may be the header of another table, kept as data: {}.",
            "lone": LONE_ROWS,
            "remark": "Remarks among the rows, left out: {}.",
            "long": "Rows with more cells than the header: {}. The extra cells are in numbered "
            "columns; if a separator was not quoted, values in those rows are shifted.",
            "short": "Rows with fewer cells than the header: {}. The missing cells are NULL.",
            "repeated": "Repeats of the header, left out: {}.",
            "empty": "Empty rows, left out: {}.",
        }
        notes = [
            wording.format(f"{self._counts[kind]:,}, first at row {self._first[kind]}")
            for kind, wording in wordings.items()
            if kind in self._first
        ]
        if self._footnotes:
            notes.append(f"Left out below the table: {', '.join(map(excerpt, self._footnotes))}.")
        if self._counts["trimmed"]:
            notes.append("Spaces around values are removed.")
        if self._counts["unwrapped"]:
            notes.append('Full-width digits, and values written as ="...", are read as plain ones.')
        return [*self.layout.notes, *notes]

    def columns(self, sample: list[Row]) -> list[TextColumn]:
        if self.width > COLUMN_LIMIT:
            raise Unreadable(f"it has {self.width:,} columns; the limit is {COLUMN_LIMIT:,}")
        header = self._padded(self.layout.names)
        header += [""] * (self.width - len(header))
        names = [name.replace("\0", "") or f"column_{n}" for n, name in enumerate(header, 1)]
        some = sample[: max(_SAMPLE_CELLS // self.width, 10)]
        columns = []
        for index, name in enumerate(distinct_names(names, fold=True)):
            columns.append(TextColumn(name, f"c{index}", is_unnamed=not header[index]))
            columns[-1].see(row[index] or None for row in some if index < len(row))
        return columns

    def _trimmed(self, row: Row) -> Row:
        cells = list(map(str.strip, row))
        if cells != row and any(cells):
            self._counts["trimmed"] += 1
        if _MAY_BE_WRAPPED.search("".join(cells)):
            unwrapped = list(map(_unwrapped, cells))
            self._counts["unwrapped"] += unwrapped != cells
            return unwrapped
        return cells

    def _leaves_out(self, lone: Row, number: int) -> bool:
        if is_remark := bool(re.match(layout.REMARK, max(lone))):
            self._count("remark", number)
        return is_remark

    def _padded(self, row: Row) -> Row:
        return row[: extent(row)] + [""] * (len(self.layout.header) - extent(row))

    def _count(self, kind: str, row_number: int, count: int = 1) -> None:
        self._counts[kind] += count
        self._first.setdefault(kind, row_number)


def _unwrapped(cell: str) -> str:
    if _FULL_WIDTH_NUMBER.fullmatch(cell):
        return unicodedata.normalize("NFKC", cell)
    return kept[1] if (kept := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def load(loading: Loading, rows: Iterable[Row], habit: Habit) -> Part:
    """`rows` may be read from the spool, which is replaced only when they end."""
    tidied = Tidied(rows)
    remaining = iter(tidied)
    sample = list(islice(remaining, SAMPLE_ROWS))
    with open(f"{loading.spool}.tidy", "w", encoding="utf-8", newline="") as file:
        # The first line spares DuckDB an empty file, and a first value that looks like a BOM.
        csv.writer(file).writerows(chain([["header"]], sample, remaining))
    os.replace(file.name, loading.spool)
    columns = tidied.columns(sample)
    options = f"""new_line = '\\r\\n', null_padding = true, parallel = false,
        max_line_size = {LINE_LIMIT}, buffer_size = {LINE_LIMIT}"""
    part = create_typed(loading, read_csv(loading, ",", len(columns), options), columns, habit)
    part.notes = [*totals.warnings(loading.connection, part.table), *tidied.notes, *part.notes]
    return part


def read_csv(loading: Loading, separator: str, width: int, options: str) -> str:
    """SQL that reads the spool below its first row as text, guessing nothing."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return f"""read_csv({literal(loading.spool)}, auto_detect = false, header = true,
        delim = {literal(separator)}, quote = '"', escape = '"', columns = {{{columns}}},
        hive_partitioning = false, {options})"""
