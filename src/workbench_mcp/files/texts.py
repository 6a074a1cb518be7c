"""Documents and images within the roots. They are parsed in workers, which open them anew.

Parsers of complex formats can crash, hang or swell on a damaged file.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from workbench_mcp.calls import Call
from workbench_mcp.documents import extraction
from workbench_mcp.documents.cache import TextCache, clear_paths
from workbench_mcp.documents.extraction import Document, Refusal, parsing
from workbench_mcp.documents.kinds import Unreadable
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import shown, version_of
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.text import counted
from workbench_mcp.workers import Crashed, OutOfMemory, TimedOut, WorkerPool

if TYPE_CHECKING:
    from workbench_mcp.documents.images import Fitted

T = TypeVar("T")

WORKER_MEGABYTES = 1024


@dataclass(frozen=True)
class Source:
    """What a worker needs to get at documents. Its methods are the workers' jobs."""

    sandbox: Sandbox
    state_folder: Path

    def parse(self, path: str) -> Document | Refusal:
        with self.sandbox.open_file(path) as (real, file):
            version = version_of(os.fstat(file.fileno()))
            try:
                found: Document | Refusal = extraction.extract(file, os.path.basename(real))
            except Unreadable as error:
                found = Refusal.of(error)
        with TextCache(self.state_folder) as cache:
            cache.put(real, version, found)
        if not os.path.lexists(real):  # A delete meanwhile found nothing to clear.
            clear_paths(self.state_folder, [real])
        return found

    def image(self, path: str) -> "Fitted":
        from workbench_mcp.documents import images

        with self.sandbox.open_file(path) as (_, file), parsing():
            return images.fit(file)

    def page(self, path: str, number: int) -> "Fitted":
        from workbench_mcp.documents import images, pdf

        with self.sandbox.open_file(path) as (_, file), parsing():
            image, pages = pdf.render(file, number)
        if not image:
            raise ToolFailure(
                f"page {number} is past the end. The PDF has {counted(pages, 'page')}.",
                hint="Pages count from 1, as in the headings of its text.",
            )
        return images.encoded(image)[0]._replace(note=f"page {number} of {pages}")


class Parsers:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._workers = WorkerPool(2, WORKER_MEGABYTES)

    def run(self, call: Call, path: str, job: Callable[..., T], *arguments: Any) -> T:
        """Whatever stops the job becomes a failure about `path`."""
        try:
            result: T | Refusal = self._workers.run(
                call, self._seconds, _or_refusal, job, *arguments
            )
        except (TimedOut, OutOfMemory, Crashed) as stop:
            raise _failure(path, refusal_after(stop, self._seconds)) from None
        if isinstance(result, Refusal):
            raise _failure(path, result)
        return result


class Documents:
    """The server's side of a `Source`."""

    def __init__(self, source: Source, seconds: float) -> None:
        self.source = source
        self._parsers = Parsers(seconds)

    @classmethod
    def of(cls, call: Call) -> "Documents":
        workspace, settings = call.workspace, call.workspace.settings
        source = Source(workspace.sandbox, settings.folders.state)
        return workspace.shared(cls, source, settings.files.timeout_seconds)

    def text(self, call: Call, real: str, version: str) -> Document:
        """Of a file that the caller has open. One that failed before is tried again."""
        with TextCache(self.source.state_folder) as cache:
            found = cache.get(real, version)
        if not isinstance(found, Document):
            found = self._parsers.run(call, real, self.source.parse, real)
        if isinstance(found, Refusal):
            raise _failure(real, found)
        return found

    def image(self, call: Call, real: str) -> "Fitted":
        return self._parsers.run(call, real, self.source.image, real)

    def page(self, call: Call, real: str, number: int) -> "Fitted":
        return self._parsers.run(call, real, self.source.page, real, number)


def refusal_after(stop: Exception, seconds: float) -> Refusal:
    hint = "It may be damaged. Ask the user for a smaller part or a text export."
    if isinstance(stop, TimedOut):
        return Refusal("too slow (read_file tries longer)", f"it took over {seconds:g} s", hint)
    if isinstance(stop, OutOfMemory):
        return Refusal("too large to read", f"it needed over {WORKER_MEGABYTES} MB of memory", hint)
    return Refusal(Unreadable.reason, "it crashed the parser", hint)


def _or_refusal(job: Callable[..., T], *arguments: Any) -> T | Refusal:
    try:
        return job(*arguments)
    except Unreadable as error:
        return Refusal.of(error)


def _failure(path: str, refusal: Refusal) -> ToolFailure:
    return ToolFailure(f"Cannot read {shown(path)}: {refusal.cause}.", refusal.hint)
