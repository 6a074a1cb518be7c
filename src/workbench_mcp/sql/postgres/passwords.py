"""Keeps the passwords in PostgreSQL's catalogs out of results and errors, whatever the login.

Locks show whether a query used such a catalog. But harmless views such as pg_roles lock it too,
and an error gives the locks up. In those cases the server's parse tree decides: the query must
name no such catalog, and call no function that could read one unseen.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import psycopg
from psycopg import errors

from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.engine import Rows
from workbench_mcp.sql.postgres.locks import Relation, locked
from workbench_mcp.sql.postgres.login import Connection
from workbench_mcp.sql.postgres.parsing import (
    FIRST_USER_OID,
    Uses,
    undone,
    uses_of_statement,
    uses_of_views,
)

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


@dataclass(frozen=True)
class _Verdict:
    names_secret: bool = False
    is_opaque: bool = True
    """It calls functions whose reads the parse tree does not show."""
    may_read_files: bool = False


class Guard:
    """For one statement, in a transaction that has run nothing else of the caller's."""

    def __init__(self, connection: Connection, sql: str) -> None:
        self._connection = connection
        self._sql = sql
        with undone(connection):  # Its own locks must not be taken for the query's.
            ((secret, self._scanned, self._reads_files),) = connection.execute(_START)
        self._secret: set[int] = set(secret)

    def run(self, read: Callable[[], Rows]) -> tuple[Rows, list[Relation]]:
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

    def _attempt(self, read: Callable[[], Rows]) -> tuple[Rows, list[Relation], bool]:
        before = self._scans()
        try:
            with undone(self._connection):
                rows = read()
                used = locked(self._connection)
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
    def _verdict(self) -> _Verdict:
        """Raises the error of a statement that does not parse, which can hold no stored value."""
        uses = uses_of_statement(self._connection, self._sql)
        if uses is None:
            return _Verdict()
        kinds = self._connection.execute(_FUNCTIONS, [list(uses.functions)]).fetchall()
        is_indirect = any(map(any, kinds))
        is_opaque = is_indirect or any(oid >= FIRST_USER_OID for oid in uses.functions)
        return _Verdict(self._names_secret(uses), is_opaque, is_indirect)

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
