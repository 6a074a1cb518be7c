"""From the arguments `database` and `tables` to an engine."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from workbench_mcp import system
from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure, correction
from workbench_mcp.files.origins import note_read
from workbench_mcp.files.paths import Root, configured_roots, explained, kind_of, shown
from workbench_mcp.settings import Settings
from workbench_mcp.sql import listing
from workbench_mcp.sql.drivers import Address, dialect_of
from workbench_mcp.sql.engine import (
    Engine,
    Query,
    Rows,
    SourceFile,
    UnknownName,
    listed,
    repaired,
    table_hint,
    tables_called,
)
from workbench_mcp.sql.jobs import TableOptions
from workbench_mcp.sql.listing import DataFile, Entry, Listing
from workbench_mcp.sql.options import TableSpec
from workbench_mcp.sql.running import Jobs, Loader, Sqlite, Tables
from workbench_mcp.sql.servers import Server
from workbench_mcp.sql.spool import existing_spool, new_spool_path
from workbench_mcp.workers import TimedOut

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Sandbox

TABLE_LIMIT = 50
SAMPLE = "sample"
SQL_LIMIT = 100_000

_SAMPLE_LABEL = (
    "Made-up sample data, not the user's. For theirs, set database to a data file or folder."
)
_GLOB_HINT = "To read several files as one table, give the glob as a source in tables."


@dataclass(frozen=True)
class Database:
    name: str
    engine: Engine
    is_sample: bool = False
    notes: Sequence[str] = ()

    @property
    def label(self) -> Fields:
        """For every reply, so that made-up figures are never taken for the user's."""
        return {"sample": _SAMPLE_LABEL} if self.is_sample else {}

    def read_by(self, call: Call) -> "Database":
        """Rows and headings from a download are other people's text."""
        if isinstance(self.engine, Sqlite):
            note_read(call, self.engine.source.path)
        elif isinstance(self.engine, Tables):
            for file in (file for entry in self.engine.listing.entries for file in entry.files):
                note_read(call, file.source.path)
        return self

    def query(self, call: Call, query: Query) -> Rows:
        _check(query.sql)
        try:
            rows = self.engine.query(call, query)
        except UnknownName as failure:
            with suppress(ToolFailure):
                catalog = self.engine.catalog(call, query.sql)
                failure.hint = failure.user_hint = repaired(failure, query.sql, catalog)
            failure.fields |= self.label
            raise
        rows.notes[:0] = self.notes
        return rows


class Databases:
    """Nothing is opened until it is used, so one that is out of reach harms no other."""

    def __init__(self, settings: Settings, sandbox: Callable[[], "Sandbox"]) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self.names = list(settings.databases) or [SAMPLE]
        # Each has its own workers, so that a killed SQLite query costs no loaded table.
        self.jobs = Jobs(settings.sql)
        self.zone = _zone_name(settings)
        options = TableOptions(tuple(settings.files.encodings), self.zone, self.jobs.megabytes)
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

    @contextmanager
    def chosen(
        self, call: Call, database: str | None, tables: Sequence[TableSpec] | None
    ) -> Iterator[Database]:
        """What a query runs on. Copies of servers' tables last until the block ends."""
        if not tables:
            yield self.find(database).read_by(call)
            return
        names = [spec.name.lower() for spec in tables]
        if len(set(names)) < len(names) or len(names) > TABLE_LIMIT:
            raise ToolFailure(
                f"tables takes up to {TABLE_LIMIT} entries, each with a name of its own.",
                hint="A glob as source makes one table of many files.",
            )
        entries, is_sample = [], False
        notes: list[str] = []
        with ExitStack() as copies:
            for spec in tables:
                spec.check()
                if self._is_glob(spec.source):
                    entries.append(
                        Entry(tuple(self._matching(call, spec.source)), spec, is_glob=True)
                    )
                    is_sample |= self._sandbox().root_of(entries[-1].files[0].source.path).is_sample
                    continue
                found = self.find(spec.source)
                is_sample |= found.is_sample
                if isinstance(found.engine, Sqlite):
                    file = _file_with(listing.of_file(found.engine.source, found.name), spec)
                elif isinstance(found.engine, Tables):
                    file = _file_with(found.engine.listing, spec)
                else:
                    copies.enter_context(existing_spool(folder := new_spool_path()))
                    file, own = _copied(call, found.engine, spec, os.path.join(folder, "data"))
                    spec, notes = replace(spec, table=None), [*notes, *own]  # noqa: PLW2901
                entries.append(Entry((file,), spec))
            key = "\0".join(["", *sorted({spec.source for spec in tables})])
            joined = Tables(Listing(key, entries), self._loader)
            yield Database("tables", joined, is_sample, notes).read_by(call)

    def _is_glob(self, source: str) -> bool:
        """A name such as `sales [final].csv` is a glob only if there is no such file."""
        if source in self.names or _is_address(source) or not listing.is_glob(source):
            return False
        with suppress(ToolFailure), self._sandbox().locate(source) as place:
            return not place.status
        return True

    def _matching(self, call: Call, pattern: str) -> list[DataFile]:
        from workbench_mcp.files.walk import Walker

        seconds = self._settings.files.timeout_seconds
        walker = Walker(self._sandbox(), call, seconds, include_ignored=True)
        try:
            return listing.of_glob(walker, pattern)
        except TimedOut:
            raise ToolFailure(
                f"Looking for {pattern!r} took over {seconds:g} s.", "Start it in a smaller folder."
            ) from None

    def _configured(self, name: str) -> Engine:
        location = self._settings.databases[name]
        if dialect_of(location):
            limits = self._settings.sql
            address = Address(name, location, self.zone, name in limits.allow_privileged_login)
            return self._servers.get(name) or self._servers.setdefault(
                name, Server(address, limits)
            )
        if _is_address(location) and not os.path.exists(location):
            raise ToolFailure(  # Without the address, which may hold a password.
                f"The database {name!r} is of a kind that is not supported.",
                user_hint="Set it to a postgresql:// or mysql:// URL, or to a path.",
            )
        path = system.real_path(location)
        with explained(path):
            try:
                status = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                raise ToolFailure(
                    f"The database {name!r} is set to {shown(path)}, which does not exist.",
                    user_hint="Correct the path, in --db or under [databases].",
                ) from None
        return self._on_disk(name, path, status, lambda: self._own_sandbox(path))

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

        path = system.real_path(self._settings.folders.samples / "support.sqlite")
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
                hint = _GLOB_HINT if "*" in path else failure.hint
                guess = f"Did you mean {meant!r}?" if meant else hint
                raise ToolFailure(
                    f"There is no database {path!r}, and {failure}", f"{guess} {self._choices()}"
                ) from None
        engine = self._on_disk(path, place.path, status, lambda: sandbox)
        return Database(sandbox.short(place.path), engine, sandbox.root_of(place.path).is_sample)

    def _on_disk(
        self, given: str, path: str, status: os.stat_result, sandbox: Callable[[], "Sandbox"]
    ) -> Engine:
        if stat.S_ISDIR(status.st_mode):
            return Tables(listing.of_folder(sandbox(), path, given), self._loader)
        if not stat.S_ISREG(status.st_mode):
            raise ToolFailure(
                f"{shown(path)} is not a file: it is a {kind_of(status)}.", self._choices()
            )
        if listing.is_sqlite(source := SourceFile.of(path, status)):
            return Sqlite(source, self.jobs)
        return Tables(listing.of_file(source, given), self._loader)

    def _choices(self) -> str:
        return f"Set database to one of: {', '.join(self.names)}; or to a data file or folder."


def _file_with(found: Listing, spec: TableSpec) -> DataFile:
    """In a folder, a table's name starts with its file's."""
    files, wanted = (
        [entry.files[0] for entry in found.entries],
        f"{spec.table or spec.name}_".lower(),
    )
    if len(files) == 1:
        return files[0]
    if not (likely := [file for file in files if wanted.startswith(f"{file.stem.lower()}_")]):
        raise ToolFailure(
            f"{spec.source} is a folder, with no table {spec.table or spec.name!r}.",
            hint=f"Set table to one of: {listed([file.stem for file in files])}. Or set source "
            "to a glob, such as folder/*.csv.",
        )
    return max(likely, key=lambda file: len(file.stem))


def _copied(call: Call, server: Engine, spec: TableSpec, path: str) -> tuple[DataFile, list[str]]:
    assert isinstance(server, Server)
    spec.allow_only()
    catalog, wanted = server.catalog(call), spec.table or spec.name
    if not (found := tables_called(wanted, catalog.tables)) or found[1:]:
        cause = "several tables" if found else "no table"
        raise ToolFailure(f"{spec.source} has {cause} {wanted!r}.", table_hint(wanted, catalog))
    copied = server.copy(call, found[0], path)
    source = SourceFile.of(path, os.stat(path))
    return DataFile(source, found[0].name, spec.name, tuple(copied.types.items())), copied.notes


def _is_address(text: str) -> bool:
    return "://" in text or "password=" in text.lower()


def _zone_name(settings: Settings) -> str:
    """As the engines know it. A zone without a name goes by its offset, in whole hours."""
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
