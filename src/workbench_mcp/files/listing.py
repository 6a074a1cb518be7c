"""Lists of files: their pages, `list_directory`, and the `file://` resources."""

import json
import os
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Generic, TypeVar

from workbench_mcp import system
from workbench_mcp.calls import PAGE_LIMIT, REPLY_LIMIT
from workbench_mcp.decoding import detect
from workbench_mcp.documents.kinds import is_document
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import folded, shown
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.files.walk import Entry, Visit, Walker, is_placeholder
from workbench_mcp.text import byte_size, fill_page, fitting_end, fitting_start
from workbench_mcp.workers import TimedOut

T = TypeVar("T")

PAGE_ENTRIES = 500

PAGE_FILES = 200

_SNIFFED_BYTES = 2_048

_Position = tuple[int, tuple[str, ...], str]
"""Root, folder and name. The walk meets files in the order that these sort in."""


# Fills one reply with results, and says truthfully what was left out and how to go on.


@dataclass
class Results(Generic[T]):
    offset: int
    items: list[T] = field(default_factory=list)
    more: bool = False
    timed_out: bool = False

    def report(
        self,
        walker: Walker,
        title: str,
        lines: Iterable[str],
        if_none: str,
        summary: Sequence[str] = (),
    ) -> str:
        notes = [*summary, *walker.notes()]
        if self.timed_out:
            notes.append(
                f"Incomplete: stopped at the deadline of {walker.seconds:g} s. "
                "Continue in smaller folders, or with a narrower pattern."
            )
        if self.more:
            notes.append(
                f"Cut: there are more. Continue with offset={self.offset + len(self.items)}."
            )
        elif not self.items and not self.timed_out:
            notes.insert(0, f"Nothing is left at offset={self.offset}." if self.offset else if_none)
        body = list(lines)
        room = REPLY_LIMIT - min(PAGE_LIMIT, byte_size("\n".join(body)))
        title, *notes = _fitted([title, *(f"[{note}]" for note in notes)], room)
        return "\n".join([title, *body, *notes])


def _fitted(lines: list[str], room: int) -> list[str]:
    """Long paths give way, or the cap on a reply would cut off the note on how to go on."""
    if sum(byte_size(line) + 1 for line in lines) <= room:
        return lines
    share = room // len(lines) - 1
    half = (share - byte_size("…")) // 2
    return [
        f"{fitting_start(line, half)}…{fitting_end(line, half)}"
        if byte_size(line) > share
        else line
        for line in lines
    ]


def collect(
    found: Generator[T, None, None], offset: int, limit: int, size: Callable[[T], int]
) -> Results[T]:
    """Takes results until there are `limit`, or their `size` in bytes fills a page."""
    results = Results[T](offset)

    def until_deadline() -> Generator[T, None, None]:
        try:
            yield from islice(found, offset, None)
        except TimedOut:
            results.timed_out = True

    with closing(found):
        results.items, results.more = fill_page(until_deadline(), PAGE_LIMIT, limit, size)
    return results


# `list_directory`.


def list_roots(sandbox: Sandbox) -> str:
    labels = (shown(root.label) for root in sandbox.roots)
    return "\n".join(["Roots (a relative path starts at the first):", *labels])


def list_tree(walker: Walker, path: str, depth: int, offset: int) -> str:
    def lines(visit: Visit) -> Generator[str, None, None]:
        indent = "  " * len(visit.parts)
        for entry in visit.folders:
            yield f"{indent}{shown(entry.name)}/"
            if len(visit.parts) + 1 < depth:
                for inner in walker.enter(visit, entry.name):
                    yield from lines(inner)
        for entry in visit.others:
            if walker.admits(visit, entry.name):
                yield f"{indent}{shown(entry.name)}{link_note(walker.sandbox, visit, entry)}"

    def from_top() -> Generator[str, None, None]:
        yield from lines(walker.begin(folder))

    with walker.sandbox.open_folder(path) as folder:
        results = collect(from_top(), offset, PAGE_ENTRIES, byte_size)
    return results.report(walker, title(walker.sandbox, folder.path), results.items, "Empty.")


def title(sandbox: Sandbox, path: str) -> str:
    return shown(path) + (" (sample data)" if sandbox.root_of(path).is_sample else "")


def link_note(sandbox: Sandbox, visit: Visit, entry: Entry) -> str:
    return target_note(sandbox, visit.folder.path_of(entry.name)) if entry.is_symlink() else ""


def target_note(sandbox: Sandbox, link: str) -> str:
    target = system.real_path(link)
    if not sandbox.holds(target) or sandbox.deny.hides(target):
        return " (link, not followed)"
    return f" -> {sandbox.short(target)}"


# The text files in the roots, as a paged list, and completion of their paths.


def text_files(
    walker: Walker, encodings: Sequence[str], cursor: str | None
) -> tuple[list[str], str | None]:
    """One page of paths, and the cursor for the next if there may be more."""
    last = _decode(cursor) if cursor else (0, (), "")
    paths: list[str] = []
    with suppress(TimedOut):
        for position, visit in _files_after(walker, last):
            if len(paths) == PAGE_FILES:
                break
            last = position
            if is_placeholder(visit.folder, position[2]):
                continue
            with suppress(OSError), visit.folder.open_file(position[2]) as file:
                head = file.read(_SNIFFED_BYTES)
                if is_document(position[2], head) or detect(head, encodings).encoding:
                    paths.append(visit.folder.path_of(position[2]))
        else:
            return paths, None
    return paths, urlsafe_b64encode(json.dumps(last).encode()).decode()


def path_completions(walker: Walker, typed: str) -> list[str]:
    above, slash, start = typed.rpartition("/")
    roots = [root.path + "/" for root in walker.sandbox.roots if root.path.startswith(typed)]
    if roots:
        return roots
    with walker.sandbox.open_folder(above + slash) as folder:
        visit = walker.begin(folder)
        names = [entry.name + "/" for entry in visit.folders]
        names += (entry.name for entry in visit.others if walker.admits(visit, entry.name))
    return [above + slash + name for name in names if folded(name).startswith(folded(start))]


def _files_after(walker: Walker, last: _Position) -> Iterator[tuple[_Position, Visit]]:
    for index, root in enumerate(walker.sandbox.outermost_roots()):
        if index < last[0] or not os.access(root, os.R_OK):
            continue
        done = last[1] if index == last[0] else ()
        with walker.sandbox.open_folder(root) as folder:
            for visit in walker.descend(walker.begin(folder)):
                reached = done[: len(visit.parts) + 1]
                visit.folders = [
                    entry for entry in visit.folders if (*visit.parts, entry.name) >= reached
                ]
                for entry in visit.others:
                    position = (index, visit.parts, entry.name)
                    is_new_file = position > last and entry.is_file(follow_symlinks=False)
                    if is_new_file and walker.admits(visit, entry.name):
                        yield position, visit


def _decode(cursor: str) -> _Position:
    try:
        index, parts, name = json.loads(urlsafe_b64decode(cursor))
        return int(index), tuple(map(str, parts)), str(name)
    except (ValueError, TypeError):
        raise ToolFailure("That is not a cursor of this list.", "List again without one.") from None
