"""The gate before every route of both HTTP servers, and the server that runs it."""

import socket
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import AuthSettings
from workbench_mcp.web.addresses import OwnNames
from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.web.callers import LOCAL_USER, BadToken, Caller, acting_for

_WELL_KNOWN = "/.well-known/oauth-protected-resource"

_RETRY_SOON = {"Retry-After": "1"}
_FORWARDING = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_MAKE_ONE = "Its owner makes one with `workbench token create NAME`."
_ADMITTED = "workbench.admitted"

_SECONDS_TO_CLOSE_STREAMS = 2
_QUIET_TICKS = 3  # Of 0.1 s. A request just admitted, or a reply just made, is not yet counted.


# Protected resource metadata (RFC 9728), from which a client learns where to sign in.


def metadata_document(auth: AuthSettings, scopes: list[str]) -> dict[str, Any]:
    return {
        "resource": _resource(auth),
        "authorization_servers": [auth.issuer],
        "scopes_supported": scopes,
        "bearer_methods_supported": ["header"],
        "resource_name": "Workbench",
    }


def scopes_to_ask_for(settings: Settings) -> list[str]:
    """A client asks for all that it is told of, so by default it is told only of reading."""
    chosen = settings.auth.scopes if settings.auth else None
    return list(chosen or (f"{name}:read" for name in dict.fromkeys(settings.toolsets or TOOLSETS)))


def metadata_paths(auth: AuthSettings) -> set[str]:
    """MCP clients try the endpoint's own location, and then the root."""
    return {_own_path(auth), f"{_WELL_KNOWN}/mcp", _WELL_KNOWN}


def metadata_url(auth: AuthSettings) -> str | None:
    scheme, host, *_ = urlsplit(_resource(auth))
    return f"{scheme}://{host}{_own_path(auth)}" if scheme in {"http", "https"} else None


def _own_path(auth: AuthSettings) -> str:
    return _WELL_KNOWN + urlsplit(_resource(auth)).path.rstrip("/")


def _resource(auth: AuthSettings) -> str:
    return auth.resource or auth.audience


def bearer_token(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def has_passed(scope: Scope) -> bool:
    return _ADMITTED in scope


class Gate:
    """Stands before every route: Host and Origin, who calls, and limits. No body is read first."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        authenticator: Authenticator,
        *,
        host: str,
        is_busy: Callable[[], bool],
        warn: Callable[[str], None],
        public_paths: frozenset[str] = frozenset(),
    ) -> None:
        self.is_draining = False
        self.is_busy = is_busy
        self.drain_seconds = settings.http.drain_seconds
        self._app = app
        self._settings = settings
        self._authenticator = authenticator
        self._names = OwnNames(host, settings)
        self._scopes = scopes_to_ask_for(settings)
        self._warn = warn
        self._public_paths = public_paths
        self._open_requests: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        if answer := self._answer_for_anyone(scope["path"], headers):
            return await answer(scope, receive, send)
        if scope["path"] in self._public_paths:
            return await self._app(scope, receive, send)
        caller = await self._identify(scope, headers)
        if isinstance(caller, Response):
            return await caller(scope, receive, send)
        return await self._serve(caller, scope, receive, send)

    def _answer_for_anyone(self, path: str, headers: Headers) -> Response | None:
        if self.is_draining:
            return _refusal(503, "The server is shutting down.", _RETRY_SOON)
        if path == "/healthz":  # A load balancer asks by address, under any name.
            return JSONResponse({"ok": True})
        hosts = headers.getlist("host")
        if len(hosts) != 1 or not self._names.has_host(hosts[0]):
            return _refusal(421, "That Host is not one of allowed_hosts under [http].")
        if not all(map(self._names.has_origin, headers.getlist("origin"))):
            return _refusal(403, "Pages of that Origin may not call this server.")
        if self._settings.auth and path in metadata_paths(self._settings.auth):
            return JSONResponse(metadata_document(self._settings.auth, self._scopes))
        return None

    async def _identify(self, scope: Scope, headers: Headers) -> Caller | Response:
        try:
            if not await self._authenticator.is_required():
                if await self._is_own_user(scope, headers):
                    return LOCAL_USER
                why = "Only the user who started this server may call it without a bearer token."
                return self._challenge(401, f"{why} {_MAKE_ONE}", None)
            if not (token := bearer_token(headers)):
                return self._challenge(401, f"This server needs a bearer token. {_MAKE_ONE}", None)
            caller = await self._authenticator.caller(token)
        except BadToken as error:
            return self._challenge(401, str(error), "invalid_token")
        except ToolFailure as failure:
            self._warn(f"A token could not be checked. {failure}")
            return _refusal(503, "The server cannot check tokens at present.", _RETRY_SOON)
        if not any(map(caller.rights.may_read, TOOLSETS)):
            why = "The token has no scope like files:read or files:write."
            return self._challenge(403, why, "insufficient_scope")
        return caller

    async def _is_own_user(self, scope: Scope, headers: Headers) -> bool:
        # A proxy calls for someone else. And Uvicorn replaces the client's address with the one
        # in X-Forwarded-For, by which a stranger could name a connection of our user's.
        if any(name in headers for name in _FORWARDING):
            return False
        client, server = scope.get("client"), scope.get("server")
        return bool(client and server and await self._authenticator.is_own_user(client, server))

    async def _serve(self, caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
        limits = self._settings.http
        if self._open_requests[caller.id] >= (most := limits.max_open_requests):
            answer = _refusal(429, f"A caller may have {most} requests open.", _RETRY_SOON)
            return await answer(scope, receive, send)
        # By this, the MCP SDK keeps a session to the caller who opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=caller.id, scopes=[]))
        scope[_ADMITTED] = True
        self._open_requests[caller.id] += 1
        try:
            with acting_for(caller):
                limited = RequestBodyLimitMiddleware(self._app, limits.max_request_bytes)
                return await limited(scope, receive, send)
        finally:
            self._open_requests[caller.id] -= 1
            if not self._open_requests[caller.id]:
                del self._open_requests[caller.id]

    def _challenge(self, status: int, why: str, error: str | None) -> Response:
        parts = ['realm="workbench"']
        parts += [f'error="{error}"', f'error_description="{why}"'] if error else []
        if self._settings.auth and (url := metadata_url(self._settings.auth)):
            parts += [f'scope="{" ".join(self._scopes)}"', f'resource_metadata="{url}"']
        return _refusal(status, why, {"WWW-Authenticate": f"Bearer {', '.join(parts)}"})


def _refusal(status: int, why: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"ok": False, "error": why}, status, headers)


async def serve_until_stopped(gate: Gate, listener: socket.socket) -> None:
    """Runs an app until it is told to stop, and then lets the work that is under way finish."""
    await _DrainingServer(gate).serve([listener])


class _DrainingServer(uvicorn.Server):
    """Uvicorn's own shutdown ends event streams at once, and with them the replies they carry."""

    def __init__(self, gate: Gate) -> None:
        config = uvicorn.Config(
            gate,
            log_level="warning",
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=_SECONDS_TO_CLOSE_STREAMS,
            # Longer than clients and proxies keep a connection, so we never close one in use.
            timeout_keep_alive=75,
        )
        super().__init__(config)
        self._gate = gate
        self._deadline = 0.0
        self._quiet_ticks = 0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal does not wait."""
        self._deadline = time.monotonic() + (
            0 if self._gate.is_draining else self._gate.drain_seconds
        )
        self._gate.is_draining = True

    async def on_tick(self, counter: int) -> bool:
        if self._gate.is_draining:
            self._quiet_ticks = 0 if self._gate.is_busy() else self._quiet_ticks + 1
            self.should_exit = (
                self._quiet_ticks >= _QUIET_TICKS or time.monotonic() >= self._deadline
            )
        return await super().on_tick(counter)
