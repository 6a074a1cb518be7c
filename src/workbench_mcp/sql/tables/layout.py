"""Finds the header among the first rows of a sheet or text file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest

from workbench_mcp.sql.tables.columns import is_missing
from workbench_mcp.sql.tables.dates import is_date
from workbench_mcp.sql.tables.loading import Unreadable, excerpt
from workbench_mcp.sql.tables.numbers import is_number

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
