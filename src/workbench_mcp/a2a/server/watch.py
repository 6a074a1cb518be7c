"""Waits for tasks to move on, with one query for all that are watched."""

import asyncio

from workbench_mcp.a2a.server.bell import Bell
from workbench_mcp.state.tasks.lookup import TaskLookup


class Watch:
    def __init__(self, lookup: TaskLookup, bell: Bell) -> None:
        self._lookup = lookup
        self._bell = bell
        self._waiting: dict[asyncio.Future[int | None], tuple[str, int]] = {}

    async def beyond(self, task_id: str, event: int) -> int | None:
        """The number of a later event, or None if the task is gone."""
        news: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
        self._waiting[news] = (task_id, event)
        self._bell.ring()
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
