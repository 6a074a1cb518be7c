"""Finds the text of a PowerPoint slide that its audience would not see."""

import re
from collections.abc import Iterator

from workbench_mcp.documents.package import Element, Package, attribute, local_name
from workbench_mcp.documents.visibility import (
    LEGIBLE_POINTS,
    WHITE,
    Area,
    Colour,
    blends,
    may_overlap,
)

_FILLS = ("{*}solidFill", "{*}gradFill", "{*}blipFill", "{*}pattFill", "{*}grpFill")
_HEX = re.compile("[0-9a-fA-F]{6}")


def unseen_runs(package: Package, main: str, part: str) -> Iterator[Element]:
    """Those that are off the slide, tiny, transparent, or of the colour that is behind them."""
    slide = _Slide(package, part)
    size = package.xml(main).find("{*}sldSz")
    whole = None if size is None else Area(0, 0, float(size.get("cx")), float(size.get("cy")))
    for shape in package.xml(part).iterfind("{*}cSld/{*}spTree/*"):
        area = _area(shape)
        is_outside = not may_overlap(area, whole)
        for run in shape.iter("{*}r"):
            looks = run.find("{*}rPr")
            if is_outside or (looks is not None and slide.hides(looks, area)):
                yield run


class _Slide:
    def __init__(self, package: Package, part: str) -> None:
        layouts = package.related(part, "slideLayout")[:1]
        masters = [name for each in layouts for name in package.related(each, "slideMaster")]
        themes = [name for each in masters for name in package.related(each, "theme")]
        self._layers = [package.xml(name) for name in (part, *layouts, *masters)]
        self._scheme = {
            local_name(slot): slot
            for theme in themes
            for slot in package.xml(theme).iterfind("*/{*}clrScheme/*")
        }
        self._aliases = self._first("*/{*}overrideClrMapping", "{*}clrMap")
        # A background is a fill of its own, or a colour for one of the theme's fills.
        self._background: Colour | None = WHITE
        if (fill := self._first("{*}cSld/{*}bg/*")) is not None:
            is_plain = fill.get("idx") == "1001"
            self._background = self._colour(fill if is_plain else fill.find("{*}solidFill"))
        shapes = (each for layer in self._layers for each in layer.iterfind("{*}cSld/{*}spTree/*"))
        self._painted = [_area(shape) for shape in shapes if _is_painted(shape)]

    def hides(self, looks: Element, area: Area | None) -> bool:
        if float(looks.get("sz", "inf")) < LEGIBLE_POINTS * 100:
            return True
        if looks.find("{*}highlight") is not None or _has_fill(looks.find("{*}ln")):
            return False
        fill = looks.find("{*}solidFill")
        alpha = None if fill is None else attribute(fill.find("*/{*}alpha"), "val")
        if looks.find("{*}noFill") is not None or alpha in {"0", "0%"}:
            return True
        return blends(self._colour(fill), self._background) and not any(
            may_overlap(area, other) for other in self._painted
        )

    def _first(self, *paths: str) -> Element:
        """The slide overrides its layout, and that its master."""
        found = (layer.find(path) for layer in self._layers for path in paths)
        return next((each for each in found if each is not None), None)

    def _colour(self, holder: Element) -> Colour | None:
        """None also for one that is tinted or shaded."""
        if holder is None or len(holder) != 1 or len(colour := holder[0]):
            return None
        value = colour.get("lastClr") or colour.get("val", "")
        if local_name(colour) == "schemeClr" and holder not in self._scheme.values():
            return self._colour(self._scheme.get(attribute(self._aliases, value) or value))
        if _HEX.fullmatch(value):
            return bytes.fromhex(value)
        return WHITE if value == "white" else None


def _area(shape: Element) -> Area | None:
    """A placeholder may leave it to its layout."""
    frame = next(shape.iter("{*}xfrm"), None)
    if frame is None or frame.get("rot", "0") != "0":
        return None
    start, size = frame.find("{*}off"), frame.find("{*}ext")
    numbers = [*(attribute(start, key) for key in "xy"), *(attribute(size, f"c{k}") for k in "xy")]
    try:
        return Area(*(float(number or "") for number in numbers))
    except ValueError:  # It may have a unit.
        return None


def _is_painted(shape: Element) -> bool:
    if next(shape.iter("{*}pic", "{*}graphicFrame"), None) is not None:
        return True
    return any(
        _has_fill(each.find("{*}spPr"))
        or (
            attribute(each.find("{*}style/{*}fillRef"), "idx") not in {None, "0"}
            and each.find("{*}spPr/{*}noFill") is None
        )
        for each in shape.iter("{*}sp")
    )


def _has_fill(properties: Element) -> bool:
    return properties is not None and next(properties.iterchildren(*_FILLS), None) is not None
