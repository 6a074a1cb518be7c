"""Both HTTP transports in one app, behind the gate."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import anyio
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.context import CallNext, HandlerResult
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import INTERNAL_ERROR
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench_mcp.errors import ToolFailure
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.requests import Request, failure_result, failure_text, using_threads
from workbench_mcp.server.sessions import EndingWithToken, SessionLimit
from workbench_mcp.settings import Settings
from workbench_mcp.web.addresses import check_exposure, listen, url_of
from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.web.callers import current_caller
from workbench_mcp.web.gate import Gate, has_passed, serve_until_stopped

_WORK = {"tools/call", "resources/read", "resources/list", "prompts/get", "completion/complete"}
_THREADS_A_CALLER = 32

_LEFT_TO_THE_GATE = TransportSecuritySettings(enable_dns_rebinding_protection=False)


@dataclass
class _Load:
    calls: int = 0
    threads: anyio.CapacityLimiter = field(
        default_factory=lambda: anyio.CapacityLimiter(_THREADS_A_CALLER)
    )


class Admission:
    """Bounds the calls that one caller has running. On `/sse`, they outlast their requests."""

    def __init__(self, max_calls: int) -> None:
        self._max_calls = max_calls
        self._loads: dict[str, _Load] = {}

    def is_busy(self) -> bool:
        return bool(self._loads)

    async def __call__(self, ctx: Request, call_next: CallNext) -> HandlerResult:
        if ctx.method not in _WORK:
            return await call_next(ctx)
        caller = current_caller().id
        load = self._loads[caller] = self._loads.get(caller) or _Load()
        if load.calls >= self._max_calls:
            refusal = ToolFailure(
                f"Too many calls at once: a caller may have {self._max_calls}. This did not run.",
                hint="Try again when one has finished.",
            )
            if ctx.method == "tools/call":
                return failure_result(refusal)
            raise MCPError(INTERNAL_ERROR, failure_text(refusal))
        load.calls += 1
        try:
            with using_threads(load.threads):
                return await call_next(ctx)
        finally:
            load.calls -= 1
            if not load.calls:
                del self._loads[caller]


def run(server: WorkbenchServer, host: str, port: int, announce: Callable[[str], None]) -> None:
    """`announce` is given the server's URL once it listens."""
    app = create_app(server, host)
    listener = listen(host, port)
    announce(url_of(host, listener))
    serve(app, listener)


def create_app(server: WorkbenchServer, host: str) -> Gate:
    return _gate(server, host)(_app(server, server.workspace.settings))


def gated(server: WorkbenchServer, build: Callable[..., Starlette], **options: Any) -> Starlette:
    """One of the SDK's own apps, for a program that runs or mounts it."""
    gate = _gate(server, options.get("host", "127.0.0.1"))
    security = options.pop("transport_security", None) or _LEFT_TO_THE_GATE
    app = build(transport_security=security, **options)
    app.add_middleware(gate)
    return app


def _gate(server: WorkbenchServer, host: str) -> Callable[[ASGIApp], Gate]:
    settings = server.workspace.settings
    authenticator = Authenticator(settings, server.workspace.database)
    check_exposure(host, authenticator)
    admission = next((each for each in server.middleware if isinstance(each, Admission)), None)
    if not admission:
        admission = Admission(settings.http.max_calls)
        # Just inside the SDK's tracing, since later middleware works too, as by listing files.
        server.middleware[1:1] = [_refusing_ways_round, admission]

    def gate(app: ASGIApp) -> Gate:
        return Gate(
            EndingWithToken(SessionLimit(app, settings.http.max_open_requests), authenticator),
            settings,
            authenticator,
            host=host,
            is_busy=admission.is_busy,
            warn=server.log.warn,
        )

    return gate


async def _refusing_ways_round(ctx: Request, call_next: CallNext) -> HandlerResult:
    """A program can take the routes or the session manager out of the app, and leave the gate."""
    if ctx.request is not None and not has_passed(ctx.request.scope):
        raise MCPError(
            INTERNAL_ERROR,
            "This request did not pass Workbench's check of callers. The program must mount the "
            "whole of streamable_http_app() or sse_app().",
        )
    return await call_next(ctx)


def serve(app: Gate, listener: socket.socket) -> None:
    asyncio.run(serve_until_stopped(app, listener))


def _app(server: WorkbenchServer, settings: Settings) -> Starlette:
    options: dict[str, Any] = {
        "transport_security": _LEFT_TO_THE_GATE,
        "max_request_body_size": settings.http.max_request_bytes,
    }
    # A session lives in one process, and the next request may go to another replica.
    is_stateless = bool(settings.state_url) and not settings.http.sticky_sessions
    app = MCPServer.streamable_http_app(
        server, stateless_http=is_stateless, max_sessions=None, **options
    )
    older = MCPServer.sse_app(server, **options).routes
    for route in older:
        if isinstance(route, Route):
            route.app = _answering_once(route.app)
    app.router.routes += older
    return app


def _answering_once(app: ASGIApp) -> ASGIApp:
    """The SDK's `/sse` starts a second response when the first one ends, as at shutdown."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        starts = 0

        async def send_first(message: Message) -> None:
            nonlocal starts
            starts += message["type"] == "http.response.start"
            if starts <= 1:
                await send(message)

        await app(scope, receive, send_first)

    return guarded
