"""Finds the table in rows as people lay them out: with titles, headers, gaps and totals."""

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise, zip_longest

from duckdb import DuckDBPyConnection

from workbench_mcp.sql.engine import distinct_names, literal, quoted
from workbench_mcp.sql.tables.cells import is_date, is_number
from workbench_mcp.sql.tables.columns import (
    SAMPLE_ROWS,
    DecimalMark,
    TextColumn,
    create_typed,
    is_missing,
)
from workbench_mcp.sql.tables.loading import (
    COLUMN_LIMIT,
    LINE_LIMIT,
    Loading,
    Part,
    Unreadable,
    excerpt,
)

Row = list[str]

_ROWS_ABOVE = 40
_CELLS_JUDGED = 60
_UNIT = re.compile(r"\w{1,5}|(?=.*[^\w ]).{1,12}")
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+|https?://\S+|[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}")
REMARK = r"(?i)(?:\*+|#|†|‡|notes?:|sources?:|n\.b\.) ?\S+ \S"
"""How a cell begins that is surely no value, if it is alone in its row. RE2 reads it too."""
PROSE = r"^[*#(]|:|\S\s+\S+\s+\S"
"""Found in a cell that may be a heading or remark. RE2 reads it too."""

_YEAR = re.compile("(19|20)[0-9][0-9]")

_WORDS = (
    "(?:grand |sub-? ?)?totals?|totale|totaal|totalt|sum|summa|suma|(?:gesamt|zwischen)?summe"
    "|gesamt|insgesamt|razem|итого|合計|合计|総計|总计|小計|小计"
)
_LABEL = f"(?i)(?:{_WORDS})(?:[ :(].*)?|.* (?:sub)?total:?"
_LAST_ROWS = 5_000
_COLUMNS_SEARCHED = 5
_LABELS_SHOWN = 6

LONE_ROWS = "Rows with only a heading or remark in them, kept as data: {}."

_SAMPLE_CELLS = 20_000
_FOOTNOTE_ROWS = 10
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # How exports stop Excel from taking a code for a number.
_FULL_WIDTH_NUMBER = re.compile("[\uff0c-\uff19]+")
_MAY_BE_WRAPPED = re.compile('="|[\uff10-\uff19]')


# Finds the header among the first rows of a sheet or text file.


@dataclass(frozen=True)
class Layout:
    header: Row
    """Blank where a column has no name."""
    first_data_row: int
    notes: list[str]
    groups: Row = field(default_factory=list)
    """The row above the header, if it tells columns of one name apart."""

    @property
    def names(self) -> Row:
        names, group, uses = [], "", Counter(self.header)
        for name, above in zip_longest(self.header, self.groups[: len(self.header)], fillvalue=""):
            group = above or group
            is_repeated = uses[name] > 1 and name != group
            names.append(f"{group} {name}".strip() if name and is_repeated else name or above)
        return names


def extent(row: Row) -> int:
    """The length without the blank cells at its end."""
    end = len(row)
    while end and not row[end - 1]:
        end -= 1
    return end


def find(head: Sequence[Row]) -> Layout:
    used = [index for index, row in enumerate(head) if any(row)]
    if not used:
        raise Unreadable("it is empty")
    extents = Counter(extent(head[index]) for index in used)
    margin = min(next(i for i, cell in enumerate(head[index]) if cell) for index in used)
    # Titles are one cell wide, and a short table may have more of them than rows.
    wide = [(count, width) for width, count in extents.items() if width > margin + 1]
    width = max(wide)[1] if wide else margin + 1
    rows = [head[index][margin:] for index in used]
    gaps = [False, *(later - earlier > 1 for earlier, later in pairwise(used))]
    start = 0
    while start < min(len(rows) - 1, _ROWS_ABOVE) and _is_title(rows, gaps, start, width - margin):
        start += 1
    if not is_wordy(rows[start]) and extents[margin + 1] > len(rows) / 2:
        start = 0  # No header follows, so what looked like a title heads a column by itself.
    notes = []
    is_data = _is_data(rows[start], rows[start + 1 : start + 6])
    is_grouped = (
        bool(start) and not (is_data or gaps[start]) and _groups(*rows[start - 1 : start + 1])
    )
    groups = head[used[start - 1]] if is_grouped else []
    if above := start - is_grouped:
        titles = ", ".join(excerpt(" ".join(filter(None, row))) for row in rows[: min(above, 3)])
        more = f" and {above - 3} more" if above > 3 else ""
        notes.append(f"Row {used[above] + 1} starts the table. Left out above it: {titles}{more}.")
    if is_grouped:
        notes.append(f"Rows {used[above] + 1} and {used[start] + 1} together name the columns.")
    if is_data:
        notes.append("The first row looks like data, so it is kept, and the columns are numbered.")
        return Layout([""] * width, used[start], notes)
    if not is_wordy(rows[start]) or any(map(_YEAR.fullmatch, rows[start])):
        notes.append("The first row is taken as the header, though it holds numbers or dates.")
    header = head[used[start]]
    names = rows[start]
    while len(rows) > start + 2 and _describes_columns(rows[start + 1], names):
        notes.append(
            f"Row {used[start + 1] + 1} is left out, as it describes the columns: "
            f"{', '.join(excerpt(cell) for cell in rows[start + 1][:3])}."
        )
        start += 1
    if len(rows) > start + 2 and _holds_units(rows[start + 1], rows[start + 2 : start + 7]):
        pairs = zip(names, rows[start + 1], strict=False)
        units = ", ".join(f"{name} in {unit}" for name, unit in pairs if _kind(unit) == "word")
        notes.append(f"Row {used[start + 1] + 1} is left out, as it gives units: {units}.")
        start += 1
    return Layout(header[: max(width, extent(header))], used[start] + 1, notes, groups)


def _groups(above: Row, header: Row) -> bool:
    """As Q1 and Q2 stand above Plan, Actual, Plan, Actual."""
    names = list(filter(None, header))
    return (
        len(set(names)) < len(names)
        and _filled(above[1:]) > 0
        and _filled(above) > 1
        and not above[0].endswith(":")
    )


def _repeats_groups(row: Row, below: Row) -> bool:
    """As Q1, Q1, Q2, Q2 do: neither row names the columns, but the two together do."""
    pairs = set(zip(row, below, strict=False))
    return len(set(row)) < len(row) == len(pairs) and _groups(row, below)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _kind(cell: str) -> str:
    if not cell or is_missing(cell):
        return "blank"
    if _ADDRESS.fullmatch(cell):
        return "address"
    return "number" if is_number(cell) or cell.isdigit() else "date" if is_date(cell) else "word"


def is_wordy(row: Row) -> bool:
    """Whether it could be a header. Years are names, too."""
    cells = [cell for cell in row[:_CELLS_JUDGED] if cell]
    return all(_kind(cell) == "word" or _YEAR.fullmatch(cell) for cell in cells)


def _is_title(rows: Sequence[Row], gaps: Sequence[bool], index: int, width: int) -> bool:
    row, below = rows[index], rows[index + 1]
    if row[0].startswith("#") and row[0][1:2] in " #" and len(row[0]) > 1 and is_wordy(below):
        # A comment may well hold separators. Above a table of words, it is the header.
        is_header = extent(row) == width > 1 and not below[0].startswith("#")
        return not is_header or _heads_values(rows, index + 1, width)
    if _filled(row) == 1:
        if width == 1:
            return gaps[index + 1] and is_wordy(below) and not is_wordy(rows[-1])
        # Above a table of two columns, it is the header of a series with an unnamed index.
        if not (width == 2 == extent(row) and not is_wordy(below)):
            return index > 0 or _filled(below) > 1 or sum(_filled(r) > 1 for r in rows) > 1
    is_label = row[0].endswith(":") or not is_wordy(row)
    if extent(row) >= width and _filled(row) * 2 > width and not is_label:
        # A fit header, unless it stands apart from a fitter one, or only names groups of it.
        is_lesser = gaps[index + 1] or not all(row[1:width]) or _repeats_groups(row, below)
        return is_lesser and _heads_values(rows, index + 1, width)
    for later in range(index + 1, min(len(rows), index + _ROWS_ABOVE)):
        if _filled(rows[later]) < width - 1 or extent(rows[later]) < width:
            continue
        is_set_apart = any(gaps[index + 1 : later + 1])
        if _heads_values(rows, later, width):
            return is_set_apart or _filled(row) < _filled(rows[later]) or row[0].endswith(":")
        if width > 2:  # In a table of words, a header looks like any row.
            is_short = extent(row) < width and (is_set_apart or _filled(row) * 2 <= width)
            return is_short and is_wordy(rows[later])
    return False


def _heads_values(rows: Sequence[Row], index: int, width: int) -> bool:
    """Whether this row has words for all columns, above rows that hold numbers or dates."""
    row, below = rows[index], rows[index + 1 : index + 4]
    is_full = extent(row) >= width and all(row[1:width])
    if any(
        cell and cell == under
        for other in below
        for cell, under in zip(row, other, strict=False)
        if _kind(cell) == "word"
    ):
        return False  # A name does not come again as a value of its column.
    return is_full and is_wordy(row) and bool(below) and not any(map(is_wordy, below))


def _kinds_in_column(rows: Sequence[Row], index: int) -> set[str]:
    return {_kind(row[index]) for row in rows if index < len(row)} - {"blank"}


def _describes_columns(row: Row, names: Row) -> bool:
    """Survey tools put the questions below the names, repeating some, and then their own keys."""
    repeats = sum(cell == name != "" for cell, name in zip(row, names, strict=False))
    return (2 <= repeats < _filled(names) and is_wordy(row)) or row[0].startswith('{"ImportId"')


def _holds_units(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row has nothing but short words, and only above numbers."""
    cells = {index: cell for index, cell in enumerate(row) if _kind(cell) != "blank"}
    return bool(cells) and all(
        _kind(cell) == "word"
        and _UNIT.fullmatch(cell)
        and (_kinds_in_column(below, index) == {"number"} or cell[0] + cell[-1] in {"()", "[]"})
        and (index > 0 or len(cells) > 1)  # Alone at the start, it heads a section.
        for index, cell in cells.items()
    )


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row's numbers, dates and addresses stand above more of their kind."""
    alike = []
    for index, cell in enumerate(row[:_CELLS_JUDGED]):
        kinds = _kinds_in_column(below, index)
        kind = _kind(cell)
        if kinds and kind != "blank" and kind not in kinds:
            return False
        if kinds and kind in {"number", "date", "address"}:
            alike.append(cell)
    if all(map(_YEAR.fullmatch, alike)):
        years_below = [cell for other in below for cell in other if _YEAR.fullmatch(cell)]
        return len(alike) == 1 and len(years_below) >= len(below)
    # Months, weeks or questions, numbered in order beside a column of labels.
    counts_up = len(alike) > 1 and alike == [str(n + 1) for n in range(len(alike))]
    return not (counts_up and _kind(row[0]) != "number")


def is_prose(cell: str) -> bool:
    """Whether a cell alone in its row reads as a remark, rather than as a row's first value."""
    return bool(re.search(PROSE, cell)) and _kind(cell) in {"word", "address"}


# Warns of rows that add up the others. They are kept, since only the user knows for sure.


def total_warnings(connection: DuckDBPyConnection, table: str) -> list[str]:
    described = connection.table(table)
    kinds = dict(zip(described.columns, (kind.id for kind in described.types), strict=True))
    amounts = [name for name, kind in kinds.items() if kind in {"bigint", "decimal", "double"}]
    labels = [name for name, kind in kinds.items() if kind == "varchar"]
    if not amounts:
        return []
    ((count,),) = connection.execute(f"SELECT count(*) FROM {table}").fetchall()

    def last_rows(wanted: int) -> str:
        start = max(0, count - wanted)
        is_shadowed = "rowid" in map(str.lower, kinds)  # OFFSET is the slower way.
        return f"(FROM {table} {'OFFSET' if is_shadowed else 'WHERE rowid >='} {start})"

    for name in labels[:_COLUMNS_SEARCHED]:
        is_label = f"regexp_full_match({quoted(name)}, {literal(_LABEL)})"
        select = f"SELECT {quoted(name)} FROM {last_rows(_LAST_ROWS)} WHERE {is_label}"
        if matches := connection.execute(select).fetchall():
            return [_about_labels(name, [label for (label,) in matches])]
    if count > 2:
        # The rest comes as text, since Python cannot take every type.
        shown = (quoted(n) if n in amounts else f"{quoted(n)}::VARCHAR" for n in kinds)
        select = f"SELECT {', '.join(shown)} FROM {last_rows(1)}"
        (last,) = connection.execute(select).fetchall()
        cells = dict(zip(kinds, last, strict=True))
        for name in amounts[-_COLUMNS_SEARCHED:] if None in last else ():
            ((total,),) = connection.execute(f"SELECT sum({quoted(name)}) FROM {table}").fetchall()
            if cells[name] and total == 2 * cells[name]:
                return [
                    f"The last row looks like a total: its {name} is the sum of all above. It is "
                    "kept, so leave it out with WHERE, or sums will count it twice."
                ]
    return []


def _about_labels(column: str, labels: list[str]) -> str:
    """All of them, or a filter built on the note would leave the subtotals in."""
    distinct = list(dict.fromkeys(labels))
    shown = ", ".join(map(excerpt, distinct[:_LABELS_SHOWN]))
    if more := len(distinct[_LABELS_SHOWN:]):
        shown += f" and {more:,} more: list them first"
    if len(labels) == 1:
        return (
            f"A row looks like a total ({column} is {shown}). It is kept, so leave it out with "
            "WHERE, or sums will count it twice."
        )
    return (
        f"{len(labels):,} rows look like a total ({column} is {shown}). They are kept, so leave "
        "them all out with WHERE, or sums will be too high."
    )


# Turns rows as people lay them out into a table, and says what that left out or filled in.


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
        self.layout = find(head)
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
                if is_heading and is_wordy(row) and not is_wordy(previous):
                    self._count("heading", number)
                gap = 0
            previous = row
            if is_lone and len(held) < _FOOTNOTE_ROWS and is_prose(max(row)):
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
                if named > 2 and is_prose(row[0]):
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
        if is_remark := bool(re.match(REMARK, max(lone))):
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


def load_rows(loading: Loading, rows: Iterable[Row], decimal_mark: DecimalMark) -> Part:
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
    part = create_typed(
        loading, read_csv(loading, ",", len(columns), options), columns, decimal_mark
    )
    part.notes = [*total_warnings(loading.connection, part.table), *tidied.notes, *part.notes]
    return part


def read_csv(loading: Loading, separator: str, width: int, options: str) -> str:
    """SQL that reads the spool below its first row as text, guessing nothing."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(width))
    return f"""read_csv({literal(loading.spool)}, auto_detect = false, header = true,
        delim = {literal(separator)}, quote = '"', escape = '"', columns = {{{columns}}},
        hive_partitioning = false, {options})"""
