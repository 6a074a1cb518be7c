"""A guarded, read-only session on PostgreSQL, and what it can tell about a statement."""

import math
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import errors, pq
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import make_conninfo
from psycopg.pq.abc import PGresult
from psycopg.rows import TupleRow
from psycopg.types.string import TextLoader

from workbench_mcp.calls import Call
from workbench_mcp.postgres_url import options_of, without_secrets
from workbench_mcp.sql.drivers import CONNECT_SECONDS, Address, watchdog
from workbench_mcp.sql.engine import iso_timestamp, literal, quoted, too_slow

_EXACT_IN_PYTHON = frozenset({"bool", "int2", "int4", "int8", "oid", "float4", "float8", "bytea"})

Connection = psycopg.Connection[TupleRow]

# These tune Prisma's own pool. As for pgbouncer, no statement here is prepared past a transaction.
_OF_PRISMA = (
    "pgbouncer",
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "statement_cache_size",
    "max_connection_lifetime",
    "max_idle_connection_lifetime",
)
# Each of these lets a SELECT reach past the data, even in a read-only transaction. Membership
# counts whether or not it is inherited, because set_config('role', ...) works inside a SELECT.
_POWERS = """
WITH mine AS (SELECT * FROM pg_catalog.pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER'))
SELECT 1, 'is a superuser, or can become one' FROM mine WHERE rolsuper
UNION SELECT 2, 'may start replication' FROM mine WHERE rolreplication
UNION SELECT 3, 'may create roles' FROM mine WHERE rolcreaterole
UNION SELECT 4, 'is a member of ' || rolname FROM mine WHERE rolname IN (
    'pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program',
    'pg_signal_backend')
UNION SELECT 5, 'may call ' || proname FROM pg_catalog.pg_proc p, mine
    WHERE proname IN ('pg_read_file', 'pg_read_binary_file', 'pg_ls_dir', 'lo_import',
        'lo_export', 'pg_file_write', 'dblink_connect_u')
    AND has_function_privilege(mine.oid, p.oid, 'EXECUTE')
ORDER BY 1, 2 LIMIT 1
"""

T = TypeVar("T")

_CANCEL_SECONDS = 1.0

_LOCKED = """
SELECT DISTINCT c.oid, c.oid::pg_catalog.regclass::text, c.relkind = 'm', c.relrowsecurity
FROM pg_catalog.pg_lock_status() l JOIN pg_catalog.pg_class c ON c.oid = l.relation
WHERE l.pid = pg_catalog.pg_backend_pid()
"""

FIRST_USER_OID = 16_384
"""Objects with a lower number come with PostgreSQL."""

_RELATION = re.compile(r":relid\s+(\d+)")
_FUNCTION = re.compile(r":(?:funcid|opfuncid|aggfnoid|winfnoid)\s+(\d+)")
_IS_QUERY = re.compile(r"\{QUERY\s+:commandType\s+1\s")
# The tree comes as a log message. Only a superuser can keep it out of the server's own log.
_SHOW_TREE = """
SELECT set_config('log_min_messages', 'fatal', true) WHERE current_setting('is_superuser')::bool;
SET LOCAL client_min_messages = log;
SET LOCAL debug_pretty_print = off;
SET LOCAL debug_print_parse = on
"""
_DEFINITIONS = f"""
SELECT ev_action::text FROM pg_catalog.pg_rewrite
WHERE ev_class = ANY(%s::oid[]) AND ev_class >= {FIRST_USER_OID} AND ev_type = '1'
"""


# Takes values as the server spells them, wherever Python's types would change or refuse them.


class _TimestampLoader(Loader):
    def load(self, data: Buffer) -> str:
        return iso_timestamp(bytes(data).decode())


def _register_exact_loaders(connection: psycopg.Connection[Any]) -> None:
    """Arrays stay lists, and use these for their items."""
    for kind in connection.adapters.types:
        if kind.name in {"timestamp", "timestamptz"}:
            connection.adapters.register_loader(kind.oid, _TimestampLoader)
        elif kind.name not in _EXACT_IN_PYTHON:
            connection.adapters.register_loader(kind.oid, TextLoader)


# Connects, keeps the password out of every message, and refuses a login that can do harm.


def _connect(address: Address, given: dict[str, str], seconds: float) -> Connection:
    options = {key: value for key, value in given.items() if key not in {*_OF_PRISMA, "schema"}}
    options.setdefault("connect_timeout", str(math.ceil(min(seconds, CONNECT_SECONDS))))
    options.setdefault("application_name", "workbench")
    options["client_encoding"] = "UTF8"
    try:
        connection = psycopg.connect(
            make_conninfo(**options), autocommit=True, prepare_threshold=None
        )
    except (psycopg.Error, UnicodeError) as error:
        reason = " ".join(str(error).split("\nMultiple connection attempts")[0].split())
        raise address.unreachable(without_secrets(reason, options)) from None
    _register_exact_loaders(connection)
    return connection


def _refuse_if_privileged(address: Address, connection: Connection) -> None:
    if power := connection.execute(_POWERS).fetchone():
        raise address.privileged(
            power[1],
            "CREATE ROLE workbench_reader LOGIN PASSWORD 'choose-one'; "
            f"GRANT CONNECT ON DATABASE {quoted(connection.info.dbname)} TO workbench_reader; "
            "GRANT USAGE ON SCHEMA public TO workbench_reader; "
            "GRANT SELECT ON ALL TABLES IN SCHEMA public TO workbench_reader; "
            "Run that in this database, and the last two for each schema to be read.",
        )


def _options(address: Address) -> dict[str, str]:
    url = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", address.url, flags=re.IGNORECASE)
    return options_of(url, address.invalid, (*_OF_PRISMA, "schema"))


# Lends a connection for one read-only transaction, which ends on time whatever happens.


class Sessions:
    """Of one worker, so one at a time."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._options = _options(address)
        self._settings = f"""SET LOCAL TimeZone = {literal(address.zone)};
            SET LOCAL DateStyle = ISO;
            SET LOCAL IntervalStyle = postgres;
            SET LOCAL extra_float_digits = 3;
            SET LOCAL bytea_output = hex;
            SET LOCAL cursor_tuple_fraction = 1"""
        if schema := self._options.get("schema"):
            self._settings += f"; SET LOCAL search_path = {quoted(schema)}"
        self._idle: list[Connection] = []

    def run(self, call: Call, seconds: float, work: Callable[[Connection], T]) -> T:
        if self._idle:
            with suppress(_Stale):
                return self._run_on(self._idle.pop(), call, seconds, work, is_new=False)
        connection = _connect(self._address, self._options, seconds)
        return self._run_on(connection, call, seconds, work, is_new=True)

    def _run_on(
        self,
        connection: Connection,
        call: Call,
        seconds: float,
        work: Callable[[Connection], T],
        is_new: bool,
    ) -> T:
        deadline = time.monotonic() + seconds
        timeout = f"SET LOCAL statement_timeout = {math.ceil(seconds * 1000)}"
        began = is_clean = False
        try:
            with _watched(connection, call, deadline):
                try:
                    connection.execute(f"BEGIN READ ONLY; {timeout}; {self._settings}".encode())
                    if is_new and not self._address.any_login:
                        _refuse_if_privileged(self._address, connection)
                    began = True
                    return work(connection)
                finally:
                    is_clean = _reset(connection)
        except psycopg.Error as error:
            call.check()
            if not began and not is_new:
                raise _Stale from None
            if time.monotonic() >= deadline:
                raise too_slow(seconds) from None
            if isinstance(error, psycopg.OperationalError) and not is_clean:
                raise self._address.lost() from None
            raise
        finally:
            # A cancel request that is still on its way would hit the next query.
            is_late = call.cancelled.is_set() or time.monotonic() >= deadline
            if began and is_clean and not is_late:
                self._idle.append(connection)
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
    borrowed = socket.socket(fileno=connection.fileno())
    borrowed.setblocking(False)  # As libpq has it. The copy would reset that for both.
    line = borrowed.dup()  # libpq may close its own at any time.
    borrowed.detach()

    def stop(done: threading.Event) -> None:
        with suppress(psycopg.Error):
            connection.cancel_safe(timeout=_CANCEL_SECONDS)
        if not done.wait(_CANCEL_SECONDS):
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

    with line, watchdog(call, deadline, stop):
        yield


# The relations that a transaction has used, through whatever views and functions. A query keeps its
# locks until the transaction ends. The server's own catalog lookups do not.


class Relation(NamedTuple):
    oid: int
    name: str
    is_materialized: bool
    has_row_security: bool


def locked_relations(connection: Connection) -> list[Relation]:
    return [Relation(*row) for row in connection.execute(_LOCKED)]


# What the server makes of a statement, without running any of it.


@dataclass
class Uses:
    """By OID. Users' views are followed to what they use; PostgreSQL's own are not."""

    relations: set[int] = field(default_factory=set)
    functions: set[int] = field(default_factory=set)


@contextmanager
def undone(connection: Connection) -> Iterator[None]:
    """Takes back the settings, the locks and the failure of what is done inside."""
    connection.execute("SAVEPOINT trial")
    try:
        yield
    finally:
        connection.execute("ROLLBACK TO trial; RELEASE trial")


def parse(connection: Connection, sql: str) -> None:
    """Resolves names and expands views. Unlike planning, that calls no function of the query."""
    _require_success(connection.pgconn.prepare(b"", sql.encode()))


def columns_of(connection: Connection, sql: str) -> list[tuple[str, int, int]]:
    """The name of each, the OID of its type, and the modifier of that."""
    parse(connection, sql)
    _require_success(result := connection.pgconn.describe_prepared(b""))
    return [
        ((result.fname(n) or b"").decode(), result.ftype(n), result.fmod(n))
        for n in range(result.nfields)
    ]


def _require_success(result: PGresult) -> None:
    if result.status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(result)


def uses_of_statement(connection: Connection, sql: str) -> Uses | None:
    """None for what is no plain query, such as EXPLAIN, since its tree is not given in full."""
    details: list[str] = []

    def keep(notice: errors.Diagnostic) -> None:
        details.append(notice.message_detail or "")

    with undone(connection):
        connection.execute(_SHOW_TREE)
        connection.add_notice_handler(keep)
        try:
            parse(connection, sql)
        finally:
            connection.remove_notice_handler(keep)
    trees = [detail for detail in details if _IS_QUERY.match(detail)]
    return _followed(connection, trees) if trees else None


def uses_of_views(connection: Connection, views: Iterable[int]) -> Uses:
    return _followed(connection, _definitions(connection, views))


def _followed(connection: Connection, trees: list[str]) -> Uses:
    uses = Uses()
    while text := " ".join(trees):
        uses.functions.update(map(int, _FUNCTION.findall(text)))
        new = set(map(int, _RELATION.findall(text))) - uses.relations
        uses.relations |= new
        trees = _definitions(connection, new)
    return uses


def _definitions(connection: Connection, views: Iterable[int]) -> list[str]:
    return [tree for (tree,) in connection.execute(_DEFINITIONS, [list(views)])]
