"""The state in one file, with lock files beside it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import sqlalchemy as sa

from workbench_mcp.state.store import WAIT_SECONDS, StateUnusable


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "workbench.sqlite"
        self.url = sa.URL.create("sqlite+pysqlite", database=str(self._file))
        self._engine = sa.create_engine(
            self.url,
            connect_args={"timeout": WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        sa.event.listen(self._engine, "do_connect", self._create_file)
        sa.event.listen(self._engine, "connect", _configure)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except sa.exc.DatabaseError as error:
            raise self._unusable(str(error.orig)) from None

    @contextmanager
    def writing(self, part: str = "") -> Iterator[sa.Connection]:
        with self.reading() as connection, connection.begin():
            # Left to itself, the driver would run CREATE TABLE outside any transaction.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def lock(self, name: str, keep_waiting: Callable[[], None]) -> Iterator[None]:
        lock = self._lock_file(name)
        while not self._acquire(lock):
            keep_waiting()
        try:
            yield
        finally:
            lock.release()

    def is_held(self, name: str, *, forget: bool) -> bool:
        lock = self._lock_file(name)
        if is_free := self._acquire(lock):
            if forget:
                with suppress(OSError):  # On Windows, the release deletes it.
                    os.unlink(lock.lock_file)
            lock.release()
        return not is_free

    def close(self) -> None:
        self._engine.dispose()

    def _lock_file(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / f"{name}.lock", mode=0o600)

    def _acquire(self, lock: filelock.BaseFileLock) -> bool:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire(timeout=0.05, poll_interval=0.005)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise self._unusable(error.strerror) from None
        return True

    def _create_file(self, *_: object) -> None:
        # It holds copies of users' files. SQLite gives its side files the same mode. An
        # existing file is not opened here, as closing it would drop this process's locks on it.
        if not self._file.exists():
            os.close(os.open(self._file, os.O_CREAT | os.O_WRONLY, 0o600))

    def _unusable(self, cause: str | None) -> StateUnusable:
        return StateUnusable(
            f"Workbench cannot use its state in {self._folder}: {cause}.",
            hint="No change is made without it. The user should check that folder and its disk.",
        )


def _configure(connection: Any, _: object) -> None:
    # So that retention gives disk space back. Only at first, as it waits for any writer.
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        connection.execute("PRAGMA auto_vacuum = FULL")
    for pragma in (
        "journal_mode = WAL",
        "journal_size_limit = 4194304",
        "synchronous = FULL",
        "foreign_keys = ON",
    ):
        connection.execute(f"PRAGMA {pragma}")
