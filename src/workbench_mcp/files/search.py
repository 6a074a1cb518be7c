"""`search_files`: names are matched during the walk, and content by workers beside it."""

import os
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from workbench_mcp.calls import PAGE_LIMIT
from workbench_mcp.decoding import named_encoding
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files import scan
from workbench_mcp.files.deny import Globs
from workbench_mcp.files.listing import collect, link_note, title
from workbench_mcp.files.origins import note_read
from workbench_mcp.files.paths import version_of
from workbench_mcp.files.query import LINE_LIMIT, ContentQuery, Hit, compile_query, excerpt
from workbench_mcp.files.scan import Batch
from workbench_mcp.files.search_jobs import CORES, SearchJobs
from workbench_mcp.files.texts import WORKER_MEGABYTES, Documents
from workbench_mcp.files.walk import IN_THE_CLOUD, Visit, Walker, is_placeholder
from workbench_mcp.text import byte_size
from workbench_mcp.workers import TimedOut, WorkerPool

CONTENT_OFFSET_LIMIT = 50_000

_FIRST_BATCH, _LARGEST_BATCH = 32, 1024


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
    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._workers = WorkerPool(CORES, WORKER_MEGABYTES)

    def by_name(self, walker: Walker, search: Search) -> str:
        bases, globs = _bases(walker, search), search.globs
        assert globs

        def paths() -> Generator[str, None, None]:
            sandbox = walker.sandbox
            for visit in _visits(walker, bases):
                if not globs.likely(visit.names):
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
        limit = _LARGEST_BATCH if query.only_counts else search.offset + search.max_results + 1
        jobs = SearchJobs(self._workers, self._documents.source, walker, query, limit)
        hits = jobs.hits(_batches(walker, bases, search.globs))
        if query.only_counts:
            return _counts(walker, search, jobs, hits, bases)
        # Context is fetched for this page only, so room is kept for it at its longest.
        around = 2 * context * (LINE_LIMIT + 16)
        results = collect(
            hits,
            search.offset,
            search.max_results,
            lambda hit: byte_size("".join([hit.path, hit.text, *hit.further])) + 16 + around,
        )
        while True:
            lines = [
                line
                for path, in_file in groupby(results.items, key=lambda hit: hit.path)
                for line in self._file_lines(walker, path, list(in_file), query, context)
            ]
            if byte_size("\n".join(lines)) <= PAGE_LIMIT or len(results.items) <= 1:
                break
            # Context that is not ASCII can take more than the room kept for it.
            results.items, results.more = results.items[: len(results.items) // 2], True
        lines += jobs.notes()
        return results.report(walker, _heading(walker, bases, "Lines"), lines, _no_line(query))

    def _file_lines(
        self, walker: Walker, path: str, hits: list[Hit], query: ContentQuery, context: int
    ) -> Iterator[str]:
        """As grep prints them: `12:` marks a hit, and `13-` its context."""
        around = {at: text for hit in hits for at, text in enumerate(hit.further, hit.line + 1)}
        if context:
            around |= self._context(walker, hits, query, context)
        lines = {number: f"  {number}- {text}" for number, text in around.items()}
        lines |= {hit.line: f"  {hit.line}: {hit.text}" for hit in hits}
        places = {hit.line: hit.place for hit in hits}
        note_read(walker.call, path)
        yield walker.sandbox.short(path)
        place = None
        for number in sorted(lines):
            if places.get(number) and places[number] != place:
                yield f"  [{(place := places[number])}]"
            yield lines[number]

    def _context(
        self, walker: Walker, hits: list[Hit], query: ContentQuery, context: int
    ) -> dict[int, str]:
        near = {
            hit.line + step
            for hit in hits
            for step in range(-context, len(hit.further) + context + 1)
        }
        with walker.sandbox.open_file(hits[0].path) as (real, file):
            if hits[0].place is None:
                return scan.lines_at(file, near, query, walker.call.check)
            version = version_of(os.fstat(file.fileno()))
        lines = self._documents.text(walker.call, real, version).text.split(b"\n")
        return {number: excerpt(lines[number - 1]) for number in near if 0 < number < len(lines)}


def _counts(
    walker: Walker, search: Search, jobs: SearchJobs, hits: Iterator[Hit], bases: list[str]
) -> str:
    """The total covers all files, though only a page of them is named."""
    counts: list[Hit] = []
    is_late = False
    try:
        for hit in hits:
            counts.append(hit)
    except TimedOut:
        is_late = True
    lines = (f"{walker.sandbox.short(hit.path)}: {hit.line}" for hit in counts)
    results = collect(lines, search.offset, search.max_results, byte_size)
    results.timed_out = is_late
    total = f"{'at least ' if is_late else ''}{sum(hit.line for hit in counts)}"
    heading = f"{_heading(walker, bases, 'Lines')}: {total}"
    return results.report(walker, heading, [*results.items, *jobs.notes()], _no_line(jobs.query))


def _no_line(query: ContentQuery) -> str:
    if query.is_regex:
        return "No line matches. A match cannot span lines."
    return "No line matches. The query was taken literally; regex=true makes it a pattern."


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
        with walker.sandbox.locate(bases[0]) as place:
            is_away = is_placeholder(place.folder, name)
        if is_away:
            walker.skipped.add(IN_THE_CLOUD, bases[0])
        elif not globs or globs.match([name]):
            yield [(folder, [name])]
        return
    batch: Batch = []
    room = size = _FIRST_BATCH
    for visit in _visits(walker, bases):
        names = walker.regular_files(visit, globs)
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
