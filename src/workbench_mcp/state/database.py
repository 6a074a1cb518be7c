"""The state database and its locks, shared by all of a user's Workbench processes."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import filelock
import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings import Settings
from workbench_mcp.state import migrations

_WAIT_SECONDS = 50  # Hosts give up on a call after about a minute.


class StateDatabase:
    def __init__(self, folder: Path, steps: Sequence[migrations.Step] = migrations.STEPS) -> None:
        self.folder = folder
        self._file = folder / "workbench.sqlite"
        self._steps = steps
        self._engine: sa.Engine | None = None
        self._opening = threading.Lock()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.folders.state)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._explained(), self._opened().connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._explained(), _transaction(self._opened()) as connection:
            yield connection

    @contextmanager
    def lock(self, name: str, check: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Held across threads and processes, and freed if its holder dies."""
        lock = self._lock_file(name)
        deadline = time.monotonic() + _WAIT_SECONDS
        while not self._acquire(lock):
            check()
            if time.monotonic() > deadline:
                raise ToolFailure(
                    f"Another change has kept Workbench busy for over {_WAIT_SECONDS} s.",
                    hint="Nothing was changed. Try again shortly.",
                )
        try:
            yield
        finally:
            lock.release()

    def is_held(self, name: str) -> bool:
        lock = self._lock_file(name)
        if is_free := self._acquire(lock):
            lock.release()
        return not is_free

    def _lock_file(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder / f"{name}.lock", mode=0o600)

    def _acquire(self, lock: filelock.BaseFileLock) -> bool:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock.acquire(timeout=0.05, poll_interval=0.005)
        except filelock.Timeout:
            return False
        except OSError as error:
            raise self._unusable(error.strerror) from None
        return True

    def _opened(self) -> sa.Engine:
        with self._opening:
            if self._engine is None:
                with self.lock("migration"):
                    self._engine = self._open()
            return self._engine

    def _open(self) -> sa.Engine:
        # It holds copies of users' files. SQLite gives its side files the same mode. An
        # existing file is not opened here, as closing it would drop this process's locks on it.
        if not self._file.exists():
            os.close(os.open(self._file, os.O_CREAT | os.O_WRONLY, 0o600))
        engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(self._file)),
            connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        sa.event.listen(engine, "connect", _configure)
        with _transaction(engine) as connection:
            migrations.migrate(connection, self._steps)
        return engine

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DatabaseError as error:
            raise self._unusable(str(error.orig)) from None

    def _unusable(self, cause: str | None) -> ToolFailure:
        return ToolFailure(
            f"Workbench cannot use its state in {self.folder}: {cause}.",
            hint="No change is made without it. The user should check that folder and its disk.",
        )


@contextmanager
def _transaction(engine: sa.Engine) -> Iterator[sa.Connection]:
    with engine.begin() as connection:
        # Left to itself, the driver would run CREATE TABLE outside any transaction.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield connection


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
