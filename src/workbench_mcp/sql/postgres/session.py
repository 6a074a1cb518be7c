"""Lends a connection for one read-only transaction, which ends on time whatever happens."""

import math
import queue
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import psycopg

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql import failures
from workbench_mcp.sql.engine import literal
from workbench_mcp.sql.postgres import login
from workbench_mcp.sql.postgres.login import Connection

T = TypeVar("T")

_CONNECTIONS = 4
_POLL_SECONDS = 0.05
_CANCEL_SECONDS = 1.0


class Sessions:
    def __init__(self, name: str, url: str, seconds: float, zone: str, any_login: bool) -> None:
        self._name = name
        self._url = url
        self._seconds = seconds
        self._any_login = any_login
        self._begin = f"""BEGIN READ ONLY;
            SET LOCAL statement_timeout = {math.ceil(seconds * 1000)};
            SET LOCAL TimeZone = {literal(zone)};
            SET LOCAL DateStyle = ISO;
            SET LOCAL extra_float_digits = 3;
            SET LOCAL cursor_tuple_fraction = 1"""
        self._slots = threading.Semaphore(_CONNECTIONS)
        self._idle: queue.LifoQueue[Connection] = queue.LifoQueue()
        weakref.finalize(self, _close_all, self._idle)

    def run(self, call: Call, work: Callable[[Connection], T]) -> T:
        deadline = time.monotonic() + self._seconds
        while not self._slots.acquire(timeout=_POLL_SECONDS):
            call.check()
            if time.monotonic() > deadline:
                raise failures.too_slow(self._seconds)
        try:
            with suppress(queue.Empty, _Stale):
                return self._run_on(self._idle.get_nowait(), call, work, is_new=False)
            connection = login.connect(self._name, self._url, self._seconds)
            return self._run_on(connection, call, work, is_new=True)
        finally:
            self._slots.release()

    def _run_on(
        self, connection: Connection, call: Call, work: Callable[[Connection], T], is_new: bool
    ) -> T:
        deadline = time.monotonic() + self._seconds
        began = is_clean = False
        try:
            with _watched(connection, call, deadline):
                try:
                    connection.execute(self._begin)
                    if is_new and not self._any_login:
                        login.refuse_if_privileged(self._name, connection)
                    began = True
                    return work(connection)
                finally:
                    is_clean = _reset(connection)
        except psycopg.Error as error:
            call.check()
            if not began and not is_new:
                raise _Stale from None
            if time.monotonic() >= deadline:
                raise failures.too_slow(self._seconds) from None
            if isinstance(error, psycopg.OperationalError) and not is_clean:
                raise ToolFailure(
                    f"The connection to {self._name!r} was lost during the query.",
                    hint="Try again; the next call connects anew.",
                ) from None
            raise
        finally:
            # A cancel request that is still on its way would hit the next query.
            is_late = call.cancelled.is_set() or time.monotonic() >= deadline
            if began and is_clean and not is_late:
                self._idle.put(connection)
            else:
                connection.close()


class _Stale(Exception):
    """A connection was dropped while it lay idle."""


def _reset(connection: Connection) -> bool:
    """Leaves nothing behind: no setting, no cursor, and no advisory lock."""
    try:
        connection.execute("ROLLBACK")
        connection.execute("DISCARD ALL")
    except psycopg.Error:
        return False
    return True


@contextmanager
def _watched(connection: Connection, call: Call, deadline: float) -> Iterator[None]:
    """Cancels on the server, and hangs up if even that gets no answer."""
    done = threading.Event()
    borrowed = socket.socket(fileno=connection.fileno())
    borrowed.setblocking(False)  # As libpq has it. The copy would reset that for both.
    line = borrowed.dup()  # libpq may close its own at any time.
    borrowed.detach()

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if call.cancelled.is_set() or time.monotonic() > deadline:
                with suppress(psycopg.Error):
                    connection.cancel_safe(timeout=_CANCEL_SECONDS)
                if not done.wait(_CANCEL_SECONDS):
                    with suppress(OSError):
                        line.shutdown(socket.SHUT_RDWR)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    with line:
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _close_all(idle: "queue.LifoQueue[Connection]") -> None:
    while not idle.empty():
        idle.get().close()
