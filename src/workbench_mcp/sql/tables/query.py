"""Runs one statement on the loaded tables, in a transaction that cannot change them."""

import re
import threading
from contextlib import closing
from functools import partial
from typing import Any

import duckdb
from duckdb import StatementType
from duckdb.sqltypes import DuckDBPyType

from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql import failures
from workbench_mcp.sql.engine import Query, Rows, quoted
from workbench_mcp.sql.hints import mentions
from workbench_mcp.sql.notes import by_table
from workbench_mcp.sql.rows import collect
from workbench_mcp.sql.tables.store import Store
from workbench_mcp.sql.values import exact, iso_timestamp

_READS = (StatementType.SELECT, StatementType.EXPLAIN, StatementType.MULTI)  # PIVOT is a MULTI.
_EXACT_IN_PYTHON = re.compile(r"boolean|u?(tiny|small|big|huge)int|u?integer|double|decimal|blob")
_NESTING_LIMIT = 20  # JSON readers have theirs.
_UNKNOWN_TABLE = re.compile(r'Table with name "?(.*?)"? does not exist')
_UNKNOWN_COLUMN = re.compile(
    r'(?:Referenced column|have a column named|^Binder Error: Column) "(.*?)"'
)


def run(store: Store, seconds: float, query: Query) -> Rows:
    used = {
        (file.format, name): notes
        for file, loaded in store.loaded.items()
        for name, notes in loaded.notes_by_table.items()
        if mentions(query.sql, name)
    }
    notes = by_table((name, own) for (_, name), own in used.items())
    # Spreadsheets have just numbers. Decimals are our way of adding them up exactly.
    plain_decimals = bool(used) and all(format != "parquet" for format, _ in used)
    # A connection of its own takes along whatever the statement sets or leaves.
    with closing(store.connection.cursor()) as connection:
        alarm = threading.Timer(seconds, connection.interrupt)
        alarm.start()
        try:
            rows = _execute(connection, query, plain_decimals)
        except duckdb.InterruptException:
            raise failures.too_slow(seconds) from None
        except duckdb.OutOfMemoryException:
            raise failures.too_large(store.megabytes) from None
        except duckdb.Error as error:
            store.is_sound = not isinstance(error, duckdb.FatalException | duckdb.InternalException)
            raise _explained(error, notes) from None
        finally:
            alarm.cancel()
            alarm.join()
    rows.notes += notes
    rows.notes += store.notes(with_waiting=not used)
    return rows


def _execute(connection: duckdb.DuckDBPyConnection, query: Query, plain_decimals: bool) -> Rows:
    statements = connection.extract_statements(query.sql)
    if len(statements) != 1:
        raise failures.not_one_statement(len(statements))
    if statements[0].type == StatementType.PRAGMA:
        raise ToolFailure("PRAGMA is not available on files.", "Use DESCRIBE, or describe_schema.")
    if statements[0].type not in _READS:
        raise failures.not_a_read()
    connection.execute("BEGIN TRANSACTION READ ONLY")
    relation = connection.sql(_without_semicolons(query.sql))
    if relation is None:
        raise failures.not_a_read()
    names, kinds = relation.columns, relation.types
    casts = ", ".join(f"#{n}::{_fetchable(kind)}" for n, kind in enumerate(kinds, 1))
    fetched = relation.limit(min(query.max_rows, query.room) + 1).project(casts)
    ids = [kind.id for kind in kinds]
    rows = (list(map(_restored, row, ids)) for row in fetched.iter_rows())
    return collect(names, rows, query, partial(exact, plain_decimals=plain_decimals))


def _without_semicolons(sql: str) -> str:
    """A relation puts its statement in brackets, where even one before a last comment is wrong."""
    if ";" not in sql:
        return sql
    data = bytearray(sql.encode())
    for offset, _ in duckdb.tokenize(sql):
        if data[offset : offset + 1] == b";":
            data[offset] = ord(" ")
    return data.decode()


def _fetchable(kind: DuckDBPyType, depth: int = _NESTING_LIMIT) -> str:
    """The type with text in place of all that Python would round, shift or refuse."""
    if depth == 0:
        return "VARCHAR"
    if kind.id in {"list", "array"}:
        return f"{_fetchable(_children(kind)[0][1], depth - 1)}[]"
    if kind.id == "map":
        return f"MAP(VARCHAR, {_fetchable(_children(kind)[1][1], depth - 1)})"
    if kind.id == "struct" and (fields := _children(kind)) and all(name for name, _ in fields):
        members = (f"{quoted(name)} {_fetchable(inner, depth - 1)}" for name, inner in fields)
        return f"STRUCT({', '.join(members)})"
    return str(kind) if _EXACT_IN_PYTHON.fullmatch(kind.id) else "VARCHAR"


def _children(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return [(name, inner) for name, inner in kind.children if isinstance(inner, DuckDBPyType)]


def _restored(value: Any, type_id: str) -> Any:
    if value is None:
        return None
    if type_id == "float":  # Through text, 0.1 stays 0.1.
        return float(value)
    return iso_timestamp(value) if type_id.startswith("timestamp") else value


def _explained(error: duckdb.Error, notes: list[str]) -> ToolFailure:
    # The quoted line of SQL is the caller's own.
    message = re.split(r"\n+LINE \d+:", str(error))[0].strip()
    first, _, advice = message.partition("\n")
    if isinstance(error, duckdb.PermissionException) or "in the excel extension" in first:
        return ToolFailure(
            "Refused: a query is read-only, and can reach no file but this database's own tables.",
            hint="Set database to the file, or to the folder, and select from the table that is "
            "named after the file: sales.csv is sales.",
        )
    if "read-only" in first:
        return failures.not_a_read()
    if unknown := _UNKNOWN_TABLE.search(first):
        return failures.UnknownName(first, "", "table", unknown[1])
    if unknown := _UNKNOWN_COLUMN.search(first):
        return failures.UnknownName(first, "", "column", unknown[1])
    doubts = [note for note in notes if "stays text" in note] if "VARCHAR" in message else []
    advice = "" if "INSTALL" in advice else " ".join(advice.split())[:600]
    return ToolFailure(
        first, " ".join([*doubts[:3], advice, failures.dialect_hint("DuckDB")]).strip()
    )
