"""Tells whoever waits for a task that it has moved on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from workbench_mcp.a2a.tasks import TaskLookup
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.errors import ToolFailure

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_OF_REST = 0.02  # Under load, one look then serves many notices.


async def repeat(
    work: Callable[[], Awaitable[None]], pause: Callable[[], Awaitable[None]], log: CallLog
) -> None:
    """Outlasts any failure, such as a database that restarts, and reports it once."""
    is_failing = False
    while True:
        try:
            await work()
            is_failing = False
        except Exception as error:
            if not is_failing and isinstance(error, ToolFailure):
                log.warn(str(error))
            elif not is_failing:
                log.crash(error)
            is_failing = True
        await pause()


class Notifier:
    """Wakes those who wait: at once for this process's news, and soon for another's.

    One query serves all the tasks that are watched, and with none it makes no query.
    """

    def __init__(self, lookup: TaskLookup) -> None:
        self._lookup = lookup
        self._loop = asyncio.get_running_loop()
        self._notified = asyncio.Event()
        self._waiting: dict[asyncio.Future[int | None], tuple[str, int]] = {}

    def notify(self) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # The loop has been closed.
            self._loop.call_soon_threadsafe(self._notified.set)

    async def beyond(self, task_id: str, event: int) -> int | None:
        """The number of a later event, or None if the task is gone."""
        news: asyncio.Future[int | None] = self._loop.create_future()
        self._waiting[news] = (task_id, event)
        self._notified.set()
        try:
            return await news
        finally:
            del self._waiting[news]

    async def look(self) -> None:
        if waiting := dict(self._waiting):
            task_ids = {task_id for task_id, _ in waiting.values()}
            last = await asyncio.to_thread(self._lookup.last_events, task_ids)
            for news, (task_id, event) in waiting.items():
                if last.get(task_id) != event and not news.done():
                    news.set_result(last.get(task_id))

    async def pause(self) -> None:
        await asyncio.sleep(_SECONDS_OF_REST)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_BETWEEN_LOOKS if self._waiting else None):
                await self._notified.wait()
        self._notified.clear()
