"""As much of CSS as tells what text means, and whether it is seen."""

import re
from typing import NamedTuple

from workbench_mcp.documents.package import Element, local_name
from workbench_mcp.documents.visibility import LEGIBLE_POINTS, WHITE, Colour, blends

Style = dict[str, str]

_RULE = re.compile(r"([^{}]*)\{([^{}]*)\}")
_COMMENT_OR_MEDIA = re.compile(r"/\*.*?\*/|@media[^{]*\{(?:[^{}]*\{[^{}]*\})*[^{}]*\}", re.DOTALL)
_SIMPLE_SELECTOR = re.compile(r"\w*[.#][\w-]+|\w+")
_LENGTH = re.compile(r"(-?\d*\.?\d+)(px|pt|r?em|%|)(?![\w.])")
_POINTS = {"": 0.75, "px": 0.75, "pt": 1.0, "rem": 12.0}
_CLEAR = re.compile(r"transparent|none|(?:rgb|hsl)a?\((?:[^,]*,){3} ?0(?:\.0*)? ?\)")
_BACKGROUNDS = {"background", "background-color", "background-image"}
_OFF_THE_SCREEN = -700


class Look(NamedTuple):
    """What an element hands on to those within it. None is a colour that is not known."""

    colour: Colour | None = (0, 0, 0)
    backdrop: Colour | None = WHITE
    points: float = 12.0
    is_clear: bool = False
    is_out_of_sight: bool = False

    @property
    def is_unseen(self) -> bool:
        is_faint = self.is_clear or blends(self.colour, self.backdrop)
        return is_faint or self.is_out_of_sight or self.points < LEGIBLE_POINTS


class Sheet:
    def __init__(self, css: str) -> None:
        self._rules: dict[str, Style] = {}
        self._unread: set[str] = set()
        """The properties that are also set by rules whose selectors are not understood."""
        for selectors, declarations in _RULE.findall(_COMMENT_OR_MEDIA.sub("", css)):
            style = _declared(declarations)
            for selector in map(str.strip, selectors.split(",")):
                if _SIMPLE_SELECTOR.fullmatch(selector):
                    key = re.sub(r"^\w+", lambda tag: tag[0].lower(), selector)
                    self._rules[key] = self._rules.get(key, {}) | style
                else:
                    self._unread |= style.keys()

    def style(self, element: Element) -> Style:
        tag, style = local_name(element), Style()
        names = [
            *(f".{name}" for name in element.get("class", "").split()),
            f"#{element.get('id')}",
        ]
        for selector in (tag, *(start + name for name in names for start in ("", tag))):
            style |= self._rules.get(selector, {})
        return style | _declared(element.get("style", ""))

    def look(self, element: Element, style: Style, outer: Look) -> Look:
        """Where a rule that is not understood may apply, the text counts as seen."""
        colour, backdrop, points, is_clear, is_out_of_sight = outer
        if ink := style.get("color") or element.get("color") or element.get("text"):
            colour, is_clear = _colour(ink), bool(_CLEAR.fullmatch(ink))
        elif local_name(element) == "a" or "color" in self._unread:
            colour, is_clear = None, False
        paint = style.get("background-color") or style.get("background") or element.get("bgcolor")
        if paint and not _CLEAR.fullmatch(paint):
            backdrop = _colour(paint)
        elif style.get("position") in {"absolute", "fixed"}:
            backdrop = None
        has_picture = "background-image" in style or "url(" in style.get("background", "")
        if has_picture or element.get("background") or self._unread & _BACKGROUNDS:
            backdrop, is_clear = None, False
        if size := style.get("font-size") or style.get("font"):
            found = _points(size, points)
            points = Look().points if found is None else found
        elif local_name(element) in {"font", "table"} or self._unread & {"font", "font-size"}:
            points = Look().points  # A table in a mail does not inherit its size.
        is_out_of_sight |= _is_out_of_sight(style)
        return Look(colour, backdrop, points, is_clear, is_out_of_sight)


def _declared(text: str) -> Style:
    pairs = (each.partition(":") for each in text.lower().replace("!important", "").split(";"))
    return {name.strip(): value.strip() for name, _, value in pairs if value}


def _colour(value: str) -> Colour | None:
    from PIL.ImageColor import getrgb

    try:
        return getrgb(value.strip())[:3]
    except ValueError:
        return None


def _points(length: str, em: float = 12.0) -> float | None:
    if not (found := _LENGTH.match(length)):
        return None
    return float(found[1]) * (_POINTS | {"em": em, "%": em / 100})[found[2]]


def _is_out_of_sight(style: Style) -> bool:
    def least(*names: str) -> float:
        lengths = (_points(style[name]) for name in names if name in style)
        return min((each for each in lengths if each is not None), default=float("inf"))

    is_clipped = style.get("overflow") == "hidden"
    return (
        least("opacity") == 0
        or least("left", "top", "margin-left", "text-indent") < _OFF_THE_SCREEN
        or (is_clipped and least("height", "max-height", "width", "max-width") < 1)
    )
