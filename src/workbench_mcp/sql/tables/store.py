"""The tables of one database, in a DuckDB that lives in memory and can reach no file.

Its one way in is the spool, a path at which each file is copied while it loads. The spool's
folder exists only then, so a query can neither read nor write there.
"""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import duckdb
from duckdb import StatementType
from duckdb.sqltypes import DuckDBPyType

from workbench_mcp.errors import ToolFailure, correction
from workbench_mcp.files.paths import explained
from workbench_mcp.sql.engine import (
    Catalog,
    Column,
    Count,
    Query,
    Rows,
    Table,
    UnknownName,
    by_table,
    collect,
    dialect_hint,
    distinct_names,
    exact,
    iso_timestamp,
    listed,
    literal,
    mentions,
    not_a_read,
    not_one_statement,
    quoted,
    quoted_if_needed,
    too_large,
    too_slow,
)
from workbench_mcp.sql.jobs import TableOptions
from workbench_mcp.sql.tables.listing import DataFile, Listing, new_spool_path
from workbench_mcp.sql.tables.loading import Loading, Part, Unreadable
from workbench_mcp.sql.tables.readers import (
    load_delimited,
    load_json_lines,
    load_parquet,
    load_sqlite,
    load_workbook,
)

_GROWTH = 3  # About how much larger a table is in memory than its file.
_READERS = {
    "delimited": load_delimited,
    "workbook": load_workbook,
    "parquet": load_parquet,
    "json lines": load_json_lines,
    "sqlite": load_sqlite,
}

_READS = (StatementType.SELECT, StatementType.EXPLAIN, StatementType.MULTI)  # PIVOT is a MULTI.
_EXACT_IN_PYTHON = re.compile(r"boolean|u?(tiny|small|big|huge)int|u?integer|double|decimal|blob")
_NESTING_LIMIT = 20  # JSON readers have theirs.
_UNKNOWN_TABLE = re.compile(r'Table with name "?(.*?)"? does not exist')
_UNKNOWN_COLUMN = re.compile(
    r'(?:Referenced column|have a column named|^Binder Error: Column) "(.*?)"'
)


@dataclass
class Loaded:
    notes_by_table: dict[str, list[str]] = field(default_factory=dict)
    problem: str | None = None


class TableStore:
    def __init__(self, options: TableOptions) -> None:
        self._options = options
        self._listing = Listing("", [])
        self.loaded: dict[DataFile, Loaded] = {}
        self.is_sound = True
        self.megabytes = options.megabytes
        self.spool_folder = new_spool_path()
        self._spool = os.path.join(self.spool_folder, "data")
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "allow_persistent_secrets": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,  # One path holds many files in turn.
                "temp_directory": "",  # A query could write to it.
                "memory_limit": f"{options.megabytes * 3 // 4}MiB",
            }
        )
        self.connection.execute(
            f"""SET GLOBAL TimeZone = {literal(options.zone)};
            SET allowed_paths = [{literal(self._spool)}];
            SET enable_external_access = false;
            SET lock_configuration = true"""
        )

    def close(self) -> None:
        self.connection.close()

    def bytes_held(self) -> int:
        sizes = self.connection.execute("SELECT memory_usage_bytes FROM duckdb_memory()")
        return sum(size for (size,) in sizes.fetchall())

    def has_room_for(self, files: Iterable[DataFile]) -> bool:
        """Half the memory is left for queries."""
        needed = _GROWTH * sum(file.source.size for file in files)
        return self.bytes_held() + needed < self.megabytes * 2**20 // 2

    def refresh(self, listing: Listing, named: set[DataFile]) -> list[DataFile]:
        """Drops the files that have changed, or that are in the way of those `named`."""
        self._listing = listing
        needed = named - self.loaded.keys()
        kept = named if needed and not self.has_room_for(needed) else listing.files
        for file in self.loaded.keys() - kept:
            for name in self.loaded.pop(file).notes_by_table:
                self.connection.execute(f"DROP TABLE {quoted(name)}")
        return [file for file in listing.files if file not in self.loaded]

    def load(self, file: DataFile) -> None:
        loading = Loading(self.connection, self._spool, file, self._options.encodings)
        try:
            with explained(self.spool_folder):
                self.loaded[file] = self._named(file, _READERS[file.format](loading))
        except (Unreadable, ToolFailure, duckdb.Error) as error:
            self.is_sound = not isinstance(error, duckdb.FatalException | duckdb.InternalException)
            reason = str(error).replace(self._spool, file.name).split("\n")[0].rstrip(". ")
            hint = getattr(error, "hint", "The user may have to mend the file or save it anew.")
            if isinstance(error, duckdb.OutOfMemoryException):
                reason = f"it needs more than the memory limit of {self.megabytes:,} MB"
                hint = "The user can raise memory_megabytes under [sql]."
            problem = f"Cannot read {file.name}: {reason}."
            if not self._listing.is_folder:
                raise ToolFailure(problem, hint) from None
            self.loaded[file] = Loaded(problem=problem)
        finally:
            if self.is_sound:
                loading.drop_scratch_tables()

    def notes(self, with_waiting: bool) -> Iterator[str]:
        """About the database as a whole."""
        yield from (loaded.problem for loaded in self.loaded.values() if loaded.problem)
        yield from self._listing.notes
        waiting = [file.name for file in self._listing.files if file not in self.loaded]
        if waiting and with_waiting:
            yield f"Not loaded yet, but a query that names one loads it: {', '.join(waiting)}."

    def catalog(self) -> tuple[Catalog, dict[str, Count]]:
        reserved = (
            "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
        )
        keywords = frozenset(
            word.upper() for (word,) in self.connection.execute(reserved).fetchall()
        )
        tables = {
            name: Table(name, quoted_if_needed(name, keywords), notes=notes)
            for loaded in self.loaded.values()
            for name, notes in loaded.notes_by_table.items()
        }
        columns = """SELECT table_name, column_name, data_type FROM duckdb_columns()
            WHERE NOT internal ORDER BY column_index"""
        for table, name, kind in self.connection.execute(columns).fetchall():
            tables[table].columns.append(Column(name, quoted_if_needed(name, keywords), kind))
        # The size is exact, since no row is ever deleted.
        sizes = self.connection.execute("SELECT table_name, estimated_size FROM duckdb_tables()")
        counts = {name: Count(rows) for name, rows in sizes.fetchall()}
        ordered = [tables[name] for name in sorted(tables, key=str.lower)]
        notes = list(self.notes(with_waiting=True))
        if below := self._listing.subfolders:
            notes.append(f"Subfolders are left out; each can be a database: {listed(below)}.")
        return Catalog(ordered, notes), counts

    def _named(self, file: DataFile, parts: list[Part]) -> Loaded:
        taken = [name for other in self.loaded.values() for name in other.notes_by_table]
        taken += (other.stem for other in self._listing.files if other != file)
        wanted = [f"{file.stem}_{part.suffix}" if part.suffix else file.stem for part in parts]
        names = distinct_names([*taken, *wanted], fold=True)[len(taken) :]
        loaded = Loaded()
        for name, part in zip(names, parts, strict=True):
            self.connection.execute(f"ALTER TABLE {part.table} RENAME TO {quoted(name)}")
            loaded.notes_by_table[name] = part.notes
        return loaded


# Runs one statement on the loaded tables, in a transaction that cannot change them.


def run_statement(store: TableStore, seconds: float, query: Query) -> Rows:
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
            raise too_slow(seconds) from None
        except duckdb.OutOfMemoryException:
            raise too_large(store.megabytes) from None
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
        raise not_one_statement(len(statements))
    if statements[0].type == StatementType.PRAGMA:
        raise ToolFailure("PRAGMA is not available on files.", "Use DESCRIBE, or describe_schema.")
    if statements[0].type not in _READS:
        raise not_a_read()
    connection.execute("BEGIN TRANSACTION READ ONLY")
    relation = connection.sql(_without_semicolons(query.sql))
    if relation is None:
        raise not_a_read()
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
        return not_a_read()
    if unknown := _UNKNOWN_TABLE.search(first):
        return UnknownName(first, "", "table", unknown[1])
    if unknown := _UNKNOWN_COLUMN.search(first):
        return UnknownName(first, "", "column", unknown[1])
    doubts = [note for note in notes if "stays text" in note] if "VARCHAR" in message else []
    guess = re.match(r'Did you mean "(.*?)"\?', advice)
    if guess and not any(correction(word, [guess[1]]) for word in first.split()):
        advice = advice[guess.end() :]  # DuckDB offers its nearest function, however far it is.
    advice = "" if "INSTALL" in advice else " ".join(advice.split())[:600]
    return ToolFailure(first, " ".join([*doubts[:3], advice, dialect_hint("DuckDB")]).strip())
