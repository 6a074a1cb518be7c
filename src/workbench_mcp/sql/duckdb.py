"""Runs one statement on loaded tables, in a transaction that cannot change them.

A statement whose answer would depend on something that a file leaves open is refused.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection, StatementType
from duckdb.sqltypes import DuckDBPyType

from workbench_mcp.errors import ToolFailure, correction
from workbench_mcp.sql.engine import (
    Query,
    Rows,
    UnknownName,
    dialect_hint,
    exact,
    iso_timestamp,
    mentions,
    not_a_read,
    not_one_statement,
    quoted,
    too_large,
    too_slow,
    unwritable,
)
from workbench_mcp.sql.export.doubts import lost_doubts
from workbench_mcp.sql.export.dump import Export
from workbench_mcp.sql.export.writers import write_query
from workbench_mcp.sql.lineage import Lineage
from workbench_mcp.sql.spool import SPOOL_FILE
from workbench_mcp.sql.tables.loading import Doubt, Note, Part
from workbench_mcp.sql.tables.store import TableStore, worded

_READS = (StatementType.SELECT, StatementType.EXPLAIN, StatementType.MULTI)  # PIVOT is a MULTI.
_EXACT_IN_PYTHON = re.compile(r"boolean|u?(tiny|small|big|huge)int|u?integer|double|decimal|blob")
_DOUBTS_SHOWN = 3
_NESTING_LIMIT = 20  # JSON readers have theirs.
_UNKNOWN_TABLE = re.compile(r'Table with name "?(.*?)"? does not exist')
_UNKNOWN_COLUMN = re.compile(
    r'(?:Referenced column|have a column named|^Binder Error: Column) "(.*?)"'
)


def run_statement(store: TableStore, seconds: float, query: Query) -> Rows:
    # A connection of its own takes along whatever the statement sets or leaves.
    with closing(store.connection.cursor()) as connection:
        alarm = threading.Timer(seconds, connection.interrupt)
        alarm.start()
        try:
            return _execute(store, connection, query)
        except duckdb.InterruptException:
            raise too_slow(seconds) from None
        except duckdb.OutOfMemoryException:
            raise too_large(store.megabytes) from None
        except duckdb.Error as error:
            store.is_sound = not isinstance(error, duckdb.FatalException | duckdb.InternalException)
            raise _with_cause(store, query.sql, error) from None
        finally:
            alarm.cancel()
            alarm.join()


def _execute(store: TableStore, connection: DuckDBPyConnection, query: Query) -> Rows:
    statements = connection.extract_statements(query.sql)
    if len(statements) != 1:
        raise not_one_statement(len(statements))
    if statements[0].type == StatementType.PRAGMA:
        raise ToolFailure("PRAGMA is not available on files.", "Use DESCRIBE or SHOW TABLES.")
    if statements[0].type not in _READS:
        raise not_a_read()
    sql = _without_semicolons(query.sql)
    for alias, name in store.aliases().items():
        if mentions(sql, alias):
            connection.execute(f"CREATE TEMP VIEW {quoted(alias)} AS FROM {quoted(name)}")
    connection.execute("BEGIN TRANSACTION READ ONLY")
    if (relation := connection.sql(sql)) is None:
        raise not_a_read()
    named = {name: part for name, part in store.parts().items() if mentions(sql, name)}
    lineage = _traced(named, connection, sql)
    used = {name: part for name, part in named.items() if name.lower() in lineage.read}
    if isinstance(query, Export) and (
        lost := [
            (name, doubt)
            for name, part in used.items()
            for doubt in lost_doubts(name, part, lineage, relation)
            if not _is_taken_for_header(doubt, lineage.read[name.lower()], sql)
        ]
    ):
        raise _refusal(store, lost)
    notes = list(_notes(store, sql, used, lineage))
    if views := [view for item in used.items() for view in _merged_cells_once(*item, lineage)]:
        connection.execute(f"ROLLBACK; {'; '.join(views)}; BEGIN TRANSACTION READ ONLY")
        relation = connection.sql(sql)
    if isinstance(query, Export):
        dump = write_query(
            connection, relation, query, os.path.join(store.spool_folder, SPOOL_FILE)
        )
        dump.notes += notes
        return dump
    names, kinds = relation.columns, relation.types
    casts = ", ".join(f"#{n}::{_fetchable(kind)}" for n, kind in enumerate(kinds, 1))
    fetched = relation.limit(query.limit or 0).project(casts)
    ids = [kind.id for kind in kinds]
    cursor = (list(map(_restored, row, ids)) for row in fetched.iter_rows())
    plain_decimals = any(not part.is_typed for part in named.values())
    rows = query.take(names, cursor, partial(exact, plain_decimals=plain_decimals))
    rows.notes += notes
    return rows


# Holds what the query does with each column against the doubts about it.


def _traced(named: dict[str, Part], connection: DuckDBPyConnection, sql: str) -> Lineage:
    parts = {name.lower(): p for name, p in named.items() if p.doubts or p.notes or p.repeats}
    currencies = {
        (name, doubt.column.lower()): (name, doubt.currency.lower())
        for name, part in parts.items()
        for doubt in part.doubts
        if doubt.currency
    }
    return Lineage(connection, sql, list(parts), currencies)


def _notes(store: TableStore, sql: str, used: dict[str, Part], lineage: Lineage) -> Iterator[str]:
    """Those that bear on the query. Refuses it if one would say that it may be wrong."""
    refused, notes = [], []
    alike: dict[tuple[str, str], Note] = {}
    for name, part in used.items():
        read = lineage.read[name.lower()]
        for doubt in part.doubts:
            if _is_taken_for_header(doubt, read, sql):
                continue
            if _depends(name.lower(), doubt, lineage):
                refused.append((name, doubt))
            elif doubt.currency.lower() not in read and (
                not doubt.column or doubt.column.lower() in read
            ):
                key = (doubt.column or doubt.cause, doubt.advice)
                notes.append((name, alike.setdefault(key, doubt.note)))
        notes += (
            (name, note)
            for note in part.notes
            if not note.only_in_schema
            and (not note.columns or read & set(map(str.lower, note.columns)))
        )
    if refused:
        raise _refusal(store, refused)
    yield from worded(notes)
    yield from store.problems()


def _is_taken_for_header(doubt: Doubt, read: set[str], sql: str) -> bool:
    return any(name.lower() in read and mentions(sql, name) for name in doubt.names)


def _depends(table: str, doubt: Doubt, lineage: Lineage) -> bool:
    if doubt.column in {"", "*"}:
        if doubt.is_only_for_sums:
            return lineage.adds_up(table)
        is_spared = lineage.summed and lineage.summed <= {(table, name) for name in doubt.blank}
        return bool(doubt.column) or not (lineage.is_listing or is_spared)
    uses = lineage.uses_of(table, doubt.column)
    if doubt.currency:
        return bool(uses - {"key", "sign", "cast", "equal"})
    return bool(uses - ({"key", "cast", "equal"} if doubt.is_plain else {"key"}))


def _refusal(store: TableStore, doubts: list[tuple[str, Doubt]]) -> ToolFailure:
    # An unread column may be why a total did not add up, so it comes first.
    doubts.sort(key=lambda pair: not pair[1].column)
    shown = list({doubt.advice: (name, doubt) for name, doubt in doubts[::-1]}.values())[::-1]
    causes = " ".join(f"{name}: {doubt.cause}." for name, doubt in shown[:_DOUBTS_SHOWN])
    remedies = [doubt.advice for _, doubt in shown[:_DOUBTS_SHOWN]]
    if not all(doubt.currency for _, doubt in shown):
        remedies.append(store.where_options_go(shown[0][0]))
    hint = " ".join(remedies)
    return ToolFailure(
        f"Refused, as the answer could be wrong. {causes}",
        f"Ask the user what you cannot tell from the rows. {hint}",
        user_hint=hint,
    )


def _merged_cells_once(name: str, part: Part, lineage: Lineage) -> Iterator[str]:
    """A view in which a merged number, which belongs to each of its rows, is summed once."""
    replaced = []
    for column, ids in part.repeats.items():
        if (uses := lineage.uses_of(name, column)) == {"sum"}:
            is_repeat = f"rowid IN (SELECT unnest({ids}))"
            replaced.append(f"if({is_repeat}, NULL, {quoted(column)}) AS {quoted(column)}")
        elif uses & {"sum", "formula sum"}:
            raise ToolFailure(
                f"Refused, as the answer could be wrong. {name}: Column {column} has cells that "
                "are merged over several rows, which this sum would count more than once.",
                hint=f"Use it in nothing but sum({quoted(column)}), which counts each once.",
            )
    if replaced:
        select = f"SELECT * REPLACE ({', '.join(replaced)}) FROM memory.main.{quoted(name)}"
        yield f"CREATE TEMP VIEW {quoted(name)} AS {select}"


def _with_cause(store: TableStore, sql: str, error: duckdb.Error) -> ToolFailure:
    """A query that DuckDB itself turns down may have stumbled over a doubt."""
    failure = _explained(error)
    if not isinstance(error, duckdb.BinderException | duckdb.ConversionException):
        return failure
    is_unknown = isinstance(failure, UnknownName)
    doubts = [
        (name, doubt)
        for name, part in store.parts().items()
        if mentions(sql, name)
        for doubt in part.doubts
        if (
            doubt.column in {"", "*"} and not doubt.names
            if is_unknown
            else doubt.column and not doubt.currency and mentions(sql, doubt.column)
        )
    ]
    is_about_text = isinstance(error, duckdb.ConversionException) or "VARCHAR" in str(failure)
    if not doubts or not (is_unknown or is_about_text):
        return failure
    refusal = _refusal(store, doubts)
    return refusal.reworded(f"{failure} {refusal}") if is_unknown else refusal


# Fetches values so that Python changes none.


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


def _explained(error: duckdb.Error) -> ToolFailure:
    # The quoted line of SQL is the caller's own.
    message = re.split(r"\n+LINE \d+:", str(error))[0].strip()
    first, _, advice = message.partition("\n")
    if isinstance(error, duckdb.PermissionException) or "in the excel extension" in first:
        return ToolFailure(
            "Refused: a query is read-only, and can reach no file but this database's own tables.",
            hint="Set database to the file, or to the folder, and select from the table that is "
            "named after the file: sales.csv is sales.",
        )
    if isinstance(error, duckdb.IOException):
        return unwritable(first)
    if isinstance(error, duckdb.TransactionException):
        return not_a_read()
    if unknown := _UNKNOWN_TABLE.search(first):
        return UnknownName(first, "", "table", unknown[1])
    if unknown := _UNKNOWN_COLUMN.search(first):
        return UnknownName(first, "", "column", unknown[1])
    if re.search(r"'sum\((TIME|INTERVAL)\)'", first):
        advice = "sum(epoch(column)) adds them up, in seconds."
    guess = re.match(r'Did you mean "(.*?)"\?', advice)
    if guess and not any(correction(word, [guess[1]]) for word in first.split()):
        advice = advice[guess.end() :]  # DuckDB offers its nearest function, however far it is.
    advice = "" if "INSTALL" in advice else " ".join(advice.split())[:600]
    return ToolFailure(first, " ".join([advice, dialect_hint("DuckDB")]).strip())
