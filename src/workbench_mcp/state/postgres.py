"""The state on PostgreSQL, where replicas share it."""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader
from psycopg.conninfo import make_conninfo

from workbench_mcp.postgres_url import options_of, without_secrets
from workbench_mcp.state.store import FROZEN_SECONDS, WAIT_SECONDS, HeldLock, StateUnusable

_ESCAPE = re.compile("\x01([\x01\x02])")

# Each side notices within half a minute that the other's machine is gone. That frees its locks.
_CLIENT_DEFAULTS = {
    "application_name": "workbench",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_SESSION = f"""
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SET tcp_user_timeout = 25000; SET lock_timeout = '{WAIT_SECONDS}s';
SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'
"""

_CONNECTIONS = 8
_OF_A_TRANSACTION = "/"  # No lock file could have such a name, so no session's lock has it.


# Lets PostgreSQL keep NUL in text, as SQLite does. NUL is stored as U+0001 U+0001, and U+0001 as
# U+0001 U+0002, which keeps equality and byte order.


class _Escaping(Dumper):
    def dump(self, obj: str) -> bytes:
        return obj.encode().replace(b"\x01", b"\x01\x02").replace(b"\x00", b"\x01\x01")


class _Unescaping(Loader):
    def load(self, data: Buffer) -> str:
        return _ESCAPE.sub(lambda found: chr(ord(found[1]) - 1), str(data, "utf-8"))


def allow_nul(adapters: AdaptersMap) -> None:
    adapters.register_dumper(str, _Escaping)
    for name in ("text", "varchar"):
        adapters.register_loader(name, _Unescaping)


# Connects, fails quickly, and keeps the password out of every message.


class Login:
    def __init__(self, url: str) -> None:
        self._options = _options(url)
        self._failure = ""
        self._next_attempt = 0.0

    @property
    def url(self) -> sa.URL:
        rest = dict(self._options)
        # Several hosts, or a socket's folder, fit only in the query.
        is_plain = re.fullmatch(r"[\w.:-]+", rest.get("host", ""))
        return sa.URL.create(
            "postgresql+psycopg",
            username=rest.pop("user", None),
            password=rest.pop("password", None),
            host=rest.pop("host") if is_plain else None,
            port=int(rest.pop("port")) if is_plain and rest.get("port", "").isdigit() else None,
            database=rest.pop("dbname", None),
            query=rest,
        )

    def connect(self) -> psycopg.Connection[Any]:
        started = time.monotonic()
        if started < self._next_attempt:
            raise self.unusable(self._failure)
        options = _CLIENT_DEFAULTS | self._options | {"client_encoding": "UTF8"}
        try:
            connection = psycopg.connect(make_conninfo(**options), autocommit=True)
        except (psycopg.Error, UnicodeError) as error:
            # Calls that queued behind a slow failure share it, instead of each waiting in turn.
            now = time.monotonic()
            self._failure, self._next_attempt = str(error), now + (now - started) / 4
            raise self.unusable(error) from None
        connection.execute(_SESSION)
        allow_nul(connection.adapters)
        return connection

    def unusable(self, cause: object) -> StateUnusable:
        # Later lines may quote a row.
        reason = " ".join(str(cause).partition("\n")[0].split()).rstrip(".")
        reason = without_secrets(reason, self._options)
        return StateUnusable(
            f"Workbench cannot use its state on PostgreSQL: {reason}.",
            hint="No change is made without it. Try again shortly, or tell the user.",
            user_hint="Check that the server runs and that WORKBENCH_STATE_URL is right.",
        )


def _options(url: str) -> dict[str, str]:
    return options_of(
        url, lambda hint: StateUnusable("WORKBENCH_STATE_URL is not a valid URL.", hint)
    )


# Transactions, and advisory locks.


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
        self._lock_engine = self._pool(size=_CONNECTIONS, overflow=-1)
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
    def writing(
        self, locks: Collection[str] = (), within: Collection[str] = ()
    ) -> Iterator[sa.Connection]:
        kinds = dict.fromkeys(within, "_shared") | dict.fromkeys(locks, "")
        # In one order, so that no two transactions can each hold what the other waits for.
        taking = "".join(
            f"; SELECT pg_advisory_xact_lock{kind}({self._key(_OF_A_TRANSACTION + name)})"
            for name, kind in sorted(kinds.items())
        )
        with self.reading() as connection:
            try:
                # At this level each statement sees all that the writer before has committed.
                connection.exec_driver_sql(f"BEGIN ISOLATION LEVEL READ COMMITTED{taking}")
                yield connection
                connection.commit()
            except BaseException:
                connection.rollback()
                raise

    @contextmanager
    def lock(self, name: str, keep_waiting: Callable[[], None], held: HeldLock) -> Iterator[None]:
        key, connections = self._key(name), self._held.connections
        with self._explained(), self._lock_engine.connect() as connection:
            connections.append(connection)
            try:
                while not _acquire(connection, key):
                    keep_waiting()
                yield
            finally:
                connections.remove(connection)
                _release(connection)

    def is_held(self, name: str, *, forget: bool) -> bool:
        attempt = f"SELECT pg_try_advisory_xact_lock({self._key(name)})"
        with self._explained(), self._engine.connect() as connection:
            return not connection.exec_driver_sql(attempt).scalar()

    def scrub(self, tables: Sequence[str], *, thorough: bool) -> None:
        """Autovacuum sees to the rest. The server's own log and backups are beyond our reach."""
        if thorough:
            with self.reading() as connection:
                connection.exec_driver_sql(f"VACUUM FULL {', '.join(tables)}")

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
