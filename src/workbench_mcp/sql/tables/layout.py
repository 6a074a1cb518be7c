"""Finds the tables in rows as people lay them out: with titles, headers, gaps and footnotes."""

import csv
import re
import unicodedata
from bisect import bisect
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise, zip_longest

from workbench_mcp.sql.engine import distinct_names, literal
from workbench_mcp.sql.options import column_letters
from workbench_mcp.sql.tables import totals
from workbench_mcp.sql.tables.cells import Verdict, format_of, is_date, is_number
from workbench_mcp.sql.tables.columns import SAMPLE_ROWS, TextColumn, TextTable, is_missing
from workbench_mcp.sql.tables.loading import (
    COLUMN_LIMIT,
    LINE_LIMIT,
    Doubt,
    Loading,
    Note,
    Part,
    Unreadable,
    excerpt,
)

Row = list[str]
Line = tuple[int, Row]
"""A row that is not empty, after its number in the file."""

_PAGE = r"(?:page|seite) [0-9]+(?: ?(?:of|von|/) ?[0-9]+)?"
_FOOTER = (
    rf"(?i)^[-*( ]*(?:```|{_PAGE}$|[0-9]+ (?:rows?|records?)\b|©|end of (?:report|file|statement)"
    r"|(?:report )?(?:generated|exported|printed) (?:by|on|at|from)\b)"
)
REMARK = (
    rf"{_FOOTER}|^(?:[*†‡]+ ?\S+ \S|#+ |https?://|(?:\S+ ){{0,2}}\S+: \S|(?:\S+ ){{4,}}\S+[.!]$)"
)
"""A cell that is no record if it stands alone, below a gap. RE2 reads it too."""

_FOOTNOTE = re.compile("(?i)(?:notes?|sources?|quelle|hinweis): .{60}")
_MARKER = re.compile(
    r"(?i)[*†‡]+|[(\[]?[0-9a-z][)\]]|[0-9]|.*:|(?:(?:foot)?notes?|sources?|quelle|hinweis)(?::.*)?"
    r"|(?:prepared|checked|approved|signed|updated|printed|created)(?: \w+)?"
)
_NO_VALUES = {"word", "blank"}
_ROWS_ABOVE = 60
_CELLS_JUDGED = 60
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+|https?://\S+|[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}")
_YEAR = re.compile("(19|20)[0-9][0-9]")
# Headings. Whole names only, or Carole would be a role and Mexico City a city.
_NEVER_A_VALUE = re.compile(
    r"(?i)(?:(?:\w+[ _.-]){1,2}|first|last|sur|user|file|nick|vor|nach)?(?:name|id)s?"
    r"|(?:\w+[ _.-])?(?:type|status|category|description|title|e-?mail|address)(?:e?s)?"
    r"|(?:city|country|region|department|dept|role|language|colou?r|location|comment|sku|nom"
    r"|nombre|stadt|(?:col|column|field) ?[0-9]*)s?"
)
# Further right, these may tell what each record is, as in "Ann,Customer".
_A_THING = re.compile(
    r"(?i)(?:team|item|product|customer|company|owner|person|employee|user|author|word|term"
    r"|question|task|state|tag|student|course|subject|vendor|supplier|client|project|manager|artist"
    r"|album|genre|brand|model|player|member|contact|account|keyword)s?"
)
_MAY_BE_A_VALUE = re.compile(
    r"(?i)(?:\w+[ _.-])?(?:code|label|key|value|text|note|date|number|group|answer|source|target"
    r"|first|last|ort|land)s?"
)
_PLACEHOLDER = re.compile(r"(?i)[(\[]?(?:tb[acd]|unknown|pending|open|none|n/a|x+|\?+)[)\]]?")
_UNITS = re.compile(r"[(\[][^0-9]{1,12}[)\]]|EUR|USD|GBP|CHF|[$€£%]|")
# Exports write ="007" to stop Excel from taking a code for a number.
_WRAPPED = re.compile('="(.*)"|([\uff0c-\uff19]+)')
_MAY_BE_WRAPPED = re.compile('="|[\uff10-\uff19\ufeff]')
_MAY_BE_TOTAL = re.compile(totals.LABEL).fullmatch


def tidied(row: Row) -> Row:
    if _MAY_BE_WRAPPED.search("".join(row)):
        found = [(cell, _WRAPPED.fullmatch(cell.strip())) for cell in row]
        row = [
            m[1] or unicodedata.normalize("NFKC", m[2] or "") if m else c.lstrip("\ufeff")
            for c, m in found
        ]
    return list(map(str.strip, row))


def extent(row: Row) -> int:
    """The length without the blank cells at its end."""
    end = len(row)
    while end and not row[end - 1]:
        end -= 1
    return end


def kind_of(cell: str) -> str:
    if not cell or is_missing(cell):
        return "blank"
    if _ADDRESS.fullmatch(cell):
        return "address"
    return "number" if is_number(cell) or cell.isdigit() else "date" if is_date(cell) else "word"


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _is_wordy(row: Row) -> bool:
    """Whether it could be a header. Years are names, too."""
    return all(kind_of(c) in _NO_VALUES or _YEAR.fullmatch(c) for c in row[:_CELLS_JUDGED])


def _kinds(rows: Sequence[Row]) -> list[str]:
    """Of each column: the kind of over half of its values, or else "word"."""
    kinds = []
    for column in islice(zip_longest(*rows, fillvalue=""), _CELLS_JUDGED):
        counts = Counter(kind for cell in column if (kind := kind_of(cell)) != "blank")
        kind, count = counts.most_common(1)[0] if counts else ("blank", 1)
        kinds.append(kind if count * 2 > counts.total() else "word")
    return kinds


def _heads_values(row: Row, below: Sequence[Row]) -> bool:
    """Whether it has words above numbers or dates, and none that comes again in its column."""
    names = (c for c, kind in zip(row, _kinds(below), strict=False) if kind not in _NO_VALUES)
    has_values = any(
        kind_of(name) != "blank" and not _PLACEHOLDER.fullmatch(name) for name in names
    )
    return has_values and _is_wordy(row) and not _recurring(row, below)


def _recurring(row: Row, below: Sequence[Row]) -> set[str]:
    others = (other for other in below if other != row)
    return {
        a
        for other in others
        for a, b in zip(row, other, strict=False)
        if (a == b or _is_next_code(a, b)) and kind_of(a) == "word"
    }


def _is_next_code(one: str, other: str) -> bool:
    """As INV-001 and INV-002."""
    return len(one) == len(other) and re.sub("[0-9]", "0", one) == re.sub("[0-9]", "0", other)


# Finds the header among the first rows.


@dataclass
class Header:
    row: Row
    """Empty if there is none."""
    used: int
    """How many lines lie above the first record."""
    names: Row = field(default_factory=list)
    above: Sequence[Row] = ()
    doubt: Doubt | None = None


def find_header(head: Sequence[Line], number: int | None, is_sheet: bool = False) -> Header:
    """`number` is that of its row, if the caller or the file has said so."""
    rows = [row for _, row in head]
    if number is not None:
        if number and head[0][0] != number:
            raise Unreadable(
                f"row {number} is empty or out of range, so it cannot be the header",
                "Check header_row.",
            )
        return Header(rows[0], 1, rows[0]) if number else Header([], 0)
    start = 0
    for index in range(1, min(len(rows), _ROWS_ABOVE)):
        if _outranks(rows, index, start, is_apart=head[index][0] > head[index - 1][0] + 1):
            if _is_table(rows[start:index], _filled(rows[index]), is_sheet):
                break
            start = index
    row, below = rows[start], rows[start + 1 :]
    # A survey's questions and keys, or units in brackets, cannot be a record.
    skipped = next((n for n, r in enumerate(below[:2], 1) if r[0].startswith('{"ImportId"')), 0)
    if below[1:] and all(map(_UNITS.fullmatch, below[0])) and _heads_values(below[0], below[1:6]):
        skipped = 1
    line, is_close = head[start][0], bool(start) and head[start][0] == head[start - 1][0] + 1
    doubt = Doubt(
        f"The row {excerpt(', '.join(row))} may be the header or a record",
        f'Set "header_row" to {line} if it names the columns, or to 0 if it is data.',
    )
    if (is_header := _is_header(row, below[skipped:])) is not True:
        if is_close and not _is_caption(rows[start - 1]):
            cause = f"The row {excerpt(', '.join(rows[start - 1]))} may be a title or a record"
            remedy = f'Set "header_row" to 0 if it is data, or else "range" to "A{line}:XFD".'
            return Header([], start, above=rows[:start], doubt=Doubt(cause, remedy))
        return Header([], start, above=rows[:start], doubt=doubt if is_header is None else None)
    header = Header(row, start + 1, row, rows[:start])
    if _is_like_records(row, below[skipped:]):
        header.doubt = replace(doubt, names=row)
    if is_close and _groups(rows[start - 1], row):
        header.names, header.above = _joined(rows[start - 1], row), rows[: start - 1]
    header.used, header.above = header.used + skipped, [*header.above, *below[:skipped]]
    return header


def _outranks(rows: Sequence[Row], index: int, start: int, is_apart: bool) -> bool:
    """Whether the table starts at `index` rather than at `start`."""
    row, below, last = rows[index], rows[index + 1 : index + 6], rows[index - 1]
    filled = _filled(row)
    most = max(1 if _is_caption(other) else _filled(other) for other in rows[start:index])
    if _is_caption(row) or (filled <= most and not is_apart and not _groups(last, row)):
        return False
    if _heads_values(row, below):
        return filled >= most
    if filled <= most or (
        extent(last) == extent(row) and not is_apart and _filled(last) * 2 >= filled
    ):
        return False  # As below a header with an unnamed column, or one that begins with #.
    if sum(_filled(other) > most for other in below) * 2 < len(below) + (
        most > 1 or (index > start + 1 and not is_apart and not _is_wordy(row))
    ):
        return False
    return (
        most == 1
        or (_is_wordy(row) and filled >= 2 * most)
        or (is_apart and extent(row) > max(map(extent, rows[start:index])))
    )


def _is_caption(row: Row) -> bool:
    """A comment, which may well hold separators, or a label with its value."""
    first, second, *_ = *filter(None, row), ""
    return first.startswith(("# ", "##")) or (first.endswith(":") and not second.endswith(":"))


def _is_table(rows: Sequence[Row], next_width: int, is_sheet: bool) -> bool:
    """Or is it a preamble, such as a bank's: a few pairs, or one row of facts?"""
    width = _filled(rows[0])
    records = [row for row in rows[1:] if _filled(row) > (width > 1) and not _is_caption(row)]
    is_plain = width > 2 or (is_sheet and _is_wordy(rows[0]) and "number" in _kinds(records))
    if len(records) < (1 if width >= next_width else 2 if is_plain else 3):
        return False
    return (width > 2 and len(records) > 1) or (
        width >= min(2, next_width) and not set(_kinds(records)) <= _NO_VALUES
    )


def _is_header(row: Row, below: Sequence[Row]) -> bool | None:
    """None if the file leaves it open."""
    kinds = _kinds(below[:20]) or list(map(kind_of, row))
    pairs = [(cell, kind_of(cell), kind) for cell, kind in zip(row, kinds, strict=False)]
    alike = [cell for cell, own, kind in pairs if own == kind and own not in _NO_VALUES]
    is_unlike = any(
        own != kind and "blank" not in {own, kind} and not _PLACEHOLDER.fullmatch(cell)
        for cell, own, kind in pairs
    )
    years = (sum(map(bool, map(_YEAR.fullmatch, other))) for other in below[:5])
    if all(map(_YEAR.fullmatch, alike)) and not 0 < len(alike) <= min(years, default=0):
        is_named = _has_headings(row, below)
        is_yearly = bool(alike) and (len(alike) > 1 or not row[0] or row[0].islower())
        if is_unlike or is_yearly or is_named:
            return True
        if len(recurring := _recurring(row, below)) > 1:
            return False
        # Words above words tell nothing, and the columns that could tell have no name.
        has_values = any(kind not in _NO_VALUES for _, _, kind in pairs[1:])
        return None if has_values or (recurring and _filled(row) > 1) else True
    # Months, weeks or questions, numbered in order beside a column of labels.
    if len(alike) > 1 and alike == [str(n + 1) for n in range(len(alike))] and row[0] != "1":
        return len(alike) > 3 or None
    return None if is_unlike else False


def _has_headings(row: Row, below: Sequence[Row]) -> bool:
    """Whether it has usual headings, unless its column is itself a list of such words."""

    def is_heading(cell: str) -> bool:
        return any(kind.fullmatch(cell) for kind in (_NEVER_A_VALUE, _A_THING, _MAY_BE_A_VALUE))

    cells, others = row[:_CELLS_JUDGED], [other for other in below[:20] if other != row]
    found = [
        cell
        for n, cell in enumerate(cells)
        if is_heading(cell)
        and sum(is_heading(c) for other in others for c in other[n : n + 1]) * 2
        < len(others or [0])
    ]
    is_first = row[0] in found and bool(_A_THING.fullmatch(row[0]))
    return is_first or len(found) > 1 or any(map(_NEVER_A_VALUE.fullmatch, found))


def _is_like_records(row: Row, below: Sequence[Row]) -> bool:
    """As in a list of words, where no cell is a usual heading or is spelt unlike its column."""

    def style(cell: str) -> tuple[bool, ...]:
        has_digit = any(map(str.isdigit, cell))
        # Capitals are no sign: records such as IBM and USA have them too.
        return cell[0].islower(), has_digit, "_" in cell, cell.count(" ") > 3

    if not set(_kinds(below)) <= _NO_VALUES or _has_headings(row, below):
        return False
    if all(re.fullmatch(r"(?:# )?[a-z](?:_[0-9]+)?", cell) for cell in row):  # As x and y.
        return False
    columns = zip(row[:_CELLS_JUDGED], zip_longest(*below), strict=False)
    # One odd spelling, such as eBay or IBM, is no proof.
    unlike = [
        c for c, own in columns if c and any(own) and style(c) not in map(style, filter(None, own))
    ]
    return len(unlike) < 2 and not any("_" in c or _MAY_BE_A_VALUE.fullmatch(c) for c in unlike)


def _groups(above: Row, header: Row) -> bool:
    """As Q1 and Q2 stand above Plan, Actual, Plan, Actual."""
    names = list(filter(None, header))
    is_lacking = len(set(names)) < len(names) or any(
        a and not b for a, b in zip(above, header, strict=False)
    )
    joined = list(filter(None, _joined(above, header)))
    is_sparse = len(set(above) - {""}) < len(joined) == len(set(joined))
    return is_lacking and is_sparse and _filled(above) > 1 and not _is_caption(above)


def _joined(above: Row, header: Row) -> Row:
    names, group, uses = [], "", Counter(header)
    for name, over in zip_longest(header, above[: len(header)], fillvalue=""):
        group = over or group
        names.append(
            f"{group} {name}".strip() if name and uses[name] > 1 and name != group else name or over
        )
    return names


# Takes the records below a header, up to the next table.


@dataclass
class Grid:
    """Rows to be made tables, and what their file says about them."""

    lines: Iterable[Line]
    marks: str | None
    """See `TextTable.marks`."""
    header_row: int | None = None
    is_one_table: bool = False
    is_sheet: bool = False
    frozen: int = 0
    edges: tuple[int, int] = (0, COLUMN_LIMIT - 1)
    """Its first and last column in the file."""
    totals: Set[int] = frozenset()
    codes: dict[int, set[int]] = field(default_factory=dict)
    """By row number, the cells whose format makes them codes."""
    repeats: dict[int, set[int]] = field(default_factory=dict)
    """By row number, the cells that only repeat a merged one."""


def _title(row: Row) -> str:
    return re.sub(f"(?i){_PAGE}", "", "".join(row))


class _Records:
    def __init__(
        self, grid: Grid, header: Header, ahead: deque[Line], rest: Iterator[Line]
    ) -> None:
        self._grid, self._header, self._ahead, self._rest = grid, header, ahead, rest
        self._kinds = _kinds([row for _, row in islice(ahead, 10)])
        self._titles = set(map(_title, header.above))
        self.width = extent(header.names)
        self.remarks: list[str] = []
        self.totals: list[str] = []
        self.long: list[Line] = []
        self.repeats: dict[int, list[int]] = {}
        self.codes: set[int] = set()
        self.last: deque[Line] = deque(maxlen=_ROWS_ABOVE)

    def __iter__(self) -> Iterator[Row]:
        grid, ahead, title = self._grid, self._ahead, self._header.row[: extent(self._header.row)]
        last, count, is_apart, remark = ahead[0][0] if ahead else 0, 0, False, -1
        while line := ahead.popleft() if ahead else next(self._rest, None):
            number, row = line
            is_apart, last = (is_apart or number > last + 1) and not grid.is_one_table, number
            if is_apart and count and self._starts_table(line):
                ahead.appendleft(line)
                return
            if number in grid.totals:
                self.totals.append(next((c for c in row if kind_of(c) == "word"), f"row {number}"))
            elif (is_apart or not any(row[1:])) and self._is_remark(
                row, is_apart or number == remark + 1
            ):
                remark = number if _FOOTNOTE.match(row[0]) or number == remark + 1 else -1
                self.remarks.append(" ".join(filter(None, row)))
            elif len(title) < 2 or row[0] != title[0] or row[: extent(row)] != title:
                if len(row) > len(title) and (end := extent(row)) > len(title):
                    self.width = max(self.width, end)
                    self.long += [line] if title and len(self.long) < SAMPLE_ROWS else []
                for index in grid.repeats.get(number, ()):
                    self.repeats.setdefault(index, []).append(count)
                if number in grid.codes:
                    self.codes |= grid.codes[number]
                self.last.append(line)
                count, is_apart = count + 1, False
                yield row if len(row) <= self.width else row[: self.width]

    def _is_remark(self, row: Row, is_apart: bool) -> bool:
        index, cell = next((index, cell) for index, cell in enumerate(row) if cell)
        if index >= extent(self._header.names) > 0 and self._grid.is_sheet:
            return True  # It is beside the table.
        if _MAY_BE_TOTAL(cell) or self.width < 2:
            return cell == "```"
        is_misplaced = kind_of(cell) == "word" and self._kinds[index : index + 1] in (
            ["number"],
            ["date"],
        )
        if _filled(row) > 1:
            return _is_caption(row) and _filled(row) == 2 < self.width
        self._ahead.extend(islice(self._rest, not self._ahead))
        if self._titles and self._ahead and self._ahead[0][1] == self._header.row:
            return True  # The title of an export that was joined on.
        is_comment = len(row) == 1 and bool(re.match(r"#+ \D", cell))
        is_footnote = "number" in self._kinds and bool(_FOOTNOTE.match(cell))
        is_set_off = is_apart or is_comment or is_footnote
        signs = is_misplaced + bool(re.match(REMARK, cell)) + is_set_off
        return signs > 1 or bool(re.match(_FOOTER, cell)) or _title(row) in self._titles

    def _starts_table(self, line: Line) -> bool:
        if not _is_wordy(line[1]) and _filled(line[1]) > 1:
            return False
        self._ahead.extend(islice(self._rest, max(0, 10 - len(self._ahead))))
        rows = [line[1], *(row for _, row in islice(self._ahead, 10))]
        start = next((n for n, row in enumerate(rows[:4]) if _filled(row) > 1), 0)
        row, below, title = rows[start], rows[start + 1 : start + 6], self._header.row
        if row[: extent(row)] == title[: extent(title)]:  # A new page, unless it has a new title.
            titles = {_title(other) for other in rows[:start] if not re.match(REMARK, other[0])}
            return bool(titles - self._titles) and (self._grid.is_sheet or bool(self._titles))
        if _filled(row) < 2 or _is_caption(row) or any(map(_MAY_BE_TOTAL, row[:1])):
            return False
        has_values = not set(self._kinds) <= _NO_VALUES
        is_other_shape = extent(row) != self.width and all(extent(r) == extent(row) for r in below)
        is_full = _filled(row) >= max(map(_filled, below), default=0) - 1
        return (
            bool(below)
            and is_full
            and (
                _heads_values(row, below)
                or (_is_wordy(row) and is_other_shape and (has_values or self._grid.is_sheet))
            )
        )


def footnotes(last: Iterable[Line], first: Sequence[Row]) -> list[Line]:
    """Those of a table's `last` rows that may be remarks, though they are laid out in its cells."""
    lines = [
        (number, row)
        for number, row in last
        if not (any(map(_MAY_BE_TOTAL, row)) and re.search("[0-9]", "".join(row)))
    ]
    kinds, records = _kinds(first), first[: max(1, len(first) // 2)]
    valued = [n for n, kind in enumerate(kinds) if kind in {"number", "date"}]
    longest = max((cell.count(" ") for record in records for cell in record), default=0)
    count, is_suspect, is_worded = 0, False, False
    for (number, row), (above, _) in pairwise(reversed(lines)):
        own, filled = [kind_of(cell) for cell in (row + [""] * len(kinds))], _filled(row)
        is_sparse = filled * 2 <= len(kinds) + 1 and filled < len(kinds)
        is_marked = filled > 1 and bool(_MARKER.fullmatch(row[0]))
        has_values = any(own[n] not in _NO_VALUES for n in valued if n or not is_marked)
        is_undated = kinds[0] == "date" and own[0] == "word" and filled < len(kinds)
        if not is_undated and (has_values or not (is_sparse or (is_marked and valued))):
            break
        count += 1
        is_worded = bool(valued and re.match(REMARK, row[0]))
        is_suspect |= (
            (is_marked and not row[0].isdigit())
            or (not row[0] and all(record[0] for record in records))
            or any(own[n] == "word" and not _PLACEHOLDER.fullmatch(row[n]) for n in valued)
            or (filled > 1 and bool(valued) and number > above + 1)
            or (filled > 1 and any(cell.count(" ") > 3 + 2 * longest for cell in row))
        )
    is_suspect |= is_worded and not any(re.match(REMARK, record[0]) for record in records)
    return lines[-count:] if is_suspect else []


def load_grid(loading: Loading, grid: Grid) -> list[Part]:
    rest = (line for line in grid.lines if line[0] >= (grid.header_row or 0))
    ahead = deque(islice(rest, SAMPLE_ROWS))
    parts: list[Part] = []
    while ahead and not (parts and grid.header_row is not None):
        header = find_header(list(ahead), grid.header_row, grid.is_sheet)
        if header.row and ahead[header.used - 1][0] == grid.frozen:
            header.doubt = None  # Nobody keeps a record in view.
        first = next(
            number for number, row in ahead if row not in header.above or row is ahead[-1][1]
        )
        for _ in range(header.used):
            ahead.popleft()
        records = _Records(grid, header, ahead, rest)
        parts.append(_load_table(loading, grid, header, records, first))
        ahead.extend(islice(rest, SAMPLE_ROWS))
    if ahead:
        parts[0].notes.append(Note(f"Another table starts at row {ahead[0][0]}, and is left out."))
    return parts


def _load_table(
    loading: Loading, grid: Grid, header: Header, records: _Records, first: int
) -> Part:
    rows = iter(records)
    sample = list(islice(rows, SAMPLE_ROWS))
    with open(loading.spool, "w", encoding="utf-8", newline="") as file:
        # The first line spares DuckDB an empty file, and a first value that looks like a BOM.
        csv.writer(file).writerows(chain([["header"]], sample, rows))
    options = f"""header = true, new_line = '\\r\\n', null_padding = true, parallel = false,
        max_line_size = {LINE_LIMIT}, buffer_size = {LINE_LIMIT}"""
    table = text_table(loading, header.names, records.width, grid.marks, ",", options)
    table.see(sample[: max(20_000 // len(table.columns), 10)])
    may_hold_totals = len(sample) == SAMPLE_ROWS or any(
        not row[0] or any(map(_MAY_BE_TOTAL, row)) for row in sample
    )
    for index in records.codes:
        table.columns[index].fixed = Verdict(is_final=True)
    part, dropped = create_part(
        table, header, may_hold_totals, records.last[-1][1] if records.last else [], records.totals
    )
    for index, ids in records.repeats.items():
        kept = [id - bisect(dropped, id) for id in ids if id not in dropped]
        part.repeats[table.columns[index].name] = kept
    if remarks := [excerpt(remark) for remark in records.remarks if remark != "```"]:
        part.notes.append(Note("Remarks are left out", remarks))
    if not grid.is_one_table and (last := footnotes(records.last, sample[:20])):
        left, right = map(column_letters, grid.edges)
        cells, (number, row) = f"{left}{first}:{right}", last[0]
        cause = (
            f"The rows from {number} on, as {excerpt(' '.join(filter(None, row)))}, may be remarks"
        )
        remedy = f'Set "range" to "{cells}{number - 1}" if so, or to "{cells}" if they are records.'
        filled = {n for _, row in last for n, cell in enumerate(row) if cell}
        blank = {c.name.lower() for n, c in enumerate(table.columns) if n not in filled}
        part.doubts.append(Doubt(cause, remedy, blank=blank))
    if records.long and not (grid.is_sheet or loading.options.range):
        _judge_long_rows(part, header.row, records.long, sample)
    return part


def _judge_long_rows(part: Part, header: Row, long: list[Line], sample: list[Row]) -> None:
    """A separator that was not quoted shifts the values after it. So do R's row names."""
    width = extent(header)
    is_all = len(long) == len(sample) and len(header) == width
    last = _kinds([row for row in sample if extent(row) <= width][:20])[width - 1 : width]
    for number, row in long:
        if is_all or (last != ["word"] and [kind_of(row[extent(row) - 1])] == last):
            cause = f"Row {number} has more cells than the header, so values may be misplaced"
            remedy = (
                f'Set "header_row": 0 and "range": "A{long[0][0] if is_all else 2}:XFD" to number '
                'the columns, or only a "range" to trust the header.'
            )
            part.doubts.append(Doubt(cause, remedy, "*" * is_all))
            return
    part.notes.append(Note("Cells past the header are in numbered columns", [f"row {long[0][0]}"]))


def text_table(
    loading: Loading,
    headings: Row,
    width: int,
    marks: str | None,
    separator: str,
    options: str,
    where: str = "true",
) -> TextTable:
    """The spool, with nothing guessed."""
    if width > COLUMN_LIMIT:
        raise Unreadable(f"it has {width:,} columns; the limit is {COLUMN_LIMIT:,}")
    given = (headings + [""] * width)[: max(width, 1)]
    names = distinct_names(
        [name.replace("\0", "") or f"column_{n}" for n, name in enumerate(given, 1)], fold=True
    )
    columns = [TextColumn(name, f"c{n}", is_unnamed=not given[n]) for n, name in enumerate(names)]
    cells = [column.cell for column in columns]
    rows = f"""(FROM read_csv({literal(loading.spool)}, auto_detect = false,
        delim = {literal(separator)}, quote = '"', escape = '"', hive_partitioning = false,
        columns = {dict.fromkeys(cells, "VARCHAR")}, {options}) WHERE {where})"""
    if nulls := ", ".join(map(literal, loading.options.nulls or ())):
        rows = f"(SELECT if(COLUMNS(*) IN ({nulls}), NULL, COLUMNS(*)) AS '\\0' FROM {rows})"
    return TextTable(loading, rows, columns, marks)


def create_part(
    table: TextTable, header: Header, may_hold_totals: bool, last: Row, declared: Sequence[str] = ()
) -> tuple[Part, list[int]]:
    """Also returns the row ids that were left out as totals."""
    is_sought = not table.loading.options.keep_totals
    labels, doubts = totals.leave_out(table) if is_sought and may_hold_totals else ({}, [])
    part = table.create()
    unread = [d for d in part.doubts if d.strays and not any(map(_MAY_BE_TOTAL, d.strays))]
    if doubts and unread:  # To keep that row, or to read its label as NULL, would count it twice.
        doubts = [replace(unread[0], cause=f"{doubts[0].cause}. {unread[0].cause}", column="")]
        part.doubts = [
            replace(doubts[0], column=d.column) if d.strays and d not in unread else d
            for d in part.doubts
        ]
    elif is_sought and not (doubts or labels or declared or any(map(format_of, last))):
        doubts = totals.unknown_label(table.loading, part.table, last)
    part.doubts += filter(None, [*doubts, header.doubt])
    if found := [excerpt(label) for label in (*declared, *labels.values())]:
        part.notes.append(Note("Totals and balances are left out (keep_totals keeps them)", found))
    if above := [excerpt(" ".join(filter(None, row))) for row in header.above]:
        are_titles = all(_filled(row) == 1 or _is_caption(row) for row in header.above)
        part.notes.append(Note("Left out above the first record", above, only_in_schema=are_titles))
    if not header.row and table.loading.options.header_row is None:
        part.notes.append(
            Note("The first row is data, so the columns are numbered.", only_in_schema=True)
        )
    return part, sorted(labels)
