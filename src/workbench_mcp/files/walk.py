"""Walks folders in a fixed order, without following links, and keeps count of what it skips."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from workbench_mcp.calls import Call
from workbench_mcp.files.failures import explained
from workbench_mcp.files.folder import Folder
from workbench_mcp.files.ignore import IgnoreRules, inherited_rules
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.workers.pool import TimedOut

DEPTH_LIMIT = 100

IGNORED = "ignored by git (include_ignored=true takes them in)"
DENIED = "on the deny list"
UNREADABLE = "unreadable (no permission, or changed meanwhile)"
TOO_DEEP = f"nested over {DEPTH_LIMIT} deep"

_NAME = attrgetter("name")
_EXAMPLES = 3
_EXAMPLE_LIMIT = 120

Entry = os.DirEntry[str]


class Skipped:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, reason: str, path: str | None = None) -> None:
        self._counts[reason] += 1
        if path and len(self._examples[reason]) < _EXAMPLES:
            self._examples[reason].append(path)

    def lines(self, short: Callable[[str], str]) -> list[str]:
        lines = []
        for reason, count in sorted(self._counts.items()):
            examples = [short(path)[-_EXAMPLE_LIMIT:] for path in self._examples[reason]]
            examples += ["…"] if 0 < len(examples) < count else []
            lines.append(f"Skipped {count} {reason}{': ' if examples else ''}{', '.join(examples)}")
        return lines


@dataclass
class Visit:
    """One folder, open for as long as the walk is in it or below it."""

    folder: Folder
    parts: tuple[str, ...]
    """The way here from where the walk began."""
    rules: IgnoreRules
    entries: list[Entry]
    names: list[str]
    folders: list[Entry]
    """Those that the walk admits, in order."""

    @property
    def others(self) -> list[Entry]:
        """In order, but not yet admitted: that is slower than most tests of a name."""
        found = [entry for entry in self.entries if not entry.is_dir(follow_symlinks=False)]
        return sorted(found, key=_NAME)


class Walker:
    """Serves one call. Raises TimedOut when the deadline passes."""

    def __init__(self, sandbox: Sandbox, call: Call, seconds: float, include_ignored: bool) -> None:
        self.sandbox = sandbox
        self.call = call
        self.seconds = seconds
        self.deadline = time.monotonic() + seconds
        self.skipped = Skipped()
        self._include_ignored = include_ignored
        self._seen = 0

    def begin(self, folder: Folder) -> Visit:
        with explained(folder.path):
            return self._scan(folder, (), inherited_rules(*self.sandbox.way_to(folder.path)))

    def enter(self, visit: Visit, name: str) -> Iterator[Visit]:
        """Yields the subfolder once, or not at all if it cannot be read."""
        if len(visit.parts) >= DEPTH_LIMIT:
            self.skipped.add(TOO_DEEP, visit.folder.path_of(name))
            return
        folder = None
        try:
            try:
                folder = visit.folder.child(name)
                inner = self._scan(folder, (*visit.parts, name), visit.rules.below(name))
            except OSError:
                self.skipped.add(UNREADABLE, visit.folder.path_of(name))
            else:
                yield inner
        finally:
            if folder:
                folder.close()

    def descend(self, visit: Visit) -> Iterator[Visit]:
        """This folder, then each one below it, depth first. Prune through `Visit.folders`."""
        yield visit
        for entry in visit.folders:
            for inner in self.enter(visit, entry.name):
                yield from self.descend(inner)

    def admits(self, visit: Visit, name: str, *, is_folder: bool = False) -> bool:
        if self.sandbox.deny.hides_entry(visit.folder.path, name):
            self.skipped.add(DENIED)
            return False
        if not self._include_ignored and visit.rules.ignores(name, is_folder=is_folder):
            self.skipped.add(IGNORED, visit.folder.path_of(name))
            return False
        return True

    def report_progress(self) -> None:
        self.call.progress(self._seen, "names seen")

    def notes(self) -> list[str]:
        return self.skipped.lines(self.sandbox.short)

    def _scan(self, folder: Folder, parts: tuple[str, ...], rules: IgnoreRules) -> Visit:
        if time.monotonic() > self.deadline:
            raise TimedOut
        entries = folder.entries()
        names = list(map(_NAME, entries))
        self._seen += len(entries)
        self.report_progress()
        if not self._include_ignored:
            rules = rules.with_own(folder, names)
        visit = Visit(folder, parts, rules, entries, names, [])
        if folders := [entry for entry in entries if entry.is_dir(follow_symlinks=False)]:
            folders.sort(key=_NAME)
            visit.folders = [
                each for each in folders if self.admits(visit, each.name, is_folder=True)
            ]
        return visit
