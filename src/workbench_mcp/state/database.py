"""The state database and its locks, shared by a user's processes or by a team's replicas."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Self
from weakref import WeakValueDictionary

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings import Settings
from workbench_mcp.state import migrations
from workbench_mcp.state.store import WAIT_SECONDS, HeldLock, SqliteStore, Store

_SECONDS_BETWEEN_CHECKS = 0.25


class FairLock:
    """Threads get it in the order in which they asked.

    At a plain lock, a thread that wakes to check its call goes to the back, and may starve.
    """

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._line: deque[threading.Event] = deque()

    @property
    def is_taken(self) -> bool:
        return bool(self._line)

    @contextmanager
    def take(self, keep_waiting: Callable[[], None]) -> Iterator[None]:
        """`keep_waiting` gives the place up by raising."""
        mine = threading.Event()
        with self._guard:
            self._line.append(mine)
            self._line[0].set()
        try:
            while not mine.wait(_SECONDS_BETWEEN_CHECKS):
                keep_waiting()
            yield
        finally:
            with self._guard:
                self._line.remove(mine)
                if self._line:
                    self._line[0].set()


class StateDatabase:
    def __init__(
        self,
        folder: Path,
        steps: Sequence[migrations.Migration] = migrations.STEPS,
        *,
        postgres_url: str | None = None,
    ) -> None:
        self.folder = folder
        self.is_shared = postgres_url is not None
        """Whether it is on PostgreSQL, where other machines may use it too."""
        self._store = SqliteStore(folder) if postgres_url is None else _postgres(postgres_url)
        self._steps = steps
        self._is_migrated = False
        # Threads queue here, so that only one of them at a time waits on other processes.
        self._write_queue = FairLock()
        self._lock_queues: WeakValueDictionary[str, FairLock] = WeakValueDictionary()
        self._finding_queue = threading.Lock()

    @classmethod
    def of(cls, settings: Settings) -> Self:
        url = settings.state_url.get_secret_value() if settings.state_url else None
        return cls(settings.folders.state, postgres_url=url)

    @property
    def url(self) -> sa.URL:
        """With the driver named. It holds the password, which `str` hides."""
        return self._store.url

    def is_current(self) -> bool:
        """Whether it exists in today's format. Asking neither makes nor migrates it."""
        if isinstance(self._store, SqliteStore) and not self._store.exists():
            return False
        with self._store.reading() as connection:
            return migrations.version(connection) == len(self._steps)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        self._migrate()
        with self._store.reading() as connection:
            yield connection

    @contextmanager
    def writing(self, *locks: str, within: Collection[str] = ()) -> Iterator[sa.Connection]:
        """One transaction. On SQLite no other runs meanwhile, in any process.

        On PostgreSQL it waits only for those that write or lock the same rows, or name one of
        the same `locks`. So name one for whatever is read, relied on, and has no row to lock.
        `within` are locks that any number may hold at once, unless one has it among its `locks`.
        """
        self._migrate()
        turn = nullcontext() if self.is_shared else self._write_queue.take(_patience())
        with turn, self._store.writing(locks, within) as connection:
            yield connection

    @contextmanager
    def lock(
        self, name: str, check: Callable[[], None] = lambda: None, *, forget: bool = False
    ) -> Iterator[HeldLock]:
        """Held across threads and processes, and freed if its holder dies."""
        with self._finding_queue:
            queue = self._lock_queues.setdefault(name, FairLock())
        keep_waiting, held = _patience(check), HeldLock(forget)
        with queue.take(keep_waiting), self._store.lock(name, keep_waiting, held):
            yield held

    def is_held(self, name: str, *, forget: bool = False) -> bool:
        """Or about to be, by one of our threads. With `forget`, a free lock leaves no file."""
        queue = self._lock_queues.get(name)
        return bool(queue and queue.is_taken) or self._store.is_held(name, forget=forget)

    def scrub(self, tables: Sequence[str], *, thorough: bool) -> None:
        """Leaves no trace of rows that were deleted. `thorough` may rewrite all that remains."""
        with self._write_queue.take(_patience()):
            self._store.scrub(tables, thorough=thorough)

    def close(self) -> None:
        """Ends the idle connections. Further use opens new ones."""
        self._store.close()

    def _migrate(self) -> None:
        if self._is_migrated:
            return
        with self.lock("migration"):
            if not self._is_migrated:
                with self._store.writing() as connection:
                    migrations.migrate(connection, self._steps)
                self._is_migrated = True


def _postgres(url: str) -> Store:
    from workbench_mcp.state.postgres import PostgresStore

    return PostgresStore(url)


def _patience(check: Callable[[], None] = lambda: None) -> Callable[[], None]:
    deadline = time.monotonic() + WAIT_SECONDS

    def keep_waiting() -> None:
        check()
        if time.monotonic() > deadline:
            raise ToolFailure(
                f"Another change has kept Workbench busy for over {WAIT_SECONDS} s.",
                hint="Nothing was changed. Try again shortly.",
            )

    return keep_waiting
