"""Makes databases and data files, and asks about them."""

import sqlite3
import time
import zipfile
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from xml.sax.saxutils import escape

from tests.support.client import BlockingClient

_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006/relationships"
_SHEETS = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"


@dataclass
class Desk:
    """A folder inside a running server's root."""

    client: BlockingClient
    folder: Path

    def write(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name

    def query(self, sql, name="", **more):
        database = str(self.folder / name)
        return self.client.fields("run_query", sql=sql, database=database, compact=True, **more)

    def rows(self, sql, name=""):
        return self.query(sql, name)["rows"]

    def failure(self, sql, name=""):
        return self.client.failure("run_query", sql=sql, database=str(self.folder / name))

    def schema(self, name="", **more):
        return self.client.fields("describe_schema", database=str(self.folder / name), **more)

    def read(self, content, name="t.csv", sql="SELECT * FROM t"):
        """Saves a file and queries it. The notes come as one text."""
        self.write(name, content)
        reply = self.query(sql, name)
        return reply | {"notes": " ".join(reply.get("notes", []))}


def make_sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Xml(str):
    """What follows a cell's reference, as it is to be written."""


def make_workbook(path, sheets, merged=()):
    """`sheets` maps names to rows. `merged` lists ranges such as "A2:A3"."""
    numbered = list(enumerate(sheets, 1))
    listed = "".join(f'<sheet name="{name}" sheetId="{n}" r:id="s{n}"/>' for n, name in numbered)
    links = [(f"s{n}", "worksheet", f"worksheets/sheet{n}.xml") for n, _ in numbered]
    formats = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
    merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged)
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("_rels/.rels", _links([("b", "officeDocument", "xl/workbook.xml")]))
        book.writestr("xl/_rels/workbook.xml.rels", _links(links))
        book.writestr("xl/styles.xml", f'<styleSheet xmlns="{_SHEETS}">{formats}</styleSheet>')
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{_SHEETS}" xmlns:r="{_OFFICE}"><sheets>{listed}</sheets></workbook>',
        )
        for n, name in numbered:
            rows = "".join(_row(number, row) for number, row in enumerate(sheets[name], 1))
            body = f"<sheetData>{rows}</sheetData><mergeCells>{merges}</mergeCells>"
            book.writestr(
                f"xl/worksheets/sheet{n}.xml", f'<worksheet xmlns="{_SHEETS}">{body}</worksheet>'
            )
    return path


def _links(links):
    items = (f'<Relationship Id="{i}" Type="{_OFFICE}/{k}" Target="{to}"/>' for i, k, to in links)
    return f'<Relationships xmlns="{_PACKAGE}">{"".join(items)}</Relationships>'


def _row(number, row):
    cells = (
        f'<c r="{chr(ord("A") + index)}{number}"{_cell(value)}</c>'
        for index, value in enumerate(row)
        if value is not None
    )
    return f'<row r="{number}">{"".join(cells)}</row>'


def _cell(value):
    if isinstance(value, Xml):
        return value
    if isinstance(value, str):
        return f' t="inlineStr"><is><t>{escape(value)}</t></is>'
    if isinstance(value, date):
        return f' s="1"><v>{(value - date(1899, 12, 30)).days}</v>'
    return f"><v>{value!r}</v>"
