"""What a SQLite file holds, and about how much."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import groupby

import apsw

from workbench_mcp.sql.engine import (
    EXACT_COUNT_LIMIT,
    Catalog,
    Column,
    Count,
    Table,
    foreign_key,
    quoted,
    quoted_if_needed,
)
from workbench_mcp.sql.source import Source
from workbench_mcp.sql.sqlite.connection import opened

_KINDS = {"table": "table", "view": "view", "virtual": "virtual table"}
_HIDDEN_COLUMN = 1


def read(source: Source, seconds: float) -> Catalog:
    with opened(source, seconds) as connection:
        connection.execute("BEGIN")
        keywords = frozenset(apsw.keywords)
        tables = [
            Table(name, quoted_if_needed(name, keywords), kind)
            for name, kind in names_and_kinds(connection)
        ]
        for table in tables:
            try:
                _describe(connection, table, keywords)
            except apsw.SQLError as error:  # A view of a dropped table, or a missing extension.
                table.notes.append(f"It cannot be read: {error}.")
        return Catalog(tables)


def count(source: Source, seconds: float, names: Sequence[str]) -> dict[str, Count]:
    counts = {}
    enough = time.monotonic() + seconds / 4
    with opened(source, seconds) as connection:
        for name in names:
            if time.monotonic() > enough:
                break
            with suppress(apsw.SQLError):
                some = f"SELECT 1 FROM {quoted(name)} LIMIT {EXACT_COUNT_LIMIT + 1}"
                rows = connection.execute(f"SELECT count(*) FROM ({some})").get
                huge = rows > EXACT_COUNT_LIMIT
                counts[name] = Count(max(rows, _estimate(connection, name)) if huge else rows, huge)
    return counts


def names_and_kinds(connection: apsw.Connection) -> list[tuple[str, str]]:
    listed = connection.execute(
        r"""SELECT name, type FROM pragma_table_list
        WHERE schema = 'main' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY lower(name)"""
    )
    return [(name, _KINDS[kind]) for name, kind in listed if kind in _KINDS]


def _describe(connection: apsw.Connection, table: Table, keywords: frozenset[str]) -> None:
    def spelt(name: str) -> str:
        return quoted_if_needed(name, keywords)

    columns = connection.execute(f"PRAGMA table_xinfo({quoted(table.name)})")
    for _, name, declared, not_null, _, _, hidden in columns:
        if hidden != _HIDDEN_COLUMN:
            described = f"{declared}{' NOT NULL' if not_null else ''}".strip()
            table.columns.append(Column(name, spelt(name), described))
    table.primary_key = _primary_key(connection, table.name)
    indexes = connection.execute(f"PRAGMA index_list({quoted(table.name)})").fetchall()
    for _, index, unique, origin, partial in indexes:
        if unique and origin != "pk" and not partial:
            parts = [
                row[2] for row in connection.execute(f"PRAGMA index_info({quoted(str(index))})")
            ]
            table.unique += [parts] if all(parts) else []  # An expression has no name.
    references = list(connection.execute(f"PRAGMA foreign_key_list({quoted(table.name)})"))
    for _, group in groupby(references, key=lambda row: row[0]):
        _, _, parents, own, targets, *_ = zip(*group, strict=True)
        named = targets if all(targets) else _primary_key(connection, parents[0])
        key = foreign_key(list(map(spelt, own)), spelt(parents[0]), list(map(spelt, named)))
        table.foreign_keys.insert(0, key)  # SQLite lists them last first.


def _primary_key(connection: apsw.Connection, table: str) -> list[str]:
    columns = connection.execute(f"PRAGMA table_info({quoted(table)})")
    return [name for _, name in sorted((row[5], row[1]) for row in columns if row[5])]


def _estimate(connection: apsw.Connection, table: str) -> int:
    """From one path down the table's tree, or from its row ids where they agree with that."""
    rows = 1
    pages = "SELECT pagetype, ncell FROM dbstat WHERE name = ? AND pagetype != 'overflow'"
    with closing(connection.execute(pages, (table,))) as path:
        for kind, cells in path:
            rows *= cells if kind == "leaf" else cells + 1
            if kind == "leaf":
                break
    with suppress(apsw.SQLError):  # Not every table has row ids.
        ends = (f"(SELECT {end}(_rowid_) FROM {quoted(table)})" for end in ("max", "min"))
        span = connection.execute(f"SELECT {' - '.join(ends)} + 1").get if rows > 1 else 0
        if rows / 3 <= span <= rows * 1.5:
            return int(span)
    return rows
