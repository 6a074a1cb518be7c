"""What the server makes of a statement, without running any of it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from psycopg import errors, pq

from workbench_mcp.sql.postgres.login import Connection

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
    result = connection.pgconn.prepare(b"", sql.encode())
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
