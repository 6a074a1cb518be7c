"""What all formats agree on about text that a reader would not see."""

from collections.abc import Sequence
from typing import NamedTuple

WHITE = (255, 255, 255)
LEGIBLE_POINTS = 2

_SAME_SHADE = 5

Colour = Sequence[int]


class Area(NamedTuple):
    left: float
    top: float
    width: float
    height: float


def blends(colour: Colour | None, backdrop: Colour | None) -> bool:
    """None is a colour that is not known, such as a picture's."""
    if not colour or not backdrop:
        return False
    return all(abs(one - other) < _SAME_SHADE for one, other in zip(colour, backdrop, strict=True))


def may_overlap(one: Area | None, other: Area | None) -> bool:
    """None is an area that is not known."""
    if not one or not other:
        return True
    return (
        one.left <= other.left + other.width
        and other.left <= one.left + one.width
        and one.top <= other.top + other.height
        and other.top <= one.top + one.height
    )
