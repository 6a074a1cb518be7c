"""What the server asks of a SQLite worker. Only the worker loads the library."""

from collections.abc import Sequence

from workbench_mcp.sql.engine import Catalog, Count, Query, Rows
from workbench_mcp.sql.source import Source


def run_query(source: Source, seconds: float, query: Query) -> Rows:
    from workbench_mcp.sql.sqlite.query import run

    return run(source, seconds, query)


def read_catalog(source: Source, seconds: float) -> Catalog:
    from workbench_mcp.sql.sqlite.catalog import read

    return read(source, seconds)


def count_rows(source: Source, seconds: float, names: Sequence[str]) -> dict[str, Count]:
    from workbench_mcp.sql.sqlite.catalog import count

    return count(source, seconds, names)
