"""A data file, or a folder of them, as the server sees it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.engine import Catalog, Count, Query, Rows, Table
from workbench_mcp.sql.jobs import GRACE_SECONDS, Jobs
from workbench_mcp.sql.tables import jobs as remote
from workbench_mcp.sql.tables import spool
from workbench_mcp.sql.tables.jobs import Options
from workbench_mcp.sql.tables.listing import DataFile, Listing
from workbench_mcp.workers.pool import Crashed, OutOfMemory, TimedOut, Worker

T = TypeVar("T")

LOAD_SECONDS = 45
"""Loading has a deadline of its own, just under the minute that many hosts wait."""

_LARGE_BYTES = 20 * 2**20
_SECONDS_BESIDE_NAMED = 1
_SECONDS_FOR_ALL = 10
_SECONDS_TO_SHUN = 300


class _WorkerLost(Exception):
    """One file of a folder cost the worker its life. The others deserve a new one."""


class Loader:
    """What all file databases share: workers, and the files that those could not survive."""

    def __init__(self, jobs: Jobs, options: Options) -> None:
        self.jobs = jobs
        self.options = options
        self.shunned: dict[DataFile, tuple[float, str]] = {}


class Tables:
    dialect = "DuckDB"

    def __init__(self, listing: Listing, loader: Loader) -> None:
        self._listing = listing
        self._loader = loader
        self._jobs = loader.jobs
        self._counts: dict[str, Count] = {}

    def query(self, call: Call, query: Query) -> Rows:
        return self._run(call, query.sql, remote.run_query, self._jobs.seconds, query)

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        catalog, self._counts = self._run(call, about, remote.read_catalog)
        return catalog

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        return self._counts

    def _run(self, call: Call, about: str | None, job: Callable[..., T], *arguments: Any) -> T:
        jobs = self._jobs
        loaded_by = time.monotonic() + max(LOAD_SECONDS, jobs.seconds)
        while True:
            free_by = time.monotonic() + jobs.seconds
            try:
                with jobs.explained(), jobs.pool.lease(call, free_by) as worker:
                    self._load(call, worker, about, loaded_by)
                    deadline = time.monotonic() + jobs.seconds + GRACE_SECONDS
                    return worker.run(call, deadline, job, self._listing.path, *arguments)
            except _WorkerLost:
                loaded_by = max(loaded_by, time.monotonic() + _SECONDS_FOR_ALL)

    def _load(self, call: Call, worker: Worker, about: str | None, deadline: float) -> None:
        listing = self._without_shunned()
        text = (about or "").lower()
        named = {f for f in listing.files if f.stem.lower() in text or not listing.is_folder}
        options = self._loader.options
        folder, missing = worker.run(call, deadline, remote.refresh, listing, named, options)
        if not missing:
            return
        # Small files come along unasked, so that a bad one is reported. Large ones wait.
        wanted = [f for f in missing if f in named or not named or f.source.size < _LARGE_BYTES]
        wanted.sort(key=lambda file: (file not in named, file.source.size))
        enough = time.monotonic() + (_SECONDS_BESIDE_NAMED if named else _SECONDS_FOR_ALL)
        # Made and removed here, so that a killed worker leaves no copy of the user's data.
        with spool.existing(folder):
            try:
                for number, file in enumerate(wanted, 1):
                    if file not in named and time.monotonic() > enough:
                        break
                    call.progress(number, f"of {len(wanted):,}: loading {file.name}")
                    self._load_file(call, worker, file, file in named, deadline)
            finally:
                if not worker.reusable:
                    worker.stop()

    def _load_file(
        self, call: Call, worker: Worker, file: DataFile, is_named: bool, deadline: float
    ) -> None:
        try:
            worker.run(call, deadline, remote.load, self._listing.path, file, is_named)
        except (TimedOut, OutOfMemory, Crashed) as error:
            reason = {
                TimedOut: "loading it passed the deadline",
                OutOfMemory: f"it needs more than the memory limit of {self._jobs.megabytes:,} MB",
                Crashed: "its reader crashed, so it may be damaged",
            }[type(error)]
            problem = f"Cannot read {file.name}: {reason}."
            if not self._listing.is_folder:
                hint = "The user can raise memory_megabytes and timeout_seconds under [sql]."
                raise ToolFailure(problem, hint) from None
            self._loader.shunned[file] = (time.monotonic() + _SECONDS_TO_SHUN, problem)
            raise _WorkerLost from None

    def _without_shunned(self) -> Listing:
        listing, now = self._listing, time.monotonic()
        known = dict(self._loader.shunned) if listing.is_folder else {}
        shunned = {f: known[f][1] for f in listing.files if f in known and known[f][0] > now}
        files = [file for file in listing.files if file not in shunned]
        return replace(listing, files=files, notes=[*shunned.values(), *listing.notes])
