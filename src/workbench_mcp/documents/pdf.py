"""PDF files: the text of each page with what was filled in or added to it, or its image."""

import ctypes
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, BinaryIO

import pypdfium2
import pypdfium2.raw as pdfium

from workbench_mcp.documents import marks
from workbench_mcp.documents.kinds import Locked
from workbench_mcp.documents.layout import Border, Piece, lines_of, with_fraction
from workbench_mcp.documents.marks import Part
from workbench_mcp.documents.pdf_page import Box, Characters, Graphics, characters_of

if TYPE_CHECKING:
    from PIL.Image import Image

_LONG_SIDE_PIXELS = 2_000
_SMALLEST_FIGURE = 24
"""In points, each way. Below it a picture is a bullet or an ornament."""
_CHARACTERS_OF_A_STAMP = 300
_FIELD_TEXT_SIZE = 10
_TICK_BOXES = 500
_PASSWORD_FLAG = 1 << 13
_NOT_SHOWN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW
_DRAWN_WITH_TEXT = {
    pdfium.FPDF_ANNOT_FREETEXT,
    pdfium.FPDF_ANNOT_STAMP,
    pdfium.FPDF_ANNOT_WATERMARK,
}


def read(file: BinaryIO) -> Iterator[Part]:
    with _opened(file) as document:
        for index in range(len(document)):
            try:
                text, is_scan = _page_text(document, index)
            except pypdfium2.PdfiumError:
                text, is_scan = "[this page is damaged]", False
            if not index:
                text = "\n".join([*_about(document), text])
            yield Part(f"page {index + 1} of {len(document)}", text, is_scan)


def render(file: BinaryIO, number: int) -> "tuple[Image | None, int]":
    """The page if there is one of that number, and how many pages there are."""
    with _opened(file) as document:
        if number > len(document):
            return None, len(document)
        page = document[number - 1]
        bitmap = page.render(scale=_LONG_SIDE_PIXELS / max(page.get_size()))
        return bitmap.to_pil().convert("RGB"), len(document)


@contextmanager
def _opened(file: BinaryIO) -> Iterator[Any]:
    try:
        document = pypdfium2.PdfDocument(file)
    except pypdfium2.PdfiumError as error:
        if error.err_code in {pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY}:
            raise Locked from None
        raise
    with document:
        document.init_forms()
        yield document


def _about(document: Any) -> Iterator[str]:
    if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
        yield "[an XFA form: only Adobe Reader shows its fields]"
    for index in range(document.count_attachments()):
        yield marks.figure("attachment", document.get_attachment(index).get_name())


@dataclass
class _Additions:
    """What a page's annotations add to it."""

    values: list[tuple[Box, str]] = field(default_factory=list)
    strikes: list[Box] = field(default_factory=list)
    remarks: list[tuple[Box, str, str]] = field(default_factory=list)
    """Each with the area that it is about, its kind and its words."""
    must_be_drawn: bool = False


def _page_text(document: Any, index: int) -> tuple[str, bool]:
    with closing(document[index]) as page:
        additions = _take_annotations(document, page)
        if not additions.must_be_drawn:
            return _described(page, additions, index + 1)
        pdfium.FPDFPage_Flatten(page.raw, pdfium.FLAT_NORMALDISPLAY)
    with closing(document[index]) as page:  # Flattening shows only once it is loaded again.
        return _described(page, additions, index + 1)


def _described(page: Any, additions: _Additions, number: int) -> tuple[str, bool]:
    """The text, and whether the page is a picture that no text stands for."""
    graphics, area = Graphics(page), Box(*page.get_bbox())
    characters = characters_of(page, graphics)
    pictured = sum(box.width * box.height for box in graphics.images)
    is_picture = pictured > 0.5 * area.width * area.height
    # Text recognition lays invisible words over a scan, or plain ones under it.
    is_recognised = bool(graphics.images) and 2 * len(graphics.invisible) > len(graphics.texts)
    for rule in characters.level_with_text(graphics.rules):
        characters.strike(rule)
    for box in additions.strikes:
        characters.strike(box, is_certain=True)
    characters.hide(graphics.blank | (set() if is_recognised else graphics.invisible), area)

    how = f"read_file with page={number} shows it"
    drawing = _drawing(graphics, characters, area)
    figures = [(box, "[image]") for box in graphics.images if _is_figure(box)]
    is_bare = not characters.runs and not additions.values
    is_scan = not is_recognised and (
        (is_picture and len(characters.text) < _CHARACTERS_OF_A_STAMP)
        or (is_bare and bool(graphics.images or graphics.curves or graphics.texts))
    )
    lines = []
    if is_scan or is_recognised:
        what = "scanned page or picture" if is_scan else "scanned page, text recognised by machine"
        lines.append(f"[{what}: {how} as an image]")
        figures = []
    elif characters.is_garbled():
        lines.append(f"[its fonts do not name their letters, so the text may be wrong: {how}]")
    if drawing and not is_scan:
        figures.append((drawing, f"[drawing or chart: {how}]"))
    additions.values += [] if is_scan else _tick_boxes(graphics, characters, additions)
    lines += _laid_out(characters, additions, figures, graphics.rules)
    for box, kind, words in additions.remarks:
        subject = characters.words_in(box)
        if kind != "link":
            lines.append(marks.figure(f'{kind} on "{subject}"' if subject else kind, words))
        elif (link := marks.linked(subject, words)) != subject:
            lines.append(marks.figure(kind, link))
    return "\n".join(lines) or "[blank page]", is_scan


def _laid_out(
    characters: Characters, additions: _Additions, figures: list[tuple[Box, str]], rules: list[Box]
) -> list[str]:
    """Text of each direction in turn, the commonest first, and last what runs aslant."""
    amounts: Counter[int] = Counter()
    for run in characters.runs:
        amounts[run.turn] += 0 if run.is_slanted else run.end - run.start
    lines = []
    for rank, (turn, _) in enumerate(amounts.most_common() or [(0, 0)]):
        runs = (run for run in characters.runs if run.turn == turn and not run.is_slanted)
        pieces, marked = list(map(characters.piece, runs)), []
        if not turn:
            bars = filter(characters.is_beside_text, characters.level_with_text(rules))
            for left, _, right, top in bars:
                pieces = with_fraction(pieces, left, right, -top)
        if not rank:
            for box, value in additions.values:
                pieces += _placed(box.turned(turn), value, pieces)
            for box, mark in figures:
                left, _, right, top = box.turned(turn)
                marked.append(Piece(mark, left, min(right, left + 30), -top, 1, 0))
        turned = (rule.turned(turn) for rule in rules) if turn else rules
        borders = [
            Border(x, -top, -bottom) for x, bottom, end, top in turned if top - bottom > end - x
        ]
        lines += lines_of([piece for piece in pieces if piece.text], marked, borders)
    for is_slanted, group in groupby(characters.runs, key=lambda run: run.is_slanted):
        if is_slanted:
            slanted = list(group)
            lines.append(characters.spelt(slanted[0].start, slanted[-1].end))
    # A picture is often drawn as many tiles.
    pairs = pairwise(["", *lines])
    return [line for above, line in pairs if not line.strip() == above.strip() == "[image]"]


def _placed(box: Box, value: str, printed: list[Piece]) -> Iterator[Piece]:
    """A field's value, level with the label that stands beside its box."""
    size = _FIELD_TEXT_SIZE
    level = -(box.bottom + box.height / 2 - 0.3 * size if box.height < 3 * size else box.top - size)
    beside = [piece for piece in printed if -box.top < piece.baseline < 2 - box.bottom]
    if beside and (box.height < 3 * size or len(value.splitlines()) == 1):
        label = min(
            beside, key=lambda piece: min(abs(box.left - piece.right), abs(piece.left - box.right))
        )
        level = label.baseline
    for index, line in enumerate(filter(None, map(str.strip, value.splitlines()))):
        right = min(box.right, box.left + 2 + 0.5 * size * len(line))
        right = box.right if value in {marks.TICKED, marks.UNTICKED} and box.width < 20 else right
        yield Piece(line, box.left + 2, right, level + 1.2 * size * index, size, 0)


def _tick_boxes(
    graphics: Graphics, characters: Characters, additions: _Additions
) -> list[tuple[Box, str]]:
    """Those that are only drawn, as in a form that was printed to PDF. Each has a label."""

    def middle(box: Box) -> tuple[float, float]:
        return box.left + box.width / 2, box.bottom + box.height / 2

    found: list[tuple[Box, str]] = []
    squares = graphics.squares[:_TICK_BOXES]
    shapes = (*graphics.curves, *graphics.blocks, *graphics.images) if squares else ()
    small = [shape for shape in shapes if max(shape.width, shape.height) < 30]
    for box in squares:
        x, y = middle(box)
        is_taken = any(other.holds(x, y) for other, _ in (*additions.values, *found))
        beside = Box(box.left - 30, box.bottom, box.right + 30, box.top)
        if not is_taken and characters.words_in(beside) and not characters.words_in(box):
            is_ticked = any(box.holds(*middle(shape)) for shape in small)
            found.append((box, marks.TICKED if is_ticked else marks.UNTICKED))
    return found


def _is_figure(box: Box) -> bool:
    return min(box.width, box.height) >= _SMALLEST_FIGURE


def _drawing(graphics: Graphics, characters: Characters, page: Box) -> Box | None:
    """Where there are shapes that are not just the frames and shading of text."""
    bars = [box for box in graphics.blocks[:200] if not characters.words_in(box)]
    sizes = {(round(box.width), round(box.height)) for box in bars}
    large = [box for box in graphics.curves if _is_figure(box)]
    shapes = bars if len(sizes) >= 3 else []
    if len(graphics.curves) > 30 or len(large) > 2 or not all(map(characters.words_in, large)):
        shapes += graphics.curves
    if not shapes:
        return None
    lefts, bottoms, rights, tops = zip(*shapes, strict=True)
    whole = Box(min(lefts), min(bottoms), max(rights), max(tops))
    return whole if whole.width * whole.height > 0.02 * page.width * page.height else None


def _take_annotations(document: Any, page: Any) -> _Additions:
    """Removes, in memory, all but those that have to be drawn into the page to be read."""
    additions, done = _Additions(), []
    for index in range(pdfium.FPDFPage_GetAnnotCount(page.raw)):
        if annotation := pdfium.FPDFPage_GetAnnot(page.raw, index):
            is_shown = not pdfium.FPDFAnnot_GetFlags(annotation) & _NOT_SHOWN
            if is_shown and _take(document, annotation, additions):
                additions.must_be_drawn = True
            else:
                done.append(index)
            pdfium.FPDFPage_CloseAnnot(annotation)
    for index in reversed(done) if additions.must_be_drawn else ():
        pdfium.FPDFPage_RemoveAnnot(page.raw, index)
    return additions


def _take(document: Any, annotation: Any, additions: _Additions) -> bool:
    """Notes what it says, or returns True if only its drawing tells."""
    kind, rectangle = pdfium.FPDFAnnot_GetSubtype(annotation), pdfium.FS_RECTF()
    pdfium.FPDFAnnot_GetRect(annotation, rectangle)
    left, right = sorted((rectangle.left, rectangle.right))
    bottom, top = sorted((rectangle.bottom, rectangle.top))
    box = Box(left, bottom, right, top)
    if kind == pdfium.FPDF_ANNOT_LINK:
        if address := _address_of(document, annotation):
            additions.remarks.append((box, "link", address))
        return False
    is_drawn = bool(pdfium.FPDFAnnot_HasKey(annotation, b"AP"))
    if kind == pdfium.FPDF_ANNOT_WIDGET:
        if value := _field_value(document, annotation):
            additions.values.append((box, value))
        return is_drawn and not value
    if is_drawn and kind in _DRAWN_WITH_TEXT:
        return True
    words = _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
    if kind == pdfium.FPDF_ANNOT_FREETEXT:
        additions.values.append((box, words))
    elif kind == pdfium.FPDF_ANNOT_STAMP:
        name = _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Name")
        additions.values.append((box, marks.figure("stamp", words or name)))
    elif words.strip() and kind != pdfium.FPDF_ANNOT_POPUP:
        additions.remarks.append((box, "comment", words))
    if kind == pdfium.FPDF_ANNOT_STRIKEOUT:
        additions.strikes += _quadrilaterals(annotation) or [box]
    elif kind == pdfium.FPDF_ANNOT_INK:
        additions.values.append((box, marks.figure("handwriting")))
    return False


def _field_value(document: Any, widget: Any) -> str:
    if not document.formenv:  # A page taken out of a form keeps its widgets.
        return _string(pdfium.FPDFAnnot_GetStringValue, widget, b"V").replace("Off", "")
    form = document.formenv.raw
    kind = pdfium.FPDFAnnot_GetFormFieldType(form, widget)
    if kind in {pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON}:
        return marks.TICKED if pdfium.FPDFAnnot_IsChecked(form, widget) else marks.UNTICKED
    if kind == pdfium.FPDF_FORMFIELD_SIGNATURE:
        return "[signature]" if pdfium.FPDFAnnot_HasKey(widget, b"V") else ""
    chosen = [
        _string(pdfium.FPDFAnnot_GetOptionLabel, form, widget, index)
        for index in range(pdfium.FPDFAnnot_GetOptionCount(form, widget))
        if pdfium.FPDFAnnot_IsOptionSelected(form, widget, index)
    ]
    value = ", ".join(chosen) or _string(pdfium.FPDFAnnot_GetFormFieldValue, form, widget)
    is_secret = pdfium.FPDFAnnot_GetFormFieldFlags(form, widget) & _PASSWORD_FLAG
    return "*" * len(value) if is_secret else value


def _address_of(document: Any, annotation: Any) -> str:
    action = pdfium.FPDFLink_GetAction(pdfium.FPDFAnnot_GetLink(annotation))
    if not action:
        return ""
    buffer = ctypes.create_string_buffer(pdfium.FPDFAction_GetURIPath(document, action, None, 0))
    pdfium.FPDFAction_GetURIPath(document, action, buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def _quadrilaterals(annotation: Any) -> list[Box]:
    boxes, points = [], pdfium.FS_QUADPOINTSF()
    for index in range(pdfium.FPDFAnnot_CountAttachmentPoints(annotation)):
        pdfium.FPDFAnnot_GetAttachmentPoints(annotation, index, points)
        xs = (points.x1, points.x2, points.x3, points.x4)
        ys = (points.y1, points.y2, points.y3, points.y4)
        boxes.append(Box(min(xs), min(ys), max(xs), max(ys)))
    return boxes


def _string(function: Callable[..., int], *arguments: Any) -> str:
    """PDFium first says how many bytes of UTF-16 it has, and then fills a buffer."""
    size = function(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    function(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
