"""The numbers of clauses and list items. Word stores none, and counts them as it draws the page."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench_mcp.documents import marks
from workbench_mcp.documents.package import Element, attribute, local_name, prefix_of

_LEVELS = 9
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_TICKS = set("☐☑☒✓✔✗✘□")


def spelt(number: int, style: str) -> str:
    """`style` is as Word or CSS names it. Those that write numbers as words give digits."""
    style, label = style.lower(), str(number)
    if style.endswith(("letter", "alpha")) and 0 < number < 1000:
        label = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif style.endswith("roman") and 0 < number < 4000:
        label = ""
        for letters, value in _ROMAN.items():
            times, number = divmod(number, value)
            label += letters * times
    elif style == "decimalzero":
        label = label.zfill(2)
    return "" if style == "none" else label.upper() if style.startswith("upper") else label


class _Level(NamedTuple):
    start: int = 1
    style: str = "decimal"
    pattern: str = ""
    restarts_after: int = _LEVELS
    """An item of this level, counted from 1, or of an outer one begins the count again."""
    is_legal: bool = False
    paragraph_style: str | None = None


class _List(NamedTuple):
    family: str | None
    """Lists that share a definition share its count."""
    levels: list[_Level]
    restarts: set[int]
    """The levels that begin again where this list is first used."""


class Numbering:
    def __init__(self, definitions: Element, styles: dict[str | None, Element]) -> None:
        self._styles = styles
        self._lists: dict[str | None, _List] = {}
        self._counts: dict[str | None, list[int | None]] = {}
        self._of_style: dict[str | None, dict[str, str | None]] = {None: {}}
        families = {
            attribute(each, "abstractNumId"): each
            for each in definitions.iterchildren("{*}abstractNum")
        }
        linked = {_value(each, "styleLink"): name for name, each in families.items()}
        for instance in definitions.iterchildren("{*}num"):
            family = _value(instance, "abstractNumId")
            if link := _value(families.get(family), "numStyleLink"):
                family = linked.get(link)
            if family in families:
                self._lists[attribute(instance, "numId")] = _list(
                    family, families[family], instance
                )

    def labels(self, root: Element) -> Iterator[tuple[Element, str]]:
        """Each paragraph that has a label, in order. Plain bullets are left to the converter."""
        w = prefix_of(root)
        spare = {each for copy in root.iter("{*}Fallback") for each in copy.iter(w + "pPr")}
        for properties in list(root.iter(w + "pPr")):
            if not len(properties) or properties in spare or properties.getparent().tag != w + "p":
                continue
            found = self._inherited(_value(properties, "pStyle")) | _own(properties)
            if not (numbers := self._lists.get(found.get("numId"))):
                continue
            bound = [level.paragraph_style for level in numbers.levels]
            usual = bound.index(found["style"]) if found.get("style", "") in bound else 0
            depth = min(max(int(found.get("ilvl") or usual), 0), _LEVELS - 1)
            if label := self._next(numbers, depth):
                yield properties.getparent(), label

    def _inherited(self, name: str | None) -> dict[str, str | None]:
        if name not in self._of_style:
            self._of_style[name] = {}  # Ends a loop of styles that are based on each other.
            if (style := self._styles.get(name)) is not None:
                own = _own(style.find("{*}pPr"))
                base = self._inherited(_value(style, "basedOn"))
                self._of_style[name] = base | own | ({"style": name} if own else {})
        return self._of_style[name]

    def _next(self, numbers: _List, depth: int) -> str:
        level = numbers.levels[depth]
        counts = self._counts.setdefault(numbers.family, [None] * _LEVELS)
        if depth in numbers.restarts:
            numbers.restarts.discard(depth)
            counts[depth] = None
        for at, each in enumerate(numbers.levels):
            count = counts[at]
            if at > depth:
                counts[at] = None if depth < each.restarts_after else count
            else:
                counts[at] = each.start if count is None else count + (at == depth)
        if level.style == "bullet":
            return level.pattern if level.pattern in _TICKS else ""
        label = level.pattern
        for at, each in enumerate(numbers.levels[: depth + 1]):
            style = "decimal" if level.is_legal and each.style != "decimalZero" else each.style
            label = label.replace(f"%{at + 1}", spelt(counts[at] or 0, style))
        return label


def _list(family: str | None, definition: Element, instance: Element) -> _List:
    levels, restarts = [_Level()] * _LEVELS, set()
    for element in (*definition.iterfind("{*}lvl"), *instance.iterfind("{*}lvlOverride/{*}lvl")):
        value = {local_name(each): attribute(each, "val") for each in element}.get
        pattern = value("lvlText") or ""
        if font := marks.symbol_font(attribute(_child(_child(element, "rPr"), "rFonts"), "ascii")):
            pattern = pattern if pattern in "\uf0b7\uf0a7" else marks.private_in_font(pattern, font)
        levels[int(attribute(element, "ilvl") or 0) % _LEVELS] = _Level(
            int(value("start") or 1),
            value("numFmt") or attribute(element.find(".//{*}numFmt"), "val") or "decimal",
            pattern,
            int(value("lvlRestart") or _LEVELS),
            value("isLgl", "off") in {None, "1", "true", "on"},
            value("pStyle"),
        )
    for override in instance.iterfind("{*}lvlOverride"):
        if start := _value(override, "startOverride"):
            restarts.add(depth := int(attribute(override, "ilvl") or 0) % _LEVELS)
            levels[depth] = levels[depth]._replace(start=int(start))
    return _List(family, levels, restarts)


def _own(properties: Element) -> dict[str, str | None]:
    found = _child(properties, "numPr")
    if found is None:
        return {}
    return {name: value for name in ("numId", "ilvl") if (value := _value(found, name))}


def _value(parent: Element, name: str) -> str | None:
    return attribute(_child(parent, name), "val")


def _child(parent: Element, name: str) -> Element:
    """Several times quicker than `find`."""
    return None if parent is None else next(parent.iterchildren("{*}" + name), None)
