"""A database server as Workbench's own process sees it.

Its driver runs in a worker. A driver holds a whole row, or a whole error, before we see any of
it, so only a process that can be killed bounds the memory that a query takes.
"""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, BinaryIO, Protocol

from workbench_mcp import workers
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import explained
from workbench_mcp.settings.sections import SqlSettings
from workbench_mcp.sql.engine import CONNECT_SECONDS, Catalog, Copied, Count, Query, Rows, Table
from workbench_mcp.sql.running import Jobs
from workbench_mcp.text import shorten

_DIALECTS = {
    "postgres": "PostgreSQL",
    "postgresql": "PostgreSQL",
    "mysql": "MySQL",
    "mariadb": "MariaDB",
}
_SECONDS_TO_STOP = 2.5
"""For a worker to stop its query on the server. Killing the worker would leave that running."""
_SECONDS_TO_PAGE = 120
_MESSAGE_LIMIT = 4_000


@dataclass(frozen=True)
class Address:
    name: str
    url: str = field(repr=False)
    zone: str
    any_login: bool


class Driver(Protocol):
    """The worker's side. Each method keeps to `seconds`, and stops when the call is cancelled."""

    def query(self, call: Call, seconds: float, query: Query) -> Rows: ...

    def catalog(self, call: Call, seconds: float) -> Catalog: ...

    def count(self, call: Call, seconds: float, tables: Sequence[Table]) -> dict[str, Count]: ...

    def copy(self, call: Call, seconds: float, table: Table, file: BinaryIO) -> Copied: ...


def dialect_of(url: str) -> str | None:
    """SQLAlchemy's URLs also name a driver, as in mysql+pymysql://."""
    scheme = re.match(r"(\w+)(\+\w+)?://", url)
    return _DIALECTS.get(scheme[1].lower()) if scheme else None


class Server:
    def __init__(self, address: Address, limits: SqlSettings) -> None:
        self.dialect = dialect_of(address.url) or ""
        self._address = address
        self._jobs = Jobs(limits)
        self._last: tuple[float, Catalog] | None = None

    def query(self, call: Call, query: Query) -> Rows:
        rows: Rows = self._run(call, "query", query, query.patience)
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
        counts: dict[str, Count] = self._run(call, "count", tables)
        return counts

    def copy(self, call: Call, table: Table, path: str) -> Copied:
        """Writes the whole table as CSV, to be joined with others."""
        copied: Copied = self._run(call, "copy", (table, path))
        return copied

    def _run(self, call: Call, method: str, argument: Any = None, patience: int = 1) -> Any:
        jobs, seconds = self._jobs, self._jobs.seconds * patience
        started_by = time.monotonic() + jobs.seconds
        with jobs.explained(), jobs.pool.lease(call, started_by, __name__) as worker:
            deadline = time.monotonic() + CONNECT_SECONDS + seconds + _SECONDS_TO_STOP
            try:
                job = _work, self._address, method, seconds, argument
                return worker.run(jobs.watching(call, argument), deadline, *job)
            finally:
                worker.interrupt(_SECONDS_TO_STOP)


# In the worker.


@cache
def _driver(address: Address) -> Driver:
    if dialect_of(address.url) == "PostgreSQL":
        from workbench_mcp.sql.postgres import Postgres
        from workbench_mcp.sql.postgres_session import Sessions

        return Postgres(Sessions(address.name, address.url, address.zone, address.any_login))
    from workbench_mcp.sql.mysql import MySql
    from workbench_mcp.sql.mysql_session import Login

    return MySql(Login(address.name, address.url, address.zone, address.any_login))


def _work(address: Address, method: str, seconds: float, argument: Any) -> Any:
    call, driver = Call(method, "", cancelled=workers.interrupted), _driver(address)
    try:
        with explained("the temporary folder"):
            if method == "copy":
                with open(argument[1], "xb") as file:
                    return driver.copy(call, seconds, argument[0], file)
            arguments = () if method == "catalog" else (argument,)
            return getattr(driver, method)(call, seconds, *arguments)
    except ToolFailure as failure:  # A server's error can quote a value of any length.
        failure.args = (shorten(str(failure), _MESSAGE_LIMIT),)
        failure.hint = shorten(failure.hint, _MESSAGE_LIMIT)
        failure.user_hint = shorten(failure.user_hint, _MESSAGE_LIMIT)
        raise
