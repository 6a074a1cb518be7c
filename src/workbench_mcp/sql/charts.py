"""Draws a query's rows. Nothing is added up or left out here: the picture is the figures."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from workbench_mcp.calls import Call, Fields, Picture, compact_json, fill_page
from workbench_mcp.errors import ToolFailure, nearest
from workbench_mcp.sql import drawing
from workbench_mcp.sql.answers import ROWS_ROOM
from workbench_mcp.sql.databases import Database
from workbench_mcp.sql.drawing import Chart, Point, Scale, instant
from workbench_mcp.sql.engine import Query, Rows, distinct_names
from workbench_mcp.sql.jobs import Jobs
from workbench_mcp.sql.notes import within_room

Kind = Literal["bar", "line", "scatter"]

POINT_LIMIT = 5_000
CATEGORY_LIMIT = 100
SERIES_LIMIT = 20
_ROOM = 5_000_000
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,60})(\.[0-9]+)?")
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


@dataclass(frozen=True)
class Request:
    sql: str
    kind: Kind
    x: str
    y: str
    series: str | None
    title: str | None


def chart_query(call: Call, database: Database, jobs: Jobs, request: Request) -> Picture:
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
    image = jobs.run(call, drawing.render, chart, at_least=drawing.SECONDS)
    notes = list(result.notes)
    if len(drawn) < len(rows):
        notes.insert(0, f"Rows not drawn, for lack of a finite value: {len(rows) - len(drawn)}.")
    return Picture(image, "image/png", _figures(names, drawn, notes) | database.label)


def _place(name: str, result: Rows) -> int:
    for spell in (str, str.lower):
        if spell(name) in (names := [spell(column) for column in result.columns]):
            return names.index(spell(name))
    advice = f"Did you mean {nearest(name, result.columns)!r}?"
    if "," in name:
        advice = "Name one column. To draw several, stack them with UNION ALL, and set series."
    raise ToolFailure(
        f"The query's result has no column {name!r}.",
        hint=f"{advice} It has: {', '.join(result.columns)}.",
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
    listed, more = fill_page(records, ROWS_ROOM - len(compact_json(keys)))
    if more:
        notes.insert(0, f"All {len(rows):,} points are drawn; run_query can list the rest.")
    figures = {"columns": keys, "rows": listed, "truncated": more}
    return figures | ({"notes": within_room(notes)} if notes else {})
