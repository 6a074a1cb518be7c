"""Shares one content search among the workers, and gathers what they find in the walk's order."""

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any

from workbench_mcp.calls import Call
from workbench_mcp.documents.cache import TextCache
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.document_scan import parse_and_scan
from workbench_mcp.files.query import ContentQuery, Hit, Scanned, Unparsed
from workbench_mcp.files.scan import Batch, scan_batch
from workbench_mcp.files.texts import Source, refusal_after
from workbench_mcp.files.walk import UNREADABLE, Walker
from workbench_mcp.text import byte_size, counted, fill_page, shorten
from workbench_mcp.workers import Crashed, KeptWaiting, OutOfMemory, TimedOut, Worker, WorkerPool

CORES = min(4, os.cpu_count() or 1)

_BINARY = "binary"
_COMPRESSED = 'compressed (name_pattern="*.gz" searches them)'
_NOT_REACHED = "documents for lack of time (the same search again goes further)"
_GRACE_SECONDS = 0.5
"""For a worker to hand in what it has found by the deadline."""
_GRACE_SECONDS_TO_PARSE = 2
"""So that even the shortest search leaves some text in the cache for the next."""
_LEAST_SECONDS_TO_PARSE = 5
_SECONDS_TO_SHUN = 3600
"""How long searches pass over a document that stopped its worker."""
_SECONDS_TO_SPARE_A_WORKER = 0.1
"""Waiting this long for an unwanted job is cheaper than killing and replacing its worker."""
_SCANS_NAMED, _SCANS_BYTES = 20, 900


class SearchJobs:
    """Batches of files, and a job for each document in them whose text is not cached."""

    def __init__(
        self, workers: WorkerPool, source: Source, walker: Walker, query: ContentQuery, limit: int
    ) -> None:
        self.query = query
        self._workers, self._source, self._walker, self._limit = workers, source, walker, limit
        self._work = Call(walker.call.tool, walker.call.caller)
        self._scanning, self._parsing = ThreadPoolExecutor(CORES), ThreadPoolExecutor(CORES)
        self._documents: dict[Unparsed, Future[Scanned | None]] = {}
        self._is_late = self._has_begun = self._has_parsed = False
        self._scans: list[str] = []
        self._files_with_scans = 0

    def hits(self, batches: Iterator[Batch]) -> Generator[Hit, None, None]:
        """In the walk's order, however the workers finish, so that `offset` is dependable."""
        running: deque[Future[Scanned]] = deque()
        try:
            for batch in self._until_deadline(batches):
                running.append(self._scanning.submit(self._scan, batch))
                while running and (running[0].done() or len(running) > 4 * CORES):
                    yield from self._take_first(running)
            while running:
                yield from self._take_first(running)
            if self._is_late:
                raise TimedOut
        finally:
            for threads in (self._scanning, self._parsing):
                threads.shutdown(wait=False, cancel_futures=True)
            jobs: list[Future[Any]] = [*running, *self._documents.copy().values()]
            wait([job for job in jobs if job.running()], _SECONDS_TO_SPARE_A_WORKER)
            self._work.cancelled.set()
            for threads in (self._scanning, self._parsing):
                threads.shutdown()

    def notes(self) -> list[str]:
        if not self._scans:
            return []
        named, _ = fill_page(self._scans, _SCANS_BYTES, size=byte_size)
        return [
            f"[Not searched: scanned pages in {counted(self._files_with_scans, 'file')}, which "
            f"read_file shows with page=N: {', '.join(named)}"
            f"{', …' if len(named) < self._files_with_scans else ''}]"
        ]

    def _until_deadline(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        try:
            yield from batches
        except TimedOut:
            self._is_late = True

    @contextmanager
    def _worker(self, job: Callable[..., object]) -> Iterator[Worker]:
        """A search that has begun is cut short at its deadline, and keeps what it has found."""
        try:
            with self._workers.lease(self._work, self._walker.deadline, job.__module__) as worker:
                self._has_begun = True
                yield worker
        except KeptWaiting:
            if self._has_begun:
                raise TimedOut from None
            raise

    def _until(self, grace: float) -> float:
        """A worker that took all the time to start is not killed for it, but kept for the next."""
        return max(self._walker.deadline, time.monotonic()) + grace

    def _scan(self, batch: Batch) -> Scanned:
        deadline = self._walker.deadline
        with self._worker(scan_batch) as worker:
            job = (self._source, self.query, batch, self._limit, deadline - time.monotonic())
            scanned = worker.run(self._work, self._until(_GRACE_SECONDS), scan_batch, *job)
        with suppress(RuntimeError):  # The search is over, and takes no more jobs.
            for found in scanned.hits:
                if isinstance(found, Unparsed):
                    self._documents[found] = self._parsing.submit(self._parse, found)
        return scanned

    def _parse(self, document: Unparsed) -> Scanned | None:
        """None if time ran out. No document may take all of it, or none after it would be read."""
        deadline = self._walker.deadline
        seconds = max(self._walker.seconds / 2, _LEAST_SECONDS_TO_PARSE)
        if self._has_parsed and time.monotonic() > deadline:
            return None
        self._has_parsed = True  # The first is read even late, or no search would get further.
        own_deadline = float("inf")
        try:
            with self._worker(parse_and_scan) as worker:
                own_deadline = time.monotonic() + seconds
                until = min(own_deadline, self._until(_GRACE_SECONDS_TO_PARSE))
                job = (self._source, self.query, document.path, self._limit)
                return worker.run(self._work, until, parse_and_scan, *job)
        except (TimedOut, OutOfMemory, Crashed) as stop:
            if isinstance(stop, TimedOut) and time.monotonic() < own_deadline:
                return None
            refusal = refusal_after(stop, seconds)
        with TextCache(self._source.state_folder) as cache:
            cache.put(*document, refusal, _SECONDS_TO_SHUN)
        return Scanned(refused={document.path: refusal.reason})

    def _take_first(self, running: deque[Future[Scanned]]) -> Iterator[Hit]:
        while not wait([running[0]], 0.05).done:
            self._walker.report_progress()
        try:
            scanned = running.popleft().result()
        except (OutOfMemory, Crashed):
            raise ToolFailure(
                "The search stopped, because its worker process died or ran out of memory.",
                hint="Try a simpler content_query or a smaller base_path.",
            ) from None
        yield from self._taken(scanned)
        if scanned.timed_out:
            raise TimedOut

    def _taken(self, scanned: Scanned) -> Iterator[Hit]:
        self._note(scanned)
        for found in scanned.hits:
            if isinstance(found, Hit):
                yield found
                continue
            self._walker.report_progress()
            while not wait([self._documents[found]], 0.05).done:
                self._walker.report_progress()
            if parsed := self._documents.pop(found).result():
                yield from self._taken(parsed)
            else:
                self._is_late = True
                self._walker.skipped.add(_NOT_REACHED, found.path)

    def _note(self, scanned: Scanned) -> None:
        skipped = self._walker.skipped
        for path in scanned.binary:
            is_shut = path.lower().endswith(".gz") and not self.query.opens_gzip
            skipped.add(_COMPRESSED if is_shut else _BINARY, path)
        for path in scanned.unreadable:
            skipped.add(UNREADABLE, path)
        for path, reason in scanned.refused.items():
            skipped.add(reason, path)
        for path, encoding in scanned.assumed.items():
            skipped.add(f"in any reading but {encoding} (assumed; `encoding` overrides)", path)
        for path, pages in scanned.scans.items():
            self._files_with_scans += 1
            if len(self._scans) < _SCANS_NAMED:
                name = self._walker.sandbox.short(path)[-200:]
                self._scans.append(f"{name} ({shorten(_ranges(pages), 60)})")


def _ranges(pages: list[str]) -> str:
    numbers = [int(page.rpartition(" ")[2]) for page in pages]
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    spans = (f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else str(run[0][1]) for run in runs)
    return f"page{'s' * (len(numbers) > 1)} {', '.join(spans)}"
