"""What a PostgreSQL database holds, in all the schemas that the login can use."""

import json
import time
from collections.abc import Sequence

from psycopg import errors

from workbench_mcp.sql.engine import EXACT_COUNT_LIMIT, Catalog, Column, Count, Table, foreign_key
from workbench_mcp.sql.postgres.login import Connection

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


def read(connection: Connection) -> Catalog:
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


def count(connection: Connection, tables: Sequence[Table], seconds: float) -> dict[str, Count]:
    counts = {}
    enough = time.monotonic() + seconds / 4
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
