"""What a MySQL or MariaDB database holds, and about how much."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby

import pymysql

from workbench_mcp.sql.engine import EXACT_COUNT_LIMIT, Catalog, Column, Count, Table, foreign_key
from workbench_mcp.sql.mysql_session import Session, backticked

_SYSTEM = "('information_schema', 'mysql', 'performance_schema', 'sys')"
# These views are slow to join, and compare names without case. So they are matched here.
_TABLES = """SELECT table_schema, table_name, table_type, table_comment
    FROM information_schema.tables WHERE {} AND table_type != 'SEQUENCE'"""
_COLUMNS = """SELECT table_schema, table_name, column_name, column_type, is_nullable, column_comment
    FROM information_schema.columns WHERE {} ORDER BY ordinal_position"""
# MariaDB hides table_constraints from a login that may only read.
_UNIQUE = """SELECT table_schema, table_name, index_name, seq_in_index, column_name
    FROM information_schema.statistics WHERE {} AND non_unique = 0"""
_FOREIGN = """SELECT table_schema, table_name, constraint_name, ordinal_position, column_name,
        referenced_table_schema, referenced_table_name, referenced_column_name
    FROM information_schema.key_column_usage WHERE {} AND referenced_table_name IS NOT NULL"""


def read_catalog(session: Session) -> Catalog:
    where = _scope(session)
    listed, described, unique, foreign = (
        session.fetch(sql.format(where)) for sql in (_TABLES, _COLUMNS, _UNIQUE, _FOREIGN)
    )
    ((current,),) = session.fetch("SELECT DATABASE()")
    names = {name for row in listed for name in row[:2]} | {row[2] for row in described}
    reserved = _reserved(session, names | {name for row in foreign for name in row[5:]})

    def spelt(name: str) -> str:
        is_plain = name.isidentifier() and name.isascii() and name.upper() not in reserved
        return name if is_plain else backticked(name)

    def in_sql(schema: str, name: str) -> str:
        return spelt(name) if schema == current else f"{spelt(schema)}.{spelt(name)}"

    tables = {}
    for schema, name, kind, comment in sorted(listed, key=lambda row: (row[0], row[1].lower())):
        table = Table(name if schema == current else f"{schema}.{name}", in_sql(schema, name))
        if "VIEW" not in kind:
            table.comment = comment
        else:  # Its comment is the word VIEW, or says why it is broken.
            table.kind, table.notes = "view", [comment] * (comment not in {"VIEW", "", None})
        tables[schema, name] = table
    for schema, name, column, type, nullable, comment in described:
        if (schema, name) in tables:
            declared = _text(type) + " NOT NULL" * (nullable == "NO")
            own = Column(column, spelt(column), declared, _text(comment))
            tables[schema, name].columns.append(own)
    for (schema, name, index), parts in _keys(unique):
        columns = [part[4] for part in parts]
        if (schema, name) in tables and index == "PRIMARY":
            tables[schema, name].primary_key = columns
        elif (schema, name) in tables and all(columns):  # An expression has no name.
            tables[schema, name].unique.append(columns)
    for (schema, name, _), parts in _keys(foreign):
        if (schema, name) in tables:
            sources, targets = ([spelt(part[at]) for part in parts] for at in (4, 7))
            key = foreign_key(sources, in_sql(*parts[0][5:7]), targets)
            tables[schema, name].foreign_keys.append(key)
    has_instants = any(_text(row[3]).startswith("timestamp") for row in described)
    dialect = "MariaDB" if session.is_mariadb else "MySQL"
    return Catalog(list(tables.values()), _zone_notes(session) if has_instants else [], dialect)


def count_rows(session: Session, tables: Sequence[Table], seconds: float) -> dict[str, Count]:
    counts = {}
    enough = time.monotonic() + seconds
    # A table that is being altered is passed over. MySQL's shortest wait is a second.
    session.fetch(f"SET lock_wait_timeout = {int(not session.is_mariadb)}")
    for table in (table for table in tables if table.kind == "table"):
        if time.monotonic() > enough:
            break
        with suppress(pymysql.OperationalError, pymysql.ProgrammingError):
            some = f"SELECT 1 FROM {table.sql_name} LIMIT {EXACT_COUNT_LIMIT + 1}"
            rows = int(session.fetch(f"SELECT count(*) FROM ({some}) AS some_rows")[0][0])
            is_huge = rows > EXACT_COUNT_LIMIT
            counts[table.name] = Count(
                max(rows, _estimate(session, table)) if is_huge else rows, is_huge
            )
    return counts


def _estimate(session: Session, table: Table) -> int:
    database, _, name = ("", "", table.name) if session.database else table.name.partition(".")
    found = session.fetch(
        """SELECT table_rows FROM information_schema.tables
        WHERE table_schema = %s AND table_name = %s""",
        session.database or database,
        name,
    )
    return int(found[0][0] or 0) if found else 0


def _reserved(session: Session, names: set[str]) -> set[str]:
    """Those of the names that need quotes, in upper case."""
    used = {name.upper() for name in names}
    try:
        if not session.is_mariadb:
            listed = session.fetch("SELECT word FROM information_schema.keywords WHERE reserved")
            return {word for (word,) in listed} | {name for name in used if name[0] == "_"}
        words = {word for (word,) in session.fetch("SELECT word FROM information_schema.keywords")}
    except (pymysql.OperationalError, pymysql.ProgrammingError):  # An old server has no such list.
        return used
    # MariaDB does not say which keywords are reserved. Its parser does.
    reserved = {name for name in used if name[0] == "_"}  # _utf8 names a character set.
    for word in used & words:
        try:
            if session.fetch(f"SELECT {word} FROM (SELECT 'own' AS `{word}`) AS {word}") != [
                ("own",)
            ]:
                reserved.add(word)
        except (pymysql.OperationalError, pymysql.ProgrammingError):
            reserved.add(word)
    return reserved


def _keys(rows: list[tuple[str, ...]]) -> list[tuple[tuple[str, ...], list[tuple[str, ...]]]]:
    ordered = sorted(rows, key=lambda row: (row[:3], int(row[3])))
    return [(key, list(parts)) for key, parts in groupby(ordered, lambda row: row[:3])]


def _text(value: str | bytes | None) -> str:
    """MySQL 8 calls some of its catalog's text binary."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""


def notes_on_zone(session: Session, sql: str) -> list[str]:
    """For a query that names a TIMESTAMP column."""
    if not (notes := _zone_notes(session)):
        return []
    instants = session.fetch(
        f"""SELECT table_name, column_name FROM information_schema.columns
        WHERE {_scope(session)} AND data_type = 'timestamp'"""
    )
    text = sql.lower()
    return notes if any(all(name.lower() in text for name in each) for each in instants) else []


def _zone_notes(session: Session) -> list[str]:
    year = datetime.now(session.zone).year
    offsets = {datetime(year, month, 1, tzinfo=session.zone).utcoffset() for month in (1, 7)}
    if not session.offset or offsets == {session.offset.utcoffset(None)}:
        return []
    return [
        f"The server does not know the zone {session.zone}, so in its own comparisons and "
        f"functions, such as date(), a TIMESTAMP is at {session.offset} all year. For local days "
        "and hours, query the table through `tables`, or load the server's time zone tables."
    ]


def _scope(session: Session) -> str:
    """The URL's database. If it names none, all that the login can see."""
    return "table_schema = DATABASE()" if session.database else f"table_schema NOT IN {_SYSTEM}"
