"""Hints that repair the next call: the nearest names, and the columns that do exist."""

import re
from collections.abc import Sequence

from workbench_mcp.errors import nearest
from workbench_mcp.sql.engine import Catalog, Table
from workbench_mcp.sql.failures import UnknownName

_NAMES_SHOWN = 40
_TABLES_SHOWN = 4
_ALIKE = 0.6


def repaired(failure: UnknownName, sql: str, catalog: Catalog) -> str:
    if failure.kind == "table":
        advice = table_hint(failure.name, catalog)
    else:
        advice = _column_hint(failure.name, sql, catalog.tables)
    return " ".join(filter(None, [failure.hint, advice]))


def table_hint(name: str, catalog: Catalog) -> str:
    spellings = {table.name.rpartition(".")[2]: table.sql_name for table in catalog.tables}
    spellings |= {table.name: table.sql_name for table in catalog.tables}
    meant = nearest(name, spellings, _ALIKE)
    parts = [f"Did you mean {spellings[meant]}?"] if meant else []
    names = [table.sql_name for table in catalog.tables]
    parts.append(f"Tables: {listed(names)}." if names else "This database has no tables.")
    return " ".join([*parts, *catalog.notes[:_TABLES_SHOWN]])


def mentions(text: str, name: str) -> bool:
    """Whether `name` stands in `text` as a word. Only ever used to choose, never to guard."""
    text, name = text.lower().replace('""', '"'), name.lower()
    return name in text and bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text))


def _column_hint(name: str, sql: str, tables: Sequence[Table]) -> str:
    used = [table for table in tables if mentions(sql, table.name.rpartition(".")[2])]
    bare = name.rpartition(".")[2].strip('"')
    spellings = {c.name: c.sql_name for table in used or tables for c in table.columns}
    meant = nearest(bare, spellings, _ALIKE)
    parts = []
    if meant and spellings[meant] != bare:
        parts.append(f"Did you mean {spellings[meant]}?")
    elif not meant and f'"{bare}"' in sql:
        parts.append("Text goes in single quotes; double quotes name a column.")
    parts += (
        f"{table.sql_name} has: {listed([column.sql_name for column in table.columns])}."
        for table in used[:_TABLES_SHOWN]
    )
    return " ".join(parts) or "describe_schema shows the columns."


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
