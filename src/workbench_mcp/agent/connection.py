"""One connection to an MCP server, kept for a whole conversation."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, TypeVar, cast

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.session import ClientRequestContext, ElicitationFnT
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import (
    CallToolResult,
    ElicitRequestParams,
    ElicitResult,
    Implementation,
    RequestParamsMeta,
    Tool,
)
from pydantic import ValidationError

from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.results import failed
from workbench_mcp.calls import APPROVE_FIELD
from workbench_mcp.errors import SettingsError

T = TypeVar("T")

_SECONDS_TO_CONNECT = 60
_HTTP_TIMEOUT = (10, None, 30, 30)  # No limit on reading: the server has its own deadlines.
_MAYBE_POSTED = "The post may or may not have been made; `workbench changes` shows if it was sent."


@dataclass(frozen=True)
class Command:
    """A server to start, and to talk to over its stdin and stdout."""

    words: Sequence[str] = field(repr=False)
    environment: Mapping[str, str] = field(repr=False)

    @asynccontextmanager
    async def open(self, answer: ElicitationFnT) -> AsyncIterator[Client]:
        program, *arguments = self.words
        server = StdioServerParameters(command=program, args=arguments, env=dict(self.environment))
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            async with AsyncExitStack() as stack:
                try:
                    client = await stack.enter_async_context(
                        _client(stdio_client(server, log), answer)
                    )
                except Exception as error:
                    log.seek(0)
                    raise _start_failure(log.read().strip() or str(_cause(error))) from None
                yield client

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
    async def open(self, answer: ElicitationFnT) -> AsyncIterator[Client]:
        statuses: list[int] = []

        async def note(response: httpx2.Response) -> None:
            statuses[:] = [response.status_code]  # The SDK's errors leave the status out.

        async with AsyncExitStack() as stack:
            http = httpx2.AsyncClient(
                headers={"Authorization": f"Bearer {self.token}"} if self.token else None,
                timeout=_HTTP_TIMEOUT,
                event_hooks={"response": [note]},
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                self.url, http_client=http, keep_open_on_network_error=True
            )
            try:
                client = await stack.enter_async_context(_client(transport, answer))
            except Exception:
                raise AgentFailure(self._refusal(*statuses)) from None
            yield client

    def lost(self) -> str:
        return f"Lost the server at {self.shown}. It is tried again when it is next needed."

    def _refusal(self, status: int | None = None) -> str:
        if status is None:
            return (
                f"Cannot reach a server at {self.shown}. "
                "Start one with `workbench serve --transport http`."
            )
        if status in {401, 403}:
            return f"The server at {self.shown} refused us (HTTP {status}). Check WORKBENCH_TOKEN."
        return f"{self.shown} is not an MCP endpoint (HTTP {status}). Workbench's ends in /mcp."


class Connection:
    """Connects when first used, and again after a loss. A request is never sent twice."""

    def __init__(self, target: Command | Endpoint) -> None:
        self.tools: dict[str, Tool] = {}
        self.instructions = ""
        self._target = target
        self._approved: str | None = None
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Client]

    async def connect(self) -> Client:
        if self._holder is None or self._holder.done():
            self._opened = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._opened))
        await asyncio.wait([self._opened], timeout=_SECONDS_TO_CONNECT)
        if not self._opened.done():
            await self.close()
            raise AgentFailure(f"The server did not answer within {_SECONDS_TO_CONNECT} seconds.")
        return self._opened.result()

    async def close(self) -> None:
        if self._holder:
            self._holder.cancel()
            await asyncio.wait([self._holder])

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Raises `MCPError` if the server refuses, and `AgentFailure` if it is gone."""
        client = await self.connect()
        try:
            return await send(client)
        except (ConnectionClosedError, SessionNotFoundError):
            await self.close()
            raise AgentFailure(self._target.lost()) from None

    async def call(
        self,
        name: str,
        arguments: dict[str, Any],
        meta: Mapping[str, Any] | None = None,
        on_progress: Callable[[str], None] = lambda _: None,
        approved: str | None = None,
    ) -> CallToolResult:
        """`approved` is a question of the server's that the user has already said yes to."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            on_progress(message or f"{progress:g}")

        self._approved = approved
        extra = cast("RequestParamsMeta | None", meta)
        try:
            return await self.request(
                lambda client: client.call_tool(name, arguments, None, report, meta=extra)
            )
        except AgentFailure as failure:
            raise AgentFailure(f"{failure} {_MAYBE_POSTED}" if approved else str(failure)) from None
        except MCPError as error:
            if approved:  # The SDK also raises this for a reply that was lost on its way.
                return failed(f"The call failed: {error}. {_MAYBE_POSTED}", "Do not repeat it.")
            return failed(f"The server refused the call: {error}", "Try another way.")
        except (ValidationError, RuntimeError) as error:  # The SDK's, for a reply that is off spec.
            return failed(
                f"The server's reply could not be read: {quote(str(error), ())}.",
                hint="The call may have run. Check before repeating it.",
            )
        finally:
            self._approved = None

    async def _answer(
        self, context: ClientRequestContext, params: ElicitRequestParams
    ) -> ElicitResult:
        """Passes the user's yes on, once. Any other question is left open."""
        approved, self._approved = self._approved, None
        if params.message == approved:
            return ElicitResult(action="accept", content={APPROVE_FIELD: True})
        return ElicitResult(action="cancel")

    async def _hold(self, opened: "asyncio.Future[Client]") -> None:
        """The SDK must be left by the task that entered it, and turns come and go."""
        try:
            async with self._target.open(self._answer) as client:
                self.tools = {tool.name: tool async for tool in _all_tools(client)}
                self.instructions = client.instructions or ""
                opened.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            cause = _cause(error)
            if not isinstance(cause, AgentFailure | SettingsError):
                cause = AgentFailure(f"The server did not list its tools: {quote(str(cause), ())}.")
            if not opened.done():
                opened.set_exception(cause)


def _client(transport: Any, answer: ElicitationFnT) -> Client:
    identity = Implementation(name="workbench-agent", version=version("workbench-mcp"))
    return Client(transport, client_info=identity, elicitation_callback=answer)


async def _all_tools(client: Client) -> AsyncIterator[Tool]:
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        if not (cursor := page.next_cursor):
            return


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _start_failure(last_words: str) -> Exception:
    # A stdio server that cannot use its settings ends with "Error: ...". A crash does not.
    _, refused, message = f"\n{last_words}".rpartition("\nError: ")
    if refused:
        return SettingsError(message)
    last_line = last_words.rpartition("\n")[2]
    return AgentFailure(f"The server failed to start: {quote(last_line, ())}.")
