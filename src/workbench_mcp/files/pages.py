"""Cuts one reply's worth of lines out of a text, and says how to get the next."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass

from workbench_mcp.calls import PAGE_LIMIT
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.text import TextBlocks

_WINDOW_BYTES = 4 * PAGE_LIMIT + 8  # No character takes more than four.
_COUNTED_BYTES = 32 * 2**20  # Beyond this, counting lines would take longer than reading some.
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Selection:
    start_line: int | None = None
    end_line: int | None = None
    tail: int | None = None
    line_offset: int = 0

    def __post_init__(self) -> None:
        if self.tail and (self.start_line or self.end_line or self.line_offset):
            raise ToolFailure("tail cannot be combined with a range.", "Give one or the other.")
        if self.end_line and self.end_line < (self.start_line or 1):
            raise ToolFailure(
                f"end_line {self.end_line} is before start_line {self.start_line}.",
                hint="Lines count from 1, and both ends are included.",
            )


@dataclass(frozen=True)
class Page:
    text: str
    range: str
    cut: str = ""
    """How to go on, if less than what was asked for is here."""
    replaced: int = 0
    """How many bytes did not decode."""


def page_of(
    blocks: TextBlocks, size: int, selection: Selection, codec_for: Callable[[bytes], str]
) -> Page:
    """`codec_for` sees the bytes to be shown, which may be the first that are not ASCII."""
    total = blocks.count_lines() if size <= _COUNTED_BYTES else None
    if total == 0 and (selection.start_line or 1) == 1:
        return Page("", "empty")
    if selection.tail:
        return _last_lines(blocks, selection.tail, total, codec_for)
    return _lines_from(blocks, selection, total, codec_for)


def _lines_from(
    blocks: TextBlocks, selection: Selection, total: int | None, codec_for: Callable[[bytes], str]
) -> Page:
    first, offset = selection.start_line or 1, selection.line_offset
    window, at_end = blocks.from_line(first, offset, _WINDOW_BYTES)
    if not window:
        total = blocks.count_lines() if total is None else total
        what = f"start_line {first}" if first > total else f"line_offset {offset}"
        raise ToolFailure(
            f"{what} is past the end. The file has {total} lines.",
            hint="Use tail to read the last lines.",
        )
    codec, newline = codec_for(window), blocks.newline.decode()
    text = codecs.getincrementaldecoder(codec)("surrogateescape").decode(window, at_end)
    if selection.end_line:
        wanted = selection.end_line - first + 1
        *lines, rest = text.split(newline, min(wanted, len(text)))
        if len(lines) == wanted:
            text = text[: len(text) - len(rest)]
    cut = ""
    if len(text) > PAGE_LIMIT:
        if end := text.rfind(newline, 0, PAGE_LIMIT) + 1:
            text = text[:end]
            cut = f"cut: continue with start_line={first + text.count(newline)}"
        else:
            text = text[:PAGE_LIMIT]
            offset += len(text.encode(codec, "surrogateescape"))
            cut = f"cut inside a long line: continue with start_line={first} line_offset={offset}"
    last = first + text.count(newline, 0, -1)
    return _page(text, f"lines {first}-{last}{f' of {total}' if total else ''}", cut)


def _last_lines(
    blocks: TextBlocks, wanted: int, total: int | None, codec_for: Callable[[bytes], str]
) -> Page:
    window = blocks.last(_WINDOW_BYTES)
    newline = blocks.newline.decode()
    text = window.decode(codec_for(window), "surrogateescape")
    before, *lines = text.removesuffix(newline).rsplit(newline, min(wanted, len(text)))
    if len(lines) == wanted:
        text = text[len(before) + 1 :]
    is_cut, how = len(text) > PAGE_LIMIT, "cut"
    if is_cut:
        if start := text.find(newline, len(text) - PAGE_LIMIT - 1, -1) + 1:
            text = text[start:]
        else:
            text, how = text[-PAGE_LIMIT:], "cut inside a long line"
        total = total or blocks.count_lines()
    count = text.count(newline, 0, -1) + 1
    if total is None:
        return _page(text, f"last {count} lines", "")
    earlier = f"{how}: the earlier part begins at start_line={max(1, total - wanted + 1)}"
    return _page(text, f"lines {total - count + 1}-{total} of {total}", earlier if is_cut else "")


def _page(text: str, lines: str, cut: str) -> Page:
    text, replaced = _UNDECODED.subn("\ufffd", text)
    return Page(text, lines, cut, replaced)
