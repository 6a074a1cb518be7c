"""A SQLite file as the server sees it."""

from collections.abc import Sequence

from workbench_mcp.calls import Call
from workbench_mcp.sql.engine import Catalog, Count, Query, Rows, Table
from workbench_mcp.sql.jobs import Jobs
from workbench_mcp.sql.source import Source
from workbench_mcp.sql.sqlite.jobs import count_rows, read_catalog, run_query


class Sqlite:
    dialect = "SQLite"

    def __init__(self, source: Source, jobs: Jobs) -> None:
        self._source = source
        self._jobs = jobs

    def query(self, call: Call, query: Query) -> Rows:
        return self._jobs.run(call, run_query, self._source, self._jobs.seconds, query)

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        return self._jobs.run(call, read_catalog, self._source, self._jobs.seconds)

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        names = [table.name for table in tables if table.kind != "view"]
        return self._jobs.run(call, count_rows, self._source, self._jobs.seconds, names)
