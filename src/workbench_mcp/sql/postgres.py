"""PostgreSQL, through psycopg. Runs in a worker."""

import json
import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import Any, TypeVar, cast

import psycopg
from psycopg import errors
from psycopg.rows import TupleRow

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.drivers import Address, Driver
from workbench_mcp.sql.engine import (
    EXACT_COUNT_LIMIT,
    Catalog,
    Column,
    Copied,
    Count,
    Query,
    Rows,
    Table,
    UnknownName,
    dialect_hint,
    exact,
    foreign_key,
    listed,
    not_a_query,
    not_a_read,
    not_one_statement,
    not_utf8,
)
from workbench_mcp.sql.export.dump import Export
from workbench_mcp.sql.postgres_dump import write_copy, write_dump
from workbench_mcp.sql.postgres_session import (
    FIRST_USER_OID,
    Connection,
    Relation,
    Sessions,
    Uses,
    locked_relations,
    parse,
    undone,
    uses_of_statement,
    uses_of_views,
)

T = TypeVar("T")

_STORES = "'{pg_catalog.pg_authid, pg_catalog.pg_user_mapping, pg_catalog.pg_subscription}'"
_MY_ROLES = "SELECT oid FROM pg_catalog.pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')"
_FILE_READERS = """'pg_read_file', 'pg_read_binary_file', 'lo_import',
    'pg_hba_file_rules', 'pg_show_all_file_settings'"""
# Long values lie in a table's TOAST table, which can be read by itself.
_SECRET = f"""
SELECT unnest(ARRAY[oid, nullif(reltoastrelid, 0)]) FROM pg_catalog.pg_class
WHERE oid = ANY({_STORES}::regclass[] || '{{pg_catalog.pg_statistic, pg_catalog.pg_shadow,
    pg_catalog.pg_user_mappings, information_schema._pg_user_mappings,
    information_schema.user_mapping_options, pg_catalog.pg_hba_file_rules,
    pg_catalog.pg_file_settings}}'::regclass[])
"""
_START = f"""
SELECT array_remove(ARRAY({_SECRET}), NULL),
    ARRAY(SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = ANY({_STORES}::regclass[]))
        || {_STORES}::regclass[]::oid[],
    EXISTS(SELECT FROM pg_catalog.pg_proc p, ({_MY_ROLES}) me
        WHERE proname IN ({_FILE_READERS}) AND has_function_privilege(me.oid, p.oid, 'EXECUTE'))
"""
_SCANS = "SELECT sum(pg_stat_get_xact_numscans(oid))::bigint FROM unnest(%s::oid[]) AS oid"
# By the login's own rights, or by those that a view or a function lends it.
_IN_REACH = f"""
WITH readers AS (
    SELECT oid FROM pg_catalog.pg_roles r
    WHERE has_column_privilege(oid, 'pg_catalog.pg_authid', 'rolpassword', 'SELECT')
        OR has_column_privilege(oid, 'pg_catalog.pg_shadow', 'passwd', 'SELECT')
        OR has_column_privilege(oid, 'pg_catalog.pg_subscription', 'subconninfo', 'SELECT')
        OR has_any_column_privilege(oid, 'pg_catalog.pg_statistic', 'SELECT'))
SELECT EXISTS(SELECT FROM readers WHERE pg_has_role(session_user, oid, 'MEMBER'))
    OR EXISTS(SELECT FROM pg_catalog.pg_user_mappings)
    OR EXISTS(SELECT FROM pg_catalog.pg_proc WHERE prosecdef AND proowner IN (TABLE readers))
    OR EXISTS(SELECT FROM pg_catalog.pg_rewrite
        WHERE ev_class >= {FIRST_USER_OID} AND ev_action::text ~ %s)
"""
# pg_stats shows samples of the columns that the current role may read, and a query can change role.
_SAMPLED = f"""
SELECT 'pg_catalog.pg_stats'::regclass::oid WHERE EXISTS(
    SELECT FROM pg_catalog.pg_stats
    WHERE schemaname = 'pg_catalog' AND attname IN ('rolpassword', 'umoptions', 'subconninfo')
        AND num_nonnulls(most_common_vals, histogram_bounds, most_common_elems) > 0
) OR EXISTS(
    SELECT FROM ({_MY_ROLES}) me, unnest({_STORES}::regclass[]) AS store
    WHERE has_table_privilege(me.oid, store, 'SELECT') AND NOT has_table_privilege(store, 'SELECT'))
"""
# For each function: whether it reads past the locks, and whether it runs SQL that it is given.
_FUNCTIONS = f"""
SELECT proname IN ({_FILE_READERS}, 'pg_read_file_old', 'get_raw_page') OR proname ~ '^dblink',
    oid < {FIRST_USER_OID} AND (proname ~ '_to_xml' OR proname IN ('ts_stat', 'ts_rewrite'))
FROM pg_catalog.pg_proc WHERE oid = ANY(%s::oid[])
"""

_ACTIVE = "SELECT oid FROM unnest(%s::oid[]) AS oid WHERE pg_catalog.row_security_active(oid)"

_KINDS = {"r": "table", "p": "table", "v": "view", "m": "materialized view", "f": "foreign table"}

# Partitions are left out: their parent stands for them.
_TABLES = """
SELECT c.oid, c.relkind, c.oid::regclass::text, obj_description(c.oid, 'pg_class'),
    CASE WHEN pg_table_is_visible(c.oid) THEN c.relname::text ELSE nspname || '.' || relname END,
    has_any_column_privilege(c.oid, 'SELECT'), row_security_active(c.oid)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
    AND nspname !~ '^pg_' AND nspname != 'information_schema'
    AND has_schema_privilege(n.oid, 'USAGE')
ORDER BY NOT pg_table_is_visible(c.oid), nspname, relname
"""
_COLUMNS = """
SELECT attrelid, attnum, attname, quote_ident(attname),
    format_type(atttypid, atttypmod)
    || coalesce(' ENUM(' || (
        SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
        FROM pg_catalog.pg_enum WHERE enumtypid = atttypid) || ')', '')
    || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END,
    col_description(attrelid, attnum)
FROM pg_catalog.pg_attribute
WHERE attrelid = ANY(%s::oid[]) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum
"""
_KEYS = """
SELECT conrelid, contype, conkey, confrelid::regclass::text,
    ARRAY(SELECT quote_ident(attname) FROM unnest(confkey) WITH ORDINALITY AS k(number, place)
        JOIN pg_catalog.pg_attribute ON attrelid = confrelid AND attnum = number ORDER BY place)
FROM pg_catalog.pg_constraint
WHERE conrelid = ANY(%s::oid[]) AND contype IN ('p', 'u', 'f') AND conparentid = 0 ORDER BY conkey
"""

# It stops short of a nested comment, which is left to the server.
_FIRST_WORD = re.compile(r"(?>(?:[\s;]|--[^\r\n]*+|/\*(?:(?!/\*).)*?\*/)*)(\w*)", re.DOTALL)
_QUERIES = frozenset({"", "select", "with", "values", "table"})
_REPORTS = frozenset({"explain", "show"})
_STARTS = "SELECT, WITH, VALUES, TABLE, EXPLAIN or SHOW"
_HAS_WRITTEN = "SELECT pg_catalog.txid_current_if_assigned() IS NOT NULL"
_WRITES_IN_WITH = {
    (errors.FeatureNotSupported, place) for place in ("transformDeclareCursorStmt", "analyzeCTE")
}
_UNKNOWN = re.compile(r'(relation|column) "?(.*?)"? does not exist')


# Keeps the passwords in PostgreSQL's catalogs out of results and errors, whatever the login. Locks
# show whether a query used such a catalog. But harmless views such as pg_roles lock it too, and an
# error gives the locks up. In those cases the server's parse tree decides: the query must name no
# such catalog, and call no function that could read one unseen.


@dataclass(frozen=True)
class _QueryTraits:
    names_secret: bool = False
    is_opaque: bool = True
    """It calls functions whose reads the parse tree does not show."""
    may_read_files: bool = False


class PasswordGuard:
    """For one statement, in a transaction that has run nothing else of the caller's."""

    def __init__(self, connection: Connection, sql: str) -> None:
        self._connection = connection
        self._sql = sql
        with undone(connection):  # Its own locks must not be taken for the query's.
            ((secret, self._scanned, self._reads_files),) = connection.execute(_START)
        self._secret: set[int] = set(secret)

    def run(self, read: Callable[[], T]) -> tuple[T, list[Relation]]:
        """The result, and the relations that it came from."""
        with suppress(errors.SyntaxError):  # `read` explains it better.
            if self._reads_files and self._verdict.may_read_files:
                raise _refusal("this login can read the server's files, and the query could do so")
        # A function that catches an error gives up its locks, but its scans stay counted. So do
        # the server's own lookups, but those are cached, and do not happen a second time.
        for _ in range(2):
            rows, used, has_scanned = self._attempt(read)
            copies = [relation.oid for relation in used if relation.is_materialized]
            if copies and self._names_secret(uses_of_views(self._connection, copies)):
                raise _refusal("the query reads a copy of a catalog that holds passwords")
            has_locked = any(relation.oid in self._secret for relation in used)
            if not (has_locked or has_scanned) or self._is_harmless():
                return rows, used
            if has_locked:
                break
        raise _refusal("the query calls a function, or is a plan, that uses a catalog of passwords")

    def _attempt(self, read: Callable[[], T]) -> tuple[T, list[Relation], bool]:
        before = self._scans()
        try:
            with undone(self._connection):
                rows = read()
                used = locked_relations(self._connection)
        except errors.ReadOnlySqlTransaction:
            raise errors.ReadOnlySqlTransaction from None
        except psycopg.Error as error:
            if self._connection.broken or self._is_harmless():
                raise
            if isinstance(error, errors.QueryCanceled):
                raise errors.QueryCanceled("The query was cancelled.") from None
            raise ToolFailure(
                f"The query failed with {type(error).__name__}. The server's message is left out: "
                "a function could have put a password in it, which this login can reach.",
                hint="Try the query's parts by themselves, without functions of the database's "
                "own or EXPLAIN.",
            ) from None
        return rows, used, self._scans() != before

    def _scans(self) -> object:
        return self._connection.execute(_SCANS, [self._scanned]).fetchone()

    def _is_harmless(self) -> bool:
        """False if that cannot be told. Refuses a query that is known not to be."""
        in_views = rf":relid ({'|'.join(map(str, self._secret))}) "
        with undone(self._connection):
            ((in_reach,),) = self._connection.execute(_IN_REACH, [in_views])
        if not in_reach and not self._reads_files:
            return True
        if self._verdict.names_secret:
            raise _refusal("the query reads a catalog that holds passwords, or samples of them")
        return not self._verdict.is_opaque

    @cached_property
    def _verdict(self) -> _QueryTraits:
        """Raises the error of a statement that does not parse, which can hold no stored value."""
        uses = uses_of_statement(self._connection, self._sql)
        if uses is None:
            return _QueryTraits()
        kinds = self._connection.execute(_FUNCTIONS, [list(uses.functions)]).fetchall()
        is_indirect = any(map(any, kinds))
        is_opaque = is_indirect or any(oid >= FIRST_USER_OID for oid in uses.functions)
        return _QueryTraits(self._names_secret(uses), is_opaque, is_indirect)

    def _names_secret(self, uses: Uses) -> bool:
        with undone(self._connection):
            sampled = {oid for (oid,) in self._connection.execute(_SAMPLED)}
        return not uses.relations.isdisjoint(self._secret | sampled)


def _refusal(reason: str) -> ToolFailure:
    return ToolFailure(
        f"Refused: {reason}. Passwords and their hashes are never shown.",
        hint="For roles, select from pg_roles directly. For foreign servers, use "
        "pg_foreign_server, and for subscriptions pg_stat_subscription.",
    )


# Says when row security has filtered what a query read.


def row_security_notes(connection: Connection, sql: str, used: list[Relation]) -> list[str]:
    """The query's own locks must have been given up by now."""
    guarded = {relation.oid: relation.name for relation in used if relation.has_row_security}
    if not guarded:
        return []
    active = {oid for (oid,) in connection.execute(_ACTIVE, [list(guarded)])}
    try:
        with undone(connection):
            # Now the server refuses a query that a policy applies to. It knows whose rights
            # count in each view. That leaves the tables that functions read.
            connection.execute("SET LOCAL row_security = off")
            parse(connection, sql)
            named = {relation.oid for relation in locked_relations(connection)}
    except errors.InsufficientPrivilege:
        filtered = active or set(guarded)
    else:
        filtered = active - named
        if active and not filtered:
            # A view shows the table in full, but a function may have read it as well.
            uses = uses_of_statement(connection, sql)
            if uses and any(oid >= FIRST_USER_OID for oid in uses.functions):
                filtered = active
    if not filtered:
        return []
    return [
        f"Row security applies to {listed(sorted(guarded[oid] for oid in filtered))}. Rows that "
        "it hides from this login are missing here, also from counts and sums."
    ]


# What a PostgreSQL database holds, in all the schemas that the login can use.


def read_catalog(connection: Connection) -> Catalog:
    tables: dict[int, Table] = {}
    for oid, kind, sql_name, comment, name, readable, filtered in connection.execute(_TABLES):
        table = tables[oid] = Table(name, sql_name, _KINDS[kind], comment)
        if not readable:
            table.notes.append("This login may not read it.")
        elif filtered:
            table.notes.append("Row security may hide rows from this login.")
    columns: dict[tuple[int, int], Column] = {}
    for oid, number, *described in connection.execute(_COLUMNS, [list(tables)]):
        columns[oid, number] = Column(*described)
        tables[oid].columns.append(columns[oid, number])
    for oid, kind, numbers, parent, targets in connection.execute(_KEYS, [list(tables)]):
        own = [columns[oid, number] for number in numbers if (oid, number) in columns]
        if kind == "f":
            key = foreign_key([column.sql_name for column in own], parent, targets)
            tables[oid].foreign_keys.append(key)
        elif kind == "p":
            tables[oid].primary_key = [column.name for column in own]
        else:
            tables[oid].unique.append([column.name for column in own])
    return Catalog(list(tables.values()))


def count_rows(connection: Connection, tables: Sequence[Table], seconds: float) -> dict[str, Count]:
    counts = {}
    enough = time.monotonic() + seconds
    # A table that is being altered is passed over, not waited for.
    connection.execute("SET LOCAL lock_timeout = 100; SAVEPOINT counting")
    for table in tables:
        if time.monotonic() > enough:
            break
        if table.kind in {"table", "materialized view"}:
            try:
                counts[table.name] = _count(connection, table.sql_name)
            except (
                errors.ProgrammingError,
                errors.LockNotAvailable,
                errors.ObjectNotInPrerequisiteState,
            ):
                connection.execute("ROLLBACK TO counting")
    return counts


def _count(connection: Connection, sql_name: str) -> Count:
    some = f"SELECT 1 FROM {sql_name} LIMIT {EXACT_COUNT_LIMIT + 1}"
    ((rows,),) = connection.execute(f"SELECT count(*) FROM ({some}) AS some_rows".encode())
    if rows <= EXACT_COUNT_LIMIT:
        return Count(rows)
    # The planner scales the last ANALYZE to the table's present size, and adds up partitions.
    ((plan,),) = connection.execute(f"EXPLAIN (FORMAT JSON) SELECT 1 FROM {sql_name}".encode())
    return Count(max(rows, int(json.loads(plan)[0]["Plan"]["Plan Rows"])), estimated=True)


# A PostgreSQL database.


def driver(address: Address) -> Driver[Connection]:
    sessions = Sessions(address)

    def run(call: Call, seconds: float, work: Callable[[Connection], Any]) -> Any:
        try:
            return sessions.run(call, seconds, work)
        except psycopg.Error as error:
            raise _explained(error) from None
        except UnicodeDecodeError:
            raise not_utf8("Leave client_encoding as it is.") from None

    return Driver(run, _read, read_catalog, count_rows, _copy)


def _read(connection: Connection, query: Query) -> Rows:
    start = _FIRST_WORD.match(query.sql)
    assert start
    word, sql = start[1].lower(), query.sql[start.start(1) :]
    if not sql:
        raise not_one_statement(0)
    guard = PasswordGuard(connection, sql)
    rows, used = guard.run(lambda: _execute(connection, word, sql, query))
    # A read-only transaction lets a few writes through, such as lo_unlink() and EXPLAIN ANALYZE
    # CREATE TABLE. They are rolled back, so they must not seem to have worked.
    if connection.execute(_HAS_WRITTEN).fetchone() == (True,):
        raise not_a_read()
    rows.notes[:0] = row_security_notes(connection, sql, used)
    return rows


def _copy(connection: Connection, table: Table, path: str) -> Copied:
    sql = f"SELECT * FROM {table.sql_name}"
    copied, used = PasswordGuard(connection, sql).run(lambda: write_copy(connection, table, path))
    return Copied(copied.types, copied.notes + row_security_notes(connection, sql, used))


def _execute(connection: Connection, word: str, sql: str, query: Query) -> Rows:
    # The first word only picks the way. On either, the server takes one statement, in a
    # read-only transaction; and a cursor takes nothing but a query.
    if word in _REPORTS:
        with connection.cursor() as cursor, _streamed(cursor, sql) as rows:
            first = list(islice(rows, 1))
            names = [column.name for column in cursor.description or ()]
            return query.take(names, chain(first, rows), exact)
    if isinstance(query, Export):
        if word not in _QUERIES:
            raise not_a_query(word, _STARTS)
        return write_dump(connection, sql, query)
    with connection.cursor("workbench", scrollable=False) as declared:
        try:
            declared.execute(sql.encode())
        except errors.SyntaxError:
            if word in _QUERIES:
                raise
            raise not_a_query(word, _STARTS) from None
        names = [column.name for column in declared.description or ()]
        # Row by row, so that huge values never pile up here.
        fetch = f"FETCH {query.limit} FROM workbench"
        with connection.cursor() as cursor, _streamed(cursor, fetch) as rows:
            return query.take(names, rows, exact)


@contextmanager
def _streamed(cursor: psycopg.Cursor[TupleRow], sql: str) -> Iterator[Iterator[TupleRow]]:
    # It must be closed, since it holds the connection's lock until then.
    with closing(cast("Generator[TupleRow]", cursor.stream(sql.encode()))) as rows:
        yield rows
        # The server has made these already. Cancelling would lose the locks that show their source.
        deque(rows, maxlen=0)


def _explained(error: psycopg.Error) -> ToolFailure:
    about = error.diag
    message = about.message_primary or str(error)
    advice = " ".join(filter(None, [about.message_detail, about.message_hint]))
    # Messages are translated, and quote the query. The code and the place that raised it are not.
    cause = type(error), about.source_function
    if cause == (errors.SyntaxError, "exec_parse_message"):
        return not_one_statement(2)
    if isinstance(error, errors.ReadOnlySqlTransaction) or cause in _WRITES_IN_WITH:
        return not_a_read()
    if isinstance(error, errors.InsufficientPrivilege):
        return ToolFailure(message, advice or "This login may not. Only the user can grant more.")
    if unknown := _UNKNOWN.fullmatch(message):
        is_table = unknown[1] == "relation"
        # A hint with no detail is the server's guess at a column, which may be another one.
        advice = advice if about.message_detail else ""
        return UnknownName(message, advice, "table" if is_table else "column", unknown[2])
    return ToolFailure(message, advice or dialect_hint("PostgreSQL"))
