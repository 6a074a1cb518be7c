"""Writes a dump as a workbook that is ready to send. Runs in a worker.

A value becomes a number or a date only if Excel holds it exactly. Otherwise it is text.
"""

import math
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError, FileSizeError
from xlsxwriter.packager import Packager

from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.engine import listed
from workbench_mcp.sql.export.dump import SHEET_ROWS, Dump, Kind
from workbench_mcp.sql.export.signature import PROPERTY, SHEET

_COLUMNS, _CELL_LENGTH, _DIGITS = 16_384, 32_767, 15
_NARROWEST, _WIDEST = 8, 60
_OTHER_FORMATS = "Export to CSV or Parquet, which have no such limit."

_DAY_ZERO = datetime.fromisoformat("1899-12-30")
_FIRST_DAY = 61  # Before 1 March 1900, Excel's calendar is a day out.
_DAY = timedelta(days=1)
_INTEGER = re.compile("0|-?[1-9][0-9]*")
_CELL = re.compile(r'(?:((?:"[^"]*")+)|([^,\n]*))[,\n]')
_NOT_IN_A_NAME = re.compile(r"[][:*?/\\'\x00-\x1f\ud800-\U0010ffff]")

_Writer = Callable[[int, int, str], object]
"""Raises ValueError for a value that Excel would change."""


class _Spelt(float):
    """xlsxwriter writes 16 digits, and a double may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


class _Microseconds(float):
    """More digits than Excel writes, which tells our own reader that they are meant."""

    def __format__(self, _: str) -> str:
        return f"{float(self):.18f}"


class _SigningPackager(Packager):  # type: ignore[misc]
    """Starts our property with the sheet's checksum, since programs keep it when they save."""

    def _write_custom_file(self) -> None:
        checksum = 0
        with open(next(path for path, name, _ in self.filenames if name == SHEET), "rb") as file:
            for block in iter(partial(file.read, 2**20), b""):
                checksum = zlib.crc32(block, checksum)
        name, facts, kind = self.workbook.custom_properties.pop()
        self.workbook.custom_properties.append((name, f"{checksum} {facts}", kind))
        super()._write_custom_file()


def write_workbook(dump: Dump, source: str, path: str, title: str, zone: str) -> Dump:
    if dump.count > SHEET_ROWS or len(dump.columns) > _COLUMNS:
        raise ToolFailure(
            f"The result does not fit in Excel, whose sheet holds {SHEET_ROWS + 1:,} rows with the "
            f"header, and {_COLUMNS:,} columns. Nothing was written.",
            _OTHER_FORMATS,
        )
    # Rows wait in a file beside the dump, where they are cleared away with it.
    book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": os.path.dirname(path)})
    sheet = _Sheet(book, title, dump)
    with open(source, encoding="utf-8", newline="\n") as file:
        for number, row in enumerate(_rows(file), 1):
            sheet.add(number, row)
    sheet.finish()
    of_values = (n for n, name in enumerate(dump.columns) if name in sheet.left_as_text)
    facts = " ".join(map(str, [dump.count, *of_values, ""]))
    book.set_custom_property(PROPERTY, facts[:240].rpartition(" ")[0])  # Excel holds 255.
    book._get_packager = _SigningPackager
    try:
        book.close()
    except FileCreateError as error:
        raise error.args[0] from None
    except FileSizeError:
        raise ToolFailure("The result is too large for a workbook.", _OTHER_FORMATS) from None
    notes = list(dump.notes)
    if sheet.left_as_text:
        notes.append(
            f"Some values are text, in: {listed(list(sheet.left_as_text))}. Excel would change "
            f"them: it holds {_DIGITS} digits, and dates from March 1900 on. To get numbers, "
            "round them in SQL."
        )
    if "zoned" in dump.kinds:
        notes.append(f"Excel has no time zones, so times are as the clock shows them in {zone}.")
    return replace(dump, notes=notes, is_final=True)


def _rows(lines: Iterator[str]) -> Iterator[Sequence[str | None]]:
    """Python's own reader cannot tell NULL from an empty string."""
    for line in lines:
        if '"' not in line:
            yield [cell or None for cell in line[:-1].split(",")]
            continue
        parts, quotes = [line], line.count('"')
        while quotes % 2:
            parts.append(next(lines))
            quotes += parts[-1].count('"')
        cells = _CELL.findall("".join(parts))
        yield [text[1:-1].replace('""', '"') if text else bare or None for text, bare in cells]


class _Sheet:
    def __init__(self, book: Any, title: str, dump: Dump) -> None:
        self.left_as_text: dict[str, None] = {}
        self._dump = dump
        name = _NOT_IN_A_NAME.sub(" ", title)[:31].strip()
        self._sheet = book.add_worksheet(None if name.lower() in {"", "history"} else name)
        self._style = cache(lambda code: book.add_format({"num_format": code}))
        by_kind: dict[Kind, _Writer] = {
            "integer": self._integer,
            "decimal": self._decimal,
            "float": self._float,
            "boolean": self._boolean,
            "date": self._date,
            "time": self._time,
            "timestamp": self._moment,
            "zoned": self._moment,
            "mixed": self._mixed,
        }
        self._writers = [by_kind.get(kind, self._text) for kind in dump.kinds]
        self._longest = [""] * len(dump.columns)
        bold = book.add_format({"bold": True, "bottom": 1, "num_format": "@"})
        for column, heading in enumerate(dump.columns):
            self._text(0, column, heading, bold)

    def add(self, number: int, row: Sequence[str | None]) -> None:
        writers, longest = self._writers, self._longest
        for column, value in enumerate(row):
            if value is None:
                continue
            if len(value) > len(longest[column]):
                longest[column] = value
            try:
                writers[column](number, column, value)
            except (ValueError, OverflowError):
                self._text(number, column, value)
                self.left_as_text[self._dump.columns[column]] = None

    def finish(self) -> None:
        dump = self._dump
        for column, (name, kind) in enumerate(zip(dump.columns, dump.kinds, strict=True)):
            width = _width(self._longest[column])
            width += width // 3 if kind == "decimal" else 0  # For the commas between thousands.
            width = max(width + 2, _width(name) + 5, _NARROWEST)  # The filter has a button.
            self._sheet.set_column(column, column, min(width, _WIDEST))
        self._sheet.freeze_panes(1, 0)
        self._sheet.autofilter(0, 0, dump.count, len(dump.columns) - 1)
        self._sheet.repeat_rows(0)
        # Or Excel marks each 00123, and offers to make it a number.
        self._sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})

    def _text(self, row: int, column: int, value: str, style: Any = None) -> None:
        # Excel would make a number or a formula of it, as soon as someone edits the cell. But old
        # versions show long text in this format as ####.
        if not style and value < "A" and len(value) < 256:
            style = self._style("@")
        if self._sheet.write_string(row, column, value, style):
            raise ToolFailure(
                f"Row {row:,} has {len(value):,} characters in {self._dump.columns[column][:100]}, "
                f"and a cell of Excel holds {_CELL_LENGTH:,}. Nothing was written.",
                _OTHER_FORMATS,
            )

    def _integer(self, row: int, column: int, value: str) -> None:
        style = None
        if len(value) > 10:
            if len(value.lstrip("-")) > _DIGITS:
                raise ValueError
            style = self._style("0")  # Or it is shown as 1.2E+11.
        self._sheet.write_number(row, column, int(value), style)

    def _decimal(self, row: int, column: int, value: str) -> None:
        whole, _, fraction = value.lstrip("-").partition(".")
        digits = whole + fraction.rstrip("0")
        if len(digits.lstrip("0")) > _DIGITS or len(digits) > 300 or not digits.isdigit():
            raise ValueError
        code = "0" if not fraction else f"#,##0.{'0' * len(fraction)}"
        style = self._style(code) if len(fraction) <= 6 else None
        self._sheet.write_number(row, column, float(value), style)

    def _float(self, row: int, column: int, value: str) -> None:
        number = float(value) if len(value) <= _DIGITS else _Spelt(value)
        if not math.isfinite(number) or 0 < abs(number) < 2.3e-308:
            raise ValueError
        self._sheet.write_number(row, column, number)

    def _mixed(self, row: int, column: int, value: str) -> None:
        if _INTEGER.fullmatch(value):
            return self._integer(row, column, value)
        with suppress(ValueError):
            if repr(float(value)) == value:
                return self._float(row, column, value)
        return self._text(row, column, value)

    def _boolean(self, row: int, column: int, value: str) -> None:
        self._sheet.write_boolean(row, column, value == "true")

    def _date(self, row: int, column: int, value: str) -> None:
        if (days := date.fromisoformat(value).toordinal() - _DAY_ZERO.toordinal()) < _FIRST_DAY:
            raise ValueError
        self._sheet.write_number(row, column, days, self._style("yyyy-mm-dd"))

    def _time(self, row: int, column: int, value: str) -> None:
        clock = time.fromisoformat(value)
        if clock.microsecond or value.startswith("24"):
            raise ValueError
        days = (datetime.combine(_DAY_ZERO, clock) - _DAY_ZERO) / _DAY
        self._sheet.write_number(row, column, days, self._style("hh:mm:ss"))

    def _moment(self, row: int, column: int, value: str) -> None:
        if len(value) == len("2026-01-01"):
            return self._date(row, column, value)
        since = datetime.fromisoformat(value).replace(tzinfo=None) - _DAY_ZERO
        days, code = since / _DAY, "yyyy-mm-dd hh:mm:ss"
        if since.microseconds:
            code += ".000"
            if re.search(r"\.[0-9]{6}0*[1-9]", value):
                raise ValueError
            if since.microseconds % 1000 and timedelta(days := _Microseconds(days)) != since:
                raise ValueError
        if days < _FIRST_DAY:
            raise ValueError
        self._sheet.write_number(row, column, days, self._style(code))
        return None


def _width(text: str) -> int:
    lines = text[:1000].splitlines() or [""]
    return max(sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) for line in lines)
