"""A guarded, read-only session on MySQL or MariaDB. Each call has a connection of its own."""

import io
import math
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any, cast
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit
from zoneinfo import ZoneInfo

import pymysql
from pymysql.constants import ER
from pymysql.converters import encoders

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.drivers import CONNECT_SECONDS, Address, watchdog
from workbench_mcp.sql.engine import too_slow
from workbench_mcp.sql.mysql_rows import BUFFER_BYTES
from workbench_mcp.text import hide_secrets

_FORM = (
    "Its form is mysql://USER:PASSWORD@HOST:PORT/DATABASE. In a password, write "
    "@ as %40, / as %2F, ? as %3F, # as %23 and % as %25."
)
_OPTIONS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket")
_OTHER_NAMES = {"sslmode": "ssl-mode", "unix-socket": "socket", "sslcert": "ssl-ca"}
_SSL_ACCEPT = {"strict": "verify_identity", "accept_invalid_certs": "required"}
"""Prisma's option. Its sslcert, above, is the server's certificate."""
# These tune another program's pool or driver. The character set here is always utf8mb4.
_IGNORED = ("charset", "connection-limit", "pool-timeout", "connect-timeout", "socket-timeout")
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")

_SECONDS_TO_KILL = 2
_LARGEST_OFFSET = timedelta(hours=13)  # MariaDB takes no more.
_CLIENT_ERRORS = range(2000, 3000)

_NAME = r'(?:`(?:[^`]|``)*`|"(?:[^"]|"")*"|[\w$]+|\*)'
_GRANT = re.compile(
    rf"GRANT (?P<rights>(?:[A-Z_ ,]|\((?:{_NAME}|, ?)+\))+?) ON (?:[A-Z]+ )*"
    rf"(?P<database>{_NAME})\.(?P<table>{_NAME}) TO (?P<public>[`\"]?PUBLIC[`\"]?$)?"
)
_OF_A_ROLE = re.compile(rf"REVOKE |SET DEFAULT ROLE |GRANT {_NAME}(@{_NAME})?( TO |,{_NAME})")
_FOR_READING = frozenset(
    {"USAGE", "SELECT", "SHOW VIEW", "SHOW DATABASES", "EXECUTE", "LOCK TABLES"}
    | {"SHOW_ROUTINE", "SHOW CREATE ROUTINE"}
)
PASSWORD_TABLES = (
    "user",
    "global_priv",
    "servers",
    "password_history",
    "slave_master_info",
    "general_log",
    "slow_log",
    "column_stats",
)
"""Those of the database `mysql` that may hold passwords, their hashes, or samples of them."""


def backticked(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class _Connection(pymysql.Connection):
    def _create_ssl_ctx(self, options: ssl.SSLContext | dict[str, Any]) -> ssl.SSLContext:
        # For TLS that checks nothing, PyMySQL would load every authority on each connection.
        return options if isinstance(options, ssl.SSLContext) else _unchecked_tls()


@dataclass
class Session:
    connection: Any
    database: str | None
    is_mariadb: bool
    zone: tzinfo
    """The user's."""
    interrupt: Callable[[], bool]
    """Ends the running query with an error, and says whether it could."""
    offset: tzinfo | None = None
    """The session's own, if the server does not know that zone."""
    reaches_passwords: bool = False
    met_repeated_hour: bool = False

    def fetch(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        """Numbers come as text."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, values or None)
            return list(cursor.fetchall())


class Login:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._zone = ZoneInfo(address.zone)
        self._arguments = _arguments(address)

    @contextmanager
    def session(self, call: Call, seconds: float) -> Iterator[Session]:
        """It ends on time whatever happens, and with it all that a query has set or locked."""
        with closing(self._connect(min(seconds, CONNECT_SECONDS))) as connection:
            connection._read_timeout = seconds + _SECONDS_TO_KILL
            connection._rfile = io.BufferedReader(connection._rfile.detach(), BUFFER_BYTES)
            deadline, is_lost = time.monotonic() + seconds, False
            try:
                with watchdog(call, deadline, lambda _: self._kill(connection)):
                    yield self._begin(connection, seconds)
            except pymysql.Error as error:
                is_lost = not connection.open or error.args[0] in _CLIENT_ERRORS
                if not (is_lost or call.cancelled.is_set() or time.monotonic() >= deadline):
                    raise
            finally:
                if (result := connection._result) and result.unbuffered_active:
                    result.unbuffered_active = False  # Or the driver would read all the rest.
                    self._kill(connection)
            # An interrupted SLEEP() or BENCHMARK() gives a row, as if it had finished.
            call.check()
            if time.monotonic() >= deadline:
                raise too_slow(seconds)
            if is_lost:
                raise self._address.lost()

    def _connect(self, seconds: float) -> Any:
        try:
            return _Connection(
                **self._arguments,
                charset="utf8mb4",
                conv=cast(Any, encoders),  # No decoders: they round, shift or drop values.
                autocommit=None,
                program_name="workbench",
                connect_timeout=seconds,
                read_timeout=seconds,
                write_timeout=seconds,
            )
        except Exception as error:  # What is not a MySQL server makes the driver fail in any way.
            reason = error.args[-1] if isinstance(error, pymysql.Error) else type(error).__name__
            password = self._arguments["password"].decode(errors="replace")
            raise self._address.unreachable(hide_secrets(str(reason), [password])) from None

    def _begin(self, connection: Any, seconds: float) -> Session:
        is_mariadb = "mariadb" in connection.get_server_info().lower()
        interrupt = partial(self._kill, connection, "QUERY")
        session = Session(
            connection, self._arguments["database"], is_mariadb, self._zone, interrupt
        )
        grants = [grant for (grant,) in session.fetch("SHOW GRANTS")]
        session.reaches_passwords = any(map(_reaches_passwords, grants))
        if not self._address.any_login:
            self._refuse_if_privileged(session, grants)
        # The server's own limit holds if we die. A query can lift it, so it is not all we have.
        limit = f"max_execution_time = {math.ceil(seconds * 1000)}"
        session.fetch(
            f"""SET SESSION {f"max_statement_time = {seconds:f}" if is_mariadb else limit},
            lock_wait_timeout = {math.ceil(seconds) + 1}, group_concat_max_len = {2**30},
            sql_select_limit = {2**64 - 1}, sql_notes = 0"""
        )
        _set_zone(session, self._zone)
        # The transaction's own mode would not stop DROP or TRUNCATE, which first end it.
        session.fetch("SET SESSION TRANSACTION READ ONLY")
        session.fetch("START TRANSACTION READ ONLY")
        return session

    def _refuse_if_privileged(self, session: Session, grants: list[str]) -> None:
        powers = [power for grant in grants if (power := _power(grant, session.database))]
        if session.reaches_passwords:
            powers.append("may read the server's table of passwords")
        if powers:
            database = backticked(session.database or "your_database").replace("_", r"\_")
            raise self._address.privileged(
                powers[0],
                "CREATE USER 'workbench_reader'@'%' IDENTIFIED BY 'choose-one'; "
                f"GRANT SELECT, SHOW VIEW ON {database}.* TO 'workbench_reader'@'%';",
            )

    def _kill(self, connection: Any, what: str = "CONNECTION") -> bool:
        """Hanging up would leave the query running. Any login may end its own connections."""
        try:
            with closing(self._connect(_SECONDS_TO_KILL)) as other:
                other.query(f"KILL {what} {connection.thread_id():d}")
        except (ToolFailure, pymysql.Error):
            return False
        return True


def _set_zone(session: Session, zone: ZoneInfo) -> None:
    try:
        session.fetch("SET time_zone = %s", zone.key)
        return
    except pymysql.OperationalError as error:
        if error.args[0] != ER.UNKNOWN_TIME_ZONE:
            raise
    # A new installation knows no zone by name. But its machine is often in the user's.
    session.fetch("SET time_zone = 'SYSTEM'")
    sql, clocks = _zone_probe(zone)
    if session.fetch(sql) != [(clocks,)]:
        offset = datetime.now(zone).utcoffset() or timedelta()
        session.offset = timezone(min(offset, _LARGEST_OFFSET))
        session.fetch("SET time_zone = %s", datetime.now(session.offset).isoformat()[-6:])


@cache
def _zone_probe(zone: ZoneInfo) -> tuple[str, str]:
    """A query for the clock in each week of the last year and each half-year before. Its answer."""
    now, week = int(time.time()), 7 * 86_400
    instants = [*range(2 * week, now, 26 * week), *range(now - 52 * week, now, week)]
    sql = f"SELECT concat({', '.join(f'from_unixtime({at})' for at in instants)})"
    return sql, "".join(f"{datetime.fromtimestamp(at, zone):%Y-%m-%d %H:%M:%S}" for at in instants)


# What a login may do, from SHOW GRANTS. That covers its active roles; a query can take no other.


def _power(grant: str, database: str | None) -> str | None:
    """Never quotes the grant, which may hold the hash of a password."""
    if not (found := _GRANT.match(grant)):
        return None if _OF_A_ROLE.match(grant) else "has rights beyond reading"
    # MariaDB's installer gives everyone the scratch databases `test` and `test_...`.
    is_scratch = found["public"] and found["database"][1:-1] in {"test", r"test\_%"}
    if is_scratch and not _covers(found["database"], database or ""):
        return None
    rights = re.sub(rf" ?\((?:{_NAME}|, ?)+\)", "", found["rights"]).split(",")
    extra = [right.strip() for right in rights if right.strip() not in _FOR_READING]
    return f"has {', '.join(extra[:3])}" if extra else None


def _reaches_passwords(grant: str) -> bool:
    if not (found := _GRANT.match(grant)) or not re.search("SELECT|ALL", found["rights"]):
        return False
    return _covers(found["database"], "mysql") and (
        found["table"].strip('`"').lower() in {"*", *PASSWORD_TABLES}
    )


def _covers(pattern: str, database: str) -> bool:
    """A grant names databases as LIKE does."""
    wild = {"%": "*", "_": "?"}
    glob = re.sub(r"\\(.)|[%_]", lambda m: m[1] or wild[m[0]], pattern.strip('`"'))
    return fnmatchcase(database.lower(), glob.lower())


# The URL. It is never quoted, since it may hold a password.


def _arguments(address: Address) -> dict[str, Any]:
    url, invalid = address.url, address.invalid
    try:
        parts = urlsplit(url)
        port, given = parts.port, parse_qsl(parts.query, keep_blank_values=True)
    except ValueError:
        raise invalid(_FORM) from None
    if "#" in url or "@" in parts.path + parts.query or not parts.username:
        raise invalid(_FORM)
    options = {}
    for key, value in given:
        option = key.lower().replace("_", "-")
        options[_OTHER_NAMES.get(option, option)] = value
    if options.get("sslaccept") in _SSL_ACCEPT:
        options.setdefault("ssl-mode", _SSL_ACCEPT[options.pop("sslaccept")])
    if unknown := [key for key in options if key not in (*_OPTIONS, *_IGNORED)]:
        raise invalid(f"It has the option {unknown[0][:40]!r}. These work: {', '.join(_OPTIONS)}.")
    mode = options.get("ssl-mode", "verify_ca" if "ssl-ca" in options else "preferred")
    mode = mode.lower().replace("-", "_")
    if mode not in _SSL_MODES or not (parts.hostname or options.get("socket")):
        raise invalid(
            _FORM if mode in _SSL_MODES else f"ssl-mode is one of: {', '.join(_SSL_MODES)}."
        )
    arguments: dict[str, Any] = {
        "host": parts.hostname,
        "port": port or 3306,
        "unix_socket": options.get("socket"),
        "user": unquote(parts.username),
        "password": unquote_to_bytes(parts.password or ""),
        "database": unquote(parts.path[1:]) or None,
        "ssl_disabled": mode == "disabled",
    }
    if mode.startswith(("required", "verify")) or "ssl-cert" in options:
        try:
            arguments["ssl"] = _tls(mode, options)
        except OSError as error:
            raise invalid(f"Its certificate or key cannot be read: {error.strerror}.") from None
    return arguments


def _tls(mode: str, options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=options.get("ssl-ca"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes fail it.
    context.check_hostname = mode == "verify_identity"
    if not mode.startswith("verify"):
        context.verify_mode = ssl.CERT_NONE
    if "ssl-cert" in options:
        context.load_cert_chain(options["ssl-cert"], options.get("ssl-key"), password="")
    return context


@cache
def _unchecked_tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
