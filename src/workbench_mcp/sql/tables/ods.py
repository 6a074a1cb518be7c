"""Reads OpenDocument's sheets, with the formulas and currencies that calamine leaves out."""

import re
import zipfile
from collections.abc import Iterator
from xml.etree.ElementTree import Element, iterparse

from workbench_mcp.sql.options import Area
from workbench_mcp.sql.tables import xlsx
from workbench_mcp.sql.tables.cells import unit_of
from workbench_mcp.sql.tables.loading import Locked
from workbench_mcp.sql.tables.xlsx import Sheet

_TIME = re.compile(r"(-?)PT([0-9]+)H([0-9]+)M([0-9.]+)S")
_RANGE = re.compile(r"\$?(?:'((?:[^']|'')+)'|([^.]+))\.([$A-Z0-9]+):.*\.([$A-Z0-9]+)")
_AS_IN_EXCEL = str.maketrans(";", ",", "[].")


def sheets(archive: zipfile.ZipFile) -> Iterator[Sheet]:
    if b"encryption-data" in archive.read("META-INF/manifest.xml"):
        raise Locked
    sheet, line, found = Sheet(""), 1, []
    for _, element in iterparse(archive.open("content.xml")):
        if element.tag.endswith("}table"):
            sheet.name = _attributes(element).get("name", "").strip()
            found.append(sheet)
            sheet, line = Sheet(""), 1
        elif element.tag.endswith("}table-row"):
            about = _attributes(element)
            count = int(about.get("number-rows-repeated", 1))
            if cells := _cells(sheet, line, element):
                sheet.cells |= {number: dict(cells) for number in range(line, line + count)}
                sheet.hidden += [line] * (about.get("visibility", "visible") != "visible")
            line += count
            element.clear()
        elif element.tag.endswith("}database-range"):  # They follow all the sheets.
            _add_range(found, _attributes(element))
    yield from found


def _add_range(found: list[Sheet], about: dict[str, str]) -> None:
    """A filter, too, is stored as a range, with no name that a person gave."""
    name, place = about.get("name", ""), _RANGE.fullmatch(about.get("target-range-address", ""))
    if place and name and not name.startswith("__Anonymous_Sheet_DB__"):
        owner = (place[1] or place[2]).replace("''", "'").strip()
        has_header = about.get("contains-header") != "false"
        for sheet in (sheet for sheet in found if sheet.name == owner):
            xlsx.add_table(sheet, name, Area.of(f"{place[3]}:{place[4]}"), has_header, False)


def _cells(sheet: Sheet, line: int, row: Element) -> dict[int, str]:
    cells: dict[int, str] = {}
    column = 0
    for cell in row:
        about = _attributes(cell)
        count = int(about.get("number-columns-repeated", 1))
        if cell.tag.endswith("}table-cell") and (value := _value(cell, about)).strip():
            cells |= dict.fromkeys(range(column, column + count), value)
            if below := int(about.get("number-rows-spanned", 1)) - 1:
                sheet.merged.append(Area(line, column, line + below, column))
            if formula := about.get("formula"):
                sheet.formulas[line, column] = formula.partition("=")[2].translate(_AS_IN_EXCEL)
        column += count
    return cells


def _value(cell: Element, about: dict[str, str]) -> str:
    for mark in cell.iterfind("{*}p//*"):
        name, count = mark.tag.rpartition("}")[2], int(_attributes(mark).get("c", 1))
        mark.text = {"s": " " * count, "tab": "\t", "line-break": "\n"}.get(name, mark.text)
    shown = "\n".join("".join(paragraph.itertext()) for paragraph in cell.iterfind("{*}p"))
    if time := _TIME.fullmatch(about.get("time-value", "")):
        seconds = 3600 * int(time[2]) + 60 * int(time[3]) + float(time[4])
        return time[1] + xlsx.duration(seconds)
    if "value" not in about or shown.startswith("#"):
        typed = about.get("date-value") or about.get("boolean-value")
        return typed or shown or about.get("string-value", "")
    value = float(about["value"])
    if (
        re.fullmatch("(?:[A-Z]+[-/])?0[0-9 -]+[0-9]", shown)
        and int(re.sub(r"\D", "", shown)) == value
    ):
        return shown
    return xlsx.amount(xlsx.currency(about.get("currency") or unit_of(shown.strip())), value)


def _attributes(element: Element) -> dict[str, str]:
    return {name.rpartition("}")[2]: value for name, value in element.items()}
