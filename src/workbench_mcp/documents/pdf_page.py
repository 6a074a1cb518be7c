"""What is drawn on one page of a PDF, and where: its runs of text, and its other objects.

A page has thousands of characters, so this asks PDFium about all of them in bulk, and looks
closely only where the font or the baseline changes.
"""

import ctypes
import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, product, repeat
from operator import attrgetter, neg
from typing import Any, NamedTuple

import pypdfium2.raw as pdfium

from workbench_mcp.documents import marks
from workbench_mcp.documents.layout import CELL_GAP, RIGHT_TO_LEFT, Piece

_WORD = re.compile(r"[^\s\ufffe\x02]+[\ufffe\x02]?")
"""PDFium gives a hyphen at the end of a line as one of those two, with no line break after it."""
_UNMAPPED = re.compile("[\x00-\x1f\ud800-\udfff\uffff]")
_LIGATURES = str.maketrans(
    {"ﬀ": "ff", "ﬁ": "fi", "ﬂ": "fl", "ﬃ": "ffi", "ﬄ": "ffl", "\ufffe": "-", "\x02": "-"}
)
_STRUCK, _HIDDEN = 1, 2
_THIN = 3.0
_FORM_DEPTH = 16

_Matrix = tuple[float, float, float, float, float, float]
_IDENTITY: _Matrix = (1, 0, 0, 1, 0, 0)


def _direct(function: Any, result: Any, *arguments: Any) -> Any:
    """Takes plain addresses and keeps the interpreter's lock, which makes it thrice as quick."""
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return ctypes.PYFUNCTYPE(result, *arguments)(address)


_ADDRESS, _INT = ctypes.c_void_p, ctypes.c_int
_loose_box = _direct(pdfium.FPDFText_GetLooseCharBox, _INT, _ADDRESS, _INT, _ADDRESS)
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
        count = pdfium.FPDFPage_CountObjects(page.raw)
        self._sort(map(_page_object, repeat(_address(page.raw)), range(count)), _IDENTITY, 0)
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
        is_filled, is_rectangle = bool(self._ints[0]), _segments(path) in {4, 5}
        colour = self._colour(path)
        is_white = is_filled and min(colour) > 250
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
    """Characters in one font on one baseline. Its lengths are as for `Box.turned(turn)`."""

    start: int
    end: int
    turn: int
    left: float
    right: float
    baseline: float
    size: float
    is_slanted: bool
    flags: dict[int, int] = field(default_factory=dict)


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
        self._handle, count = _address(self._page.raw), max(0, self._page.count_chars())
        self.text: str = self._page.get_text_range(errors="replace")
        if len(self.text) != count:  # It leaves some out, and these must keep their numbers.
            codes = map(_code_at, repeat(self._handle), range(count))
            self.text = "".join(chr(min(code, 0x10FFFF)) for code in codes)
        boxes = (ctypes.c_float * (4 * count))()
        slots = range(ctypes.addressof(boxes), ctypes.addressof(boxes) + 16 * count, 16)
        deque(map(_loose_box, repeat(self._handle), range(count), slots), 0)
        numbers = array("f", bytes(boxes)).tolist()
        self._edges = {0: (numbers[0::4], numbers[3::4], numbers[2::4], numbers[1::4])}
        self._matrix, self._x, self._y = pdfium.FS_MATRIX(), ctypes.c_double(), ctypes.c_double()
        self.runs = list(self._runs())
        self._by_height = sorted(self.runs, key=attrgetter("turn", "baseline"))
        self._turns = {run.turn for run in self.runs}

    def object_of(self, index: int) -> int:
        return int(_object_at(self._handle, index) or 0)

    def is_garbled(self) -> bool:
        """Whether its fonts do not say which letters their shapes are."""
        sample = self.runs[:: len(self.runs) // 16 + 1]
        unknown = sum(pdfium.FPDFText_HasUnicodeMapError(self._page.raw, r.start) for r in sample)
        return bool(2 * unknown > len(sample))

    def strike(self, rule: Box, *, is_certain: bool = False) -> None:
        """Marks the characters that a line runs through, unless it also runs far past them."""
        for turn in self._turns:
            box = rule.turned(turn)
            middle = box.bottom + box.height / 2
            crossed = [
                run
                for run in self._near(turn, middle - 20, middle)
                if 0.15 * run.size < middle - run.baseline < 0.5 * run.size
                and run.left < box.right
                and box.left < run.right
            ]
            fits = (
                box.width > max(box.height, 4)
                and any(run.left - run.size < box.left for run in crossed)
                and any(box.right < run.right + run.size for run in crossed)
            )
            for run in crossed if fits or is_certain else ():
                run.flags |= dict.fromkeys(self._within(run, box), _STRUCK)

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
        if text.isascii() and text.isprintable():
            return text
        if private := marks.PRIVATE_SYMBOLS.search(self.text, start, end):
            name = ctypes.create_string_buffer(128)
            pdfium.FPDFText_GetFontInfo(self._page.raw, private.start(), name, len(name), None)
            if font := marks.symbol_font(name.value.decode(errors="replace")):
                text = marks.private_in_font(text, font)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return _UNMAPPED.sub("\ufffd", text.translate(_LIGATURES))

    def _near(self, turn: int, low: float, high: float) -> list[Run]:
        key = attrgetter("turn", "baseline")
        start = bisect_left(self._by_height, (turn, low), key=key)
        return self._by_height[start : bisect_right(self._by_height, (turn, high), key=key)]

    def _within(self, run: Run, box: Box) -> list[int]:
        if run.right < box.left or box.right < run.left:
            return []
        lefts, _, rights, _ = self._turned(run.turn)
        every = range(run.start, run.end)
        return [at for at in every if box.left <= (lefts[at] + rights[at]) / 2 <= box.right]

    def _turned(self, turn: int) -> tuple[list[float], list[float], list[float], list[float]]:
        """The lefts, bottoms, rights and tops of all characters."""
        if turn not in self._edges:
            lefts, bottoms, rights, tops = self._turned(turn - 1)
            self._edges[turn] = (bottoms, list(map(neg, rights)), tops, list(map(neg, lefts)))
        return self._edges[turn]

    def _runs(self) -> Iterator[Run]:
        may_go_left = bool(RIGHT_TO_LEFT.search(self.text))
        run, low, reach = None, 0.0, 0.0
        lefts, bottoms, rights, _ = self._edges[0]
        for word in _WORD.finditer(self.text):
            start, word_end = word.span()
            while start < word_end:
                if not run or bottoms[start] != low:
                    goes_on = False
                elif may_go_left:
                    spread = reach + (word_end - start) * run.size
                    goes_on = run.left - spread < lefts[start] < run.right + reach
                    goes_on &= run.left - max(rights[start:word_end]) < reach
                else:
                    goes_on = -reach < lefts[start] - run.right < reach
                if not run or not goes_on:
                    if run:
                        yield run
                    run = self._begin(start)
                    lefts, bottoms, rights, _ = self._turned(run.turn)
                    low, reach = bottoms[start], CELL_GAP * run.size
                    run.left = run.right = lefts[start]
                end = word_end
                if bottoms[start:end].count(low) < end - start:
                    end = next(at for at in range(start, end) if bottoms[at] != low)
                    end = max(end, start + 1)
                if may_go_left:
                    run.left = min(run.left, *lefts[start:end])
                    run.right = max(run.right, *rights[start:end])
                else:
                    if not 0 <= rights[end - 1] - lefts[start] < 1.5 * run.size * (end - start):
                        end = start + 1  # Far apart, though PDFium put no space between them.
                    run.right = rights[end - 1]
                run.end = start = end
        if run:
            yield run

    def _begin(self, index: int) -> Run:
        page, matrix = self._page.raw, self._matrix
        pdfium.FPDFText_GetMatrix(page, index, matrix)
        pdfium.FPDFText_GetCharOrigin(page, index, self._x, self._y)
        size = pdfium.FPDFText_GetFontSize(page, index)
        quarters = math.atan2(matrix.b * size, matrix.a * size) / (math.pi / 2)
        turn, x, y = round(quarters) % 4, self._x.value, self._y.value
        size = abs(size) * math.hypot(matrix.c, matrix.d)
        if size < 2:  # A Type 3 font has its scale within it.
            _, bottoms, _, tops = self._turned(turn)
            size = max(size, 1.4 * (tops[index] - bottoms[index]), 1)
        is_slanted = abs(quarters - round(quarters)) > 0.1
        return Run(index, index, turn, 0, 0, (y, -x, -y, x)[turn], size, is_slanted)
