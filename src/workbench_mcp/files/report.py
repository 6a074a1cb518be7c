"""Fills one reply with results, and says truthfully what was left out and how to go on."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, TypeVar

from workbench_mcp.calls import PAGE_LIMIT
from workbench_mcp.files.walk import Walker
from workbench_mcp.workers.pool import TimedOut

T = TypeVar("T")


@dataclass
class Results(Generic[T]):
    offset: int
    items: list[T] = field(default_factory=list)
    more: bool = False
    timed_out: bool = False

    def report(self, walker: Walker, title: str, lines: Iterable[str], if_none: str) -> str:
        notes = walker.notes()
        if self.timed_out:
            notes.append(
                f"Incomplete: stopped at the deadline of {walker.seconds:g} s. "
                "Continue in smaller folders, or with a narrower pattern."
            )
        elif self.more:
            notes.append(
                f"Cut: there are more. Continue with offset={self.offset + len(self.items)}."
            )
        elif not self.items:
            notes.insert(0, f"Nothing is left at offset={self.offset}." if self.offset else if_none)
        return "\n".join([title, *lines, *(f"[{note}]" for note in notes)])


def collect(
    found: Generator[T, None, None], offset: int, limit: int, size: Callable[[T], int]
) -> Results[T]:
    """Takes results until there are `limit`, or their `size` in characters fills a page."""
    results = Results[T](offset)
    room = PAGE_LIMIT
    with closing(found):
        try:
            for item in islice(found, offset, None):
                room -= size(item) + 1
                if results.items and (room < 0 or len(results.items) == limit):
                    results.more = True
                    break
                results.items.append(item)
        except TimedOut:
            results.timed_out = True
    return results
