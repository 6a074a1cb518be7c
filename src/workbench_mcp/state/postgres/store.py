"""Transactions one at a time, and advisory locks."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import psycopg
import sqlalchemy as sa

from workbench_mcp.state.postgres.login import Login
from workbench_mcp.state.store import WAIT_SECONDS

_CONNECTIONS = 8
_WRITER = "/writer"  # No lock file could have this name, so no caller's lock has it.


class _Held(threading.local):
    def __init__(self) -> None:
        self.connections: list[sa.Connection] = []


class PostgresStore:
    """A thread that holds a lock works on that lock's connection.

    So it never waits for the pool, and once the lock is lost with its connection, it can write
    nothing more.
    """

    def __init__(self, url: str) -> None:
        self._login = Login(url)
        self.url = self._login.url
        self._engine = self._pool(size=_CONNECTIONS, overflow=0)
        self._lock_engine = self._pool(size=2, overflow=-1)
        self._held = _Held()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._explained():
            if not self._held.connections:
                with self._engine.connect() as connection:
                    yield connection
            elif self._held.connections[-1].invalidated:  # It would reconnect, without the lock.
                raise self._login.unusable("the connection was lost")
            else:
                yield self._held.connections[-1]

    @contextmanager
    def writing(self, part: str = "") -> Iterator[sa.Connection]:
        key = self._key(_WRITER + part)
        with self.reading() as connection:
            try:
                # At this level each statement sees all that the writer before has committed.
                connection.exec_driver_sql(
                    f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({key})"
                )
                yield connection
                connection.commit()
            except BaseException:
                connection.rollback()
                raise

    @contextmanager
    def lock(self, name: str, keep_waiting: Callable[[], None]) -> Iterator[None]:
        key, held = self._key(name), self._held.connections
        with self._explained(), self._lock_engine.connect() as connection:
            held.append(connection)
            try:
                while not _acquire(connection, key):
                    keep_waiting()
                yield
            finally:
                held.remove(connection)
                _release(connection)

    def is_held(self, name: str, *, forget: bool) -> bool:
        attempt = f"SELECT pg_try_advisory_xact_lock({self._key(name)})"
        with self._explained(), self._engine.connect() as connection:
            return not connection.exec_driver_sql(attempt).scalar()

    def close(self) -> None:
        self._engine.dispose()
        self._lock_engine.dispose()

    def _key(self, name: str) -> int:
        """Advisory locks belong to a whole database, which may hold a state in each schema."""
        return int.from_bytes(hashlib.sha256(repr((self._schema, name)).encode()).digest()[:7])

    @cached_property
    def _schema(self) -> str | None:
        with self.reading() as connection:
            return connection.exec_driver_sql("SELECT current_schema()").scalar()

    def _pool(self, size: int, overflow: int) -> sa.Engine:
        return sa.create_engine(
            "postgresql+psycopg://",
            creator=self._login.connect,
            isolation_level="AUTOCOMMIT",
            pool_size=size,
            max_overflow=overflow,
            pool_timeout=WAIT_SECONDS,
            pool_pre_ping=True,
            hide_parameters=True,
            use_native_hstore=False,
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise self._login.unusable(error.orig) from None
        except sa.exc.TimeoutError:
            raise self._login.unusable(f"no connection came free in {WAIT_SECONDS} s") from None


def _acquire(connection: sa.Connection, key: int) -> bool:
    """Waits in the server's queue, so that a busy replica cannot starve another."""
    try:
        connection.exec_driver_sql(f"SET LOCAL lock_timeout = '1s'; SELECT pg_advisory_lock({key})")
    except sa.exc.OperationalError as error:
        if isinstance(error.orig, psycopg.errors.LockNotAvailable):
            return False
        raise
    return True


def _release(connection: sa.Connection) -> None:
    """All of them, as a lock can be granted just as its wait times out."""
    if not connection.invalidated:
        try:
            connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")
        except sa.exc.DBAPIError:
            connection.invalidate()  # The locks end with the session.
