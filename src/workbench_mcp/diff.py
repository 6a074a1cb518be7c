"""Unified diffs that take bounded time and space."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from workbench_mcp.text import byte_size, fill_page

DIFF_LIMIT = 16_000
WHOLE_LIMIT = 4 * 2**20
"""For a person, who can scroll."""

_LINE_LIMIT = 400
_MATCHED_LINES = 2_000  # difflib is quadratic at worst.
_WINDOW = 150
_LINE = re.compile(r"[^\n]*\n|[^\n]+")

_Edit = tuple[int, int, int, int]
"""Old lines from..to became new lines from..to."""


def unified(
    old_name: str, new_name: str, old: str, new: str, context: int = 3, *, whole: bool = False
) -> str:
    limit = WHOLE_LIMIT if whole else DIFF_LIMIT
    return capped(_lines(old_name, new_name, old, new, context, limit), limit)


def may_be_abridged(diff: str) -> bool:
    """Whether the whole diff could hold more than this one."""
    return byte_size(diff) >= DIFF_LIMIT // 4


def capped(lines: Iterable[str], limit: int = DIFF_LIMIT) -> str:
    kept, more = fill_page(lines, limit, size=byte_size)
    if more:
        kept.append("[The diff is cut here. The change is larger than what is shown.]")
    return "\n".join(kept) + "\n"


def _lines(
    old_name: str, new_name: str, old: str, new: str, context: int, limit: int
) -> Iterator[str]:
    yield f"--- {old_name}"
    yield f"+++ {new_name}"
    # Only the differing middle, with its context, is split into lines.
    start, suffix = shared_ends(old, new)
    end = len(old) - suffix
    for _ in range(context + 1):
        start = max(0, old.rfind("\n", 0, start))
        end = old.find("\n", end) + 1 or len(old)
    start += start > 0
    skipped = old.count("\n", 0, start)
    before = _LINE.findall(old, start, end)
    after = _LINE.findall(new, start, end + len(new) - len(old))
    # The context is kept from the matcher, which might otherwise move a change into it.
    top, bottom = shared_ends(before, after)
    edits = _edits(before[top : len(before) - bottom], after[top : len(after) - bottom])
    shifted = ((a + top, b + top, c + top, d + top) for a, b, c, d in edits)
    marked = partial(_marked, longest=limit if limit == WHOLE_LIMIT else _LINE_LIMIT)
    for hunk in _hunks(shifted, context, limit):
        lead = min(context, hunk[0][0])
        trail = min(context, len(before) - hunk[-1][1])
        old_span = _span(skipped + hunk[0][0] - lead, skipped + hunk[-1][1] + trail)
        new_span = _span(skipped + hunk[0][2] - lead, skipped + hunk[-1][3] + trail)
        yield f"@@ -{old_span} +{new_span} @@"
        position = hunk[0][0] - lead
        for old_from, old_to, new_from, new_to in hunk:
            removed, added = before[old_from:old_to], after[new_from:new_to]
            yield from marked(" ", before[position:old_from])
            yield from marked("-", removed, added)
            yield from marked("+", added, removed)
            position = old_to
        yield from marked(" ", before[position : position + trail])


def _edits(old: list[str], new: list[str]) -> Iterator[_Edit]:
    if max(len(old), len(new)) <= _MATCHED_LINES:
        opcodes = difflib.SequenceMatcher(None, old, new).get_opcodes()
        yield from (opcode[1:] for opcode in opcodes if opcode[0] != "equal")
        return
    # Too long to match whole: pass over equal lines, and match a window where they part.
    at_old = at_new = 0
    while at_old < len(old) or at_new < len(new):
        if old[at_old : at_old + 1] == new[at_new : at_new + 1]:
            at_old, at_new = at_old + 1, at_new + 1
            continue
        top_old, top_new = at_old, at_new
        windows = old[at_old : at_old + _WINDOW], new[at_new : at_new + _WINDOW]
        first, *later = difflib.SequenceMatcher(None, *windows).get_matching_blocks()
        # A match near the window's end may only be the best of what is in view.
        sure = (each for each in later if each.size and max(each.a, each.b) < _WINDOW // 2)
        for rejoin in (first, *sure):
            yield at_old, top_old + rejoin.a, at_new, top_new + rejoin.b
            at_old, at_new = top_old + rejoin.a + rejoin.size, top_new + rejoin.b + rejoin.size


def _hunks(edits: Iterator[_Edit], context: int, limit: int) -> Iterator[list[_Edit]]:
    hunk: list[_Edit] = []
    for edit in edits:
        if hunk and edit[0] - hunk[-1][1] > 2 * context:
            yield hunk
            hunk = []
        hunk.append(edit)
        if edit[1] + edit[3] - hunk[0][0] - hunk[0][2] > limit:
            break  # More lines than a diff has room for.
    if hunk:
        yield hunk


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


def _marked(
    mark: str, lines: Sequence[str], counterparts: Sequence[str] = (), *, longest: int
) -> Iterator[str]:
    for index, line in enumerate(lines):
        text = line.removesuffix("\n")
        if len(text) > longest:
            # Of a long line, show where it differs from the one it replaces.
            other = counterparts[index] if index < len(counterparts) else ""
            prefix, suffix = shared_ends(line, other)
            start = max(0, prefix - _LINE_LIMIT // 4)
            end = min(len(line) - suffix + _LINE_LIMIT // 4, start + DIFF_LIMIT // 4)
            end = _LINE_LIMIT if mark == " " else end
            rest = f"… [{len(text) - end:,} more characters]" if end < len(text) else ""
            text = f"{'…' if start else ''}{text[start:end]}{rest}"
        yield mark + text
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def shared_prefix(one: Sequence[object], other: Sequence[object]) -> int:
    """How long the two begin alike. Compares slices, which is far quicker than items."""
    length, step = 0, 2**16
    while step:
        piece = one[length : length + step]
        if len(piece) == step and piece == other[length : length + step]:
            length += step
        else:
            step //= 2
    return length


def shared_ends(one: Sequence[object], other: Sequence[object]) -> tuple[int, int]:
    """The lengths of the common prefix, and of the common suffix of what is left."""
    prefix = shared_prefix(one, other)
    room = min(len(one), len(other)) - prefix
    suffix, step = 0, 2**16
    while step:
        far = suffix + step
        if far <= room and (
            one[len(one) - far : len(one) - suffix] == other[len(other) - far : len(other) - suffix]
        ):
            suffix = far
        else:
            step //= 2
    return prefix, suffix
