"""A database server as Workbench's own process sees it.

Its driver runs in a worker. A driver holds a whole row, or a whole error, before we see any of
it, so only a process that can be killed bounds the memory that a query takes.
"""

import time
from collections.abc import Sequence
from typing import Any

from workbench_mcp.calls import Call
from workbench_mcp.settings.sections import SqlSettings
from workbench_mcp.sql import drivers
from workbench_mcp.sql.drivers import CONNECT_SECONDS, Address, Job, dialect_of
from workbench_mcp.sql.engine import Catalog, Copied, Count, Query, Rows, Table
from workbench_mcp.sql.running import Jobs

_SECONDS_TO_STOP = 2.5
"""For a worker to stop its query on the server. Killing the worker would leave that running."""
_SECONDS_TO_PAGE = 120


class Server:
    def __init__(self, address: Address, limits: SqlSettings) -> None:
        self.dialect = dialect_of(address.url) or ""
        self._address = address
        self._jobs = Jobs(limits)
        self._last: tuple[float, Catalog] | None = None

    def query(self, call: Call, query: Query) -> Rows:
        rows: Rows = self._run(call, "query", query, query=query)
        return rows

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        catalog: Catalog = self._run(call, "catalog")
        self.dialect = catalog.dialect or self.dialect
        self._last = time.monotonic(), catalog
        return catalog

    def catalog_being_paged(self, call: Call) -> Catalog:
        """The one that the first page came from, so that no page reads all tables again."""
        if (last := self._last) and time.monotonic() - last[0] < _SECONDS_TO_PAGE:
            return last[1]
        return self.catalog(call)

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        counts: dict[str, Count] = self._run(call, "count", tables, self._jobs.seconds / 4)
        return counts

    def copy(self, call: Call, table: Table, path: str) -> Copied:
        """Writes the whole table as CSV, to be joined with others."""
        copied: Copied = self._run(call, "copy", table, path)
        return copied

    def _run(self, call: Call, job: Job, *arguments: Any, query: Query | None = None) -> Any:
        jobs, seconds = self._jobs, self._jobs.seconds * (query.patience if query else 1)
        started_by = time.monotonic() + jobs.seconds
        with jobs.explained(), jobs.pool.lease(call, started_by, drivers.__name__) as worker:
            deadline = time.monotonic() + CONNECT_SECONDS + seconds + _SECONDS_TO_STOP
            try:
                work = self._address, job, seconds, *arguments
                return worker.run(jobs.watching(call, query), deadline, drivers.work, *work)
            finally:
                worker.interrupt(_SECONDS_TO_STOP)
