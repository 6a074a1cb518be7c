"""Takes an edit back in a file that has changed since, unless the later work overlaps it."""

import difflib
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from workbench_mcp.diff import shared_ends

_PAIRS_COMPARED = 250_000  # difflib is quadratic.
_SURE_BYTES = 4096
_WORD = rb"[\w\x80-\xff]"
_TOKEN = re.compile(_WORD + rb"+|.", re.DOTALL)
_NEIGHBOUR = re.compile(rb"[^\w\x80-\xff\r\n]*" + _WORD + rb"*")
_NEIGHBOUR_BYTES = 200

_Match = tuple[int, int, int]
"""Where in the one, where in the other, and how long."""


def merge(base: bytes, wanted: bytes, now: bytes) -> bytes | None:
    """`now` with the changes that lead from `base` to `wanted`. None if they do not fit.

    `base` is the file as the edit left it, or the edit with the text around it.
    """
    if len(base) > _SURE_BYTES and now.count(base) == 1:
        return now.replace(base, wanted)
    edits = list(_edits(base, wanted))
    kept = _kept(base, now, edits)
    pieces, done = [], 0
    for start, end, text in edits:
        if (at := _place(base, now, kept, start, end)) is None:
            return None
        pieces += [now[done:at], text]
        done = at + end - start
    return b"".join([*pieces, now[done:]])


def _edits(base: bytes, wanted: bytes) -> Iterator[tuple[int, int, bytes]]:
    old, new = base.splitlines(keepends=True), wanted.splitlines(keepends=True)
    starts = [0, *accumulate(map(len, old))]
    for (i, j, size), (next_i, next_j, _) in pairwise(_bounded(old, new)):
        ours, theirs = old[i + size : next_i], new[j + size : next_j]
        if len(ours) != len(theirs):
            ours, theirs = [b"".join(ours)], [b"".join(theirs)]
        at = starts[i + size]
        for one, other in zip(ours, theirs, strict=True):
            prefix, suffix = shared_ends(one, other)
            if one != other:
                yield at + prefix, at + len(one) - suffix, other[prefix : len(other) - suffix]
            at += len(one)


def _kept(base: bytes, now: bytes, edits: Sequence[tuple[int, int, bytes]]) -> list[_Match]:
    """The runs of `base` that are still in `now`: whole lines, and words of changed ones."""
    old, new = base.splitlines(keepends=True), now.splitlines(keepends=True)
    old_at, new_at = ([0, *accumulate(map(len, lines))] for lines in (old, new))
    edited = {
        line
        for start, end, _ in edits
        for line in range(bisect_right(old_at, start) - 1, bisect_left(old_at, end))
    }
    matches = _bounded(old, new)
    # The edited lines alone, out of step with both sides, may be others that look the same.
    sure = [
        (i, j, size)
        for before, (i, j, size), after in zip(matches, matches[1:], matches[2:], strict=False)
        if i - j in {before[0] - before[1], after[0] - after[1]}
        or any(line not in edited and old[line].strip() for line in range(i, i + size))
    ]
    runs: list[_Match] = []
    for (i, j, size), (next_i, next_j, _) in pairwise([matches[0], *sure, matches[-1]]):
        runs.append((old_at[i], new_at[j], old_at[i + size] - old_at[i]))
        for step in range(size, next_i - i) if next_i - i == next_j - j else ():
            ours, theirs = _TOKEN.findall(old[i + step]), _TOKEN.findall(new[j + step])
            here = [*accumulate(map(len, ours), initial=old_at[i + step])]
            there = [*accumulate(map(len, theirs), initial=new_at[j + step])]
            runs += (
                (here[a], there[b], here[a + n] - here[a]) for a, b, n in _matches(ours, theirs)
            )
    return _joined(iter(runs))


def _place(base: bytes, now: bytes, kept: list[_Match], start: int, end: int) -> int | None:
    """Where `base[start:end]` is in `now`, if it and the words next to it are untouched."""

    def shift(low: int, high: int) -> int | None:
        index = bisect_right(kept, low, key=lambda run: run[0]) - 1
        return (
            kept[index][1] - kept[index][0]
            if index >= 0 and high <= sum(kept[index][::2])
            else None
        )

    def begins_line(data: bytes, at: int) -> bool:
        return at == 0 or data[at - 1] in b"\r\n"

    if start == end and begins_line(base, start):  # Something is put back between two lines.
        above = shift(start - 1, start) if start else 0
        below = shift(start, start + 1) if start < len(base) else len(now) - len(base)
        if len(shifts := {each for each in (above, below) if each is not None}) != 1:
            return None
        return start + moved if begins_line(now, start + (moved := shifts.pop())) else None
    before = _NEIGHBOUR.match(base[max(0, start - _NEIGHBOUR_BYTES) : start][::-1])
    after = _NEIGHBOUR.match(base, end, end if begins_line(base, end) else end + _NEIGHBOUR_BYTES)
    assert before
    assert after
    is_last = after.end() == end and not begins_line(base, end)
    found = shift(start - before.end(), min(len(base), after.end() + is_last))
    if found is None or (begins_line(base, start) and not begins_line(now, start + found)):
        return None
    goes_on = end == len(base) and is_last and now[end + found :][:1] not in b"\r\n"
    return None if goes_on else start + found


def _bounded(one: Sequence[bytes], other: Sequence[bytes]) -> list[_Match]:
    return [(0, 0, 0), *_joined(_matches(one, other)), (len(one), len(other), 0)]


def _matches(one: Sequence[bytes], other: Sequence[bytes]) -> Iterator[_Match]:
    """In order. Long lists are cut at the items that both have once, as in patience diff."""
    prefix, suffix = shared_ends(one, other)
    yield 0, 0, prefix
    a, b = one[prefix : len(one) - suffix], other[prefix : len(other) - suffix]
    anchors = _anchors(a, b) if len(a) * len(b) > _PAIRS_COMPARED else []
    for (i, j), (next_i, next_j) in pairwise([(-1, -1), *anchors, (len(a), len(b))]):
        left, right = a[i + 1 : next_i], b[j + 1 : next_j]
        found: Sequence[_Match] = []
        if len(left) * len(right) > _PAIRS_COMPARED:
            same, tail = shared_ends(left, right)
            found = [(0, 0, same), (len(left) - tail, len(right) - tail, tail)]
        elif left and right:
            found = difflib.SequenceMatcher(None, left, right, False).get_matching_blocks()
        yield from ((prefix + i + 1 + x, prefix + j + 1 + y, size) for x, y, size in found)
        yield prefix + next_i, prefix + next_j, int(next_i < len(a))
    yield len(one) - suffix, len(other) - suffix, suffix


def _anchors(one: Sequence[bytes], other: Sequence[bytes]) -> list[tuple[int, int]]:
    """The longest run of shared unique items that is in the same order in both."""
    in_one, in_other = Counter(one), Counter(other)
    where = {item: j for j, item in enumerate(other) if in_other[item] == in_one[item] == 1}
    ends: list[tuple[int, int]] = []
    earlier: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, where[item]) for i, item in enumerate(one) if item in where):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        earlier[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run = ends[-1:]
    while run and (before := earlier[run[-1]]):
        run.append(before)
    return run[::-1]


def _joined(matches: Iterator[_Match]) -> list[_Match]:
    joined: list[_Match] = []
    for i, j, size in matches:
        if joined and (i, j) == (joined[-1][0] + joined[-1][2], joined[-1][1] + joined[-1][2]):
            joined[-1] = (*joined[-1][:2], joined[-1][2] + size)
        elif size:
            joined.append((i, j, size))
    return joined
