"""Looks in a loaded text file for rows that were read by the rules, but perhaps not as meant."""

from duckdb import DuckDBPyConnection

from workbench_mcp.sql.engine import literal, quoted
from workbench_mcp.sql.tables.layout import PROSE, is_prose
from workbench_mcp.sql.tables.loading import excerpt
from workbench_mcp.sql.tables.tidy import LONE_ROWS

_WIDEST = 200  # Each column has a pattern of its own, as long as the table is wide.


def lone_rows(connection: DuckDBPyConnection, table: str) -> list[str]:
    """Looked for afterwards, so that a sparse file is not sent the slow way."""
    first, *others = map(quoted, connection.table(table).columns)
    if len(others) < 2:
        return []
    is_lone = " AND ".join(f"{other} IS NULL" for other in others)
    ((count, cell),) = connection.execute(
        f"""SELECT count(*), min({first}::VARCHAR) FROM {table}
        WHERE {is_lone} AND regexp_matches({first}::VARCHAR, {literal(PROSE)})"""
    ).fetchall()
    is_found = count and is_prose(cell)
    return [LONE_ROWS.format(f"{count:,}, such as {excerpt(cell)}")] if is_found else []


def swallowed_rows(connection: DuckDBPyConnection, table: str, separator: str) -> list[str]:
    """Two stray quotes in one column make one value of all that lies between them.

    It shows in that each of the value's lines has just the separators that its row would have.
    """
    described = connection.table(table)
    last = len(described.columns) - 1
    if not 0 < last < _WIDEST:
        return []
    mark = f"\\x{{{ord(separator):x}}}"
    cell = f"[^{mark}\\n]*"

    def line(separators: int) -> str:
        return f"{cell}(?:{mark}{cell}){{{separators}}}"

    suspects = []
    for index, (name, kind) in enumerate(zip(described.columns, described.types, strict=True)):
        if kind.id == "varchar":
            shape = literal(f"{line(last - index)}\\n(?:{line(last)}\\n)*{line(index)}")
            suspects.append(
                f"CASE WHEN contains({quoted(name)}, chr(10)) THEN "
                f"nullif(regexp_extract({quoted(name)}, '^' || {shape} || '$'), '') END"
            )
    if not suspects:
        return []
    value = f"coalesce({', '.join(suspects)})"
    ((count, example),) = connection.execute(
        f"SELECT count(value), min(value) FROM (SELECT {value} AS value FROM {table})"
    ).fetchall()
    if not count:
        return []
    return [
        f"Quoted values that seem to hold whole rows: {count:,}, such as {excerpt(example)}. "
        "If those quotes are strays, rows are missing here, and the user has to mend the file."
    ]
