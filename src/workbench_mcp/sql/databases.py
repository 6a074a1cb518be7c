"""From the `database` argument to an engine, and the server's side of those that use workers."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure, correction
from workbench_mcp.files.paths import Root, configured_roots, explained, kind_of, shown
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import SqlSettings
from workbench_mcp.sql import jobs as remote
from workbench_mcp.sql.engine import (
    Catalog,
    Count,
    Engine,
    Query,
    Rows,
    SourceFile,
    Table,
    UnknownName,
    repaired,
    too_large,
    too_slow,
)
from workbench_mcp.sql.jobs import (
    TableOptions,
    count_sqlite_rows,
    query_sqlite,
    read_sqlite_catalog,
)
from workbench_mcp.sql.tables import listing
from workbench_mcp.sql.tables.listing import DataFile, Listing, existing_spool
from workbench_mcp.workers import Crashed, OutOfMemory, TimedOut, Worker, WorkerPool

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Sandbox

T = TypeVar("T")

WORKERS = 4
GRACE_SECONDS = 0.5
"""An engine gets this long to stop by itself, which keeps its worker and what that has loaded."""

LOAD_SECONDS = 45
"""Loading has a deadline of its own, just under the minute that many hosts wait."""

_LARGE_BYTES = 20 * 2**20
_SECONDS_BESIDE_NAMED = 1
_SECONDS_FOR_ALL = 10
_SECONDS_TO_SHUN = 300

SAMPLE = "sample"
SQL_LIMIT = 100_000

_SAMPLE_LABEL = (
    "Made-up sample data, not the user's. For theirs, set database to a data file or folder."
)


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
        self._source = source
        self._jobs = jobs

    def query(self, call: Call, query: Query) -> Rows:
        return self._jobs.run(call, query_sqlite, self._source, self._jobs.seconds, query)

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        return self._jobs.run(call, read_sqlite_catalog, self._source, self._jobs.seconds)

    def count(self, call: Call, tables: Sequence[Table]) -> dict[str, Count]:
        names = [table.name for table in tables if table.kind != "view"]
        return self._jobs.run(call, count_sqlite_rows, self._source, self._jobs.seconds, names)


# A data file, or a folder of them, as the server sees it.


class _WorkerLost(Exception):
    """One file of a folder cost the worker its life. The others deserve a new one."""


class Loader:
    """What all file databases share: workers, and the files that those could not survive."""

    def __init__(self, jobs: Jobs, options: TableOptions) -> None:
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
        return self._run(call, query.sql, remote.query_tables, self._jobs.seconds, query)

    def catalog(self, call: Call, about: str | None = None) -> Catalog:
        catalog, self._counts = self._run(call, about, remote.read_tables_catalog)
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
        folder, missing = worker.run(call, deadline, remote.refresh_tables, listing, named, options)
        if not missing:
            return
        # Small files come along unasked, so that a bad one is reported. Large ones wait.
        wanted = [f for f in missing if f in named or not named or f.source.size < _LARGE_BYTES]
        wanted.sort(key=lambda file: (file not in named, file.source.size))
        enough = time.monotonic() + (_SECONDS_BESIDE_NAMED if named else _SECONDS_FOR_ALL)
        # Made and removed here, so that a killed worker leaves no copy of the user's data.
        with existing_spool(folder):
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
            worker.run(call, deadline, remote.load_table_file, self._listing.path, file, is_named)
        except (TimedOut, OutOfMemory, Crashed) as error:
            reason = {
                TimedOut: "loading it passed the deadline",
                OutOfMemory: f"it needs more than the memory limit of {self._jobs.megabytes:,} MB",
                Crashed: "its reader crashed, so it may be damaged",
            }[type(error)]
            problem = f"Cannot read {file.name}: {reason}."
            if not self._listing.is_folder:
                hint = "Raise memory_megabytes and timeout_seconds under [sql]."
                raise ToolFailure(problem, user_hint=hint) from None
            self._loader.shunned[file] = (time.monotonic() + _SECONDS_TO_SHUN, problem)
            raise _WorkerLost from None

    def _without_shunned(self) -> Listing:
        listing, now = self._listing, time.monotonic()
        known = dict(self._loader.shunned) if listing.is_folder else {}
        shunned = {f: known[f][1] for f in listing.files if f in known and known[f][0] > now}
        files = [file for file in listing.files if file not in shunned]
        return replace(listing, files=files, notes=[*shunned.values(), *listing.notes])


# From the `database` argument to an engine.


@dataclass(frozen=True)
class Database:
    name: str
    engine: Engine
    is_sample: bool = False

    @property
    def label(self) -> Fields:
        """For every reply, so that made-up figures are never taken for the user's."""
        return {"sample": _SAMPLE_LABEL} if self.is_sample else {}

    def query(self, call: Call, query: Query) -> Rows:
        _check(query.sql)
        try:
            return self.engine.query(call, query)
        except UnknownName as failure:
            with suppress(ToolFailure):
                catalog = self.engine.catalog(call, query.sql)
                failure.hint = repaired(failure, query.sql, catalog)
            failure.fields |= self.label
            raise


class Databases:
    """Nothing is opened until it is used, so one that is out of reach harms no other."""

    def __init__(self, settings: Settings, sandbox: Callable[[], "Sandbox"]) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self.names = list(settings.databases) or [SAMPLE]
        # Each has its own workers, so that a killed SQLite query costs no loaded table.
        self.jobs = Jobs(settings.sql)
        options = TableOptions(
            tuple(settings.files.encodings), _zone_name(settings), self.jobs.megabytes
        )
        self._loader = Loader(Jobs(settings.sql), options)
        self._servers: dict[str, Engine] = {}
        self._own_sandboxes: dict[str, Sandbox] = {}

    def find(self, database: str | None) -> Database:
        if not database:
            if len(self.names) > 1:
                raise ToolFailure("There are several databases, so name one.", self._choices())
            database = self.names[0]
        if database in self._settings.databases:
            return Database(database, self._configured(database))
        if database in self.names:
            return Database(SAMPLE, self._sample(), is_sample=True)
        if _is_address(database):
            raise ToolFailure(
                "database cannot be a URL. Only the user can add a database, with --db.",
                self._choices(),
            )
        return self._in_roots(database)

    def _configured(self, name: str) -> Engine:
        location = self._settings.databases[name]
        if re.match(r"postgres(ql)?(\+\w+)?://", location, re.IGNORECASE):
            return self._servers.get(name) or self._servers.setdefault(name, self._postgres(name))
        if _is_address(location) and not os.path.exists(location):
            raise ToolFailure(  # Without the address, which may hold a password.
                f"The database {name!r} is of a kind that is not supported.",
                user_hint="Set it to a postgresql:// URL, or to a file's or folder's path.",
            )
        path = os.path.realpath(location)
        with explained(path):
            try:
                status = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                raise ToolFailure(
                    f"The database {name!r} is set to {shown(path)}, which does not exist.",
                    user_hint="Correct the path, in --db or under [databases].",
                ) from None
        return self._on_disk(location, path, status, lambda: self._own_sandbox(path))

    def _postgres(self, name: str) -> Engine:
        from workbench_mcp.sql.postgres import Postgres
        from workbench_mcp.sql.postgres_session import Sessions

        url, limits = self._settings.databases[name], self._settings.sql
        any_login = name in limits.allow_privileged_login
        sessions = Sessions(name, url, limits.timeout_seconds, self._loader.options.zone, any_login)
        return Postgres(sessions, limits.timeout_seconds)

    def _own_sandbox(self, folder: str) -> "Sandbox":
        """A configured folder is its own root: the deny list holds, and no link leads out."""
        from workbench_mcp.files.deny import DenyRules
        from workbench_mcp.files.sandbox import Sandbox

        if folder not in self._own_sandboxes:
            roots = [Root(folder, writable=False)]
            rules = DenyRules.from_settings(
                self._settings, roots + configured_roots(self._settings)
            )
            self._own_sandboxes[folder] = Sandbox(roots, rules)
        return self._own_sandboxes[folder]

    def _sample(self) -> Engine:
        from workbench_mcp.samples import ensure_sample_database

        path = os.path.realpath(self._settings.folders.samples / "support.sqlite")
        with explained(path):
            ensure_sample_database(path)
            return Sqlite(SourceFile.of(path, os.stat(path)), self.jobs)

    def _in_roots(self, path: str) -> Database:
        sandbox = self._sandbox()
        with sandbox.locate(path) as place:
            try:
                status = sandbox.require(place)
            except ToolFailure as failure:
                meant = correction(path, self.names)
                guess = f"Did you mean {meant!r}?" if meant else failure.hint
                raise ToolFailure(
                    f"There is no database {path!r}, and {failure}", f"{guess} {self._choices()}"
                ) from None
        engine = self._on_disk(path, place.path, status, lambda: sandbox)
        return Database(sandbox.short(place.path), engine, sandbox.root_of(place.path).is_sample)

    def _on_disk(
        self, given: str, path: str, status: os.stat_result, sandbox: Callable[[], "Sandbox"]
    ) -> Engine:
        if stat.S_ISDIR(status.st_mode):
            return Tables(listing.of_folder(sandbox(), path), self._loader)
        if not stat.S_ISREG(status.st_mode):
            raise ToolFailure(
                f"{shown(path)} is not a file: it is a {kind_of(status)}.", self._choices()
            )
        # A link lends its name to the table, if that is a data file's name.
        names = (os.path.basename(given), os.path.basename(path))
        if name := next((name for name in names if listing.format_of(name) != "sqlite"), None):
            return Tables(listing.of_file(SourceFile.of(path, status), name), self._loader)
        return Sqlite(SourceFile.of(path, status), self.jobs)

    def _choices(self) -> str:
        return f"Set database to one of: {', '.join(self.names)}; or to a data file or folder."


def _is_address(text: str) -> bool:
    return "://" in text or "password=" in text.lower()


def _zone_name(settings: Settings) -> str:
    """As both engines know it. A zone without a name goes by its offset, in whole hours."""
    zone = settings.zone
    if (name := getattr(zone, "key", None)) and name != "local":
        return str(name)
    offset = datetime.now(zone).utcoffset() or timedelta()
    return f"Etc/GMT{-round(offset / timedelta(hours=1)):+d}"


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
