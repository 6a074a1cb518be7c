"""Tells whoever waits for a task that it has moved on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from workbench_mcp.a2a.tasks import TaskLookup
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.errors import ToolFailure

_SECONDS_BETWEEN_LOOKS = 0.2
_SECONDS_OF_REST = 0.04  # Under load, one look then serves many notices.


class Notifier:
    """Wakes whoever looks at the tasks: at once for this process's news, and soon for another's."""

    def __init__(self, log: CallLog) -> None:
        self._log = log
        self._listeners: list[asyncio.Event] = []

    def notify(self) -> None:
        for listener in self._listeners:
            listener.set()

    async def keep_up(self, look: Callable[[], Awaitable[None]]) -> None:
        notified = asyncio.Event()
        self._listeners.append(notified)

        async def pause() -> None:
            await asyncio.sleep(_SECONDS_OF_REST)
            with suppress(TimeoutError):
                await asyncio.wait_for(notified.wait(), _SECONDS_BETWEEN_LOOKS)
            notified.clear()

        await self._repeat(look, pause)

    async def every(self, seconds: float, look: Callable[[], Awaitable[None]]) -> None:
        await self._repeat(look, lambda: asyncio.sleep(seconds))

    async def _repeat(
        self, look: Callable[[], Awaitable[None]], pause: Callable[[], Awaitable[None]]
    ) -> None:
        """Outlasts any failure, such as a database that restarts, and reports it once."""
        is_failing = False
        while True:
            try:
                await look()
                is_failing = False
            except Exception as error:
                if not is_failing and isinstance(error, ToolFailure):
                    self._log.warn(str(error))
                elif not is_failing:
                    self._log.crash(error)
                is_failing = True
            await pause()


class TaskPoller:
    """Waits for tasks to move on, with one query for all that are watched."""

    def __init__(self, lookup: TaskLookup, notifier: Notifier) -> None:
        self._lookup = lookup
        self._notifier = notifier
        self._waiting: dict[asyncio.Future[int | None], tuple[str, int]] = {}

    async def beyond(self, task_id: str, event: int) -> int | None:
        """The number of a later event, or None if the task is gone."""
        news: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._waiting[news] = (task_id, event)
        self._notifier.notify()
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
