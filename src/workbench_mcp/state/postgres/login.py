"""Connects, fails quickly, and keeps the password out of every message."""

import re
import time
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import make_conninfo

from workbench_mcp.postgres_url import FORM, options_of, without_secrets
from workbench_mcp.state.postgres.text import allow_nul
from workbench_mcp.state.store import WAIT_SECONDS, StateUnusable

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
SET idle_in_transaction_session_timeout = '30s'
"""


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
            hint="No change is made without it. Try again shortly, or ask the user to check that "
            "the server runs and that WORKBENCH_STATE_URL is right.",
        )


def _options(url: str) -> dict[str, str]:
    return options_of(url, StateUnusable("WORKBENCH_STATE_URL is not a valid URL.", FORM))
