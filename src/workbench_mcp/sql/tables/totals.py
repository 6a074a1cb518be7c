"""Warns of rows that add up the others. They are kept, since only the user knows for sure."""

from duckdb import DuckDBPyConnection

from workbench_mcp.sql.engine import literal, quoted
from workbench_mcp.sql.tables.loading import excerpt

_WORDS = (
    "(?:grand |sub-? ?)?totals?|totale|totaal|totalt|sum|summa|suma|(?:gesamt|zwischen)?summe"
    "|gesamt|insgesamt|razem|итого|合計|合计|総計|总计|小計|小计"
)
_LABEL = f"(?i)(?:{_WORDS})(?:[ :(].*)?|.* (?:sub)?total:?"
_LAST_ROWS = 5_000
_COLUMNS_SEARCHED = 5
_LABELS_SHOWN = 6


def warnings(connection: DuckDBPyConnection, table: str) -> list[str]:
    described = connection.table(table)
    kinds = dict(zip(described.columns, (kind.id for kind in described.types), strict=True))
    amounts = [name for name, kind in kinds.items() if kind in {"bigint", "decimal", "double"}]
    labels = [name for name, kind in kinds.items() if kind == "varchar"]
    if not amounts:
        return []
    ((count,),) = connection.execute(f"SELECT count(*) FROM {table}").fetchall()

    def last_rows(wanted: int) -> str:
        start = max(0, count - wanted)
        is_shadowed = "rowid" in map(str.lower, kinds)  # OFFSET is the slower way.
        return f"(FROM {table} {'OFFSET' if is_shadowed else 'WHERE rowid >='} {start})"

    for name in labels[:_COLUMNS_SEARCHED]:
        is_label = f"regexp_full_match({quoted(name)}, {literal(_LABEL)})"
        select = f"SELECT {quoted(name)} FROM {last_rows(_LAST_ROWS)} WHERE {is_label}"
        if matches := connection.execute(select).fetchall():
            return [_about_labels(name, [label for (label,) in matches])]
    if count > 2:
        # The rest comes as text, since Python cannot take every type.
        shown = (quoted(n) if n in amounts else f"{quoted(n)}::VARCHAR" for n in kinds)
        select = f"SELECT {', '.join(shown)} FROM {last_rows(1)}"
        (last,) = connection.execute(select).fetchall()
        cells = dict(zip(kinds, last, strict=True))
        for name in amounts[-_COLUMNS_SEARCHED:] if None in last else ():
            ((total,),) = connection.execute(f"SELECT sum({quoted(name)}) FROM {table}").fetchall()
            if cells[name] and total == 2 * cells[name]:
                return [
                    f"The last row looks like a total: its {name} is the sum of all above. It is "
                    "kept, so leave it out with WHERE, or sums will count it twice."
                ]
    return []


def _about_labels(column: str, labels: list[str]) -> str:
    """All of them, or a filter built on the note would leave the subtotals in."""
    distinct = list(dict.fromkeys(labels))
    shown = ", ".join(map(excerpt, distinct[:_LABELS_SHOWN]))
    if more := len(distinct[_LABELS_SHOWN:]):
        shown += f" and {more:,} more: list them first"
    if len(labels) == 1:
        return (
            f"A row looks like a total ({column} is {shown}). It is kept, so leave it out with "
            "WHERE, or sums will count it twice."
        )
    return (
        f"{len(labels):,} rows look like a total ({column} is {shown}). They are kept, so leave "
        "them all out with WHERE, or sums will be too high."
    )
