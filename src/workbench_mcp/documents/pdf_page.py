"""What is drawn on one page of a PDF, and where: its runs of text, and its other objects.

A page has thousands of characters, so this asks PDFium only about the first and last of each
word, in bulk, and looks closely only where one text object gives way to the next.
"""

import ctypes
import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, count, groupby, pairwise, product, repeat
from operator import attrgetter, sub
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

from workbench_mcp.documents import marks, pdf_letters
from workbench_mcp.documents.layout import CELL_GAP, RIGHT_TO_LEFT, Piece

_WORD = re.compile(rf"([^\s\ufffe\x02{pdf_letters.DROPPED}]+[\ufffe\x02]?)")
"""PDFium gives a hyphen at the end of a line as one of those two, with no line break after it."""
_LINE_END = re.compile("[\n\ufffe\x02]")
_UNMAPPED = re.compile("[\x00-\x1f\ud800-\udfff\uffff]")
_LIGATURES = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "\ufffe": "-", "\x02": "-"}
    | {pdf_letters.DROPPED: ""}
)
_STRUCK, _HIDDEN = 1, 2
_THIN = 3.0
_WIDEST_CHARACTER = 1.5
_FORM_DEPTH = 16

_Matrix = tuple[float, float, float, float, float, float]
_IDENTITY: _Matrix = (1, 0, 0, 1, 0, 0)


def _direct(function: Any, result: Any, *arguments: Any) -> Any:
    """Takes plain addresses and keeps the interpreter's lock, which makes it thrice as quick."""
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return ctypes.PYFUNCTYPE(result, *arguments)(address)


_ADDRESS, _INT = ctypes.c_void_p, ctypes.c_int
_loose_box = _direct(pdfium.FPDFText_GetLooseCharBox, _INT, _ADDRESS, _INT, _ADDRESS)
_origin_at = _direct(pdfium.FPDFText_GetCharOrigin, _INT, _ADDRESS, _INT, _ADDRESS, _ADDRESS)
_matrix_at = _direct(pdfium.FPDFText_GetMatrix, _INT, _ADDRESS, _INT, _ADDRESS)
_size_at = _direct(pdfium.FPDFText_GetFontSize, ctypes.c_double, _ADDRESS, _INT)
_font_of = _direct(pdfium.FPDFTextObj_GetFont, _ADDRESS, _ADDRESS)
_code_at = _direct(pdfium.FPDFText_GetUnicode, ctypes.c_uint, _ADDRESS, _INT)
_object_at = _direct(pdfium.FPDFText_GetTextObject, _ADDRESS, _ADDRESS, _INT)
_page_object = _direct(pdfium.FPDFPage_GetObject, _ADDRESS, _ADDRESS, _INT)
_form_object = _direct(pdfium.FPDFFormObj_GetObject, _ADDRESS, _ADDRESS, ctypes.c_ulong)
_form_size = _direct(pdfium.FPDFFormObj_CountObjects, _INT, _ADDRESS)
_type_of = _direct(pdfium.FPDFPageObj_GetType, _INT, _ADDRESS)
_matrix_of = _direct(pdfium.FPDFPageObj_GetMatrix, _INT, _ADDRESS, _ADDRESS)
_bounds_of = _direct(pdfium.FPDFPageObj_GetBounds, _INT, *[_ADDRESS] * 5)
_colour_of = _direct(pdfium.FPDFPageObj_GetFillColor, _INT, *[_ADDRESS] * 5)
_render_mode = _direct(pdfium.FPDFTextObj_GetTextRenderMode, _INT, _ADDRESS)
_draw_mode = _direct(pdfium.FPDFPath_GetDrawMode, _INT, _ADDRESS, _ADDRESS, _ADDRESS)
_segments = _direct(pdfium.FPDFPath_CountSegments, _INT, _ADDRESS)
_is_transparent = _direct(pdfium.FPDFPageObj_HasTransparency, _INT, _ADDRESS)


class Box(NamedTuple):
    """In the page's own space, where y points up."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.top - self.bottom

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x <= self.right and self.bottom <= y <= self.top

    def turned(self, turn: int) -> "Box":
        """As seen by one who reads text that is turned by so many quarters, anticlockwise."""
        box = self
        for _ in range(turn):
            box = Box(box.bottom, -box.right, box.top, -box.left)
        return box


class Graphics:
    """Sorts a page's objects by what they mean for its text."""

    def __init__(self, page: Any) -> None:
        self.images: list[Box] = []
        self.rules: list[Box] = []
        self.blocks: list[Box] = []
        """Filled rectangles: the bars of a chart, or the shading of a table."""
        self.curves: list[Box] = []
        self.squares: list[Box] = []
        """Empty ones, of the size of a tick box."""
        self.covers: list[tuple[int, Box]] = []
        """Black or white rectangles, with how many texts were drawn before each."""
        self.texts: dict[int, int] = {}
        """The address of each text object, and its place in the order of drawing."""
        self.invisible: set[int] = set()
        self._backgrounds: list[Box] = []
        self._white: list[tuple[int, Box]] = []
        self._floats, self._ints = (ctypes.c_float * 6)(), (ctypes.c_uint * 4)()
        self._float_slots, self._int_slots = (
            [ctypes.addressof(numbers) + 4 * at for at in range(4)]
            for numbers in (self._floats, self._ints)
        )
        indexes = range(pdfium.FPDFPage_CountObjects(page.raw))
        self._sort(map(_page_object, repeat(_address(page.raw)), indexes), _IDENTITY, 0)
        self.blank = {
            text
            for text, box in self._white
            if not any(
                behind.holds(box.left + box.width / 2, box.bottom + box.height / 2)
                for behind in self._backgrounds
            )
        }
        """Text objects that are white on white."""

    def _sort(self, objects: Iterator[int], matrix: _Matrix, depth: int) -> None:
        for each in objects:
            kind = _type_of(each)
            if kind == pdfium.FPDF_PAGEOBJ_TEXT:
                self.texts[each] = len(self.texts)
                mode = _render_mode(each)
                if mode == pdfium.FPDF_TEXTRENDERMODE_INVISIBLE:
                    self.invisible.add(each)
                elif mode == pdfium.FPDF_TEXTRENDERMODE_FILL and min(self._colour(each)) > 250:
                    self._white.append((each, self._box(each, matrix)))
                _bounds_of(each, *self._float_slots)
                if self._floats[2] - self._floats[0] < 0.01:
                    _give_width(each)
            elif kind == pdfium.FPDF_PAGEOBJ_PATH:
                self._sort_path(each, self._box(each, matrix))
            elif kind != pdfium.FPDF_PAGEOBJ_FORM:
                self._backgrounds.append(box := self._box(each, matrix))
                self.images += [box] * (kind == pdfium.FPDF_PAGEOBJ_IMAGE)
            elif depth < _FORM_DEPTH:
                _matrix_of(each, self._float_slots[0])
                inner = map(_form_object, repeat(each), range(_form_size(each)))
                self._sort(inner, _product(list(self._floats), matrix), depth + 1)

    def _sort_path(self, path: int, box: Box) -> None:
        if min(box.width, box.height) <= _THIN:
            self.rules.append(box)
            return
        _draw_mode(path, *self._int_slots[:2])
        is_filled, is_stroked = map(bool, self._ints[:2])
        is_rectangle = _segments(path) in {4, 5}
        colour = self._colour(path)
        is_white = is_filled and min(colour) > 250
        is_small_square = 6 <= box.width <= 18 and abs(box.width - box.height) < 1
        if is_small_square and _is_square(path) and is_stroked and (is_white or not is_filled):
            self.squares.append(box)
        if not is_white:
            self._backgrounds.append(box)
            if not is_rectangle:
                self.curves.append(box)
            elif is_filled:
                self.blocks.append(box)
        is_plain = is_rectangle and (is_white or (is_filled and max(colour) < 5))
        # A larger one is likely to be a background, of which clipping lets only a part show.
        if is_plain and min(box.width, box.height) < 72 and not _is_transparent(path):
            self.covers.append((len(self.texts), box))

    def _colour(self, drawn: int) -> list[int]:
        return self._ints[:3] if _colour_of(drawn, *self._int_slots) else [128]

    def _box(self, drawn: int, matrix: _Matrix) -> Box:
        _bounds_of(drawn, *self._float_slots)
        box = Box(*self._floats[:4])
        if matrix == _IDENTITY:
            return box
        a, b, c, d, e, f = matrix
        xs = [a * x + c * y + e for x in box[::2] for y in box[1::2]]
        ys = [b * x + d * y + f for x in box[::2] for y in box[1::2]]
        return Box(min(xs), min(ys), max(xs), max(ys))


def _is_square(address: int) -> bool:
    """Whether a path has its points joined only by upright and level lines."""
    path, x, y = ctypes.cast(address, pdfium.FPDF_PAGEOBJECT), ctypes.c_float(), ctypes.c_float()
    points = []
    for index in range(min(_segments(address), 8)):
        pdfium.FPDFPathSegment_GetPoint(pdfium.FPDFPath_GetPathSegment(path, index), x, y)
        points.append((round(x.value, 2), round(y.value, 2)))
    is_upright = all(one[0] == other[0] or one[1] == other[1] for one, other in pairwise(points))
    return is_upright and len(set(points)) >= 4 and _segments(address) < 8


def _give_width(address: int) -> None:
    """PDFium leaves out text that has no width, as Chinese has if its font is not installed."""
    text = ctypes.cast(address, pdfium.FPDF_PAGEOBJECT)
    if not pdfium.FPDFFont_GetIsEmbedded(pdfium.FPDFTextObj_GetFont(text)):
        pdfium.FPDFTextObj_SetTextRenderMode(text, pdfium.FPDF_TEXTRENDERMODE_FILL_STROKE)
        pdfium.FPDFPageObj_SetStrokeWidth(text, 1)
        pdfium.FPDFPageObj_Transform(text, *_IDENTITY)  # Which measures it again.


def _product(first: list[float], second: _Matrix) -> _Matrix:
    a, b, c, d, e, f = first
    g, h, i, j, k, m = second
    return (
        *(a * g + b * i, a * h + b * j),
        *(c * g + d * i, c * h + d * j),
        *(e * g + f * i + k, e * h + f * j + m),
    )


def _address(handle: Any) -> int:
    return ctypes.addressof(handle.contents)


@dataclass(slots=True)
class Run:
    """Characters in one font, on one baseline. Its lengths are as for `Box.turned(turn)`."""

    start: int
    end: int
    turn: int
    left: float
    right: float
    baseline: float
    size: float
    height: float
    font: int
    is_slanted: bool
    flags: dict[int, int] = field(default_factory=dict)
    middles: list[float] | None = None
    """Of each character, once they are needed."""


def characters_of(page: Any, graphics: Graphics) -> "Characters":
    characters = Characters(page)
    if covered := characters.hide_covered(graphics):
        # PDFium takes a character that is drawn twice in one place for bold, and gives it once.
        # So of 900 typed over 500 only the 9 would be left, unless the old figure moves aside.
        for address, size in covered.items():
            text = ctypes.cast(address, pdfium.FPDF_PAGEOBJECT)
            pdfium.FPDFPageObj_Transform(text, 1, 0, 0, 1, size / 10, 0)
        characters = Characters(page)
        characters.hide_covered(graphics)
    return characters


class Characters:
    def __init__(self, page: Any) -> None:
        self._page = page.get_textpage()
        self._handle, length = _address(self._page.raw), max(0, self._page.count_chars())
        self.text: str = self._page.get_text_range(errors="replace")
        if len(self.text) != length:  # It leaves some out, and these must keep their numbers.
            codes = map(_code_at, repeat(self._handle), range(length))
            self.text = "".join(chr(min(code, 0x10FFFF)) for code in codes)
        self._floats, self._point = (ctypes.c_float * 6)(), (ctypes.c_double * 2)()
        self._slot, self._point_slot = ctypes.addressof(self._floats), ctypes.addressof(self._point)
        self._may_go_left = not self.text.isascii() and bool(RIGHT_TO_LEFT.search(self.text))
        self.text = pdf_letters.with_accents(self.text, lambda at: self._box(at, 0)[::2])
        self._symbol_fonts: dict[int, str] = {}
        """The name of each font by its address, or nothing if it is a font of letters."""
        self.runs: list[Run] = []
        self._find_runs()
        self._has_symbols = any(self._symbol_fonts.values())
        self._by_height = sorted(self.runs, key=attrgetter("turn", "baseline"))
        self._heights = [(run.turn, run.baseline) for run in self._by_height]
        self._turns = {run.turn for run in self.runs}

    def object_of(self, index: int) -> int:
        return int(_object_at(self._handle, index) or 0)

    def is_garbled(self) -> bool:
        """Whether its fonts do not say which letters their shapes are."""
        sample = self.runs[:: len(self.runs) // 16 + 1]
        unknown = sum(pdfium.FPDFText_HasUnicodeMapError(self._page.raw, r.start) for r in sample)
        return bool(2 * unknown > len(sample))

    def level_with_text(self, rules: list[Box]) -> list[Box]:
        """Passes over most of a table's borders, which share a few heights between the lines."""
        if self._turns - {0}:
            return rules
        levels = {(rule.bottom + rule.top) / 2 for rule in rules}
        levels = {
            y
            for y in levels
            if any(0.1 < (y - run.baseline) / run.size < 0.5 for run in self._near(0, y - 20, y))
        }
        return [rule for rule in rules if (rule.bottom + rule.top) / 2 in levels]

    def strike(self, rule: Box, *, is_certain: bool = False) -> None:
        """Marks the characters that a line runs through, unless it also runs far past them."""
        for turn in self._turns:
            box = rule.turned(turn)
            if not is_certain and box.width <= max(box.height, 4):
                continue
            middle = box.bottom + box.height / 2
            crossed = [
                run
                for run in self._near(turn, middle - 20, middle)
                if 0.15 * run.size < middle - run.baseline < 0.5 * run.size
                and run.left < box.right
                and box.left < run.right
            ]
            if not crossed:
                continue
            fits = any(run.left - run.size < box.left for run in crossed)
            fits &= any(box.right < run.right + run.size for run in crossed)
            for run in crossed if fits or is_certain else ():
                run.flags |= dict.fromkeys(self._within(run, box), _STRUCK)

    def is_beside_text(self, rule: Box) -> bool:
        """As the bar of a fraction is, level with the middle of the letters before or after it."""
        y = rule.bottom + rule.height / 2
        return rule.width > rule.height and any(
            0.1 * run.size < y - run.baseline < 0.5 * run.size
            and -1 < max(rule.left - run.right, run.left - rule.right) < 1.5 * run.size
            for run in self._near(0, y - 12, y - 0.5)
        )

    def hide(self, objects: set[int], page: Box) -> None:
        """Marks what is drawn as one of `objects`, or outside the page."""
        for run in self.runs:
            box, every = page.turned(run.turn), range(run.start, run.end)
            if not (box.holds(run.left, run.baseline) or box.holds(run.right, run.baseline)):
                run.flags |= dict.fromkeys(every, _HIDDEN)
            elif objects:
                run.flags |= {at: _HIDDEN for at in every if self.object_of(at) in objects}

    def hide_covered(self, graphics: Graphics) -> dict[int, float]:
        """Marks what is painted over. Returns those text objects, each with its size."""
        covered = {}
        for (earlier, cover), turn in product(graphics.covers, self._turns):
            box = cover.turned(turn)
            for run in self._near(turn, box.bottom - 1, box.top):
                for at in self._within(run, box) if run.baseline + run.size / 2 < box.top else ():
                    if graphics.texts.get(text := self.object_of(at), earlier) < earlier:
                        run.flags[at], covered[text] = _HIDDEN, run.size
        return covered

    def words_in(self, area: Box) -> str:
        found = []
        for turn in self._turns:
            box = area.turned(turn)
            for run in self._near(turn, box.bottom - 2, box.top - 2):
                if inside := self._within(run, box):
                    found.append((inside[0], self.spelt(inside[0], inside[-1] + 1)))
        return " ".join(text for _, text in sorted(found))

    def piece(self, run: Run) -> Piece:
        text = self.spelt(run.start, run.end) if not run.flags else self._flagged(run)
        is_word = self.text[run.start - 1 : run.start] == " "
        return Piece(text, run.left, run.right, -run.baseline, run.size, run.start, is_word)

    def _flagged(self, run: Run) -> str:
        flags, last = [], 0
        for at in range(run.start, run.end):
            flags.append(last := run.flags.get(at, last if self.text[at].isspace() else 0))
        pieces, start = [], run.start
        for flag, group in groupby(flags):
            end = start + len(list(group))
            text = self.spelt(start, end)
            if flag == _HIDDEN and text:
                text = f"{marks.UNSEEN}{text}{marks.SEEN}"
            elif flag:
                text = marks.struck(text)
            pieces.append(f"{' ' * self.text[start].isspace()}{text}")
            pieces.append(" " * self.text[end - 1].isspace())
            start = end
        return " ".join("".join(pieces).split())

    def spelt(self, start: int, end: int) -> str:
        text = " ".join(self.text[start:end].split())
        if font := self._has_symbols and self._symbol_fonts.get(_font_of(self.object_of(start))):
            left, _, right, _ = self._box(start, 0)
            text = pdf_letters.in_font(text, font, (right - left) / self._begin(start).size)
        if text.isascii() and text.isprintable():
            return text
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return pdf_letters.marked_if_private(_UNMAPPED.sub("\ufffd", text.translate(_LIGATURES)))

    def _near(self, turn: int, low: float, high: float) -> list[Run]:
        start = bisect_left(self._heights, (turn, low))
        return self._by_height[start : bisect_right(self._heights, (turn, high))]

    def _within(self, run: Run, box: Box) -> list[int]:
        if run.right < box.left or box.right < run.left:
            return []
        every = range(run.start, run.end)
        if run.middles is None:
            boxes = (self._box(at, run.turn) for at in every)
            run.middles = [(left + right) / 2 for left, _, right, _ in boxes]
        return [at for at, x in zip(every, run.middles, strict=True) if box.left <= x <= box.right]

    def _box(self, index: int, turn: int) -> tuple[float, float, float, float]:
        _loose_box(self._handle, index, self._slot)
        left, top, right, bottom = self._floats[:4]
        return Box(left, bottom, right, top).turned(turn) if turn else (left, bottom, right, top)

    def _edges(self, indexes: list[int], side: int) -> list[float]:
        """The left (0) or right (2) of each of these characters."""
        boxes = array("f", bytes(16 * len(indexes)))
        slots = count(boxes.buffer_info()[0], 16)
        deque(map(_loose_box, repeat(self._handle), indexes, slots), 0)
        return boxes[side::4].tolist()

    def _find_runs(self) -> None:
        """A text object has one font and one baseline, so only its words' ends need a look."""
        offsets = list(accumulate(map(len, _WORD.split(self.text))))
        starts, ends = offsets[:-1:2], offsets[1::2]
        lasts = list(map(sub, ends, repeat(1)))
        lefts, rights = self._edges(starts, 0), self._edges(lasts, 2)
        gaps = list(map(abs, map(sub, lefts[1:], rights)))
        at = 0
        while at < len(starts):
            start, end = starts[at], ends[at]
            if (drawn := self.object_of(start)) != self.object_of(end - 1):
                for each, same in groupby(range(start, end), self.object_of):
                    indexes = list(same)
                    self._add(each, indexes[0], indexes[-1] + 1)
                at += 1
                continue
            self._add(drawn, start, end)
            last, run = self._word_beyond(drawn, lasts, at) - 1, self.runs[-1]
            is_level = not (run.turn or run.is_slanted or self._may_go_left)
            if (
                last > at
                and is_level
                and rights[last] - lefts[at] < _WIDEST_CHARACTER * run.size * (ends[last] - start)
                and _are_spaces(gaps[at:last], run.size, self.text[start : ends[last]])
            ):
                run.end, run.right = ends[last], rights[last]
            else:
                for word in range(at + 1, last + 1):
                    self._add(drawn, starts[word], ends[word])
            at = last + 1

    def _word_beyond(self, drawn: int, lasts: list[int], at: int) -> int:
        """The first word after word `at` that does not end in that object or on that line."""
        if at + 1 == len(lasts) or self.object_of(lasts[at + 1]) != drawn:
            return at + 1
        line_end = _LINE_END.search(self.text, lasts[at])
        stop = bisect_left(lasts, line_end.end(), at) if line_end else len(lasts)
        if self.object_of(lasts[stop - 1]) == drawn:
            return stop
        return bisect_left(lasts, True, at, stop, key=lambda last: self.object_of(last) != drawn)

    def _add(self, drawn: int, start: int, end: int) -> None:
        """Characters of one object, with no space among them, extend the last run or begin one."""
        run = self.runs[-1] if self.runs and self.runs[-1].font == _font_of(drawn) else None
        if self.text[start - 1] == "\n":
            run = None
        elif run:
            left, bottom, right, top = self._box(start, run.turn)
            reach = CELL_GAP * run.size
            if self._may_go_left:
                is_near = run.left - reach - (end - start) * run.size < left < run.right + reach
                is_near &= run.left - max(right, self._box(end - 1, run.turn)[2]) < reach
            else:
                is_near = -reach < left - run.right < reach
            is_alike = is_near and 0.85 * run.height <= top - bottom <= 1.18 * run.height
            if not is_alike or abs(self._baseline(start, run.turn) - run.baseline) > 0.01:
                run = None
        if not run:
            self.runs.append(run := self._begin(start))
            left = run.left
        last_left, _, right, _ = self._box(end - 1, run.turn)
        if self._may_go_left:
            first_right = self._box(start, run.turn)[2]
            run.left, run.right = min(run.left, left, last_left), max(run.right, right, first_right)
        elif end - start == 1 or 0 <= right - left < _WIDEST_CHARACTER * run.size * (end - start):
            run.right = right
        else:  # Far apart, though PDFium put no space between them.
            for at in range(start, end):
                self._add(drawn, at, at + 1)
            return
        run.end = end

    def _baseline(self, index: int, turn: int) -> float:
        _origin_at(self._handle, index, self._point_slot, self._point_slot + 8)
        x, y = self._point
        return float((y, -x, -y, x)[turn])

    def _begin(self, index: int) -> Run:
        _matrix_at(self._handle, index, self._slot)
        a, b, c, d = self._floats[:4]
        size = _size_at(self._handle, index)
        quarters = math.atan2(b * size, a * size) / (math.pi / 2)
        turn, is_slanted = round(quarters) % 4, abs(quarters - round(quarters)) > 0.1
        size = abs(size) * math.hypot(c, d)
        left, bottom, _, top = self._box(index, turn)
        if size < 2:  # A Type 3 font has its scale within it.
            size = max(size, 1.4 * (top - bottom), 1)
        baseline = self._baseline(index, turn)
        if (font := _font_of(self.object_of(index))) not in self._symbol_fonts:
            buffer = ctypes.create_string_buffer(128)
            pdfium.FPDFText_GetFontInfo(self._page.raw, index, buffer, len(buffer), None)
            name = buffer.value.decode(errors="replace")
            self._symbol_fonts[font] = name if pdf_letters.is_symbolic(name) else ""
        return Run(index, index, turn, left, left, baseline, size, top - bottom, font, is_slanted)


def _are_spaces(gaps: list[float], size: float, text: str) -> bool:
    """Whether gaps part words, and not cells. A justified line has wide ones, but all alike."""
    if (widest := max(gaps)) < CELL_GAP * size:
        return True
    is_even = len(gaps) > 1 and widest < 3 * size and widest - min(gaps) < 0.2 * size
    return is_even and 2 * sum(word[0].islower() for word in text.split()) > len(gaps) + 1
