"""Puts the scattered pieces of text on a page into lines.

Columns of prose are read one after the other. Anything else that stands side by side, such as a
table or a form, stays so, and is padded to keep each value under its heading.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import groupby, pairwise
from math import inf
from operator import attrgetter, itemgetter
from typing import NamedTuple

from workbench_mcp.documents import marks

CELL_GAP = 0.8
"""In ems. No space between words is this wide, except in badly justified lines."""
RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdcf\ufdf0-\ufefc]")

_WORD_GAP = 0.12
_LONGEST_SCRIPT = 16
_WIDEST_LINE = 1_000
_LEADER = re.compile(r" ?\.(?: ?\.){5,}")
_LETTER = re.compile(r"[^\W\d]")
_GUTTERS_TRIED = 6
_LEFT, _BASELINE = attrgetter("left"), attrgetter("baseline")
_FIRST = itemgetter(0)


@dataclass(slots=True)
class Piece:
    """Text on one baseline with no wide gap in it. Lengths are in points, from the top left."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    order: int
    """Rises in the order of drawing."""
    follows_space: bool = False

    @property
    def is_prose(self) -> bool:
        words = self.text.split()
        if len(words) < 3:  # Chinese, Japanese and Thai have no spaces.
            return self.right - self.left > 10 * self.size and self.text[-1] > "\u0e00"
        return 2 * sum(map(str.isalpha, map(_FIRST, words))) > len(words)


Row = list[Piece]


class Border(NamedTuple):
    """An upright line, as between the cells of a table."""

    x: float
    top: float
    bottom: float


def lines_of(pieces: list[Piece], figures: list[Piece], borders: list[Border]) -> list[str]:
    """`pieces` come in the order of drawing. Each of `figures` gets a line of its own."""
    pieces = _joined(pieces)
    for order, piece in enumerate(pieces):
        piece.order = order
    sections = list(_sections(_rows(pieces), 0)) or [[]]
    for figure in figures:
        rows = min(sections, key=lambda rows: _distance(figure, rows))
        rows.insert(sum(row[0].baseline < figure.baseline for row in rows), [figure])
    for rows in sections:
        if table := [row for row in rows if len(row) > 1]:
            _align_figures(table)
            _align_in_borders(table, borders)
    return [line for rows in sections for line in _padded(rows)]


def with_fraction(pieces: list[Piece], left: float, right: float, level: float) -> list[Piece]:
    """Makes one piece of what stands above and below a bar, if the bar just fits it."""
    within = [each for each in pieces if left - 1 < each.left and each.right < right + 1]
    above = [each for each in within if 0 < level - each.baseline < 0.9 * each.size]
    depth = 1.4 * max((each.size for each in above), default=0)
    below = [each for each in within if 0 < each.baseline - level < depth]
    if not (above and below):
        return pieces
    parts = above + below
    size, order = max(each.size for each in parts), min(each.order for each in parts)
    if right - left - max(each.right for each in parts) + min(map(_LEFT, parts)) > 0.6 * size:
        return pieces
    top, bottom = (" ".join(each.text for each in _joined(side)) for side in (above, below))
    whole = Piece(rf"$\frac{{{top}}}{{{bottom}}}$", left, right, level + 0.3 * size, size, order)
    taken = set(map(id, parts))
    rest = [each for each in pieces if id(each) not in taken]
    on_line = [each for each in rest if 0.1 < (each.baseline - level) / each.size < 0.5]
    beside = min(on_line, key=lambda each: abs(each.left - left), default=whole)
    whole.baseline, whole.size = beside.baseline, beside.size
    rest.insert(next(at for at, each in enumerate(pieces) if id(each) in taken), whole)
    return rest


def _distance(figure: Piece, rows: list[Row]) -> float:
    gaps = (abs(row[0].baseline - figure.baseline) + abs(row[0].left - figure.left) for row in rows)
    return min(gaps, default=0)


# Pieces into rows.


def _rows(pieces: list[Piece]) -> list[Row]:
    rows: list[Row] = []
    anchor = None
    for piece in sorted(pieces, key=_BASELINE):
        if anchor and piece.baseline - anchor.baseline < 0.6 * min(piece.size, anchor.size):
            rows[-1].append(piece)
            anchor = piece if piece.size > 1.1 * anchor.size else anchor
        else:
            rows.append([anchor := piece])
    return [_joined(sorted(row, key=_LEFT)) if len(row) > 1 else row for row in rows]


def _joined(pieces: list[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for piece in pieces:
        if not joined or not _join(joined[-1], piece):
            joined.append(piece)
    return joined


def _join(first: Piece, second: Piece) -> bool:
    """Extends `first` if `second` carries on from it, level or as a superscript or subscript."""
    em = max(first.size, second.size)
    gap, rise = second.left - first.right, first.baseline - second.baseline
    if abs(rise) > 0.7 * em or gap > CELL_GAP * em:
        return False
    goes_left = bool(RIGHT_TO_LEFT.search(first.text) or RIGHT_TO_LEFT.search(second.text))
    if goes_left:
        gap = max(gap, first.left - second.right)
    if not -0.7 * em < gap < CELL_GAP * em:
        return False
    before, after = first.text, second.text
    smaller = first if first.size < 0.9 * second.size else second
    if abs(rise) > (0.06 if smaller.size < 0.9 * em else 0.2) * em:
        if smaller.size < 0.4 * em or len(smaller.text) > _LONGEST_SCRIPT or gap > 0.4 * em:
            return False
        if smaller is first:
            before = marks.wrap(before, marks.RAISED if rise < 0 else marks.LOWERED) or ""
            first.baseline = second.baseline
        else:
            after = marks.wrap(after, marks.RAISED if rise > 0 else marks.LOWERED) or ""
    if goes_left and second.order < first.order:
        before, after = after, before
    is_apart = gap > _WORD_GAP * em or (second.follows_space and not (goes_left or rise))
    first.text = f"{before}{' ' * is_apart}{after}"
    first.left, first.right = min(first.left, second.left), max(first.right, second.right)
    first.size = em
    return True


# Rows into sections, in reading order.


def _sections(rows: list[Row], depth: int) -> Iterator[list[Row]]:
    if not rows:
        return
    found = _columns(rows) if depth < 12 else None
    if not found:
        yield rows
        return
    start, end, gutter = found
    pieces = [piece for row in rows[start:end] for piece in row]
    sides = [[each for each in pieces if (each.left < gutter) == left] for left in (True, False)]
    if sum(bool(RIGHT_TO_LEFT.search(piece.text)) for piece in pieces) > len(pieces) / 2:
        sides.reverse()
    for part in (rows[:start], *map(_rows, sides), rows[end:]):
        yield from _sections(part, depth + 1)


def _columns(rows: list[Row]) -> tuple[int, int, float] | None:
    """A range of rows that is set in columns, and a place in the first gutter."""
    margin = min(row[0].left for row in rows)
    starts = Counter(
        round(piece.left / 4) * 4
        for row in rows
        for piece in row
        if piece.left - margin > 6 * piece.size and piece.is_prose
    )
    for edge, count in sorted(starts.most_common(_GUTTERS_TRIED)):
        if count < 2:
            continue
        gutter = edge - 4
        crossed = [_crosses(row, gutter) for row in rows]
        for is_crossed, band in groupby(range(len(rows)), crossed.__getitem__):
            for start, end in () if is_crossed else _extents(rows, list(band), gutter):
                if _are_columns(rows[start:end], gutter):
                    return start, end, gutter
    return None


def _crosses(row: Row, gutter: float) -> bool:
    if any(piece.left < gutter < piece.right for piece in row):
        return True
    # Two cells of a table that spans the columns.
    return any(
        one.left < gutter <= other.left
        and other.order == one.order + 1
        and not (one.is_prose or other.is_prose)
        for one, other in pairwise(row)
    )


def _extents(rows: list[Row], band: list[int], gutter: float) -> Iterator[tuple[int, int]]:
    """The rows of the second column, and those above and below that still belong to either.

    First with all that are near, and then without the text that comes before and after.
    """
    core = [
        at
        for at in band
        if any(0 <= each.left - gutter < 3 * each.size and each.is_prose for each in rows[at])
    ]
    if len(core) < 2:
        return
    drawn = [piece.order for row in rows[core[0] : core[-1] + 1] for piece in row]
    first, last = min(drawn), max(drawn)

    def belongs(row: Row, neighbour: Row, reach: float) -> bool:
        is_near = abs(row[0].baseline - neighbour[0].baseline) < reach * row[0].size
        return is_near or all(first < piece.order < last for piece in row)

    for reach in (2.2, 0):
        start, end = core[0], core[-1]
        while start > band[0] and belongs(rows[start - 1], rows[start], reach):
            start -= 1
        while end < band[-1] and belongs(rows[end + 1], rows[end], reach):
            end += 1
        yield start, end + 1


def _are_columns(rows: list[Row], gutter: float) -> bool:
    left = [side for row in rows if (side := [each for each in row if each.left < gutter])]
    right = [side for row in rows if (side := [each for each in row if each.left >= gutter])]
    if min(len(left), len(right)) < 2:
        return False
    drawn = sorted((piece.order, piece.left < gutter) for row in rows for piece in row)
    turns = sum(one[1] != other[1] for one, other in pairwise(drawn))
    both_are_prose = _is_prose(left) and _is_prose(right)
    if turns <= max(1, min(len(left), len(right)) // 6):
        baselines = {round(side[0].baseline) for side in left}
        level = sum(round(side[0].baseline) in baselines for side in right)
        is_sidebar = min(len(left), len(right)) >= 4 and level < min(len(left), len(right)) / 3
        return both_are_prose or (is_sidebar and _is_prose(right))
    # Drawn row by row, as a table is. Only prose carries its sentences from line to line.
    is_row_by_row = turns >= 2 * min(len(left), len(right)) - 3
    return both_are_prose and is_row_by_row and _flows(left) and _flows(right)


def _is_prose(sides: list[Row]) -> bool:
    def is_line(side: Row) -> bool:
        has_label = len(side) > 1 and len(side[0].text) <= 4  # A bullet or a clause's number.
        return all(piece.is_prose for piece in side[has_label:])

    return sum(map(is_line, sides)) >= max(2, 0.4 * len(sides))


def _flows(sides: list[Row]) -> bool:
    carried = sum(side[0].text[0].isalpha() and not side[0].text[0].isupper() for side in sides)
    return len(sides) >= 3 and carried >= 0.4 * len(sides)


# Sections into lines.


def _align_figures(rows: list[Row]) -> None:
    """Figures that end in line are one column, however much shorter some are than the rest."""
    columns = defaultdict(list)
    for row in rows:
        for before, piece in pairwise(row):
            if not _LETTER.search(piece.text):
                columns[round(piece.right)].append((piece, before.right))
    for column in columns.values():
        floor = max(edge for _, edge in column)
        left = min((piece.left for piece, _ in column if piece.left > floor), default=inf)
        for piece, _ in column:
            piece.left = min(piece.left, left)


def _align_in_borders(rows: list[Row], borders: list[Border]) -> None:
    """What stands between the same two borders is one column, whichever of them it keeps to."""
    if not borders:
        return
    borders = sorted(borders)
    columns: defaultdict[tuple[int, int], list[tuple[int, Piece]]] = defaultdict(list)
    for index, row in enumerate(rows):
        level = row[0].baseline
        xs = [x for x, top, bottom in borders if top <= level <= bottom]
        for piece in row:
            if 0 < (at := bisect_right(xs, piece.left + 1)) < len(xs):
                columns[round(xs[at - 1]), round(xs[at])].append((index, piece))
    for cells in columns.values():
        if len(dict(cells)) == len(cells):  # Or else they frame several columns.
            left = min(piece.left for _, piece in cells)
            for _, piece in cells:
                piece.left = left


def _padded(rows: list[Row]) -> list[str]:
    """What ends before a piece begins on the page ends before it in the text, in whichever row."""
    for row in rows:
        for piece in row:
            piece.text = marks.merged(marks.resolve(piece.text))
            if ".." in piece.text or ". ." in piece.text:
                piece.text = _LEADER.sub(" ....", piece.text)
    if all(len(row) == 1 for row in rows):
        return [row[0].text for row in rows]
    lines = [""] * len(rows)
    cells = [(piece.left, index, piece) for index, row in enumerate(rows) for piece in row]
    open_cells: list[tuple[float, int]] = []
    column = 0
    for left, index, piece in sorted(cells, key=itemgetter(0)):
        while open_cells and open_cells[0][0] <= left:
            column = min(max(column, heappop(open_cells)[1] + 2), _WIDEST_LINE)
        lines[index] = (lines[index] and f"{lines[index]}  ").ljust(column) + piece.text
        if len(rows[index]) > 1 or not piece.is_prose:
            heappush(open_cells, (piece.right, len(lines[index])))
    return lines
