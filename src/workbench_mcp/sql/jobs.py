"""Runs an engine's work in killable workers, and words the ways in which that can end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import SqlSettings
from workbench_mcp.sql import failures
from workbench_mcp.workers.pool import Crashed, OutOfMemory, TimedOut, WorkerPool

T = TypeVar("T")

WORKERS = 4
GRACE_SECONDS = 0.5
"""An engine gets this long to stop by itself, which keeps its worker and what that has loaded."""


class Jobs:
    def __init__(self, limits: SqlSettings) -> None:
        self.seconds = limits.timeout_seconds
        self.megabytes = limits.memory_megabytes
        self.pool = WorkerPool(WORKERS, self.megabytes)

    def run(
        self, call: Call, function: Callable[..., T], *arguments: Any, at_least: float = 0
    ) -> T:
        """`at_least` lengthens the deadline, for work that is not the caller's query."""
        seconds = max(self.seconds + GRACE_SECONDS, at_least)
        with self.explained():
            return self.pool.run(call, seconds, function, *arguments)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except TimedOut:
            raise failures.too_slow(self.seconds) from None
        except OutOfMemory:
            raise failures.too_large(self.megabytes) from None
        except Crashed:
            raise ToolFailure(
                "The database engine crashed. Nothing changed.",
                hint="Try again. If it crashes again, write the query another way; "
                "the file may also be damaged.",
            ) from None
