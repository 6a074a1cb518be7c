"""Takes rows from a cursor until the reply is full, so that no more is ever held."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from workbench_mcp.calls import compact_json
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.engine import Query, Rows, distinct_names
from workbench_mcp.sql.values import exact

CELL_LIMIT = 2_000
_SMALLEST_CELL = 15


def collect(
    names: Sequence[str],
    cursor: Iterable[Sequence[Any]],
    query: Query,
    spell: Callable[[Any], Any] = exact,
) -> Rows:
    result = Rows(distinct_names(names), [])
    header = len(compact_json(result.columns))
    keys = 0 if query.compact else header - 1  # An object repeats the names in every row.
    room = query.room - header
    if room < 0:
        raise _too_wide(len(names))
    any_cut = False
    for raw in cursor:
        if len(result.rows) == query.max_rows:
            result.truncated = True
            break
        whole = list(map(spell, raw))
        row, size = _fitted(whole, room - keys, squeeze=not result.rows)
        room -= size + keys + 1
        if room < -1:
            if not result.rows:
                raise _too_wide(len(names))
            result.truncated = True
            break
        any_cut = any_cut or row != whole
        result.rows.append(row)
    if result.truncated:
        result.notes.append(_how_to_continue(len(result.rows), query))
    if any_cut:
        result.notes.append("Long values are cut, and marked so. Read on with substr().")
    return result


def _fitted(row: list[Any], room: int, squeeze: bool) -> tuple[list[Any], int]:
    """The row with long cells cut, and its size. `squeeze` cuts deeper until it fits."""
    size = len(compact_json(row))
    limit = CELL_LIMIT
    fitted = row
    while size > limit or (squeeze and size > room):
        fitted = [_cut(cell, limit) for cell in row]
        size = len(compact_json(fitted))
        if not squeeze or size <= room or limit <= _SMALLEST_CELL:
            break
        limit //= 2
    return fitted, size


def _cut(cell: Any, limit: int) -> Any:
    text = compact_json(cell) if isinstance(cell, list | dict) else cell
    if not isinstance(text, str) or len(text) <= limit:
        return cell
    cut = f"{text[:limit]}… [cut: {len(text)} characters in all]"
    return cut if len(cut) < len(text) else cell


def _how_to_continue(count: int, query: Query) -> str:
    if count == query.max_rows:
        way = "raise max_rows"
    else:
        way = "select fewer columns" if query.compact else "set compact"
    return (
        f"Only the first {count} rows are shown. Aggregate in SQL, {way}, "
        f"or go on with ORDER BY, LIMIT and OFFSET {count}."
    )


def _too_wide(columns: int) -> ToolFailure:
    return ToolFailure(
        f"One row of these {columns:,} columns does not fit in a reply.",
        hint="Select fewer columns, give them short names with AS, or set compact.",
    )
