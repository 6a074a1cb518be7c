"""From the `database` argument to an engine."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.failures import explained
from workbench_mcp.files.names import shown
from workbench_mcp.settings import Settings
from workbench_mcp.sql import hints
from workbench_mcp.sql.engine import Engine, Query, Rows
from workbench_mcp.sql.failures import UnknownName
from workbench_mcp.sql.jobs import Jobs
from workbench_mcp.sql.source import Source
from workbench_mcp.sql.sqlite.engine import Sqlite

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Sandbox

SAMPLE = "sample"
SQL_LIMIT = 100_000


@dataclass(frozen=True)
class Database:
    name: str
    engine: Engine
    is_sample: bool = False

    @property
    def label(self) -> dict[str, Any]:
        """For every reply, so that made-up figures are never taken for the user's."""
        return {"sample": "Made-up sample data, not the user's."} if self.is_sample else {}

    def query(self, call: Call, query: Query) -> Rows:
        _check(query.sql)
        try:
            return self.engine.query(call, query)
        except UnknownName as failure:
            with suppress(ToolFailure):
                failure.hint = hints.repaired(
                    failure, query.sql, self.engine.catalog(call, query.sql)
                ).hint
            raise


class Databases:
    """Nothing is opened until it is used, so one that is out of reach harms no other."""

    def __init__(self, settings: Settings, sandbox: Callable[[], "Sandbox"]) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self._sqlite_jobs = Jobs(settings.sql)
        self.names = list(settings.databases) or [SAMPLE]

    def find(self, database: str | None) -> Database:
        if not database:
            if len(self.names) > 1:
                raise ToolFailure("There are several databases, so name one.", self._choices())
            database = self.names[0]
        if database in self._settings.databases:
            return Database(database, self._configured(database))
        if database in self.names:
            return Database(SAMPLE, self._sample(), is_sample=True)
        return self._in_roots(database)

    def _configured(self, name: str) -> Engine:
        path = os.path.realpath(self._settings.databases[name])
        if not os.path.exists(path):
            raise ToolFailure(
                f"The database {name!r} is set to {shown(path)}, which does not exist.",
                hint="The user must correct the path, in --db or under [databases].",
            )
        with explained(path):
            return self._file(path, os.stat(path))

    def _sample(self) -> Engine:
        from workbench_mcp.samples.database import ensure_sample_database

        path = os.path.realpath(self._settings.folders.samples / "support.sqlite")
        with explained(path):
            ensure_sample_database(path)
            return self._file(path, os.stat(path))

    def _in_roots(self, path: str) -> Database:
        sandbox = self._sandbox()
        with sandbox.locate(path) as place:
            status = sandbox.require(place)
            return Database(sandbox.short(place.path), self._file(place.path, status))

    def _file(self, path: str, status: os.stat_result) -> Engine:
        return Sqlite(Source.of(path, status), self._sqlite_jobs)

    def _choices(self) -> str:
        return f"Set database to one of: {', '.join(self.names)}; or to a data file or folder."


def _check(sql: str) -> None:
    if len(sql) > SQL_LIMIT:
        raise ToolFailure(
            f"sql has {len(sql):,} characters; the limit is {SQL_LIMIT:,}.",
            hint="Put long lists of values in a CSV file, and query that.",
        )
    # Engines written in C would stop reading at a NUL, and run half the query.
    if "\0" in sql or sql.encode(errors="replace").decode() != sql:
        raise ToolFailure(
            "sql holds a NUL or half a Unicode character.", hint="Remove it, and send it again."
        )
