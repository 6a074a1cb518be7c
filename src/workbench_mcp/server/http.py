"""Both HTTP transports and the health route, in one app on a loopback address."""

import ipaddress
import socket
from typing import Any

import uvicorn
from mcp.server import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings

_REQUEST_BYTES = 32 * 2**20
_SECONDS_TO_FINISH = 5


def check_exposure(host: str, settings: Settings) -> None:
    """Nothing checks who is calling, so only this machine may be able to."""
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if not is_loopback:
        raise SettingsError(
            f"Refusing to listen on {host!r}: the server has no authentication, so it serves "
            "loopback addresses only. Use --host 127.0.0.1."
        )
    if settings.token or settings.auth:
        raise SettingsError(
            "WORKBENCH_TOKEN or [auth] is set, but this release cannot check tokens, and will "
            "not appear to. Unset it to serve on loopback without authentication."
        )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def create_app(server: MCPServer[Any], host: str) -> Starlette:
    async def health(_: Request) -> JSONResponse:
        return JSONResponse({"ok": True})

    # The SDK checks Host and Origin by itself for three loopback names only.
    names = sorted({"127.0.0.1", "localhost", "[::1]", url_host(host)})
    hosts = [*names, *(f"{name}:*" for name in names)]
    security = TransportSecuritySettings(
        allowed_hosts=hosts, allowed_origins=[f"http://{name}" for name in hosts]
    )
    options: dict[str, Any] = {
        "transport_security": security,
        "max_request_body_size": _REQUEST_BYTES,
    }
    app = server.streamable_http_app(**options)
    older = server.sse_app(**options).routes
    for route in older:
        if isinstance(route, Route):
            route.app = _answering_once(route.app)
    app.router.routes += [*older, Route("/healthz", health)]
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


def serve(app: Starlette, listener: socket.socket) -> None:
    config = uvicorn.Config(
        app, log_level="warning", access_log=False, timeout_graceful_shutdown=_SECONDS_TO_FINISH
    )
    uvicorn.Server(config).run([listener])
