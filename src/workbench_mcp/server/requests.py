"""What the SDK sees of a declared function, and what that function sees of a request."""

import asyncio
import hashlib
import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import Context

from workbench_mcp.auth.callers import current_caller
from workbench_mcp.calls import IDEMPOTENCY_KEY, IF_VERSION_KEY, PREVIEW_KEY, Call

Request = ServerRequestContext[Any, Any]

_CALLER_LIMIT = 100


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
