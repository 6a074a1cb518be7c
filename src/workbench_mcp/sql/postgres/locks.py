"""The relations that a transaction has used, through whatever views and functions.

A query keeps its locks until the transaction ends. The server's own catalog lookups do not.
"""

from typing import NamedTuple

from workbench_mcp.sql.postgres.login import Connection

_LOCKED = """
SELECT DISTINCT c.oid, c.oid::pg_catalog.regclass::text, c.relkind = 'm', c.relrowsecurity
FROM pg_catalog.pg_lock_status() l JOIN pg_catalog.pg_class c ON c.oid = l.relation
WHERE l.pid = pg_catalog.pg_backend_pid()
"""


class Relation(NamedTuple):
    oid: int
    name: str
    is_materialized: bool
    has_row_security: bool


def locked(connection: Connection) -> list[Relation]:
    return [Relation(*row) for row in connection.execute(_LOCKED)]
