"""What the reader of a format is given, and what it gives back."""

import codecs
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from duckdb import DuckDBPyConnection

from workbench_mcp.decoding import detect
from workbench_mcp.sql.tables.listing import DataFile
from workbench_mcp.text import shorten

COLUMN_LIMIT = 16_384  # As in Excel.
LINE_LIMIT = 16 * 2**20
_CHUNK_BYTES = 2**20


class Unreadable(Exception):
    """Says why, in words that follow "Cannot read FILE: "."""


@dataclass
class Part:
    """One table of a file, still under a scratch name."""

    table: str
    notes: list[str]
    suffix: str = ""


@dataclass
class Loading:
    connection: DuckDBPyConnection
    spool: str
    """The only path that `connection` can read."""
    file: DataFile
    encodings: Sequence[str]
    _scratch_tables: list[str] = field(default_factory=list)

    def create_table(self, select: str) -> str:
        name = f"loading_{secrets.token_hex(8)}"
        self.connection.execute(f"CREATE TABLE {name} AS {select}")
        self._scratch_tables.append(name)
        return name

    def drop(self, table: str) -> None:
        self.connection.execute(f"DROP TABLE IF EXISTS {table}")

    def drop_scratch_tables(self) -> None:
        for table in self._scratch_tables:
            self.drop(table)

    def spool_text(self) -> list[str]:
        """Copies the file to the spool as UTF-8. Returns notes on its encoding."""
        with self.file.source.open() as source, open(self.spool, "wb") as spool:
            chunks = iter(partial(source.read, _CHUNK_BYTES), b"")
            head = b""
            for chunk in chunks:
                head = head or chunk
                if not chunk.isascii() or b"\0" in chunk:
                    break
                spool.write(chunk)
            else:
                return []
            found = detect(source, self.encodings)
            if not found.encoding:
                raise Unreadable(f"it is not text, but {found.mime_type}")
            decoder = codecs.getincrementaldecoder(found.encoding)("replace")
            replaced = 0
            while True:
                text = decoder.decode(chunk, final=not chunk)
                replaced += text.count("\ufffd")
                spool.write((text.removeprefix("\ufeff") if chunk is head else text).encode())
                if not chunk:
                    break
                chunk = next(chunks, b"")
        notes = [] if found.encoding.startswith("utf-") else [f"Read as {found.encoding} text."]
        if replaced:
            notes.append(f"{replaced:,} characters are not valid {found.encoding}, and show as �.")
        return notes


def excerpt(text: str) -> str:
    """A value, for a note."""
    return repr(shorten(text, 60))
