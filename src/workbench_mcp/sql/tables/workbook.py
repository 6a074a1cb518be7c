"""Reads the sheets of a workbook. Their cells take the same way as a text file's."""

import re
import zipfile
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, BinaryIO

from workbench_mcp.sql.tables import tidy
from workbench_mcp.sql.tables.columns import Habit
from workbench_mcp.sql.tables.layout import Row
from workbench_mcp.sql.tables.loading import Loading, Part, Unreadable

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

_CHUNK_BYTES = 2**20
_ERROR_CELL = re.compile(rb"""\st=["']e["']""")
_FORMULA_WITHOUT_VALUE = re.compile(rb"(?:</f>|<f\b[^<>]*/>)(?:<v\s*/>|<v></v>)?</c>")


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
            blanks = _blanked_cells(file)
        except PasswordError:
            raise Unreadable("it is protected by a password") from None
        except (CalamineError, zipfile.BadZipFile) as error:
            raise Unreadable(f"it is not a sound workbook ({error})") from None
    if not parts:
        raise Unreadable("it is empty")
    for part in parts:
        part.notes[:0] = blanks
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
    part = tidy.load(loading, _rows(sheet, merged), Habit(".", is_certain=True))
    part.suffix = sheet.name.strip()
    if merged:
        part.notes.append("Text in a cell that is merged down several rows is repeated in each.")
    return part


def _rows(sheet: "CalamineSheet", merged: dict[tuple[int, int], int]) -> Iterator[Row]:
    """`merged` gives the last row of each cell that spans rows, by its row and column."""
    margin = sheet.start[1] if sheet.start else 0
    spanning: dict[int, tuple[int, str]] = {}
    for number, cells in enumerate(sheet.iter_rows()):
        row = [cell if isinstance(cell, str) else _spelt(cell) for cell in cells]
        for index, cell in enumerate(cells if merged else ()):
            if (number, index + margin) in merged:
                # A repeated amount would be summed twice.
                label = "" if isinstance(cell, int | float) else row[index]
                spanning[index] = (merged[number, index + margin], label)
            elif index in spanning and number <= spanning[index][0]:
                row[index] = spanning[index][1]
        yield row


def _spelt(cell: float | date | time | timedelta) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 2**63:
            return str(int(cell))
        # Excel works to 15 digits, and shows 0.1 + 0.2 as 0.3.
        shown = f"{cell:.15g}"
        text = shown if len(shown) <= 14 else repr(cell)
        return format(Decimal(text), "f") if 1e-9 <= abs(cell) < 1 else text
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(abs(round(cell.total_seconds())), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


def _blanked_cells(file: BinaryIO) -> list[str]:
    """calamine gives errors and formulas that were never calculated as blanks, without a word."""
    found = set()
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                    with archive.open(name) as sheet:
                        text = b""
                        while chunk := sheet.read(_CHUNK_BYTES):
                            text = text[-200:] + chunk
                            patterns = (_ERROR_CELL, _FORMULA_WITHOUT_VALUE)
                            found |= {pattern for pattern in patterns if pattern.search(text)}
    notes = {
        _ERROR_CELL: "This workbook has cells with errors, such as #DIV/0!. They are NULL.",
        _FORMULA_WITHOUT_VALUE: "This workbook has formulas with no saved result. They are NULL "
        "until the user opens and saves it in a spreadsheet program.",
    }
    return [note for pattern, note in notes.items() if pattern in found]
