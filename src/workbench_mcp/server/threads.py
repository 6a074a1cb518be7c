"""Runs a declared function in a thread, and tells it when its request is cancelled."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio

from workbench_mcp.calls import Call
from workbench_mcp.server.requests import Request, call_for

T = TypeVar("T")

_threads: ContextVar[anyio.CapacityLimiter | None] = ContextVar("threads", default=None)


@contextmanager
def using_threads(limiter: anyio.CapacityLimiter) -> Iterator[None]:
    """With threads of its own, one caller's slow calls do not hold up another's."""
    previous = _threads.set(limiter)
    try:
        yield
    finally:
        _threads.reset(previous)


async def run_in_thread(
    function: Callable[..., T], request: Request | None, /, *values: Any, **named: Any
) -> T:
    return await run_call(function, call_for(function.__name__, request), *values, **named)


async def run_call(function: Callable[..., T], call: Call, /, *values: Any, **named: Any) -> T:
    """Run `function(call, ...)`. If the request is cancelled, the call is told so.

    The thread is always waited for, so that a server that is shutting down never abandons a
    change half made.
    """

    def run() -> T:
        call.check()  # It may have been cancelled while it waited for a thread.
        return function(call, *values, **named)

    work = asyncio.ensure_future(anyio.to_thread.run_sync(run, limiter=_threads.get()))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        call.cancelled.set()
        with anyio.CancelScope(shield=True), suppress(Exception):
            await work
        raise
