"""From the `database` argument to an engine."""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure, nearest
from workbench_mcp.files.failures import explained, kind_of
from workbench_mcp.files.names import shown
from workbench_mcp.files.roots import Root, configured_roots
from workbench_mcp.settings import Settings
from workbench_mcp.sql import hints
from workbench_mcp.sql.engine import Engine, Query, Rows
from workbench_mcp.sql.failures import UnknownName
from workbench_mcp.sql.jobs import Jobs
from workbench_mcp.sql.source import Source
from workbench_mcp.sql.sqlite.engine import Sqlite
from workbench_mcp.sql.tables import listing
from workbench_mcp.sql.tables.engine import Loader, Tables
from workbench_mcp.sql.tables.jobs import Options

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Sandbox

SAMPLE = "sample"
SQL_LIMIT = 100_000

_SAMPLE_LABEL = (
    "Made-up sample data, not the user's. For theirs, set database to a data file or folder."
)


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
                failure.hint = hints.repaired(failure, query.sql, catalog)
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
        options = Options(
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
                hint="The user can set it to a postgresql:// URL, or to a file's or folder's path.",
            )
        path = os.path.realpath(location)
        with explained(path):
            try:
                status = os.stat(path)
            except (FileNotFoundError, NotADirectoryError):
                raise ToolFailure(
                    f"The database {name!r} is set to {shown(path)}, which does not exist.",
                    hint="The user must correct the path, in --db or under [databases].",
                ) from None
        return self._on_disk(location, path, status, lambda: self._own_sandbox(path))

    def _postgres(self, name: str) -> Engine:
        from workbench_mcp.sql.postgres.engine import Postgres
        from workbench_mcp.sql.postgres.session import Sessions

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
        from workbench_mcp.samples.database import ensure_sample_database

        path = os.path.realpath(self._settings.folders.samples / "support.sqlite")
        with explained(path):
            ensure_sample_database(path)
            return Sqlite(Source.of(path, os.stat(path)), self.jobs)

    def _in_roots(self, path: str) -> Database:
        sandbox = self._sandbox()
        with sandbox.locate(path) as place:
            try:
                status = sandbox.require(place)
            except ToolFailure as failure:
                meant = nearest(path, self.names, cutoff=0.6)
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
            return Tables(listing.of_file(Source.of(path, status), name), self._loader)
        return Sqlite(Source.of(path, status), self.jobs)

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
