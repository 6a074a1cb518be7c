"""What every engine is asked, and what it answers. Plain data, since it crosses to workers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from workbench_mcp.calls import PAGE_LIMIT, Call

EXACT_COUNT_LIMIT = 100_000
"""A table with more rows than this is estimated, unless the engine knows its size anyway."""


@dataclass(frozen=True)
class Query:
    sql: str
    max_rows: int
    compact: bool = False
    room: int = PAGE_LIMIT
    """How many characters the rows may take as JSON."""


@dataclass
class Rows:
    columns: list[str]
    rows: list[list[Any]]
    truncated: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Column:
    name: str
    sql_name: str
    """Quoted, if the dialect needs that."""
    type: str
    comment: str | None = None


@dataclass
class Table:
    name: str
    sql_name: str
    kind: str = "table"
    comment: str | None = None
    columns: list[Column] = field(default_factory=list)
    primary_key: list[str] = field(default_factory=list)
    unique: list[list[str]] = field(default_factory=list)
    foreign_keys: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class Catalog:
    tables: list[Table]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Count:
    rows: int
    estimated: bool = False


class Engine(Protocol):
    dialect: str

    def query(self, call: Call, query: Query) -> Rows: ...

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        """`about` is text that names the tables that matter, for an engine that must load them."""

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        """By name. Views, and tables that there was no time for, are left out."""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted_if_needed(name: str, keywords: frozenset[str]) -> str:
    """For dialects that ignore case. `keywords` are in upper case."""
    return name if name.isidentifier() and name.upper() not in keywords else quoted(name)


def foreign_key(columns: Sequence[str], table: str, targets: Sequence[str]) -> str:
    return f"{', '.join(columns)} -> {table}({', '.join(targets)})"


def distinct_names(names: Sequence[str], fold: bool = False) -> list[str]:
    """Numbers each repeat, `id` and `id_2`, without taking a name that another column has."""
    key = str.lower if fold else str
    reserved = set(map(key, names))
    last_number: dict[str, int] = {}
    result = []
    for name in names:
        if key(name) not in last_number:
            last_number[key(name)] = 1
            result.append(name)
            continue
        number = last_number[key(name)] + 1
        while key(f"{name}_{number}") in reserved:
            number += 1
        last_number[key(name)] = number
        reserved.add(key(f"{name}_{number}"))
        result.append(f"{name}_{number}")
    return result
