"""Carries MCP between stdio and a team's server, for a host whose file cannot name a URL."""

import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from http import HTTPStatus

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCError

from workbench_mcp.http import streaming_client

_SESSION = "mcp-session-id"
_MEGABYTES = 256
_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


class _Session(httpx2.Auth):
    """The host knows nothing of sessions, so one that the server has lost is opened again here."""

    def __init__(self, where_the_token_is: str) -> None:
        self.refusals: dict[object, str] = {}
        """In words, by the id of the request."""
        self._where_the_token_is = where_the_token_is
        self._hello: httpx2.Request | None = None
        self._id: str | None = None
        self._renewing = anyio.Lock()

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        message = json.loads(request.content or "{}")
        if message.get("method") == "initialize":
            self._hello, self._id = request, None
        response = yield self._within(request, used := self._id)
        if request is self._hello:
            self._id = response.headers.get(_SESSION)
        elif response.status_code == HTTPStatus.NOT_FOUND and used and self._hello and message:
            async with self._renewing:
                if self._id == used:
                    opened = yield self._hello
                    if opened.is_success:
                        self._id = opened.headers.get(_SESSION)
                        headers = {**self._hello.headers}
                        del headers["content-length"]
                        ready = httpx2.Request(
                            "POST", request.url, headers=headers, json=_INITIALIZED
                        )
                        yield self._within(ready, self._id)
            response = yield self._within(request, self._id)  # It had not run.
        if response.is_error and "method" in message and "id" in message:
            await response.aread()
            with suppress(ValueError, KeyError, TypeError):
                if isinstance(why := response.json()["error"], str):
                    is_token = response.status_code == HTTPStatus.UNAUTHORIZED
                    advice = f" Put yours in {self._where_the_token_is}." if is_token else ""
                    self.refusals[message["id"]] = f"The team's server says: {why}{advice}"

    @staticmethod
    def _within(request: httpx2.Request, session: str | None) -> httpx2.Request:
        request.headers.pop(_SESSION, None)
        request.headers.update({_SESSION: session} if session else {})
        return request


async def relay(url: httpx2.URL, token: str, where_the_token_is: str) -> None:
    """Until the host closes stdin."""
    http, session = streaming_client(url, token, _MEGABYTES), _Session(where_the_token_is)
    http.auth = session
    server = streamable_http_client(
        str(url), http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
    )
    async with (
        stdio_server() as (from_host, to_host),
        to_host,
        http,
        server as (from_server, to_server),
        anyio.create_task_group() as group,
    ):

        async def pass_back() -> None:
            async for item in from_server:
                if isinstance(item, SessionMessage):
                    reply = item.message
                    if isinstance(reply, JSONRPCError):
                        reply.error.message = session.refusals.pop(reply.id, reply.error.message)
                    await to_host.send(SessionMessage(reply))

        group.start_soon(pass_back)
        async for item in from_host:
            if isinstance(item, SessionMessage):
                await to_server.send(SessionMessage(item.message))
        group.cancel_scope.cancel()
