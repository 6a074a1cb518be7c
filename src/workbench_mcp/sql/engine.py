"""What all engines share: their requests and answers, their failures, and filling a reply."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, BinaryIO, Literal, Protocol, Self

from workbench_mcp import system
from workbench_mcp.calls import PAGE_LIMIT, Call
from workbench_mcp.errors import ToolFailure, correction
from workbench_mcp.files.paths import explained, shown
from workbench_mcp.text import compact_json, json_size, shorten

EXACT_COUNT_LIMIT = 100_000
"""A table with more rows than this is estimated, unless the engine knows its size anyway."""

_NAMES_SHOWN = 40
_TABLES_SHOWN = 4

_SAFE_INTEGER = 2**53 - 1
_BLOB_PREFIX_BYTES = 16
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d) (\d\d:[\d:.]+)(?:([+-]\d\d)(:[\d:]+)?)?")

CELL_LIMIT = 2_000
_SMALLEST_CELL = 15

NOTES_ROOM = 5_000
_NOTE_LIMIT = 700
_NAMES_LIMIT = 300


# What every engine is asked, and what it answers. Plain data, since it crosses to workers.


@dataclass(frozen=True)
class Query:
    sql: str
    max_rows: int
    compact: bool = False
    room: int = PAGE_LIMIT
    """How many characters the rows may take as JSON."""

    # An engine streams `limit` rows into `take`. To get a whole result, as for a file, a subclass
    # overrides both. It may run in a worker, so it has to be picklable.

    @property
    def limit(self) -> int | None:
        return min(self.max_rows, self.room) + 1

    @property
    def patience(self) -> int:
        """How many times the usual deadline it may take."""
        return 1

    def take(
        self, names: Sequence[str], rows: Iterable[Sequence[Any]], spell: Callable[[Any], Any]
    ) -> "Rows":
        """`spell` turns one of the engine's values into JSON's."""
        return collect(names, rows, self, spell)


@dataclass
class Rows:
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Column:
    name: str
    sql_name: str
    """Quoted, if the dialect needs that."""
    type: str
    comment: str | None = None


@dataclass
class Table:
    name: str
    sql_name: str
    kind: str = "table"
    comment: str | None = None
    columns: list[Column] = field(default_factory=list)
    primary_key: list[str] = field(default_factory=list)
    unique: list[list[str]] = field(default_factory=list)
    foreign_keys: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    schema_notes: list[str] = field(default_factory=list)
    """Not worth their room in a mere list of tables."""


@dataclass
class Catalog:
    tables: list[Table]
    notes: list[str] = field(default_factory=list)
    dialect: str = ""
    """If the server has turned out to be another than its URL said."""


@dataclass(frozen=True)
class Count:
    rows: int
    estimated: bool = False


@dataclass(frozen=True)
class Copied:
    """About a server's table that was written out as CSV."""

    types: dict[str, str]
    """Of each column, in DuckDB's dialect."""
    notes: list[str]


class Engine(Protocol):
    dialect: str

    def query(self, call: Call, query: Query) -> Rows: ...

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        """`about` is text that names the tables that matter, for an engine that must load them."""

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        """By name. Views, and tables that there was no time for, are left out."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted_if_needed(name: str, keywords: frozenset[str]) -> str:
    """For dialects that ignore case. `keywords` are in upper case."""
    return name if name.isidentifier() and name.upper() not in keywords else quoted(name)


def foreign_key(columns: Sequence[str], table: str, targets: Sequence[str]) -> str:
    return f"{', '.join(columns)} -> {table}({', '.join(targets)})"


def distinct_names(names: Sequence[str], fold: bool = False) -> list[str]:
    """Numbers each repeat, `id` and `id_2`, without taking a name that another column has."""
    key = str.lower if fold else str
    reserved = set(map(key, names))
    last_number: dict[str, int] = {}
    result = []
    for name in names:
        if key(name) not in last_number:
            last_number[key(name)] = 1
            result.append(name)
            continue
        number = last_number[key(name)] + 1
        while key(f"{name}_{number}") in reserved:
            number += 1
        last_number[key(name)] = number
        reserved.add(key(f"{name}_{number}"))
        result.append(f"{name}_{number}")
    return result


# A file that the server has judged, and how a worker opens that very file.


@dataclass(frozen=True)
class SourceFile:
    """Equal as long as the file has not changed."""

    path: str
    """With links resolved."""
    identity: tuple[int, int]
    size: int
    times: tuple[int, int]

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> Self:
        times = (status.st_mtime_ns, system.change_time(status))
        return cls(path, (status.st_dev, status.st_ino), status.st_size, times)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with explained(self.path):
            descriptor = os.open(self.path, os.O_RDONLY | system.OPEN_FLAGS)
        try:
            self.confirm(os.fstat(descriptor))
            with open(descriptor, "rb", closefd=False) as file:
                yield file
        finally:
            os.close(descriptor)

    def confirm(self, status: os.stat_result) -> None:
        """A folder on the way may have become a link since the path was judged."""
        if (status.st_dev, status.st_ino) != self.identity:
            raise self.changed()

    def changed(self) -> ToolFailure:
        return ToolFailure(
            f"{shown(self.path)} was changed by another program while it was in use.",
            hint="Try again.",
        )


# The failures that all engines share.


class UnknownName(ToolFailure):
    """A query named something that is not there. The catalog can improve the hint."""

    def __init__(
        self,
        message: str,
        hint: str = "",
        kind: Literal["table", "column"] = "table",
        name: str = "",
    ) -> None:
        super().__init__(message, hint)
        self.kind = kind
        self.name = name


def not_a_read() -> ToolFailure:
    return ToolFailure(
        "Refused: databases are read-only here, and this statement does more than read.",
        hint="Nothing changed. Send a SELECT. If the data should change, show the user the "
        "statement so that they can run it themselves.",
    )


def not_a_query(word: str, starts: str) -> ToolFailure:
    return ToolFailure(
        f"Refused: databases are read-only here, and {word[:40].upper()} does not start a query.",
        hint=f"Nothing changed. Start with {starts}.",
    )


def not_one_statement(count: int) -> ToolFailure:
    if count == 0:
        return ToolFailure("There is no statement in sql.", hint="Send one SELECT.")
    return ToolFailure(
        "Only one statement can run at a time, and only a read-only one.",
        hint="Nothing ran. Send each SELECT in its own call, or combine them with WITH or UNION.",
    )


def too_slow(seconds: float) -> ToolFailure:
    return ToolFailure(
        f"The query timed out: it was stopped at the deadline of {seconds:g} seconds.",
        hint="Filter earlier, check that each join has a condition and each recursion an end. "
        "The user can raise timeout_seconds under [sql].",
        user_hint="Raise timeout_seconds under [sql].",
    )


def too_large(megabytes: int) -> ToolFailure:
    return ToolFailure(
        f"The query was stopped at the memory limit of {megabytes:,} MB.",
        hint="Select fewer or smaller values, or aggregate. "
        "The user can raise memory_megabytes under [sql].",
        user_hint="Raise memory_megabytes under [sql].",
    )


def not_utf8(hint: str) -> ToolFailure:
    return ToolFailure("A text value in the result is not valid UTF-8.", hint)


def unwritable(reason: str) -> ToolFailure:
    return ToolFailure(reason, user_hint="Check that the temporary folder's disk has room.")


def too_many_digits(column: str, table: str) -> ToolFailure:
    return ToolFailure(
        f"{column} in {table} has more than the 38 digits that a join can hold exactly.",
        hint="Query that database by itself, or join a view that rounds it.",
    )


def dialect_hint(dialect: str) -> str:
    return f"The dialect is {dialect}. describe_schema shows the tables, columns and types."


# Hints that repair the next call: the nearest names, and the columns that do exist.


def repaired(failure: UnknownName, sql: str, catalog: Catalog) -> str:
    if failure.kind == "table":
        advice = table_hint(failure.name, catalog)
    else:
        advice = _column_hint(failure.name, sql, catalog.tables)
    return " ".join(filter(None, [failure.hint, advice]))


def table_hint(name: str, catalog: Catalog) -> str:
    spellings = {table.name.rpartition(".")[2]: table.sql_name for table in catalog.tables}
    spellings |= {table.name: table.sql_name for table in catalog.tables}
    meant = correction(name, spellings)
    parts = [f"Did you mean {spellings[meant]}?"] if meant else []
    names = [table.sql_name for table in catalog.tables]
    parts.append(f"Tables: {listed(names)}." if names else "This database has no tables.")
    return " ".join([*parts, *catalog.notes[:_TABLES_SHOWN]])


def tables_called(wanted: str, tables: Sequence[Table]) -> list[Table]:
    """By the strictest spelling that finds any."""
    bare = wanted.replace('"', "").strip("`[]").lower()
    matchers: list[Callable[[Table], bool]] = [
        lambda table: wanted in {table.name, table.sql_name},
        lambda table: bare == table.name.lower(),
        lambda table: bare == table.name.lower().partition(".")[2],
        lambda table: bare in {f"{schema}.{table.name.lower()}" for schema in ("public", "main")},
    ]
    return next((found for matches in matchers if (found := list(filter(matches, tables)))), [])


def mentions(text: str, name: str) -> bool:
    """Whether `name` stands in `text` as a word. Only ever used to choose, never to guard."""
    text, name = text.lower().replace('""', '"'), name.lower()
    return name in text and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))


def _column_hint(name: str, sql: str, tables: Sequence[Table]) -> str:
    used = [table for table in tables if mentions(sql, table.name.rpartition(".")[2])]
    bare = name.rpartition(".")[2].strip('"')
    spellings = {c.name: c.sql_name for table in used or tables for c in table.columns}
    meant = correction(bare, spellings)
    parts = []
    if meant and spellings[meant] != bare:
        parts.append(f"Did you mean {spellings[meant]}?")
    elif not meant and f'"{bare}"' in sql:
        parts.append("Text goes in single quotes; double quotes name a column.")
    parts += (
        f"{table.sql_name} has: {listed([column.sql_name for column in table.columns])}."
        for table in used[:_TABLES_SHOWN]
    )
    return " ".join(parts) or "describe_schema shows the columns."


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


# Spells values so that no JSON reader can change them.


def exact(value: Any, plain_decimals: bool = False) -> Any:
    """With `plain_decimals`, a decimal that a JSON number holds without loss becomes one."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int):
        return value if abs(value) <= _SAFE_INTEGER else str(value)
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, Decimal):
        if plain_decimals and abs(value) <= _SAFE_INTEGER and Decimal(repr(float(value))) == value:
            return int(value) if value == int(value) else float(value)
        return format(value, "f")
    if isinstance(value, bytes | bytearray | memoryview):
        more = "…" if len(value) > _BLOB_PREFIX_BYTES else ""
        return f"[blob, {len(value)} bytes: {value[:_BLOB_PREFIX_BYTES].hex()}{more}]"
    if isinstance(value, list | tuple):
        return [exact(item, plain_decimals) for item in value]
    if isinstance(value, Mapping):
        return {str(exact(key)): exact(item, plain_decimals) for key, item in value.items()}
    return str(value)


def iso_timestamp(text: str) -> str:
    """From the engines' own spelling. Infinities and years BC stay as they spell them."""
    if not (parts := _TIMESTAMP.fullmatch(text)):
        return text
    day, time, hours, minutes = parts.groups()
    return f"{day}T{time}{hours + (minutes or ':00') if hours else ''}"


# Takes rows from a cursor until the reply is full, so that no more is ever held.


def collect(
    names: Sequence[str],
    cursor: Iterable[Sequence[Any]],
    query: Query,
    spell: Callable[[Any], Any],
) -> Rows:
    result = Rows(distinct_names(names), [])
    header = json_size(result.columns)
    keys = 0 if query.compact else header - 1  # An object repeats the names in every row.
    room = query.room - header
    if room < 0:
        raise _too_wide(len(names))
    any_cut = False
    for raw in cursor:
        if len(result.rows) == query.max_rows:
            result.truncated = True
            break
        whole = list(map(spell, raw))
        row, size = _fitted(whole, room - keys, squeeze=not result.rows)
        room -= size + keys + 1
        if room < -1:
            if not result.rows:
                raise _too_wide(len(names))
            result.truncated = True
            break
        any_cut = any_cut or row != whole
        result.rows.append(row)
    if result.truncated:
        result.notes.append(_how_to_continue(len(result.rows), query))
    if any_cut:
        result.notes.append("Long values are cut, and marked so. Read on with substr().")
    return result


def _fitted(row: list[Any], room: int, squeeze: bool) -> tuple[list[Any], int]:
    """The row with long cells cut, and its size. `squeeze` cuts deeper until it fits."""
    limit = CELL_LIMIT
    while True:  # Cut first: to measure a huge value would take several copies of it.
        fitted = [_cut(cell, limit) for cell in row]
        size = json_size(fitted)
        if not squeeze or size <= room or limit <= _SMALLEST_CELL:
            return fitted, size
        limit //= 2


def _cut(cell: Any, limit: int) -> Any:
    text = compact_json(cell) if isinstance(cell, list | dict) else cell
    if not isinstance(text, str) or len(text) <= limit:
        return cell
    cut = shorten(text, limit, f" [cut: {len(text)} characters in all]")
    return cut if len(cut) < len(text) else cell


def _how_to_continue(count: int, query: Query) -> str:
    if count == query.max_rows:
        way = "raise max_rows"
    else:
        way = "select fewer columns" if query.compact else "set compact"
    return (
        f"Only the first {count} rows are shown. Aggregate in SQL, {way}, "
        f"or go on with ORDER BY, LIMIT and OFFSET {count}."
    )


def _too_wide(columns: int) -> ToolFailure:
    return ToolFailure(
        f"One row of these {columns:,} columns does not fit in a reply.",
        hint="Select fewer columns, give them short names with AS, or set compact.",
    )


# Keeps a reply's `notes` within their share of it.


def by_table(tables: Iterable[tuple[str, Sequence[str]]]) -> list[str]:
    """Each note after the tables that it is about. A workbook's sheets often have the same."""
    owners: dict[str, list[str]] = {}
    for name, notes in tables:
        for note in notes:
            groups = owners.setdefault(note, [])
            if groups and len(groups[-1]) + len(name) < _NAMES_LIMIT:
                groups[-1] += f", {name}"
            else:
                groups.append(name)
    return [f"{names}: {note}" for note, groups in owners.items() for names in groups]


def within_room(notes: Sequence[str]) -> list[str]:
    kept: list[str] = []
    room = NOTES_ROOM
    unique = list(dict.fromkeys(notes))
    for note in unique:
        text = shorten(note, _NOTE_LIMIT)
        room -= json_size(text) + 1
        if room < 0:
            left = len(unique) - len(kept)
            return [*kept, f"{left} more notes are left out. describe_schema gives each table's."]
        kept.append(text)
    return kept
