"""One connection to an MCP server, kept for a whole conversation."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import (
    asynccontextmanager,
)
from typing import Any, TypeVar, cast

from mcp import Client, MCPError
from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types import (
    CallToolResult,
    ElicitRequestParams,
    ElicitResult,
    RequestParamsMeta,
    Tool,
)
from pydantic import ValidationError

from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.results import failed
from workbench_mcp.agent.targets import Target, first_cause
from workbench_mcp.calls import APPROVE_FIELD
from workbench_mcp.errors import SettingsError

T = TypeVar("T")

_SECONDS_TO_CONNECT = 60
_TOOL_LIMIT = 1000
_MAYBE_POSTED = "The post may or may not have been made; `workbench changes` shows if it was sent."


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
    cursor = None
    for _ in range(_TOOL_LIMIT):
        page = await client.list_tools(cursor=cursor, cache_mode="bypass")
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > _TOOL_LIMIT:
            break
        if not (cursor := page.next_cursor):
            return tools
    raise AgentFailure(f"The server's list goes on beyond {_TOOL_LIMIT:,} tools or pages.")
