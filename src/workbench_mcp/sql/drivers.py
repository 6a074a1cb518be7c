"""A worker's side of a database server: what the drivers of PostgreSQL and MySQL share."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, Literal, TypeVar

from workbench_mcp import workers
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import explained
from workbench_mcp.sql.engine import Catalog, Copied, Count, Query, Rows, Table
from workbench_mcp.text import shorten

S = TypeVar("S")

Job = Literal["query", "catalog", "count", "copy"]

CONNECT_SECONDS = 5

_DIALECTS = {
    "postgres": "PostgreSQL",
    "postgresql": "PostgreSQL",
    "mysql": "MySQL",
    "mariadb": "MariaDB",
}
_POLL_SECONDS = 0.05
_MESSAGE_LIMIT = 4_000


def dialect_of(url: str) -> str | None:
    """SQLAlchemy's URLs also name a driver, as in mysql+pymysql://."""
    scheme = re.match(r"(\w+)(\+\w+)?://", url)
    return _DIALECTS.get(scheme[1].lower()) if scheme else None


@dataclass(frozen=True)
class Address:
    """A configured server, and the failures that name it. None may quote the URL."""

    name: str
    url: str = field(repr=False)
    zone: str
    any_login: bool

    def invalid(self, hint: str) -> ToolFailure:
        return ToolFailure(f"The URL of the database {self.name!r} is not valid.", user_hint=hint)

    def unreachable(self, reason: str) -> ToolFailure:
        return ToolFailure(
            f"Cannot connect to the database {self.name!r}: {reason}",
            user_hint="Check that the server runs and that its URL is right.",
        )

    def privileged(self, power: str, recipe: str) -> ToolFailure:
        return ToolFailure(
            f"The login for {self.name!r} is privileged: it {power}. With such a login, a "
            "read-only session does not keep the server safe, so it is refused.",
            user_hint=f"Make a reader, and put that in the URL: {recipe} Or accept the risk with "
            f"allow_privileged_login = [{json.dumps(self.name)}] under [sql].",
        )

    def lost(self) -> ToolFailure:
        return ToolFailure(
            f"The connection to {self.name!r} was lost during the query.",
            hint="Try again; the next call connects anew.",
        )


@dataclass(frozen=True)
class Driver(Generic[S]):
    """`run` lends a job a read-only session, for so many seconds or until the call is cancelled."""

    run: Callable[[Call, float, Callable[[S], Any]], Any]
    query: Callable[[S, Query], Rows]
    catalog: Callable[[S], Catalog]
    count: Callable[[S, Sequence[Table], float], dict[str, Count]]
    copy: Callable[[S, Table, str], Copied]


@cache
def _driver(address: Address) -> Driver[Any]:
    if dialect_of(address.url) == "PostgreSQL":
        from workbench_mcp.sql import postgres

        return postgres.driver(address)
    from workbench_mcp.sql import mysql

    return mysql.driver(address)


def work(address: Address, job: Job, seconds: float, *arguments: Any) -> Any:
    call, driver = Call(job, "", cancelled=workers.interrupted), _driver(address)
    try:
        with explained("the temporary folder"):
            do = getattr(driver, job)
            return driver.run(call, seconds, lambda session: do(session, *arguments))
    except ToolFailure as failure:  # A server's error can quote a value of any length.
        failure.args = (shorten(str(failure), _MESSAGE_LIMIT),)
        failure.hint = shorten(failure.hint, _MESSAGE_LIMIT)
        failure.user_hint = shorten(failure.user_hint, _MESSAGE_LIMIT)
        raise


@contextmanager
def watchdog(
    call: Call, deadline: float, stop: Callable[[threading.Event], object]
) -> Iterator[None]:
    """Calls `stop` at the deadline or on cancellation, with an event for the end of the block."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if call.cancelled.is_set() or time.monotonic() > deadline:
                stop(done)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
