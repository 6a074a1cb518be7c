"""Bounds what one caller can have running on a shared server."""

from dataclasses import dataclass, field

import anyio
from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult
from mcp_types import INTERNAL_ERROR

from workbench_mcp.auth.callers import current_caller
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server import replies
from workbench_mcp.server.requests import Request
from workbench_mcp.server.threads import using_threads

_WORK = {"tools/call", "resources/read", "resources/list", "prompts/get", "completion/complete"}
_THREADS_A_CALLER = 32


@dataclass
class _Load:
    calls: int = 0
    threads: anyio.CapacityLimiter = field(
        default_factory=lambda: anyio.CapacityLimiter(_THREADS_A_CALLER)
    )


class Admission:
    """Counts calls, not HTTP requests: on `/sse` a request is over before its call begins."""

    def __init__(self, max_calls: int) -> None:
        self._max_calls = max_calls
        self._loads: dict[str, _Load] = {}

    def is_busy(self) -> bool:
        return bool(self._loads)

    async def __call__(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        if ctx.method not in _WORK:
            return await call_next(ctx)
        caller = current_caller().id
        load = self._loads[caller] = self._loads.get(caller) or _Load()
        if load.calls >= self._max_calls:
            refusal = ToolFailure(
                f"Too many calls at once: a caller may have {self._max_calls}. This did not run.",
                hint="Try again when one has finished.",
            )
            if ctx.method == "tools/call":
                return replies.failure(refusal)
            raise MCPError(INTERNAL_ERROR, replies.failure_text(refusal))
        load.calls += 1
        try:
            with using_threads(load.threads):
                return await call_next(ctx)
        finally:
            load.calls -= 1
            if not load.calls:
                del self._loads[caller]
