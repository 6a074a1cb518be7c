"""Carries a request into the thread where a declared function runs."""

import asyncio
import hashlib
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import Context

from workbench_mcp.auth.callers import current_caller
from workbench_mcp.calls import IDEMPOTENCY_KEY, IF_VERSION_KEY, PREVIEW_KEY, Call

T = TypeVar("T")
Request = ServerRequestContext[Any, Any]

_CALLER_LIMIT = 100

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


def present_as(function: Callable[..., Any], handler: Callable[..., Awaitable[Any]]) -> None:
    """Give `handler` the signature that the SDK should see: `function`'s, less the `Call`."""
    _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    if "sdk" in inspect.signature(handler).parameters:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters.insert(0, inspect.Parameter("sdk", kind, annotation=Context))
    handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    handler.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    handler.__name__ = function.__name__
    handler.__doc__ = " ".join((function.__doc__ or "").split())


def request_of(context: Context[Any, Any]) -> Request | None:
    try:
        return context.request_context
    except ValueError:
        return None  # A program called the server object directly.


def call_for(name: str, request: Request | None) -> Call:
    caller = current_caller()
    if request is None:
        return Call(name, caller.name or "program", caller.rights)
    loop = asyncio.get_running_loop()
    session = request.session

    def report(count: int, message: str) -> None:
        asyncio.run_coroutine_threadsafe(session.report_progress(count, None, message), loop)

    meta: dict[str, Any] = dict(request.meta or {})
    client = session.client_params
    call = Call(
        name,
        (caller.name or (client.client_info.name if client else "unknown"))[:_CALLER_LIMIT],
        caller.rights,
        preview=bool(meta.get(PREVIEW_KEY)),
        on_progress=report,
    )
    call.expect_version(meta.get(IF_VERSION_KEY))
    if (key := meta.get(IDEMPOTENCY_KEY)) and not call.preview:
        # A key can neither fetch another caller's reply, nor stand for a different call.
        params = request.params or {}
        whole = json.dumps(
            [caller.id, key, params.get("name"), params.get("arguments")], sort_keys=True
        )
        call.idempotency_key = hashlib.sha256(whole.encode()).hexdigest()
    return call
