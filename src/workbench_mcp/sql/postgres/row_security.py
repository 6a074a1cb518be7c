"""Says when row security has filtered what a query read."""

from psycopg import errors

from workbench_mcp.sql.hints import listed
from workbench_mcp.sql.postgres.locks import Relation, locked
from workbench_mcp.sql.postgres.login import Connection
from workbench_mcp.sql.postgres.parsing import FIRST_USER_OID, parse, undone, uses_of_statement

_ACTIVE = "SELECT oid FROM unnest(%s::oid[]) AS oid WHERE pg_catalog.row_security_active(oid)"


def notes(connection: Connection, sql: str, used: list[Relation]) -> list[str]:
    """The query's own locks must have been given up by now."""
    guarded = {relation.oid: relation.name for relation in used if relation.has_row_security}
    if not guarded:
        return []
    active = {oid for (oid,) in connection.execute(_ACTIVE, [list(guarded)])}
    try:
        with undone(connection):
            # Now the server refuses a query that a policy applies to. It knows whose rights
            # count in each view. That leaves the tables that functions read.
            connection.execute("SET LOCAL row_security = off")
            parse(connection, sql)
            named = {relation.oid for relation in locked(connection)}
    except errors.InsufficientPrivilege:
        filtered = active or set(guarded)
    else:
        filtered = active - named
        if active and not filtered:
            # A view shows the table in full, but a function may have read it as well.
            uses = uses_of_statement(connection, sql)
            if uses and any(oid >= FIRST_USER_OID for oid in uses.functions):
                filtered = active
    if not filtered:
        return []
    return [
        f"Row security applies to {listed(sorted(guarded[oid] for oid in filtered))}. Rows that "
        "it hides from this login are missing here, also from counts and sums."
    ]
