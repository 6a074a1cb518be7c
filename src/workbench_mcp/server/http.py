"""Both HTTP transports in one app, behind the gate."""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench_mcp.auth.authenticator import Authenticator
from workbench_mcp.server.admission import Admission
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.settings import Settings
from workbench_mcp.web.addresses import check_exposure, listen, url_of
from workbench_mcp.web.gate import Gate
from workbench_mcp.web.serving import serve_until_stopped


def run(server: WorkbenchServer, host: str, port: int, announce: Callable[[str], None]) -> None:
    """`announce` is given the server's URL once it listens."""
    app = create_app(server, host)
    listener = listen(host, port)
    announce(url_of(host, listener))
    serve(app, listener)


def create_app(server: WorkbenchServer, host: str) -> Gate:
    settings = server.workspace.settings
    authenticator = Authenticator(settings, server.workspace.database)
    check_exposure(host, authenticator)
    admission = Admission(settings.http.max_calls)
    # Just inside the SDK's tracing, since later middleware does work too, such as listing files.
    server.middleware.insert(1, admission)
    return Gate(
        _app(server, settings),
        settings,
        authenticator,
        host=host,
        is_busy=admission.is_busy,
        warn=server.log.warn,
    )


def serve(app: Gate, listener: socket.socket) -> None:
    asyncio.run(serve_until_stopped(app, listener))


def _app(server: WorkbenchServer, settings: Settings) -> Starlette:
    options: dict[str, Any] = {
        # The gate has checked Host and Origin.
        "transport_security": TransportSecuritySettings(enable_dns_rebinding_protection=False),
        "max_request_body_size": settings.http.max_request_bytes,
    }
    # A session lives in one process, and the next request may go to another replica.
    is_stateless = bool(settings.state_url) and not settings.http.sticky_sessions
    app = server.streamable_http_app(stateless_http=is_stateless, **options)
    older = server.sse_app(**options).routes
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
