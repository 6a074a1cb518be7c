"""The server's side of the engines that run in workers: deadlines, and which worker loads what."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import explained, size_text
from workbench_mcp.settings.sections import SqlSettings
from workbench_mcp.sql import jobs as remote
from workbench_mcp.sql.engine import (
    Catalog,
    Count,
    Query,
    Rows,
    SourceFile,
    Table,
    too_large,
    too_slow,
)
from workbench_mcp.sql.export.dump import Export
from workbench_mcp.sql.jobs import (
    TableOptions,
    count_sqlite_rows,
    query_sqlite,
    read_sqlite_catalog,
)
from workbench_mcp.sql.listing import Entry, Listing
from workbench_mcp.sql.spool import SPOOL_FILE, existing_spool
from workbench_mcp.workers import Crashed, FairTurns, OutOfMemory, TimedOut, Worker, WorkerPool

T = TypeVar("T")

WORKERS = 4
GRACE_SECONDS = 0.5
"""An engine gets this long to stop by itself, which keeps its worker and what that has loaded."""

LOAD_SECONDS = 45
"""Loading has a deadline of its own, just under the minute that many hosts wait."""

_EXPORT_BYTES = 10 * 2**30
_LARGE_BYTES = 20 * 2**20
_SECONDS_BESIDE_NAMED = 1
_SECONDS_FOR_ALL = 10
_SECONDS_TO_SHUN = 300
_SECONDS_TO_QUEUE = 1
_POLL_SECONDS = 0.05


class Watched(Call):
    """A call whose work writes a file. It is checked by whether that still grows."""

    def __init__(self, call: Call, path: str, seconds: float) -> None:
        super().__init__(call.tool, call.caller, cancelled=call.cancelled)
        self._call, self._path, self._seconds = call, path, seconds
        self._size, self._grew_at = 0, time.monotonic()

    def check(self) -> None:
        self._call.progress(self._size // 2**20, "MB written")
        try:
            size = os.path.getsize(self._path)
        except OSError:
            size = 0
        if size > _EXPORT_BYTES:
            raise ToolFailure(
                f"The export was stopped at the limit of {size_text(_EXPORT_BYTES)}.",
                hint="Check that each join has a condition, or export it in parts.",
            )
        if size > self._size:
            self._size, self._grew_at = size, time.monotonic()
        elif time.monotonic() - self._grew_at > self._seconds + GRACE_SECONDS:
            raise too_slow(self._seconds)


class Jobs:
    """Runs an engine's work in killable workers, and words the ways in which that can end."""

    def __init__(self, limits: SqlSettings) -> None:
        self.seconds = limits.timeout_seconds
        self.megabytes = limits.memory_megabytes
        self.pool = WorkerPool(WORKERS, self.megabytes)

    def run(
        self, call: Call, function: Callable[..., T], *arguments: Any, at_least: float = 0
    ) -> T:
        """`at_least` lengthens the deadline, for work that is not the caller's query."""
        seconds = max(self.seconds + GRACE_SECONDS, at_least)
        with self.explained():
            return self.pool.run(call, seconds, function, *arguments)

    def watching(self, call: Call, query: object, path: str = "") -> Call:
        """An export may pass the deadline for as long as it keeps giving rows."""
        if isinstance(query, Export):
            return Watched(call, path or query.path, self.seconds)
        return call

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except TimedOut:
            raise too_slow(self.seconds) from None
        except OutOfMemory:
            raise too_large(self.megabytes) from None
        except Crashed:
            raise ToolFailure(
                "The database engine crashed. Nothing changed.",
                hint="Try again. If it crashes again, write the query another way; "
                "the file may also be damaged.",
            ) from None


class Sqlite:
    """A SQLite file as the server sees it."""

    dialect = "SQLite"

    def __init__(self, source: SourceFile, jobs: Jobs) -> None:
        self.source = source
        self._jobs = jobs

    def query(self, call: Call, query: Query) -> Rows:
        return self._run(call, query_sqlite, query, patience=query.patience)

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        return self._run(call, read_sqlite_catalog)

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        names = [table.name for table in tables if table.kind != "view"]
        return self._run(call, count_sqlite_rows, names)

    def _run(self, call: Call, job: Callable[..., T], *arguments: Any, patience: int = 1) -> T:
        jobs, seconds = self._jobs, self._jobs.seconds * patience
        started_by = time.monotonic() + jobs.seconds + GRACE_SECONDS
        modules = remote.__name__, "workbench_mcp.sql.sqlite"
        with jobs.explained(), jobs.pool.lease(call, started_by, *modules) as worker:
            deadline = time.monotonic() + seconds + GRACE_SECONDS
            watched = jobs.watching(call, next(iter(arguments), None))
            return worker.run(watched, deadline, job, self.source, seconds, *arguments)


# A data file, or a folder of them, as the server sees it.


class _WorkerLost(Exception):
    """One file of a folder cost the worker its life. The others deserve a new one."""


@dataclass
class _Lane:
    """One worker, and the databases that it was given."""

    pool: WorkerPool
    seconds_to_load: dict[str, float] = field(default_factory=dict)
    caller: str | None = None
    """Whose call it is busy with."""
    is_loading: bool = False


class Loader:
    """What all file databases share: workers, and the files that those could not survive."""

    def __init__(self, jobs: Jobs, options: TableOptions) -> None:
        self.jobs = jobs
        self.options = options
        self.shunned: dict[Entry, tuple[float, str]] = {}
        self._lanes = [_Lane(WorkerPool(1, jobs.megabytes)) for _ in range(2 * WORKERS)]
        self._turns = FairTurns(WORKERS)  # Whoever has a turn can have a lane.
        self._changed = threading.Condition()

    @contextmanager
    def lane(self, call: Call, key: str) -> Iterator[_Lane]:
        """Waits for the worker that has the database, about as long as loading it would take."""
        with self._turns.take(call, time.monotonic() + self.jobs.seconds):
            yield from self._lane(call, key)

    def _lane(self, call: Call, key: str) -> Iterator[_Lane]:
        with self._changed:
            since = time.monotonic()
            while True:
                own = [lane for lane in self._lanes if key in lane.seconds_to_load]
                if any(lane.is_loading for lane in own):
                    since = time.monotonic()
                patience = max((lane.seconds_to_load[key] for lane in own), default=0)
                if any(lane.caller == call.caller for lane in own):
                    patience += _SECONDS_TO_QUEUE
                waited = time.monotonic() - since
                choices = (
                    own + self._lanes if waited >= min(patience, self.jobs.seconds / 2) else own
                )
                if lane := next((lane for lane in choices if lane.caller is None), None):
                    break
                call.check()
                self._changed.wait(_POLL_SECONDS)
            lane.caller, lane.is_loading = call.caller, True
            lane.seconds_to_load[key] = lane.seconds_to_load.pop(key, 0)
            if len(lane.seconds_to_load) > remote.DATABASES_KEPT:
                del lane.seconds_to_load[next(iter(lane.seconds_to_load))]
        try:
            yield lane
        finally:
            with self._changed:
                lane.caller, lane.is_loading = None, False
                self._changed.notify_all()


@contextmanager
def _lent(worker: Worker, folder: str) -> Iterator[None]:
    """The spool is made and removed here, so that a killed worker leaves no copy of the data."""
    with existing_spool(folder):
        try:
            yield
        finally:
            if not worker.reusable:
                worker.stop()


class Tables:
    dialect = "DuckDB"

    def __init__(self, listing: Listing, loader: Loader) -> None:
        self.listing = listing
        self._loader = loader
        self._jobs = loader.jobs
        self._counts: dict[str, Count] = {}

    def query(self, call: Call, query: Query) -> Rows:
        seconds = self._jobs.seconds * query.patience

        def work(worker: Worker, folder: str) -> Rows:
            deadline = time.monotonic() + seconds + GRACE_SECONDS
            job = remote.query_tables, self.listing.key, seconds, query
            if not isinstance(query, Export):
                return worker.run(call, deadline, *job)
            # The spool is the one path that this DuckDB can write.
            with _lent(worker, folder):
                path = os.path.join(folder, SPOOL_FILE)
                rows = worker.run(self._jobs.watching(call, query, path), deadline, *job)
                with explained(path):
                    os.replace(path, query.path)
            return rows

        return self._run(call, query.sql, query.sql, work)

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        def work(worker: Worker, _: str) -> tuple[Catalog, dict[str, Count]]:
            deadline = time.monotonic() + self._jobs.seconds + GRACE_SECONDS
            return worker.run(call, deadline, remote.read_tables_catalog, self.listing.key)

        catalog, self._counts = self._run(call, about, None, work)
        return catalog

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        return self._counts

    def _run(
        self, call: Call, about: str | None, sql: str | None, work: Callable[[Worker, str], T]
    ) -> T:
        """`about` names the tables that are needed. Without `sql`, all their columns are."""
        jobs, key = self._jobs, self.listing.key
        loaded_by = time.monotonic() + max(LOAD_SECONDS, jobs.seconds)
        while True:
            try:
                with (
                    jobs.explained(),
                    self._loader.lane(call, key) as lane,
                    lane.pool.lease(call, loaded_by) as worker,
                ):
                    start = time.monotonic()
                    folder = self._load(call, worker, about, sql, loaded_by)
                    lane.seconds_to_load[key] = max(
                        lane.seconds_to_load[key], time.monotonic() - start
                    )
                    lane.is_loading = False
                    return work(worker, folder)
            except _WorkerLost:
                loaded_by = max(loaded_by, time.monotonic() + _SECONDS_FOR_ALL)

    def _load(
        self, call: Call, worker: Worker, about: str | None, sql: str | None, deadline: float
    ) -> str:
        """Returns the folder of the worker's spool."""
        listing = self._without_shunned()
        text = (about or "").lower()
        named = {f for f in listing.entries if f.stem.lower() in text or not listing.is_folder}
        options = self._loader.options
        folder, missing = worker.run(
            call, deadline, remote.refresh_tables, listing, named, sql, options
        )
        if not missing:
            return folder
        # Small files come along unasked, so that a bad one is reported. Large ones wait.
        wanted = [f for f in missing if f in named or not named or f.size < _LARGE_BYTES]
        wanted.sort(key=lambda file: (file not in named, file.size))
        enough = time.monotonic() + (_SECONDS_BESIDE_NAMED if named else _SECONDS_FOR_ALL)
        with _lent(worker, folder):
            for number, file in enumerate(wanted, 1):
                if file not in named and time.monotonic() > enough:
                    break
                call.progress(number, f"of {len(wanted):,}: loading {file.name}")
                self._load_file(call, worker, file, file in named, deadline)
        return folder

    def _load_file(
        self, call: Call, worker: Worker, file: Entry, is_named: bool, deadline: float
    ) -> None:
        try:
            worker.run(call, deadline, remote.load_table_file, self.listing.key, file, is_named)
        except (TimedOut, OutOfMemory, Crashed) as error:
            reason = {
                TimedOut: "loading it passed the deadline",
                OutOfMemory: f"it needs more than the memory limit of {self._jobs.megabytes:,} MB",
                Crashed: "its reader crashed, so it may be damaged",
            }[type(error)]
            problem = f"Cannot read {file.name}: {reason}."
            if not self.listing.is_folder:
                hint = "Raise memory_megabytes and timeout_seconds under [sql]."
                raise ToolFailure(problem, user_hint=hint) from None
            self._loader.shunned[file] = (time.monotonic() + _SECONDS_TO_SHUN, problem)
            raise _WorkerLost from None

    def _without_shunned(self) -> Listing:
        listing, now = self.listing, time.monotonic()
        known = dict(self._loader.shunned) if listing.is_folder else {}
        shunned = {f: known[f][1] for f in listing.entries if f in known and known[f][0] > now}
        files = [file for file in listing.entries if file not in shunned]
        return replace(listing, entries=files, problems=[*shunned.values(), *listing.problems])
