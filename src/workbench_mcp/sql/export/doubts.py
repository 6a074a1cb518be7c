"""What is known of a source's rows and values, but would not be known of the file made from them.

A file has no place for a note, so whoever reads it would take them as sure. Text that is nearly
numbers may go, since it is seen to be so again.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from duckdb import DuckDBPyRelation

from workbench_mcp.sql.engine import listed, quoted
from workbench_mcp.sql.export.dump import headings, kind_of
from workbench_mcp.sql.lineage import Lineage
from workbench_mcp.sql.tables.currencies import amounts_by_currency
from workbench_mcp.sql.tables.loading import Doubt, Part

_LABEL = re.compile(
    r"(?i)(?:\b|_)(?:year|quarter|month|week|jahr|monat|année|año|id|no|nr|number|code)\.?$"
)


def lost_doubts(
    table: str, part: Part, lineage: Lineage, result: DuckDBPyRelation
) -> Iterator[Doubt]:
    types = dict(zip(headings(result.columns), result.types, strict=True))
    numbers = [n for n in types if kind_of(str(types[n])) in {"integer", "decimal", "float"}]

    def showing(column: str) -> list[str]:
        flows = zip(types, lineage.shown, strict=False)
        return [name for name, flow in flows if (table.lower(), column.lower()) in flow]

    # Read back from text, a number of any width is one of the widest.
    as_read = {name: "double" if name in numbers else kind.id for name, kind in types.items()}
    paired = {name for _, amounts in amounts_by_currency(as_read) for name in amounts}
    is_unpaired_pivot = not lineage.shown and not paired  # No plan tells what a PIVOT shows.
    for doubt in part.doubts:
        shown = showing(doubt.column)
        if not doubt.column or (shown and doubt.hides_values):
            yield doubt
        elif shown and doubt.currency and not showing(doubt.currency):
            remedy = f"Select {quoted(doubt.currency)} too, or choose one with WHERE."
            yield replace(doubt, remedy=remedy)
        elif doubt.currency and {*shown} & {*numbers} - paired:
            names = listed([quoted(f"{name} currency") for name in shown if name in numbers])
            remedy = (
                "The names in the file would not show which currency an amount is in. Select "
                f"{quoted(doubt.currency)} as each of: {names}."
            )
            yield replace(doubt, remedy=remedy)
        elif is_unpaired_pivot and doubt.currency in types and lineage.uses_of(table, doubt.column):
            yield replace(doubt, remedy='Name the cells, as in "USING sum(x) AS amount".')
    for column in part.repeats:
        # A sum has each merged cell once, and a key of GROUP BY is a label.
        is_safe = lineage.uses_of(table, column) & {"sum", "key"} or _LABEL.search(column)
        if not is_safe and {*showing(column)} & {*numbers}:
            yield Doubt(
                f"Column {column} has cells that are merged over several rows. In the file they "
                "would be repeated, and be summed more than once",
                f"For an amount, select sum({quoted(column)}) with GROUP BY ALL, which has each "
                "once. For a label, cast it to VARCHAR.",
                column,
            )
