"""Where an MCP server is, and one connection to it, kept for a whole conversation."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, TextIO, TypeVar, cast

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.session import ClientRequestContext, ElicitationFnT
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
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

from workbench_mcp.agent.events import AgentFailure, OutsideTools, failed, quote
from workbench_mcp.calls import APPROVE_FIELD
from workbench_mcp.errors import ERROR_LABEL, SettingsError
from workbench_mcp.http import STREAM_TIMEOUT, parse_url, without_login

T = TypeVar("T")

_SECONDS_TO_CONNECT = 60
_TOOL_LIMIT = 1000
_STOPPED = "The server stopped. It is started again when it is next needed."
_MAYBE_POSTED = "The post may or may not have been made; `workbench changes` shows if it was sent."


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
        return _STOPPED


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
        # The SDK keeps the exit status to itself, but a crash has no such label.
        _, refused, message = f"\n{last_words}".rpartition(f"\n{ERROR_LABEL}: ")
        if refused:
            return SettingsError(message)
        last_line = last_words.rpartition("\n")[2]
        return AgentFailure(f"The server failed to start: {quote(last_line, ())}.")

    def lost(self) -> str:
        return _STOPPED


@dataclass(frozen=True)
class Endpoint:
    """A server that is already running, reached over Streamable HTTP."""

    url: str = field(repr=False)
    token: str | None = field(default=None, repr=False)
    auth: httpx2.Auth | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not parse_url(self.url).host:
            raise SettingsError("--url must be like http://127.0.0.1:8765/mcp.")
        if self.token and not (self.token.isascii() and self.token.isprintable()):
            raise SettingsError("WORKBENCH_TOKEN has a character that no token has.")

    @property
    def shown(self) -> str:
        return without_login(self.url)

    @asynccontextmanager
    async def open(self, answer: ElicitationFnT | None) -> AsyncIterator[Client]:
        statuses: list[int] = []

        async def note(response: httpx2.Response) -> None:
            statuses[:] = [response.status_code]  # The SDK's errors leave the status out.

        async with AsyncExitStack() as stack:
            http = httpx2.AsyncClient(
                headers={"Authorization": f"Bearer {self.token}"} if self.token else None,
                auth=self.auth,
                timeout=STREAM_TIMEOUT,
                event_hooks={"response": [note]},
            )
            try:
                client = await stack.enter_async_context(_client(self._transport(http), answer))
            except Exception as error:
                raise AgentFailure(self._refusal(*statuses)) from first_cause(error)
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


class Connection:
    """Connects when first used, and again after a loss. A request is never sent twice."""

    def __init__(self, target: Target) -> None:
        self.tools: dict[str, Tool] = {}
        self.instructions = ""
        self._target = target
        self._approved: str | None = None
        self._calls: dict[asyncio.Future[None], bool] = {}
        """The ends of the calls under way, and whether each carries a yes."""
        self._holders: set[asyncio.Task[None]] = set()
        """The present connection's task, and any that is still shutting its server down."""
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[Client]

    async def connect(self) -> Client:
        if self._holder is None or self._holder.done():
            self._opened = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(self._opened))
            self._holders.add(self._holder)
            self._holder.add_done_callback(self._holders.discard)
        holder, opened = self._holder, self._opened
        either: list[asyncio.Future[Any]] = [holder, opened]
        await asyncio.wait(either, timeout=_SECONDS_TO_CONNECT, return_when=asyncio.FIRST_COMPLETED)
        if opened.done():
            return opened.result()
        if holder is not self._holder:
            raise AgentFailure(self._target.lost())
        self.drop()
        raise AgentFailure(f"The server did not answer within {_SECONDS_TO_CONNECT} seconds.")

    def drop(self) -> None:
        """Gives the connection up, without waiting for the server to end."""
        holder, self._holder = self._holder, None
        if holder:
            holder.cancel()

    async def close(self) -> None:
        self.drop()
        if self._holders:
            await asyncio.wait(self._holders)

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Raises `MCPError` if the server refuses, and `AgentFailure` if it is gone."""
        client = await self.connect()
        holder = self._holder
        try:
            return await send(client)
        except (ConnectionClosedError, SessionNotFoundError):
            if self._holder is holder:  # Or another request has noticed first, and reconnected.
                self.drop()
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

        extra = cast("RequestParamsMeta | None", meta)
        try:
            async with self._admitted(approved):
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

    @asynccontextmanager
    async def _admitted(self, approved: str | None) -> AsyncIterator[None]:
        """A call with a yes runs alone: in the older protocols a question names no call."""
        while ahead := [end for end, has_yes in self._calls.items() if has_yes or approved]:
            await asyncio.wait(ahead)
        end = asyncio.get_running_loop().create_future()
        self._calls[end], self._approved = bool(approved), approved
        try:
            yield
        finally:
            self._approved = None
            del self._calls[end]
            end.set_result(None)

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
                self.tools = await all_tools(client)
                self.instructions = client.instructions or ""
                opened.set_result(client)
                await asyncio.Event().wait()
        except Exception as error:
            cause = first_cause(error)
            if not isinstance(cause, AgentFailure | SettingsError):
                cause = AgentFailure(f"The server did not list its tools: {quote(str(cause), ())}.")
            if not opened.done():
                opened.set_exception(cause)


async def all_tools(client: Client) -> dict[str, Tool]:
    """As the server has them now, whatever it has said about caching."""
    tools: dict[str, Tool] = {}
    offered = client.server_capabilities
    if offered.tools is None and (offered.prompts or offered.resources):
        return tools
    cursor = None
    for _ in range(_TOOL_LIMIT):
        page = await client.list_tools(cursor=cursor, cache_mode="bypass")
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > _TOOL_LIMIT:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise AgentFailure(f"The server's list goes on beyond {_TOOL_LIMIT:,} tools or pages.")


def all_offered(server: Connection, outside: Sequence[OutsideTools]) -> dict[str, Tool]:
    """Workbench's tools come first, and no other can take the name of one."""
    tools = dict(server.tools)
    for source in outside:
        tools |= {name: tool for name, tool in source.tools.items() if name not in tools}
    return tools
