"""The reply to a query."""

from workbench_mcp.calls import PAGE_LIMIT, Call, Fields
from workbench_mcp.sql.databases import Database
from workbench_mcp.sql.engine import Query
from workbench_mcp.sql.notes import NOTES_ROOM, within_room

ROWS_ROOM = PAGE_LIMIT - NOTES_ROOM // 2


def run_query(call: Call, database: Database, sql: str, max_rows: int, compact: bool) -> Fields:
    result = database.query(call, Query(sql, max_rows, compact, ROWS_ROOM))
    names = result.columns
    rows = result.rows if compact else [dict(zip(names, row, strict=True)) for row in result.rows]
    reply = {"columns": names, "rows": rows, "truncated": result.truncated}
    return reply | ({"notes": within_room(result.notes)} if result.notes else {}) | database.label
