"""Reads the sheets of a workbook. Their cells take the same way as a text file's."""

import re
import zipfile
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import TYPE_CHECKING, BinaryIO

from workbench_mcp.sql.tables import numbers, tidy
from workbench_mcp.sql.tables.columns import Habit
from workbench_mcp.sql.tables.layout import Row
from workbench_mcp.sql.tables.loading import Loading, Part, Unreadable

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_CHUNK_BYTES = 2**20
_BOOK = "xl/workbook.xml"
_POINT_OR_THOUSANDS = re.compile(r"[^0-9.,]*[1-9][0-9]{0,2}\.[0-9]{3}[^0-9.,]*")
_MARKED = re.compile(r"[0-9][.,][0-9]")
# What calamine passes over without a word.
_FORMULA = rb"(?:</f>|<f\b[^<>]*/>)"
_SIGNS = {
    re.compile(rb"""\st=["']e["']"""): "cells with errors, such as #DIV/0!. They are NULL.",
    re.compile(_FORMULA + rb"(?:<v\s*/>|<v></v>)?</c>"): "formulas with no saved result. They "
    "are NULL until the user opens and saves it in a spreadsheet program.",
    re.compile(rb"""<row\s[^<>]*hidden=["'][1t]"""): "rows that are hidden or filtered out. "
    "They are read like the others.",
}
_PLACEHOLDER = {
    re.compile(_FORMULA + rb"<v>0</v>"): "formulas that may never have been calculated, and read "
    "as 0. The user should recalculate and save it in a spreadsheet program."
}


def load(loading: Loading) -> list[Part]:
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError

    with loading.file.source.open() as file:
        try:
            with CalamineWorkbook.from_filelike(file) as book:
                parts = [
                    part
                    for about in book.sheets_metadata
                    if "WorkSheet" in str(about.typ)
                    and (part := _load_sheet(loading, book.get_sheet_by_name(about.name)))
                ]
            notes = _unseen(file)
        except PasswordError:
            raise Unreadable("it is protected by a password") from None
        except (CalamineError, zipfile.BadZipFile) as error:
            raise Unreadable(f"it is not a sound workbook ({error})") from None
    if not parts:
        raise Unreadable("it is empty")
    for part in parts:
        part.notes[:0] = notes
        part.suffix = part.suffix if len(parts) > 1 else ""
    return parts


def _load_sheet(loading: Loading, sheet: "CalamineSheet") -> Part | None:
    if sheet.start is None or not any(map(any, _rows(sheet, {}))):
        return None
    merged = {
        (top, left): bottom
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ()
        if bottom > top and left == right
    }
    texts, largest = _survey(sheet)
    # A real number's point is certain. In text, as in a text file, other text must settle it.
    in_doubt = any(map(_POINT_OR_THOUSANDS.fullmatch, texts))
    marks = {numbers.settled_mark([text]) for text in texts} - {None} if in_doubt else {"."}
    habit = Habit(marks.pop() if len(marks) == 1 else None, is_certain=True)
    part = tidy.load(loading, _rows(sheet, merged, in_doubt), habit)
    part.suffix = sheet.name.strip()
    if largest >= 2**53:
        part.notes.append(
            "A workbook holds 15 digits of a number. Some here have more, which may be wrong."
        )
    if merged:
        part.notes.append("Text in a cell that is merged down several rows is repeated in each.")
    return part


def _survey(sheet: "CalamineSheet") -> tuple[list[str], float]:
    """The numbers with a mark that are stored as text, and the size of the largest real one."""
    texts, largest = set(), 0.0
    for cell in chain.from_iterable(sheet.iter_rows()):
        if isinstance(cell, float):
            largest = max(largest, abs(cell))
        elif isinstance(cell, str) and _MARKED.search(cell):
            texts.add(cell.strip())
    return list(filter(numbers.is_number, texts)), largest


def _rows(
    sheet: "CalamineSheet", merged: dict[tuple[int, int], int], in_doubt: bool = False
) -> Iterator[Row]:
    """`merged` gives the last row of each cell that spans rows, by its row and column."""
    margin = sheet.start[1] if sheet.start else 0
    spanning: dict[int, tuple[int, str]] = {}
    for number, cells in enumerate(sheet.iter_rows()):
        row = [cell if isinstance(cell, str) else _spelt(cell, in_doubt) for cell in cells]
        for index, cell in enumerate(cells if merged else ()):
            if (number, index + margin) in merged:
                # A repeated amount would be summed twice.
                label = "" if isinstance(cell, int | float) else row[index]
                spanning[index] = (merged[number, index + margin], label)
            elif index in spanning and number <= spanning[index][0]:
                row[index] = spanning[index][1]
        yield row


def _spelt(cell: float | date | time | timedelta, in_doubt: bool) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**63:
            return str(int(Decimal(repr(cell))))
        # Excel works to 15 digits, and shows 0.1 + 0.2 as 0.3.
        shown = f"{cell:.15g}"
        text = shown if len(shown) <= 14 else repr(cell)
        if in_doubt and _POINT_OR_THOUSANDS.fullmatch(text):
            return f"{text}0"  # No group of thousands has four digits.
        return format(Decimal(text), "f") if 1e-9 <= abs(cell) < 1 else text
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(round(cell.total_seconds())), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _unseen(file: BinaryIO) -> list[str]:
    """Notes on what the cells' values do not show. Only XLSX is searched for it."""
    unknown = ["In this format, a cell with an error such as #DIV/0! is NULL, like an empty one."]
    if not zipfile.is_zipfile(file):
        return unknown
    found = set()
    with zipfile.ZipFile(file) as archive:
        if _BOOK not in archive.namelist():
            return unknown
        # Programs that cannot calculate write 0 for a result, and ask the reader to do it.
        signs = _SIGNS | (_PLACEHOLDER if b"fullCalcOnLoad" in archive.read(_BOOK) else {})
        for name in archive.namelist():
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                with archive.open(name) as sheet:
                    text = b""
                    while chunk := sheet.read(_CHUNK_BYTES):
                        text = text[-200:] + chunk
                        found |= {sign for sign in signs if sign.search(text)}
    return [f"This workbook has {words}" for sign, words in signs.items() if sign in found]
