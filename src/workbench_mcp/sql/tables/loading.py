"""What the reader of a format is given, and what it gives back."""

import gzip
import io
import secrets
import shutil
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO, TextIO, cast

from duckdb import DuckDBPyConnection

from workbench_mcp.decoding import Detected, detect
from workbench_mcp.sql.engine import mentions
from workbench_mcp.sql.listing import DataFile
from workbench_mcp.sql.options import TableSpec
from workbench_mcp.text import compact_json, shorten

COLUMN_LIMIT = 16_384  # As in Excel.
LINE_LIMIT = 16 * 2**20
UNCALCULATED = "#UNCALCULATED"
"""Stands for a formula whose result was never saved."""
_STRAYS_SHOWN = 20


class Unreadable(Exception):
    """Says why, in words that follow "Cannot read FILE: "."""

    remedy = "The file has to be mended, or saved anew."

    def __init__(self, reason: str, remedy: str = remedy) -> None:
        super().__init__(reason)
        self.remedy = remedy


class Locked(Unreadable):
    def __init__(self) -> None:
        super().__init__("it is locked with a password", "It takes a copy without one.")


@dataclass(frozen=True)
class Note:
    """Notes with one `text` are merged, across tables too, and their `details` are listed."""

    text: str
    details: Sequence[str] = ()
    columns: Sequence[str] = ()
    """If any are named, it bears only on queries that use one."""
    only_in_schema: bool = False


@dataclass(frozen=True)
class Doubt:
    """Something that the file leaves open: about a column's values, or else about the rows."""

    cause: str
    remedy: str = 'Name it in "as_text", and read it in SQL, as with strptime() or replace().'
    column: str = ""
    """A star if even listing the rows would mislead."""
    currency: str = ""
    """The column that tells the currencies apart, if those are the cause."""
    option: str = ""
    """That which settles it, if other files of a glob can tell its value."""
    is_plain: bool = False
    """Its numbers are spelt as in SQL, so that a cast or a test for equality is right."""
    hides_values: bool = False
    """Some are read as NULL, though they are not."""
    is_only_for_sums: bool = False
    """The row is in an export, so it may be counted and sorted as one of its rows."""
    names: Sequence[str] = ()
    """Of a header that may be a record. A query that uses one has taken it for the header."""
    strays: Sequence[str] = ()
    """The values that keep it from being numbers or dates."""
    blank: Set[str] = frozenset()
    """The columns, in lower case, in which the rows in doubt add nothing to a sum."""

    @property
    def advice(self) -> str:
        if not (shown := [value for value in self.strays if len(value) < 200][:_STRAYS_SHOWN]):
            return self.remedy
        return (
            f'If such values mean "none", set "nulls": {compact_json(shown)}. If the column is '
            'meant as text, name it in "as_text".'
        )

    @property
    def note(self) -> Note:
        return Note(f"{self.cause}. {self.advice}")


@dataclass
class Part:
    """One table of a file."""

    table: str
    """Empty if it was passed over, as another was asked for."""
    suffix: str = ""
    aliases: Sequence[str] = ()
    """Other names that the option `table` may give it: its sheet's, or its own in Excel."""
    notes: list[Note] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    settled: set[tuple[str, str]] = field(default_factory=set)
    """Options that its values prove, such as ("date_order", "dmy")."""
    currencies: dict[str, str] = field(default_factory=dict)
    """Of the columns that are in just one."""
    repeats: dict[str, list[int]] = field(default_factory=dict)
    """By column, the row ids that only repeat a merged cell."""
    omitted: set[str] = field(default_factory=set)
    is_split: bool = False
    """Only empty rows or columns part it from another table."""
    is_typed: bool = False
    """Its file declares the types. Elsewhere decimals are only our way of adding up exactly."""


@dataclass
class Loading:
    connection: DuckDBPyConnection
    spool: str
    """The only path that `connection` can read."""
    file: DataFile
    options: TableSpec
    encodings: Sequence[str]
    scratch: list[str]
    """The tables made so far. The store drops those that it has not renamed."""
    query: str | None = None
    """If given, a reader may omit the columns that it does not name."""

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def create_table(self, select: str) -> str:
        name = f"loading_{secrets.token_hex(8)}"
        self.connection.execute(f"CREATE TABLE {name} AS {select}")
        self.scratch.append(name)
        return name

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with self.file.source.open() as file:
            is_gzip = file.read(3) == b"\x1f\x8b\x08"
            file.seek(0)
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file, mode="rb")) if is_gzip else file

    @cached_property
    def detected(self) -> Detected:
        with self.open() as file:
            return detect(file, self.encodings, self.options.encoding)

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        if not (encoding := self.detected.encoding):
            raise Unreadable(f"it is not text or a table, but {self.detected.mime_type}")
        with self.open() as file:
            codec = "utf-8-sig" if encoding == "utf-8" else encoding
            yield io.TextIOWrapper(file, codec, "replace", newline="")

    def spool_text(self) -> None:
        with self.open_text() as text, open(self.spool, "w", encoding="utf-8", newline="") as spool:
            shutil.copyfileobj(text, spool)

    def spool_bytes(self) -> None:
        with self.open() as file, open(self.spool, "wb") as spool:
            shutil.copyfileobj(file, spool)


def is_used(column: str, sql: str | None) -> bool:
    return sql is None or mentions(sql, column) or mentions(sql, f"{column}_currency")


def excerpt(text: str) -> str:
    """A value, for a note."""
    return repr(shorten(text, 60))
