"""Joins the queue's threads to the event loop, on which tasks run."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any


class Slots:
    def __init__(
        self,
        run: Callable[[str, int], Coroutine[Any, Any, None]],
        is_draining: Callable[[], bool],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._run = run
        self._is_draining = is_draining
        self._running: set[asyncio.Task[None]] = set()
        self._closed = asyncio.Event()

    def work(self, task_id: str, run: int) -> None:
        """For a thread of the queue's. It waits until the run is over."""
        with suppress(concurrent.futures.CancelledError):
            asyncio.run_coroutine_threadsafe(self._fill(task_id, run), self._loop).result()

    def is_busy(self) -> bool:
        return bool(self._running)

    async def close(self) -> None:
        """What is cut short here is carried on by another replica, or after a restart."""
        self._closed.set()
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _fill(self, task_id: str, run: int) -> None:
        if self._is_draining() or self._closed.is_set():
            await self._closed.wait()  # If it came back at once, it would be handed the next.
            return
        task = asyncio.create_task(self._run(task_id, run))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        await task
