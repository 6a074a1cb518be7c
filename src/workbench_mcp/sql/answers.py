"""What the SQL tools answer: a query's rows, what databases hold, a chart, and the prompt."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from workbench_mcp.calls import PAGE_LIMIT, Call, Fields, Picture
from workbench_mcp.errors import ToolFailure, suggestion
from workbench_mcp.sql import drawing
from workbench_mcp.sql.databases import Database, Databases
from workbench_mcp.sql.drawing import Chart, Point, Scale, instant
from workbench_mcp.sql.engine import (
    NOTES_ROOM,
    Catalog,
    Column,
    Count,
    Query,
    Rows,
    Table,
    by_table,
    distinct_names,
    literal,
    table_hint,
    tables_called,
    within_room,
)
from workbench_mcp.sql.running import Jobs
from workbench_mcp.sql.servers import Server
from workbench_mcp.text import compact_json, fill_page, json_size, shorten

ROWS_ROOM = PAGE_LIMIT - NOTES_ROOM // 2

_ROOM_FOR_COUNT = len(',"rows":1234567890,"estimated":true')
_COMMENT_LIMIT = 500
_AT_ONCE = 8

Kind = Literal["bar", "line", "scatter"]

POINT_LIMIT = 5_000
CATEGORY_LIMIT = 100
SERIES_LIMIT = 20
_ROOM = 5_000_000
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,60})(\.[0-9]+)?")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")

_NAMES = 101  # One more than a completion shows, so that it can tell there are more.


def run_query(call: Call, database: Database, sql: str, max_rows: int, compact: bool) -> Fields:
    """The reply to a query."""
    result = database.query(call, Query(sql, max_rows, compact, ROWS_ROOM))
    names = result.columns
    rows = result.rows if compact else [dict(zip(names, row, strict=True)) for row in result.rows]
    reply = {"columns": names, "rows": rows, "truncated": result.truncated}
    return reply | ({"notes": within_room(result.notes)} if result.notes else {}) | database.label


# The replies that say what databases hold, each within the cap however many tables there are.


@dataclass
class _DatabaseShare:
    """One database's share of a reply."""

    summary: Fields
    database: Database | None = None
    catalog: Catalog = field(default_factory=lambda: Catalog([]))


def list_tables(call: Call, databases: Databases, database: str | None, offset: int) -> Fields:
    parts = _read(call, databases, database, None, offset)
    summaries = [part.summary for part in parts]
    if database and database in databases.names:
        summaries += ({"name": name} for name in databases.names if name != database)
    return {"databases": summaries} | _page(call, parts, offset, _brief)


def describe(
    call: Call, databases: Databases, database: str | None, table: str | None, offset: int
) -> Fields:
    parts = _read(call, databases, database, table, offset)
    if table:
        parts = _holding(parts, table)
    if len(parts) == 1:
        head = {"database": parts[0].summary["name"], "dialect": parts[0].summary["dialect"]}
    else:
        head = {"databases": [part.summary for part in parts]}
    if table and len(parts) == 1 and len(parts[0].catalog.tables) == 1:
        return head | _one_table(call, parts[0], offset)
    return head | _page(call, parts, offset, _full)


def _read(
    call: Call, databases: Databases, database: str | None, about: str | None, offset: int
) -> list[_DatabaseShare]:
    def read(name: str | None) -> _DatabaseShare:
        found = databases.find(name).read_by(call)
        if offset and isinstance(found.engine, Server):
            catalog = found.engine.catalog_being_paged(call)
        else:
            catalog = found.engine.catalog(call, about)
        summary = {"name": found.name, "dialect": found.engine.dialect}
        return _DatabaseShare(summary, found, catalog)

    def attempt(name: str) -> _DatabaseShare:
        try:
            return read(name)
        except ToolFailure as failure:
            return _DatabaseShare({"name": name, "error": str(failure), "hint": failure.hint})

    if database or len(databases.names) == 1:
        return [read(database)]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(attempt, databases.names))


def _holding(parts: list[_DatabaseShare], wanted: str) -> list[_DatabaseShare]:
    found = tables_called(wanted, [table for part in parts for table in part.catalog.tables])
    ids = set(map(id, found))
    if found:
        return [
            _DatabaseShare(part.summary, part.database, Catalog(tables))
            for part in parts
            if (tables := [table for table in part.catalog.tables if id(table) in ids])
        ]
    everything = Catalog(
        [table for part in parts for table in part.catalog.tables],
        [part.summary["error"] for part in parts if not part.database]
        + [note for part in parts for note in part.catalog.notes],
    )
    raise ToolFailure(f"There is no table {wanted!r}.", table_hint(wanted, everything))


def _page(
    call: Call, parts: list[_DatabaseShare], offset: int, render: Callable[[Table], Fields]
) -> Fields:
    listed = [(part, table) for part in parts for table in part.catalog.tables]
    notes = [note for part in parts for note in part.catalog.notes]
    room = PAGE_LIMIT - NOTES_ROOM - json_size([part.summary for part in parts])
    page: list[tuple[_DatabaseShare, Table, Fields]] = []
    for part, table in listed[offset:]:
        entry = render(table) | ({"database": part.summary["name"]} if len(parts) > 1 else {})
        if json_size(entry) > PAGE_LIMIT // 2:
            entry = {key: entry[key] for key in ("name", "database") if key in entry}
            notes.append(f"{table.name} has {len(table.columns)} columns; describe it by itself.")
        room -= json_size(entry) + _ROOM_FOR_COUNT
        if room < 0 and page:
            break
        page.append((part, table, entry))
    notes += by_table(
        (table.name, table.notes + (table.schema_notes if render is _full else []))
        for _, table, _ in page
    )
    entries: list[Fields] = []
    for part in parts:
        own = [(table, entry) for owner, table, entry in page if owner is part]
        counts = _counts(call, part, [table for table, _ in own])
        entries += (_counted(entry, counts.get(table.name)) for table, entry in own)
    reply: Fields = {"tables": entries}
    if (end := offset + len(page)) < len(listed):
        reply |= {"truncated": True, "next_offset": end}
        notes.insert(0, f"Tables {offset + 1} to {end} of {len(listed)}. Go on with offset={end}.")
    elif offset and not page:
        notes.insert(0, f"There are only {len(listed)} tables.")
    return _finished(reply, notes, parts[0])


def _one_table(call: Call, part: _DatabaseShare, offset: int) -> Fields:
    """Here `offset` counts columns, since one table can have more than a reply holds."""
    (table,) = part.catalog.tables
    entry = _counted(_full(table), _counts(call, part, [table]).get(table.name))
    columns, entry["columns"] = entry["columns"], []
    room = PAGE_LIMIT - NOTES_ROOM - json_size(entry)
    entry["columns"], _ = fill_page(columns[offset:], room)
    reply: Fields = {"tables": [entry]}
    notes = by_table([(table.name, table.notes + table.schema_notes)])
    if (end := offset + len(entry["columns"])) < len(columns):
        reply |= {"truncated": True, "next_offset": end}
        notes.insert(
            0, f"Columns {offset + 1} to {end} of {len(columns)}. Go on with offset={end}."
        )
    return _finished(reply, notes, part)


def _finished(reply: Fields, notes: list[str], part: _DatabaseShare) -> Fields:
    reply |= {"notes": within_room(notes)} if notes else {}
    return reply | (part.database.label if part.database else {})


def _counts(call: Call, part: _DatabaseShare, tables: Sequence[Table]) -> dict[str, Count]:
    try:
        return part.database.engine.count(call, tables) if part.database and tables else {}
    except ToolFailure:
        return {}  # The names are worth having without their sizes.


def _counted(entry: Fields, count: Count | None) -> Fields:
    rows: Fields = {"rows": count.rows if count else None}
    rows |= {"estimated": True} if count and count.estimated else {}
    return {"name": entry["name"]} | rows | entry


def _brief(table: Table) -> Fields:
    return {"name": table.name} | ({"kind": table.kind} if table.kind != "table" else {})


def _full(table: Table) -> Fields:
    optional = {
        "in_sql": table.sql_name if table.sql_name != table.name else None,
        "comment": shorten(table.comment or "", _COMMENT_LIMIT),
        "primary_key": table.primary_key,
        "unique": table.unique,
        "foreign_keys": table.foreign_keys,
    }
    columns = {"columns": list(map(_column, table.columns))}
    return _brief(table) | columns | {key: value for key, value in optional.items() if value}


def _column(column: Column) -> str:
    comment = f" -- {shorten(column.comment, _COMMENT_LIMIT)}" if column.comment else ""
    return f"{column.sql_name} {column.type}".rstrip() + comment


# Draws a query's rows. Nothing is added up or left out here: the picture is the figures.


@dataclass(frozen=True)
class ChartRequest:
    sql: str
    kind: Kind
    x: str
    y: str
    series: str | None
    title: str | None


@dataclass(frozen=True)
class Drawn:
    image: bytes
    names: list[str]
    rows: list[list[Any]]
    notes: list[str]


def chart_query(call: Call, database: Database, jobs: Jobs, request: ChartRequest) -> Picture:
    drawn = draw(call, database, jobs, request, is_svg=False)
    figures = _figures(drawn.names, drawn.rows, drawn.notes)
    return Picture(drawn.image, "image/png", figures | database.label)


def draw(call: Call, database: Database, jobs: Jobs, request: ChartRequest, is_svg: bool) -> Drawn:
    result = database.query(call, Query(request.sql, POINT_LIMIT, compact=True, room=_ROOM))
    if result.truncated:
        raise ToolFailure(
            f"The query gives more than a chart can show, which is {POINT_LIMIT:,} rows.",
            hint="Aggregate with GROUP BY, filter, or select only the columns to draw.",
        )
    given = [request.x, request.y, *([request.series] if request.series else [])]
    places = [_place(name, result) for name in given]
    names = [result.columns[place] for place in places]
    rows = [[row[place] for place in places] for row in result.rows]
    scale = _scale(request.kind, [row[0] for row in rows])
    drawn = [row for row in rows if _is_drawable(row, names[1], scale)]
    if not drawn:
        raise ToolFailure(
            "There is nothing to draw: the query gave no rows with values.",
            hint="Check it with run_query.",
        )
    points = [_point(row, scale) for row in rows if _has_place(row[0], scale)]
    _refuse_crowding(points, request.kind, names, scale)
    title = request.title or f"{names[1]} by {names[0]}"
    subtitle = "Sample data" if database.is_sample else None
    chart = Chart(request.kind, scale, points, names, title, subtitle)
    image = jobs.run(call, drawing.render, chart, is_svg, at_least=drawing.SECONDS)
    notes = list(result.notes)
    if len(drawn) < len(rows):
        notes.insert(0, f"Rows not drawn, for lack of a finite value: {len(rows) - len(drawn)}.")
    return Drawn(image, names, drawn, notes)


def _place(name: str, result: Rows) -> int:
    for spell in (str, str.lower):
        if spell(name) in (names := [spell(column) for column in result.columns]):
            return names.index(spell(name))
    advice = suggestion(name, result.columns)
    if "," in name:
        advice = "Name one column. To draw several, stack them with UNION ALL, and set series."
    raise ToolFailure(
        f"The query's result has no column {name!r}.",
        hint=f"{advice} It has: {', '.join(result.columns)}.".lstrip(),
    )


def _is_number(value: Any) -> bool:
    if isinstance(value, str):
        return bool(_NUMBER.fullmatch(value))
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_gap(value: Any) -> bool:
    return value is None or value in _NOT_FINITE


def _scale(kind: Kind, values: list[Any]) -> Scale:
    present = [value for value in values if not _is_gap(value)]
    if kind != "bar" and all(map(_is_number, present)):
        return "number"
    if kind != "bar" and all(instant(value) is not None for value in present):
        return "time"
    return "category"


def _has_place(x: Any, scale: Scale) -> bool:
    return scale == "category" or not _is_gap(x)


def _is_drawable(row: list[Any], y_name: str, scale: Scale) -> bool:
    if not _is_gap(row[1]) and not _is_number(row[1]):
        raise ToolFailure(
            f"y must be numbers, but {y_name} holds {compact_json(row[1])[:80]}.",
            hint="Name a numeric column as y, or CAST it. Labels go in x.",
        )
    return not _is_gap(row[1]) and _has_place(row[0], scale)


def _point(row: list[Any], scale: Scale) -> Point:
    x, y, *series = row
    place = _label(x) if scale == "category" else float(x) if scale == "number" else instant(x)
    return Point(place, None if _is_gap(y) else float(y), _label(series[0]) if series else "")


def _label(value: Any) -> str:
    return "NULL" if value is None else value if isinstance(value, str) else compact_json(value)


def _refuse_crowding(points: list[Point], kind: Kind, names: list[str], scale: Scale) -> None:
    categories = len({point.x for point in points}) if scale == "category" else 0
    for count, limit, name in (
        (categories, CATEGORY_LIMIT, names[0]),
        (len({point.series for point in points}), SERIES_LIMIT, names[-1]),
    ):
        if count > limit:
            raise ToolFailure(
                f"{name} has {count:,} values, and a chart can label {limit}.",
                hint="Keep the largest with ORDER BY and LIMIT, or group more coarsely. "
                "A line over numbers or dates can have more points.",
            )
    ((_, repeats),) = Counter((point.x, point.series) for point in points).most_common(1)
    if repeats > 1 and kind != "scatter":
        raise ToolFailure(
            f"Several rows have the same {names[0]}, so they would hide one another.",
            hint=f"Aggregate with GROUP BY {names[0]}, or name the column that tells them apart "
            "as series.",
        )


def _figures(names: list[str], rows: list[list[Any]], notes: list[str]) -> Fields:
    keys = distinct_names(names)
    records = (dict(zip(keys, row, strict=True)) for row in rows)
    listed, more = fill_page(records, ROWS_ROOM - json_size(keys))
    if more:
        notes.insert(0, f"All {len(rows):,} points are drawn; run_query can list the rest.")
    figures = {"columns": keys, "rows": listed, "truncated": more}
    return figures | ({"notes": within_room(notes)} if notes else {})


# The customer health check prompt, and the names that complete its argument.


def health_check(customer: str) -> str:
    if not customer.strip():
        raise ToolFailure("customer is empty.", hint="Give the customer's name.")
    return (
        f"Assess the health of the customer named {compact_json(customer)}.\n\n"
        "1. Use describe_schema to find the tables of customers and of their tickets.\n"
        "2. Use run_query to find this customer. If no name or several match, say so and stop.\n"
        "3. Query their unresolved tickets with priority and age, and how their ticket count "
        "compares with other customers'.\n"
        "4. Answer with a verdict (healthy, watch or at risk), the figures behind it, and the "
        "next step for each urgent or high ticket.\n\n"
        "Use only figures that the queries returned. If the data is sample data, say so."
    )


def names_starting(call: Call, databases: Databases, typed: str) -> Iterator[str]:
    """From `customers.name`, in each database that has it."""
    for name in databases.names:
        with suppress(ToolFailure):
            database = databases.find(name)
            escapes = database.engine.dialect in {"MySQL", "MariaDB"}
            text = literal(typed.replace("\\", "\\\\") if escapes else typed)
            start = f"lower(substr(name, 1, {len(typed)})) = lower({text})"
            sql = f"SELECT DISTINCT name FROM customers WHERE {start} ORDER BY name"
            yield from (str(row[0]) for row in database.query(call, Query(sql, _NAMES, True)).rows)
