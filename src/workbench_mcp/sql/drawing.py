"""Turns checked figures into a PNG or SVG. It runs in a worker, and reaches no network."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal

from workbench_mcp.text import escape_controls, shorten

Scale = Literal["category", "number", "time"]

SECONDS = 30
_WIDTH, _HEIGHT = 640, 360
_LABEL_WIDTH = 400
_UPRIGHT_BARS = 12
_ISO_START = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}([T ].+)?)?")
_DAY_MILLISECONDS = 86_400_000
_TEXT_LIMIT = 120


@dataclass(frozen=True)
class Point:
    x: str | float | None
    y: float | None
    """None breaks a line, where joining its neighbours would invent a value."""
    series: str


@dataclass(frozen=True)
class Chart:
    kind: str
    scale: Scale
    points: list[Point]
    names: list[str]
    """Of x, y and, if there is one, the series."""
    title: str
    subtitle: str | None


def instant(value: Any) -> float | None:
    """Milliseconds at which a UTC axis shows this month, date or time as it is written."""
    if not isinstance(value, str) or not (parts := _ISO_START.fullmatch(value)):
        return None
    try:
        moment = datetime.fromisoformat(value if parts[1] else f"{value}-01")
    except ValueError:
        return None
    return moment.replace(tzinfo=UTC).timestamp() * 1000


def render(chart: Chart, is_svg: bool) -> bytes:
    import vl_convert

    if is_svg:
        return vl_convert.vegalite_to_svg(_specification(chart), allowed_base_urls=[]).encode()
    return vl_convert.vegalite_to_png(_specification(chart), scale=1.5, allowed_base_urls=[])


def _specification(chart: Chart) -> dict[str, Any]:
    # Fields have fixed names, since Vega reads dots and brackets in a name as a path.
    x, y = _x_axis(chart), _y_axis(chart)
    encoding: dict[str, Any] = {"x": x, "y": y}
    size = {"width": _WIDTH, "height": _HEIGHT}
    labels = {str(point.x) for point in chart.points}
    is_crowded = len(labels) > _UPRIGHT_BARS or max(map(len, labels)) * len(labels) > 100
    series = {point.series for point in chart.points}
    offset = "xOffset"
    if chart.kind == "bar" and is_crowded and not all(map(_is_step, labels)):
        encoding, offset = {"x": y, "y": x}, "yOffset"  # Lying down, so that labels can be read.
        size["height"] = min(max(len(chart.points) * 18, 120), 1_800)
    elif chart.scale == "category":
        x["axis"] |= {"labelAngle": -45 if is_crowded else 0, "labelOverlap": len(labels) > 40}
    if len(chart.names) > 2:
        encoding["color"] = {
            "field": "series",
            "type": "nominal",
            "sort": None,
            "title": _plain(chart.names[2]),
            "scale": {"scheme": "tableau10" if len(series) <= 10 else "tableau20"},
        }
        if chart.kind == "bar" and len(labels) < len(chart.points):
            encoding[offset] = {"field": "series", "sort": None}
    marks = {
        "bar": {"type": "bar"},
        "line": {"type": "line", "point": len(chart.points) <= 200, "strokeJoin": "round"},
        "scatter": {"type": "circle", "size": 50 if len(chart.points) <= 500 else 15},
    }
    room = {"labelLimit": _LABEL_WIDTH, "maxExtent": _LABEL_WIDTH + 20}  # The title stays clear.
    subtitle = {"subtitle": chart.subtitle} if chart.subtitle else {}
    return size | {
        "title": {"text": _plain(chart.title), "anchor": "start", "fontSize": 16} | subtitle,
        "data": {"values": [_datum(point) for point in chart.points]},
        "mark": marks[chart.kind],
        "encoding": encoding,
        "background": "white",
        "padding": 16,
        "config": {"axis": {"labelFontSize": 11, "titleFontSize": 12} | room},
    }


def _datum(point: Point) -> dict[str, Any]:
    x = _printable(point.x) if isinstance(point.x, str) else point.x
    return {"x": x, "y": point.y, "series": _printable(point.series)}


def _is_step(label: str) -> bool:
    """Times and numbers read from left to right."""
    return label.isdigit() or instant(label) is not None


def _x_axis(chart: Chart) -> dict[str, Any]:
    axis: dict[str, Any] = {"field": "x", "title": _plain(chart.names[0]), "axis": {}}
    places = [point.x for point in chart.points if isinstance(point.x, float)]
    if chart.scale == "category":
        return axis | {"type": "nominal", "scale": {"domain": _in_order(chart.points)}}
    if chart.scale == "time":
        days = (max(places) - min(places)) / _DAY_MILLISECONDS
        moments = [datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=p) for p in places]
        is_daily = all(place % _DAY_MILLISECONDS == 0 for place in places)
        is_monthly = is_daily and all(moment.day == 1 for moment in moments)
        spelling = (
            "%Y-%m" if is_monthly else "%Y-%m-%d" if is_daily or days > 10 else "%Y-%m-%d %H:%M"
        )
        axis["axis"] = {"format": spelling + (":%S" if not is_daily and days < 0.01 else "")}
        axis["axis"] |= (
            {"values": sorted(set(places))} if is_daily and len(set(places)) <= 12 else {}
        )
        axis["axis"] |= {"labelSeparation": 12, "labelFlush": False}
        return axis | {"type": "temporal", "scale": {"type": "utc"}}
    axis["axis"] = _whole_ticks(places)
    return axis | {"type": "quantitative", "scale": {"zero": False, "nice": chart.kind != "line"}}


def _in_order(points: list[Point]) -> list[str]:
    """The query's own order, also where it goes series by series and the first lacks a label."""
    labels = [_printable(str(point.x)) for point in points]
    as_met = list(dict.fromkeys(labels))
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(as_met, ()))
    last: dict[str, str] = {}
    for label, point in zip(labels, points, strict=True):
        if last.get(point.series, label) != label:
            sorter.add(label, last[point.series])
        last[point.series] = label
    try:
        sorter.prepare()
    except CycleError:
        return as_met
    ordered: list[str] = []
    ready: list[str] = []
    while ready := sorted([*ready, *sorter.get_ready()], key=as_met.index):
        ordered.append(ready.pop(0))
        sorter.done(ordered[-1])
    return ordered


def _y_axis(chart: Chart) -> dict[str, Any]:
    heights = [point.y for point in chart.points if point.y is not None]
    return {
        "field": "y",
        "type": "quantitative",
        "title": _plain(chart.names[1]),
        "stack": None,
        "scale": {"zero": chart.kind != "scatter"},
        "axis": _whole_ticks(heights if chart.kind == "scatter" else [0.0, *heights]),
    }


def _whole_ticks(values: list[float]) -> dict[str, Any]:
    """Counts and years have no halves. Vega's tickMinStep lets some through, wrongly rounded."""
    if not all(value.is_integer() for value in values):
        return {}
    low, high = int(min(values)), int(max(values))
    spelling = {"format": "d" if 1_000 <= low <= high < 3_000 else ",d"}
    return spelling | ({"values": list(range(low, high + 1))} if high - low <= 16 else {})


def _printable(text: str) -> str:
    """The picture goes through SVG, and XML cannot hold control characters."""
    return escape_controls(re.sub(r"[\t\n\r]", " ", text))


def _plain(text: str) -> str:
    return _printable(shorten(text, _TEXT_LIMIT))
