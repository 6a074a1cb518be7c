"""Where an MCP server is, and how it is reached."""

import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, TextIO, cast

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.session import ElicitationFnT
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from mcp_types import (
    Implementation,
)

from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.errors import SettingsError

_HTTP_TIMEOUT = (10, None, 30, 30)  # No limit on reading: the server has its own deadlines.


class Target(Protocol):
    """Where a server is, and how to reach it."""

    def open(self, answer: ElicitationFnT) -> AbstractAsyncContextManager[Client]:
        """`answer` gets the server's questions. Raises `AgentFailure` if it cannot be reached."""

    def lost(self) -> str:
        """What to say when the connection has broken."""


@dataclass(frozen=True)
class InProcess:
    """A server in this process. It serves each request in the context of whoever sent it."""

    server: MCPServer[Any]

    def open(self, answer: ElicitationFnT) -> AbstractAsyncContextManager[Client]:
        return _client(self.server, answer)

    def lost(self) -> str:
        return "The server stopped. It is started again when it is next needed."


@dataclass(frozen=True)
class Command:
    """A server to start, and to talk to over its stdin and stdout."""

    words: Sequence[str] = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)
    folder: Path | None = None

    @asynccontextmanager
    async def open(self, answer: ElicitationFnT | None) -> AsyncIterator[Client]:
        program, *arguments = self.words
        server = StdioServerParameters(
            command=program, args=arguments, env=dict(self.environment), cwd=self.folder
        )
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            async with AsyncExitStack() as stack:
                try:
                    client = await stack.enter_async_context(
                        _client(stdio_client(server, cast("TextIO", log)), answer)
                    )
                except Exception as error:
                    log.seek(0)
                    raise self._failure(log.read().strip() or str(first_cause(error))) from None
                yield client

    def _failure(self, last_words: str) -> Exception:
        # A stdio server that cannot use its settings ends with "Error: ...". A crash does not.
        _, refused, message = f"\n{last_words}".rpartition("\nError: ")
        if refused:
            return SettingsError(message)
        last_line = last_words.rpartition("\n")[2]
        return AgentFailure(f"The server failed to start: {quote(last_line, ())}.")

    def lost(self) -> str:
        return "The server stopped. It is started again when it is next needed."


@dataclass(frozen=True)
class Endpoint:
    """A server that is already running, reached over Streamable HTTP."""

    url: str = field(repr=False)
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in {"http", "https"} or not url.host:
            raise SettingsError("--url must be like http://127.0.0.1:8765/mcp.")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise SettingsError("WORKBENCH_TOKEN has a character that no token has.")

    @property
    def shown(self) -> str:
        return str(httpx2.URL(self.url).copy_with(userinfo=b"", query=None))

    @asynccontextmanager
    async def open(self, answer: ElicitationFnT | None) -> AsyncIterator[Client]:
        statuses: list[int] = []

        async def note(response: httpx2.Response) -> None:
            statuses[:] = [response.status_code]  # The SDK's errors leave the status out.

        async with AsyncExitStack() as stack:
            http = httpx2.AsyncClient(
                headers={"Authorization": f"Bearer {self.token}"} if self.token else None,
                timeout=_HTTP_TIMEOUT,
                event_hooks={"response": [note]},
            )
            try:
                client = await stack.enter_async_context(_client(self._transport(http), answer))
            except Exception:
                raise AgentFailure(self._refusal(*statuses)) from None
            yield client

    def lost(self) -> str:
        return f"Lost the server at {self.shown}. It is tried again when it is next needed."

    @asynccontextmanager
    async def _transport(self, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
        async with (
            http,
            streamable_http_client(
                self.url, http_client=http, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def _refusal(self, status: int | None = None) -> str:
        if status is None:
            return (
                f"Cannot reach a server at {self.shown}. "
                "Start one with `workbench serve --transport http`."
            )
        if status in {401, 403}:
            return f"The server at {self.shown} refused us (HTTP {status}). Check WORKBENCH_TOKEN."
        return f"{self.shown} is not an MCP endpoint (HTTP {status}). Workbench's ends in /mcp."


def _client(server: Any, answer: ElicitationFnT | None) -> Client:
    """Without `answer`, the server is told that it cannot ask questions."""
    identity = Implementation(name="workbench-agent", version=version("workbench-mcp"))
    return Client(server, client_info=identity, elicitation_callback=answer)


def first_cause(error: BaseException) -> BaseException:
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
