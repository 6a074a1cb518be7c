"""Walks folders in a fixed order, without following links, and as `.gitignore` files say."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter

import re2

from workbench_mcp import system
from workbench_mcp.calls import Call
from workbench_mcp.files.deny import Globs
from workbench_mcp.files.paths import DEPTH_LIMIT, explained, shown
from workbench_mcp.files.sandbox import Folder, Sandbox
from workbench_mcp.workers import TimedOut

_TOKEN = re.compile(
    r"(?:^|(?<=/))\*\*+(?:/|$)|\*+|\[[!^]?+\]?+(?>(?:\[:\w+:\]|\\.|[^\]])*)\]|\\.|.", re.DOTALL
)
_FOLDER_MARK = "\n"  # No name is shown with one.

_FILE_BYTES = 2**20

IGNORED = "ignored by git (include_ignored=true takes them in)"
DENIED = "on the deny list"
UNREADABLE = "unreadable (no permission, or changed meanwhile)"
IN_THE_CLOUD = "only in the cloud (read_file downloads one)"
NOT_FILES = "links or special files"
TOO_DEEP = f"nested over {DEPTH_LIMIT} deep"

_NAME = attrgetter("name")
_EXAMPLES = 3
_EXAMPLE_LIMIT = 120

Entry = os.DirEntry[str]


# One `.gitignore` file, as a set of regular expressions that is matched in one linear pass. A rule
# speaks of a path itself, never of what lies below it: the walk prunes folders. (pathspec matches
# below too, so that `!src/` would bring back a `*.log` that an outer file ignores.)


class IgnoreFile:
    def __init__(self, text: str) -> None:
        options = re2.Options()
        options.log_errors = False
        options.max_mem = 64 * 2**20
        self._set = re2.Set.FullMatchSet(options)
        self.ignoring: list[bool] = []
        for line in text.replace("\r\n", "\n").split("\n"):
            rule = line.rstrip(" ")
            rule += " " if rule.endswith("\\") and rule != line else ""
            if rule and not rule.startswith("#"):
                with suppress(re2.error):  # Git, too, passes over a rule that it cannot parse.
                    self._set.Add(_expression(rule.removeprefix("!")))
                    self.ignoring.append(not rule.startswith("!"))
        self._set.Compile()

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last rule that matches ignores the path; None if none matches."""
        matching = self._set.Match(path + _FOLDER_MARK if is_folder else path)
        return self.ignoring[max(matching)] if matching else None


@lru_cache(maxsize=256)
def parse_ignore_file(text: str) -> IgnoreFile | None:
    try:
        file = IgnoreFile(text)
    except re2.error:
        return None  # Too large to compile. Showing too much is the safer error.
    return file if file.ignoring else None


def _expression(rule: str) -> str:
    pattern = rule.removesuffix("/")
    start = "" if "/" in pattern else "(?:.*/)?"
    if pattern.endswith("/**"):
        pattern += "/*"
    middle = "".join(map(_translate, _TOKEN.findall(pattern.removeprefix("/"))))
    return start + middle + (r"\n" if rule.endswith("/") else r"\n?")


def _translate(token: str) -> str:
    if token.startswith("*"):
        return "(?:.*/)?" if token.endswith("/") else r"[^/\n]*"
    if token == "?":
        return r"[^/\n]"
    if token.startswith(("[!", "[^")):
        return rf"[^{token[2:-1]}/\n]"
    return token if token.startswith("[") or token == "\\" else str(re2.escape(token[-1]))


# The `.gitignore` rules that are in force in one folder.


@dataclass(frozen=True)
class IgnoreRules:
    layers: tuple[tuple[str, IgnoreFile], ...] = ()
    """Outermost first, each with the way from its own folder to this one."""

    def ignores(self, name: str, *, is_folder: bool) -> bool:
        if name == ".git":
            return True
        for way, file in reversed(self.layers):
            verdict = file.verdict(way + shown(name), is_folder)
            if verdict is not None:
                return verdict
        return False

    def below(self, name: str) -> "IgnoreRules":
        if not self.layers:
            return self
        return IgnoreRules(tuple((f"{way}{shown(name)}/", file) for way, file in self.layers))

    def with_own(self, folder: Folder, names: Container[str]) -> "IgnoreRules":
        """Adds the folder's own rules. A repository owes nothing to the folders above it."""
        rules = self
        if ".git" in names:
            rules = IgnoreRules()
            with suppress(OSError), folder.child(".git") as git, git.child("info") as info:
                rules = rules._with_file(info, "exclude")
        return rules._with_file(folder, ".gitignore") if ".gitignore" in names else rules

    def _with_file(self, folder: Folder, name: str) -> "IgnoreRules":
        if is_placeholder(folder, name):
            return self
        try:
            with folder.open_file(name) as file:
                parsed = parse_ignore_file(file.read(_FILE_BYTES).decode("utf-8-sig", "replace"))
        except OSError:
            return self  # As git does with a link or an unreadable file.
        return IgnoreRules((*self.layers, ("", parsed))) if parsed else self


def inherited_rules(root: str, way: list[str]) -> IgnoreRules:
    """What the folders above pass on to the one that `way` leads to.

    Whoever names an ignored folder wants what is in it, so the rules above it end there.
    """
    rules = IgnoreRules()
    folder = Folder.open(root)
    for name in way:
        with folder:
            present = [own for own in (".git", ".gitignore") if folder.status(own)]
            rules = rules.with_own(folder, present)
            rules = IgnoreRules() if rules.ignores(name, is_folder=True) else rules.below(name)
            folder = folder.child(name)
    folder.close()
    return rules


# Walks folders in a fixed order, without following links, and keeps count of what it skips.


def is_placeholder(folder: Folder, name: str) -> bool:
    if not system.HAS_PLACEHOLDERS:
        return False
    try:
        status = folder.status(name)
    except OSError:
        return False  # Opening it fails too, which says more.
    return bool(status and system.is_placeholder(status))


class SkipCounts:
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
        self.skipped = SkipCounts()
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

    def regular_files(self, visit: Visit, globs: Globs | None) -> list[str]:
        """The names to search, in order. `admits` would take too long on each of them."""
        folder, entries = visit.folder, visit.entries
        entries = globs.select(visit.parts, entries) if globs else entries
        names = sorted([entry.name for entry in entries if entry.is_file(follow_symlinks=False)])
        if globs or len(names) + len(visit.folders) < len(entries):
            usual = set(names)
            for entry in sorted((each for each in entries if each.name not in usual), key=_NAME):
                if not entry.is_dir(follow_symlinks=False) and self.admits(visit, entry.name):
                    self.skipped.add(NOT_FILES, folder.path_of(entry.name))
        if visit.rules.layers and not self._include_ignored:
            names = [name for name in names if self.admits(visit, name)]
        elif doubtful := self.sandbox.deny.hidden_entries(folder.path, names) | (
            {".git"}.intersection(names)
        ):
            names = [name for name in names if name not in doubtful or self.admits(visit, name)]
        if not system.HAS_PLACEHOLDERS:
            return names
        away = [name for name in names if is_placeholder(folder, name)]
        for name in away:
            self.skipped.add(IN_THE_CLOUD, folder.path_of(name))
        return sorted(set(names).difference(away))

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
