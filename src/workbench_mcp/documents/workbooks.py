"""The cells of a workbook as lines, so that a search can find them."""

from collections.abc import Iterator
from typing import BinaryIO

from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from workbench_mcp.documents.kinds import Locked
from workbench_mcp.documents.marks import Part
from workbench_mcp.text import one_line


def read(file: BinaryIO) -> Iterator[Part]:
    file.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(file)
    except PasswordError:
        raise Locked from None
    with book:
        for about in book.sheets_metadata:
            if about.typ != SheetTypeEnum.WorkSheet:
                continue
            sheet = book.get_sheet_by_name(about.name)
            lines = [] if about.visible == SheetVisibleEnum.Visible else ["[hidden sheet]"]
            first = sheet.start[0] + 1 if sheet.start else 1
            for number, row in enumerate(sheet.to_python(), first):
                if cells := " | ".join(map(_cell, row)).rstrip(" |"):
                    lines.append(f"row {number}: {cells}")
            yield Part(f"sheet {about.name}", "\n".join(lines))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # As many digits as a spreadsheet keeps.
    return one_line(str(value)).replace("|", "¦")
