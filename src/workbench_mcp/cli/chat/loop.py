"""An event loop that goes on running while the commands, which are sequential, wait for the user.

A cancellation reaches a server by way of the connection's own tasks, some time after the cancelled
work has ended. Servers also ping and log between turns.
"""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1  # On Windows, Ctrl-C does not interrupt a wait.


def wait_for(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    """Ctrl-C cancels the work, lets it tidy up, and then raises KeyboardInterrupt."""
    started: list[asyncio.Task[T]] = []
    ended: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
    cancelled: SimpleQueue[object] = SimpleQueue()

    def start() -> None:
        started.append(loop.create_task(work))
        started[0].add_done_callback(ended.put)

    def cancel() -> None:
        all_of_it = asyncio.gather(*started, return_exceptions=True)
        all_of_it.add_done_callback(cancelled.put)
        all_of_it.cancel()

    try:
        loop.call_soon_threadsafe(start)
        return _next(ended).result()
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(cancel)
        _next(cancelled)
        raise


@contextmanager
def background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    running: SimpleQueue[asyncio.AbstractEventLoop] = SimpleQueue()
    stop = asyncio.Event()

    async def run() -> None:
        running.put(asyncio.get_running_loop())
        await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[run()], name="agent", daemon=True)
    thread.start()
    loop = _next(running)
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def _next(queue: "SimpleQueue[T]") -> T:
    while True:
        with suppress(Empty):
            return queue.get(timeout=_SECONDS_BETWEEN_SIGNAL_CHECKS)
