"""Looks in a loaded text file for rows that were read by the rules, but perhaps not as meant."""

from duckdb import DuckDBPyConnection

from workbench_mcp.sql.engine import literal, quoted
from workbench_mcp.sql.tables.layout import PROSE, is_prose
from workbench_mcp.sql.tables.loading import excerpt
from workbench_mcp.sql.tables.tidy import LONE_ROWS

_CELLS_JUDGED = 1_000
_WIDEST = 200  # Each column has a pattern of its own, as long as the table is wide.


def lone_rows(connection: DuckDBPyConnection, table: str) -> list[str]:
    """Looked for afterwards, so that a sparse file is not sent the slow way."""
    described = connection.table(table)
    first, *others = map(quoted, described.columns)
    if len(others) < 2 or described.types[0].id != "varchar":
        return []
    is_lone = " AND ".join(f"{other} IS NULL" for other in others)
    found = connection.execute(  # Descending, so that words come before dates and times.
        f"""SELECT {first}, count(*) FROM {table}
        WHERE {is_lone} AND regexp_matches({first}, {literal(PROSE)})
        GROUP BY 1 ORDER BY 1 DESC LIMIT {_CELLS_JUDGED + 1}"""
    ).fetchall()
    if not (counts := {cell: count for cell, count in found if is_prose(cell)}):
        return []
    total = f"{'at least ' * (len(found) > _CELLS_JUDGED)}{sum(counts.values()):,}"
    return [LONE_ROWS.format(f"{total}, such as {excerpt(min(counts))}")]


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
        # A space after it makes a comma part of a sentence or an address.
        return f"{cell}(?:{mark}(?:[^ {mark}\\n]{cell})?){{{separators}}}"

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
