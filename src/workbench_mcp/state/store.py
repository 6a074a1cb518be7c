"""What the state asks of a kind of database, and the default kind: one SQLite file."""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import filelock
import sqlalchemy as sa

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure

WAIT_SECONDS = 50  # Hosts give up on a call after about a minute.

FROZEN_SECONDS = 10
"""PostgreSQL ends a transaction that stands still for this long, which frees its rows."""

RESTORE = (
    "Stop every host and server, and restore it from a backup. Or move workbench.sqlite and any "
    "-wal and -shm file out of that folder, which starts afresh without the journal, local "
    "calendar, drafts, conversations or tokens."
)
_PAGE_BYTES = 4096


# What the state asks of a kind of database.


class StateUnusable(ToolFailure):
    """The database cannot be reached, read or written."""


@dataclass
class HeldLock:
    forget: bool = False
    """Whether its file goes when it is released."""


class Store(Protocol):
    url: sa.URL

    def reading(self) -> AbstractContextManager[sa.Connection]: ...

    def writing(
        self, locks: Collection[str] = (), within: Collection[str] = ()
    ) -> AbstractContextManager[sa.Connection]:
        """One transaction, with at least those locks. The second kind is shared."""

    def lock(
        self, name: str, keep_waiting: Callable[[], None], held: HeldLock
    ) -> AbstractContextManager[None]:
        """Calls `keep_waiting` at least once a second until the lock is free."""

    def is_held(self, name: str, *, forget: bool) -> bool: ...
    def scrub(self, tables: Sequence[str], *, thorough: bool) -> None: ...
    def close(self) -> None: ...


# The state in one file, with lock files beside it.


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "workbench.sqlite"
        self._log = folder / "workbench.sqlite-wal"
        self._was_there = False
        self.url = sa.URL.create("sqlite+pysqlite", database=str(self._file))
        self._engine = sa.create_engine(
            self.url,
            connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "connect", _configure)

    def exists(self) -> bool:
        """False before first use. Raises if the state has been lost.

        SQLite would take a lost file for a new one, and delete its log. The file is not opened
        here, as closing it would drop this process's locks on it.
        """
        # Before the file is looked for, since another process may be making both.
        has_traces = self._was_there or os.path.lexists(self._log) or os.path.islink(self._file)
        try:
            size = self._file.stat().st_size
        except FileNotFoundError:
            if has_traces:
                raise self._lost("is missing, though it has been in use") from None
            return False
        except OSError as error:
            raise self._unusable(error.strerror) from None
        if size < _PAGE_BYTES:
            raise self._lost(f"is cut short ({size} bytes)" if size else "is empty (0 bytes)")
        self._was_there = True
        return True

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        if not self.exists():
            self._create()
        try:
            with self._engine.connect() as connection:
                yield connection
        except sa.exc.DatabaseError as error:
            code = getattr(error.orig, "sqlite_errorcode", None)
            if code in {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}:
                raise self._lost(f"is damaged ({error.orig})") from None
            raise self._unusable(str(error.orig)) from None

    @contextmanager
    def writing(
        self, locks: Collection[str] = (), within: Collection[str] = ()
    ) -> Iterator[sa.Connection]:
        with self.reading() as connection, connection.begin():
            # Left to itself, the driver would run CREATE TABLE outside any transaction.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def lock(self, name: str, keep_waiting: Callable[[], None], held: HeldLock) -> Iterator[None]:
        lock = self._lock_file(name)
        while not self._acquire(lock):
            keep_waiting()
        try:
            yield
        finally:
            _release(lock, forget=held.forget)

    def is_held(self, name: str, *, forget: bool) -> bool:
        lock = self._lock_file(name)
        if is_free := self._acquire(lock, seconds=0):
            _release(lock, forget=forget)
        return not is_free

    def scrub(self, tables: Sequence[str], *, thorough: bool) -> None:
        """Deleted rows are overwritten as they go, but the write-ahead log has older pages."""
        with self.reading() as connection:
            if thorough:  # A row that once moved to another page may have left a trace behind.
                connection.exec_driver_sql("VACUUM")
            is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        if is_busy:
            raise self._unusable("a program is reading it, so its write-ahead log was not emptied")

    def close(self) -> None:
        self._engine.dispose()

    def _lock_file(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / f"{name}.lock", mode=0o600)

    def _acquire(self, lock: filelock.BaseFileLock, seconds: float = 0.05) -> bool:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire(timeout=seconds, poll_interval=0.005)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise self._unusable(error.strerror) from None
        return True

    def _create(self) -> None:
        """Under another name, so that no crash leaves a file that looks like a lost state."""
        new = self._folder / "workbench.sqlite.new"
        try:
            with self._lock_file("creation").acquire(timeout=WAIT_SECONDS):
                if self.exists():
                    return
                new.unlink(missing_ok=True)
                # It holds copies of users' files. SQLite gives its side files the same mode.
                new.touch(0o600)
                with closing(sqlite3.connect(new, isolation_level=None)) as connection:
                    # So that retention gives disk space back. It cannot be turned on later.
                    connection.execute("PRAGMA auto_vacuum = FULL")
                    connection.execute("PRAGMA journal_mode = WAL")
                system.rename_without_replacing(None, str(new), None, str(self._file))
        except (OSError, sqlite3.Error) as error:
            raise self._unusable(getattr(error, "strerror", None) or str(error)) from None

    def _lost(self, how: str) -> StateUnusable:
        return StateUnusable(
            f"Workbench cannot use its state: {self._file} {how}.",
            user_hint=f"No change is made without it. {RESTORE}",
        )

    def _unusable(self, cause: str | None) -> StateUnusable:
        return StateUnusable(
            f"Workbench cannot use its state in {self._folder}: {cause}.",
            user_hint="No change is made without it. Check that folder and its disk.",
        )


def _release(lock: filelock.BaseFileLock, *, forget: bool) -> None:
    if forget:  # A waiter notices that its file is gone, and makes another.
        with suppress(OSError):  # On Windows, the release deletes it.
            os.unlink(lock.lock_file)
    lock.release()


def _configure(connection: Any, _: object) -> None:
    for pragma in (
        "journal_mode = WAL",
        "journal_size_limit = 4194304",
        "synchronous = FULL",
        "foreign_keys = ON",
        "secure_delete = FAST",  # Whole pages that come free are cut off the file.
    ):
        connection.execute(f"PRAGMA {pragma}")
