"""Reads SQLite files. Runs in a worker."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any
from unicodedata import normalize
from urllib.parse import quote

import apsw

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import explained, shown
from workbench_mcp.sql.engine import (
    EXACT_COUNT_LIMIT,
    Catalog,
    Column,
    Count,
    Query,
    Rows,
    SourceFile,
    Table,
    UnknownName,
    dialect_hint,
    exact,
    foreign_key,
    not_a_read,
    not_one_statement,
    not_utf8,
    quoted,
    quoted_if_needed,
    too_slow,
)

_WAL_VERSIONS = b"\2\2"
_STEPS_BETWEEN_CHECKS = 20_000

_KINDS = {"table": "table", "view": "view", "virtual": "virtual table"}
_HIDDEN_COLUMN = 1

_READS = frozenset({apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_RECURSIVE})
_WRITES = frozenset({apsw.SQLITE_INSERT, apsw.SQLITE_UPDATE, apsw.SQLITE_DELETE})
_UNSAFE_FUNCTIONS = frozenset({"load_extension", "fts3_tokenizer"})
_REPORTS = frozenset(
    """collation_list compile_options foreign_key_check foreign_key_list function_list index_info
    index_list index_xinfo integrity_check module_list pragma_list quick_check table_info
    table_list table_xinfo""".split()  # noqa: SIM905
)
_READABLE_SETTINGS = frozenset(
    """application_id auto_vacuum data_version encoding foreign_keys freelist_count journal_mode
    page_count page_size schema_version user_version""".split()  # noqa: SIM905
)
_NOTHING = re.compile(r"(?>(?:[\s;]|--[^\n]*+|/\*.*?(?:\*/|\Z))*)", re.DOTALL)
# SQLite gives these errors one code, so only its words tell them apart.
_FORBIDDEN = re.compile(r"not authorized.*|table .* may not be modified", re.DOTALL)
_UNKNOWN = re.compile(r"no such (table|column): (.*?)(?: - should this be .*)?", re.DOTALL)
_ACCENTS = re.compile("[\u0300-\u036f]")
_QUERY_ERRORS = (apsw.SQLError, apsw.TooBigError, apsw.MismatchError, apsw.ConstraintError)


# Opens a SQLite file so that it can only be read. One connection serves one call.


class _RelativeNames(apsw.VFS):
    """Keeps a name relative to the working directory, where SQLite would walk its whole path."""

    NAME = "workbench-relative"

    def xFullPathname(self, name: str) -> str:
        return name


@cache
def _relative_names() -> _RelativeNames:
    return _RelativeNames(_RelativeNames.NAME, base="")


@contextmanager
def opened(source: SourceFile, seconds: float) -> Iterator[apsw.Connection]:
    """Changes the working directory meanwhile, so it is for workers only."""
    deadline = time.monotonic() + seconds
    with _beside(source) as name:
        with explained(source.path):
            before = SourceFile.of(source.path, os.stat(name))
            # To read such a file in the usual way, SQLite would leave two more files beside it,
            # or fail in a read-only folder.
            at_rest = _is_in_wal_mode(source) and not os.path.lexists(f"{name}-wal")
        try:
            with closing(_connect(name, immutable=at_rest)) as connection:
                connection.set_busy_timeout(int(seconds * 500))
                connection.set_progress_handler(
                    lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS
                )
                yield connection
        except apsw.InterruptError:
            raise too_slow(seconds) from None
        except apsw.Error as error:
            raise _unusable(source, error) from None
        # An immutable file is read without a lock, so a writer that came by spoils the answer.
        with explained(source.path):
            if at_rest and SourceFile.of(source.path, os.stat(name)) != before:
                raise source.changed()


@contextmanager
def _beside(source: SourceFile) -> Iterator[str]:
    """The name to open. It holds, for the journal too, even if a folder is swapped for a link."""
    if not system.HAS_DIR_FD:
        yield source.path
        return
    folder, name = os.path.split(source.path)
    try:
        with explained(source.path):
            os.chdir(folder)
            source.confirm(os.lstat(name))
        yield os.path.join(os.curdir, name)
    finally:
        os.chdir(os.sep)


def _is_in_wal_mode(source: SourceFile) -> bool:
    with source.open() as file:
        header = file.read(20)
    return header[18:] == _WAL_VERSIONS


def _connect(name: str, immutable: bool) -> apsw.Connection:
    if os.path.isabs(name):
        uri, vfs = "file://" + quote("/" + Path(name).as_posix(), safe="/:"), None
    else:
        uri, vfs = "file:" + quote(os.fsencode(name)), _relative_names().NAME
    connection = apsw.Connection(
        uri + ("?immutable=1" if immutable else ""),
        flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI,
        vfs=vfs,
        statementcachesize=0,
    )
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    connection.pragma("query_only", True)
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def _unusable(source: SourceFile, error: apsw.Error) -> ToolFailure:
    if isinstance(error, apsw.BusyError | apsw.LockedError):
        hint = "Another program is writing to it. Try again when that has finished."
    elif isinstance(error, apsw.CorruptError | apsw.NotADBError):
        hint = "The file is damaged. A backup, or sqlite3's .recover, may bring it back."
    else:
        hint = "If its own program crashed while writing, opening it there once will mend it."
    return ToolFailure(f"Cannot read {shown(source.path)}: {error}.", hint)


# What a SQLite file holds, and about how much.


def read_catalog(source: SourceFile, seconds: float) -> Catalog:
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


def count_rows(source: SourceFile, seconds: float, names: Sequence[str]) -> dict[str, Count]:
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


# Runs one statement. SQLite itself decides whether it only reads.


def run_statement(source: SourceFile, seconds: float, query: Query) -> Rows:
    with opened(source, seconds) as connection:
        connection.authorizer = _authorize
        # Otherwise a misspelt "name" is silently the text 'name'.
        connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 0)
        try:
            try:
                return _execute(connection, query)
            except apsw.SQLError as error:
                if getattr(error, "extendedresult", 0) == apsw.SQLITE_ERROR_MISSING_COLLSEQ:
                    _add_android_collations(connection)
                elif _is_quoting_in_a_view(connection, str(error), query.sql):
                    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
                else:
                    raise
                return _execute(connection, query)
        except apsw.AuthError:
            raise not_a_read() from None
        except apsw.BindingsError:
            raise ToolFailure(
                "The query has a placeholder.", hint="Write the value into the SQL."
            ) from None
        except UnicodeDecodeError:
            raise not_utf8("Select hex(column) to see its bytes.") from None
        except _QUERY_ERRORS as error:
            raise _explained(str(error)) from None


def _execute(connection: apsw.Connection, query: Query) -> Rows:
    names: list[str] = []
    sql = query.sql[_blank_until(query.sql, 0) :]
    if not sql:
        raise not_one_statement(0)

    def before_running(cursor: apsw.Cursor, statement: str, _: Any) -> bool:
        if cursor.has_vdbe:
            if _blank_until(sql, len(statement)) < len(sql):
                raise not_one_statement(2)
            # SQLite counts even a look at journal_mode as a write.
            if not cursor.is_readonly and not _asks_for_journal_mode(cursor, statement):
                raise not_a_read()
            names.extend(name for name, _ in cursor.get_description())
        return True

    with closing(connection.cursor()) as cursor:
        cursor.exec_trace = before_running
        cursor.execute(sql)
        try:
            return query.take(names, cursor, exact)
        finally:
            cursor.close(force=True)


def _add_android_collations(connection: apsw.Connection) -> None:
    """Android sorts with ICU. These come close, but a search of its indexes needs the very order.

    So each is first tried while its collation is missing, after which SQLite leaves it unused.
    """
    indexes = """SELECT DISTINCT tbl_name, s.name FROM sqlite_schema s, pragma_index_xinfo(s.name)
        WHERE type = 'index' AND upper(coll) IN ('LOCALIZED', 'UNICODE')"""
    for table, index in connection.execute(indexes).fetchall():
        with suppress(apsw.SQLError):
            connection.execute(
                f"SELECT 1 FROM {quoted(str(table))} INDEXED BY {quoted(str(index))}"
            )

    def by_letters(*texts: str) -> int:
        one, other = (_ACCENTS.sub("", normalize("NFKD", text)).casefold() for text in texts)
        return (one > other) - (one < other)

    connection.create_collation("LOCALIZED", by_letters)
    connection.create_collation("UNICODE", lambda a, b: by_letters(a, b) or (a < b) - (a > b))


def _asks_for_journal_mode(cursor: apsw.Cursor, statement: str) -> bool:
    names = [name for name, _ in cursor.get_description()]
    return names == ["journal_mode"] and statement[:6].upper() == "PRAGMA"


def _blank_until(sql: str, start: int) -> int:
    blank = _NOTHING.match(sql, start)
    return blank.end() if blank else start


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    if action == apsw.SQLITE_FUNCTION:
        allowed = second not in _UNSAFE_FUNCTIONS
    elif action == apsw.SQLITE_PRAGMA:
        name = (first or "").lower()
        allowed = name in _REPORTS or (name in _READABLE_SETTINGS and second is None)
    else:
        # Virtual tables prepare writes as they open. A statement that would run one is refused
        # once it is compiled, and the file is read-only besides.
        allowed = action in _READS or action in _WRITES
    return apsw.SQLITE_OK if allowed else apsw.SQLITE_DENY


def _is_quoting_in_a_view(connection: apsw.Connection, message: str, sql: str) -> bool:
    """Whether only a stored view has text in double quotes, as older programs wrote it.

    In backticks a name is never taken for text, so the query compiles that way only if its own
    names are all real.
    """
    if "should this be a string literal" not in message:
        return False
    strict = re.sub(
        r"""'[^']*+'|`[^`]*+`|\[[^]]*+]|--[^\n]*+|/\*.*?(?:\*/|\Z)|"((?>(?:[^"]++|"")*))\"""",
        lambda m: m[0] if m[1] is None else f"""`{m[1].replace('""', '"').replace("`", "``")}`""",
        sql,
        flags=re.DOTALL,
    )
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
    with closing(connection.cursor()) as cursor:
        cursor.exec_trace = lambda cursor, *_: not cursor.has_vdbe
        try:
            cursor.execute(strict)
        except apsw.ExecTraceAbort:
            return True
    return False


def _explained(message: str) -> ToolFailure:
    if unknown := _UNKNOWN.fullmatch(message):
        is_table = unknown[1] == "table"
        return UnknownName(message, "", "table" if is_table else "column", unknown[2])
    if _FORBIDDEN.fullmatch(message):
        return not_a_read()
    return ToolFailure(message, dialect_hint("SQLite"))
