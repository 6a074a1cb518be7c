"""A PostgreSQL database."""

import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import TypeVar, cast

import psycopg
from psycopg import errors
from psycopg.rows import TupleRow

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql import failures
from workbench_mcp.sql.engine import Catalog, Count, Query, Rows, Table
from workbench_mcp.sql.postgres import catalog, passwords, row_security
from workbench_mcp.sql.postgres.login import Connection
from workbench_mcp.sql.postgres.session import Sessions
from workbench_mcp.sql.rows import collect

T = TypeVar("T")

# It stops short of a nested comment, which is left to the server.
_FIRST_WORD = re.compile(r"(?:[\s;]|--[^\r\n]*+|/\*(?:(?!/\*).)*?\*/)*+(\w*)", re.DOTALL)
_QUERIES = frozenset({"", "select", "with", "values", "table"})
_REPORTS = frozenset({"explain", "show"})
_HAS_WRITTEN = "SELECT pg_catalog.txid_current_if_assigned() IS NOT NULL"
_UNKNOWN = re.compile(r'(relation|column) "?(.*?)"? does not exist')


class Postgres:
    dialect = "PostgreSQL"

    def __init__(self, sessions: Sessions, seconds: float) -> None:
        self._sessions = sessions
        self._seconds = seconds

    def query(self, call: Call, query: Query) -> Rows:
        return self._run(call, lambda connection: _read(connection, query))

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        return self._run(call, catalog.read)

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        return self._run(call, lambda connection: catalog.count(connection, tables, self._seconds))

    def _run(self, call: Call, work: Callable[[Connection], T]) -> T:
        try:
            return self._sessions.run(call, work)
        except psycopg.Error as error:
            raise _explained(error) from None
        except UnicodeDecodeError:
            raise ToolFailure(
                "A text value in the result is not valid UTF-8.",
                hint="Leave client_encoding as it is.",
            ) from None


def _read(connection: Connection, query: Query) -> Rows:
    start = _FIRST_WORD.match(query.sql)
    assert start
    word, sql = start[1].lower(), query.sql[start.start(1) :]
    if not sql:
        raise failures.not_one_statement(0)
    guard = passwords.Guard(connection, sql)
    rows, used = guard.run(lambda: _execute(connection, word, sql, query))
    # A read-only transaction lets a few writes through, such as lo_unlink() and EXPLAIN ANALYZE
    # CREATE TABLE. They are rolled back, so they must not seem to have worked.
    if connection.execute(_HAS_WRITTEN).fetchone() == (True,):
        raise failures.not_a_read()
    rows.notes[:0] = row_security.notes(connection, sql, used)
    return rows


def _execute(connection: Connection, word: str, sql: str, query: Query) -> Rows:
    # The first word only picks the way. On either, the server takes one statement, in a
    # read-only transaction; and a cursor takes nothing but a query.
    if word in _REPORTS:
        with connection.cursor() as cursor, _streamed(cursor, sql) as rows:
            first = list(islice(rows, 1))
            names = [column.name for column in cursor.description or ()]
            return collect(names, chain(first, rows), query)
    with connection.cursor("workbench", scrollable=False) as declared:
        try:
            declared.execute(sql.encode())
        except errors.SyntaxError:
            if word in _QUERIES:
                raise
            raise _not_a_query(word) from None
        names = [column.name for column in declared.description or ()]
        # Row by row, so that huge values never pile up here.
        fetch = f"FETCH {min(query.max_rows, query.room) + 1} FROM workbench"
        with connection.cursor() as cursor, _streamed(cursor, fetch) as rows:
            return collect(names, rows, query)


@contextmanager
def _streamed(cursor: psycopg.Cursor[TupleRow], sql: str) -> Iterator[Iterator[TupleRow]]:
    # It must be closed, since it holds the connection's lock until then.
    with closing(cast("Generator[TupleRow]", cursor.stream(sql.encode()))) as rows:
        yield rows
        # The server has made these already. Cancelling would lose the locks that show their source.
        deque(rows, maxlen=0)


def _not_a_query(word: str) -> ToolFailure:
    return ToolFailure(
        f"Refused: databases are read-only here, and {word[:40].upper()} does not start a query.",
        hint="Nothing changed. Start with SELECT, WITH, VALUES, TABLE, EXPLAIN or SHOW.",
    )


def _explained(error: psycopg.Error) -> ToolFailure:
    about = error.diag
    message = about.message_primary or str(error)
    advice = " ".join(filter(None, [about.message_detail, about.message_hint]))
    if "multiple commands" in message:
        return failures.not_one_statement(2)
    if isinstance(error, errors.ReadOnlySqlTransaction) or "data-modifying" in message:
        return failures.not_a_read()
    if isinstance(error, errors.InsufficientPrivilege):
        return ToolFailure(message, advice or "This login may not. Only the user can grant more.")
    if unknown := _UNKNOWN.fullmatch(message):
        is_table = unknown[1] == "relation"
        return failures.UnknownName(message, advice, "table" if is_table else "column", unknown[2])
    return ToolFailure(message, advice or failures.dialect_hint("PostgreSQL"))
