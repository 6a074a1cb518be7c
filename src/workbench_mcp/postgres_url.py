"""Reads a PostgreSQL URL without ever quoting it, since it may hold a password."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict

from workbench_mcp.text import hide_secrets

FORM = (
    "Its form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE. In a password, write "
    "@ as %40, / as %2F, ? as %3F and % as %25."
)

_SECRET_OPTIONS = ("password", "sslpassword", "oauth_client_secret")


def options_of(url: str, malformed: Exception) -> dict[str, str]:
    """libpq quotes a URL that it cannot parse, and takes the rest of a password for the host."""
    try:
        options = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        raise malformed from None
    login = url.partition("://")[2].partition("?")[0].rpartition("@")[0]
    if "@" in login or "/" in login or not re.fullmatch("[0-9,]*", options.get("port", "")):
        raise malformed
    return options


def without_secrets(message: str, options: dict[str, str]) -> str:
    return hide_secrets(message, map(options.get, _SECRET_OPTIONS))
