"""Carries a request into the thread where a declared function runs."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio
from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import Context

from workbench_mcp.calls import IF_VERSION_KEY, PREVIEW_KEY, Call

T = TypeVar("T")
Request = ServerRequestContext[Any, Any]

_CALLER_LIMIT = 100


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

    work = asyncio.ensure_future(anyio.to_thread.run_sync(run))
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
    if request is None:
        return Call(name, caller="program")
    loop = asyncio.get_running_loop()
    session = request.session

    def report(count: int, message: str) -> None:
        asyncio.run_coroutine_threadsafe(session.report_progress(count, None, message), loop)

    meta: dict[str, Any] = dict(request.meta or {})
    client = session.client_params
    call = Call(
        name,
        caller=client.client_info.name[:_CALLER_LIMIT] if client else "unknown",
        preview=bool(meta.get(PREVIEW_KEY)),
        on_progress=report,
    )
    call.expect_version(meta.get(IF_VERSION_KEY))
    return call
