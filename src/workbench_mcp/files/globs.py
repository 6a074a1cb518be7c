"""Shell-style patterns: `*`, `?`, `[a-z]`, `{a,b}`, and `**` for any number of folders."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Sequence

import bracex

from workbench_mcp.errors import ToolFailure
from workbench_mcp.files import names

_PATTERN_LIMIT = 1_000
_ALTERNATIVES_LIMIT = 200

_Step = Callable[[str], object] | None
"""Matches one name. None stands for `**`."""


class Globs:
    """A pattern matches the end of a path, at any depth, unless it starts with `/` or `./`.

    Built on `fnmatch`, whose expressions cannot backtrack without bound.
    """

    def __init__(self, patterns: Iterable[str], *, case_sensitive: bool = False) -> None:
        self._spell = names.as_typed if case_sensitive else names.folded
        self._patterns: list[list[_Step]] = []
        last_names = []
        for pattern in patterns:
            for option in _alternatives(self._spell(pattern)):
                parts = [part for part in option.split("/") if part not in {"", "."}] or ["*"]
                steps = [None if part == "**" else _compile([part]) for part in parts]
                self._patterns.append(steps if option.startswith(("/", "./")) else [None, *steps])
                last_names.append(parts[-1])
        self._last_name = _compile(last_names)
        # What a matching name has to contain. Nothing is sure of a pattern with a class.
        self._cores = [
            "" if "[" in name else max(re.split(r"[*?]", name), key=len) for name in last_names
        ]

    def could_end_with(self, name: str) -> bool:
        """A quick test that rules out nearly every path."""
        return bool(self._last_name(self._spell(name)))

    def match(self, parts: Sequence[str]) -> bool:
        if not parts or not self.could_end_with(parts[-1]):
            return False
        spelt = [self._spell(part) for part in parts]
        return any(_match(steps, spelt) for steps in self._patterns)

    def could_match_any(self, folder_names: Iterable[str]) -> bool:
        """Rules out most folders at once, without looking at each name."""
        return any(map(self._spell("/".join(folder_names)).__contains__, self._cores))

    def select(
        self, parts: Sequence[str], entries: Sequence[os.DirEntry[str]]
    ) -> list[os.DirEntry[str]]:
        """Those that match, of the entries of the folder at `parts`."""
        spell, last_name = self._spell, self._last_name
        likely = [entry for entry in entries if last_name(spell(entry.name))]
        return [entry for entry in likely if self.match((*parts, entry.name))]

    def match_or_below(self, parts: Sequence[str]) -> bool:
        return any(self.match(parts[:end]) for end in range(1, len(parts) + 1))


def _alternatives(pattern: str) -> list[str]:
    try:
        if len(pattern) <= _PATTERN_LIMIT:
            if "{" not in pattern:  # As in most of the deny list, which every server reads.
                return [pattern] if pattern else []
            return bracex.expand(pattern, keep_escapes=True, limit=_ALTERNATIVES_LIMIT)
    except (bracex.ExpansionLimitException, RecursionError):
        pass
    raise ToolFailure(
        f"The pattern is over {_PATTERN_LIMIT:,} characters or {_ALTERNATIVES_LIMIT} alternatives.",
        hint="Use a shorter pattern, such as *.{md,txt}.",
    )


def _compile(patterns: list[str]) -> Callable[[str], object]:
    """Plain names, prefixes and suffixes skip the regex: this runs on every name of a search."""
    # Each pattern also matches itself, because names such as `[id].tsx` exist.
    whole = frozenset(patterns)
    prefixes, suffixes, others = [], [], []
    for pattern in patterns:
        if pattern.startswith("*") and _is_plain(pattern[1:]):
            suffixes.append(pattern[1:])
        elif pattern.endswith("*") and _is_plain(pattern[:-1]):
            prefixes.append(pattern[:-1])
        elif not _is_plain(pattern):
            others.append(fnmatch.translate(pattern))
    starts, ends = tuple(prefixes), tuple(suffixes)
    regex = re.compile("|".join(others)) if others else None
    return lambda name: (
        name in whole
        or name.endswith(ends)
        or name.startswith(starts)
        or (regex and regex.match(name))
    )


def _is_plain(text: str) -> bool:
    return not any(mark in text for mark in "*?[")


def _match(steps: list[_Step], parts: list[str]) -> bool:
    reached = {0}
    for step in steps:
        if step is None:
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and step(parts[at])}
        if not reached:
            return False
    return len(parts) in reached
