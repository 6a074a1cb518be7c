"""`search_files`: names are matched during the walk, and content by workers beside it."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import groupby

from workbench_mcp.calls import PAGE_LIMIT, Call
from workbench_mcp.decoding import named_encoding
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files import scan
from workbench_mcp.files.deny import Globs
from workbench_mcp.files.listing import collect, link_note, title
from workbench_mcp.files.scan import Batch, ContentQuery, Hit, Scanned, compile_query
from workbench_mcp.files.walk import UNREADABLE, Visit, Walker
from workbench_mcp.text import byte_size
from workbench_mcp.workers import Crashed, OutOfMemory, TimedOut, WorkerPool

CONTENT_OFFSET_LIMIT = 50_000

_BINARY = "binary (read_file opens PDF and DOCX)"
_COMPRESSED = 'compressed (name_pattern="*.gz" searches them)'
_NOT_FILES = "links or special files"
_WORKER_MEGABYTES = 512
_FIRST_BATCH, _LARGEST_BATCH = 32, 512
_GRACE_SECONDS = 0.5
"""For a worker to hand in what it has found by the deadline."""
_SECONDS_TO_SPARE_A_WORKER = 0.1
"""Waiting this long for an unwanted batch is cheaper than killing and replacing its worker."""


@dataclass(frozen=True)
class Search:
    base_path: str | None
    name_pattern: str | None
    case_sensitive: bool
    max_results: int
    offset: int

    @property
    def globs(self) -> Globs | None:
        if not self.name_pattern:
            return None
        return Globs([self.name_pattern], case_sensitive=self.case_sensitive)

    @property
    def names_gzip(self) -> bool:
        """Inflating is slow, so it has to be asked for."""
        return any(
            (name or "").lower().endswith(".gz") for name in (self.base_path, self.name_pattern)
        )


class Searcher:
    def __init__(self) -> None:
        self._cores = min(4, os.cpu_count() or 1)
        self._workers = WorkerPool(self._cores, _WORKER_MEGABYTES)

    def by_name(self, walker: Walker, search: Search) -> str:
        bases, globs = _bases(walker, search), search.globs
        assert globs

        def paths() -> Generator[str, None, None]:
            sandbox = walker.sandbox
            for visit in _visits(walker, bases):
                if not globs.could_match_any(visit.names):
                    continue
                for entry in globs.select(visit.parts, visit.others):
                    if walker.admits(visit, entry.name):
                        path = sandbox.short(visit.folder.path_of(entry.name))
                        yield path + link_note(sandbox, visit, entry)
                for entry in globs.select(visit.parts, visit.folders):
                    yield sandbox.short(visit.folder.path_of(entry.name)) + "/"

        results = collect(paths(), search.offset, search.max_results, byte_size)
        if_none = (
            "No name matches. A pattern must match a whole name, or the end of a path below the "
            "searched folder. *word* finds part of a name."
        )
        return results.report(walker, _heading(walker, bases, "Names"), results.items, if_none)

    def by_content(self, walker: Walker, search: Search, query: ContentQuery, context: int) -> str:
        compile_query(query)
        if query.encoding:
            named_encoding(query.encoding)
        if search.offset > CONTENT_OFFSET_LIMIT:
            raise ToolFailure(
                f"A content search pages up to offset={CONTENT_OFFSET_LIMIT}.",
                hint="Narrow it with base_path, name_pattern or a more exact content_query.",
            )
        bases, query = _bases(walker, search), replace(query, opens_gzip=search.names_gzip)
        if query.only_counts:
            return self._counts(walker, search, query, bases)
        limit = search.offset + search.max_results + 1
        hits = self._hits(walker, query, _batches(walker, bases, search.globs), limit)
        # Context is fetched for this page only, so room is kept for it at its longest.
        around = 2 * context * (scan.LINE_LIMIT + 16)
        results = collect(
            hits,
            search.offset,
            search.max_results,
            lambda hit: byte_size(hit.path + hit.text) + 16 + around,
        )
        while True:
            lines = [
                line
                for path, in_file in groupby(results.items, key=lambda hit: hit.path)
                for line in _file_lines(walker, path, list(in_file), query, context)
            ]
            if byte_size("\n".join(lines)) <= PAGE_LIMIT or len(results.items) <= 1:
                break
            # Context that is not ASCII can take more than the room kept for it.
            results.items, results.more = results.items[: len(results.items) // 2], True
        return results.report(walker, _heading(walker, bases, "Lines"), lines, _no_line(query))

    def _counts(self, walker: Walker, search: Search, query: ContentQuery, bases: list[str]) -> str:
        """The total covers all files, though only a page of them is named."""
        batches = _batches(walker, bases, search.globs)
        counts: list[Hit] = []
        is_late = False
        try:
            for hit in self._hits(walker, query, batches, _LARGEST_BATCH):
                counts.append(hit)
        except TimedOut:
            is_late = True
        lines = (f"{walker.sandbox.short(hit.path)}: {hit.line}" for hit in counts)
        results = collect(lines, search.offset, search.max_results, byte_size)
        results.timed_out = is_late
        total = f"{'at least ' if is_late else ''}{sum(hit.line for hit in counts)}"
        heading = f"{_heading(walker, bases, 'Lines')}: {total}"
        return results.report(walker, heading, results.items, _no_line(query))

    def _hits(
        self, walker: Walker, query: ContentQuery, batches: Iterator[Batch], limit: int
    ) -> Generator[Hit, None, None]:
        """In the walk's order, however the workers finish, so that `offset` is dependable."""
        work = Call(walker.call.tool, walker.call.caller)
        running: deque[Future[Scanned]] = deque()

        def run(batch: Batch) -> Scanned:
            with self._workers.lease(work, walker.deadline) as worker:
                left = walker.deadline - time.monotonic()
                job = (walker.sandbox, query, batch, limit, left)
                return worker.run(work, walker.deadline + _GRACE_SECONDS, scan.scan_batch, *job)

        with ThreadPoolExecutor(self._cores) as threads:
            try:
                for batch in batches:
                    running.append(threads.submit(run, batch))
                    while running and (running[0].done() or len(running) > 4 * self._cores):
                        yield from _take_first(walker, running, query)
                while running:
                    yield from _take_first(walker, running, query)
            finally:
                started = [future for future in running if not future.cancel()]
                wait(started, _SECONDS_TO_SPARE_A_WORKER)
                work.cancelled.set()


def _no_line(query: ContentQuery) -> str:
    if query.is_regex:
        return "No line matches. A match cannot span lines."
    return "No line matches. The query was taken literally; regex=true makes it a pattern."


def _take_first(
    walker: Walker, running: deque[Future[Scanned]], query: ContentQuery
) -> Iterator[Hit]:
    while not wait([running[0]], 0.05).done:
        walker.report_progress()
    try:
        scanned = running.popleft().result()
    except (OutOfMemory, Crashed):
        raise ToolFailure(
            "The search stopped, because its worker process died or ran out of memory.",
            hint="Try a simpler content_query or a smaller base_path.",
        ) from None
    for path in scanned.binary:
        is_shut = path.lower().endswith(".gz") and not query.opens_gzip
        walker.skipped.add(_COMPRESSED if is_shut else _BINARY, path)
    for path in scanned.unreadable:
        walker.skipped.add(UNREADABLE, path)
    for path, encoding in scanned.assumed.items():
        walker.skipped.add(f"in any reading but {encoding} (assumed; `encoding` overrides)", path)
    yield from scanned.hits
    if scanned.timed_out:
        raise TimedOut


def _bases(walker: Walker, search: Search) -> list[str]:
    if search.base_path:
        with walker.sandbox.locate(search.base_path) as place:
            walker.sandbox.require(place)
            return [place.path]
    return walker.sandbox.outermost_roots()


def _heading(walker: Walker, bases: list[str], what: str) -> str:
    return f"{what} found in {', '.join(title(walker.sandbox, base) for base in bases)}"


def _visits(walker: Walker, bases: list[str]) -> Iterator[Visit]:
    for base in bases:
        with walker.sandbox.open_folder(base) as folder:
            yield from walker.descend(walker.begin(folder))


def _batches(walker: Walker, bases: list[str], globs: Globs | None) -> Iterator[Batch]:
    """Small at first, so that a search with early hits answers early."""
    if os.path.isfile(bases[0]):
        folder, name = os.path.split(bases[0])
        if not globs or globs.match([name]):
            yield [(folder, [name])]
        return
    batch: Batch = []
    room = size = _FIRST_BATCH
    for visit in _visits(walker, bases):
        names = []
        for entry in globs.select(visit.parts, visit.others) if globs else visit.others:
            if not walker.admits(visit, entry.name):
                continue
            if entry.is_file(follow_symlinks=False):
                names.append(entry.name)
            else:
                walker.skipped.add(_NOT_FILES, visit.folder.path_of(entry.name))
        start = 0
        while taken := names[start : start + room]:
            batch.append((visit.folder.path, taken))
            start, room = start + len(taken), room - len(taken)
            if not room:
                yield batch
                batch = []
                room = size = min(2 * size, _LARGEST_BATCH)
    if batch:
        yield batch


def _file_lines(
    walker: Walker, path: str, hits: list[Hit], query: ContentQuery, context: int
) -> Iterator[str]:
    """As grep prints them: `12:` marks a hit, and `13-` its context."""
    lines = {}
    if context:
        near = {hit.line + step for hit in hits for step in range(-context, context + 1)}
        with walker.sandbox.open_file(path) as (_, file):
            found = scan.lines_at(file, near, query, walker.call.check)
        lines = {number: f"  {number}- {text}" for number, text in found.items()}
    lines |= {hit.line: f"  {hit.line}: {hit.text}" for hit in hits}
    yield walker.sandbox.short(path)
    yield from (lines[number] for number in sorted(lines))
