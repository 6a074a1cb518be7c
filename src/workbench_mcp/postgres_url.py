"""Reads a PostgreSQL URL without ever quoting it, since it may hold a password."""

import re
from collections.abc import Callable, Collection
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from workbench_mcp.text import hide_secrets

_FORM = (
    "Its form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE. In a password, write "
    "@ as %40, / as %2F, ? as %3F and % as %25."
)

_SECRET_OPTIONS = ("password", "sslpassword", "oauth_client_secret")


def options_of(
    url: str, malformed: Callable[[str], Exception], also: Collection[str] = ()
) -> dict[str, str]:
    """`malformed` is given a hint. `also` names options to take though libpq does not know them.

    libpq quotes a URL that it cannot parse, and takes the rest of a password for the host.
    """
    address, _, query = url.partition("?")
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()} | {"ssl"}
    kept, others, may_be_secret = [], {}, "@" in query
    for pair in filter(None, query.split("&")):
        key, _, value = map(unquote, pair.partition("="))
        if key in also:
            others[key] = value
        elif key in known or may_be_secret:
            kept.append(pair)
            may_be_secret |= key in _SECRET_OPTIONS  # Its value may have an & in it.
        else:
            raise malformed(f"Remove its option {key[:40]!r}, which PostgreSQL does not know.")
    try:
        parsed = conninfo_to_dict(address + "?" * bool(kept) + "&".join(kept))
    except (psycopg.Error, UnicodeError):
        raise malformed(_FORM) from None
    options = {key: str(value) for key, value in parsed.items()}
    login = address.partition("://")[2].rpartition("@")[0]
    if "@" in login or "/" in login or not re.fullmatch("[0-9,]*", options.get("port", "")):
        raise malformed(_FORM)
    return options | others


def without_secrets(message: str, options: dict[str, str]) -> str:
    return hide_secrets(message, map(options.get, _SECRET_OPTIONS))
