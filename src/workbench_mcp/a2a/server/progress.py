"""What a caller is told while its task works. Never an argument or a result."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from workbench_mcp.agent import events
from workbench_mcp.agent.failures import quote
from workbench_mcp.errors import ToolFailure

_SECONDS_BETWEEN_DETAILS = 1


@asynccontextmanager
async def reporting(
    report: Callable[[str], Awaitable[object]], warn: Callable[[str], None]
) -> AsyncIterator[events.Watcher]:
    lines: asyncio.Queue[str] = asyncio.Queue()
    next_detail = 0.0

    def watch(event: events.Event) -> None:
        nonlocal next_detail
        match event:
            case events.CallStarted(request):
                next_detail = time.monotonic() + _SECONDS_BETWEEN_DETAILS
                lines.put_nowait(f"Calling {request.name}")
            case events.CallFinished(request, result) if result.is_error:
                lines.put_nowait(f"{request.name} failed")
            case events.CallProgress(text) if time.monotonic() > next_detail:
                next_detail = time.monotonic() + _SECONDS_BETWEEN_DETAILS
                lines.put_nowait(text)
            case events.Note(text):
                warn(quote(text, ()))

    async def write() -> None:
        while True:
            line = await lines.get()
            with suppress(ToolFailure):
                await report(quote(line, ()))
            lines.task_done()

    writer = asyncio.create_task(write())
    try:
        yield watch
        await lines.join()
    finally:
        writer.cancel()
