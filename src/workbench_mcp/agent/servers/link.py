"""The line to one other server: what it offers now, and calls that are never sent twice."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcp import Client, MCPError
from mcp_types import CallToolResult
from pydantic import ValidationError

from workbench_mcp.agent.connection import Connection, all_tools
from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.results import failed
from workbench_mcp.agent.servers.definitions import Offer, definition_of
from workbench_mcp.agent.servers.replies import relayed
from workbench_mcp.agent.servers.targets import secrets_of, target_of
from workbench_mcp.invisible import revealed
from workbench_mcp.settings.sections import OtherServer
from workbench_mcp.state.pins import Definitions

MAY_HAVE_RUN = "It may or may not have run. Check before repeating it, or tell the user."

_SECONDS_TO_LIST = 30
_SECONDS_FOR_A_SILENT_ONE = 0.5


class _Silent(AgentFailure):
    """The server is there, but does not answer."""


class Link:
    def __init__(self, name: str, settings: OtherServer, folder: Path) -> None:
        self.name = name
        self._settings = settings
        self._connection = Connection(target_of(name, settings, folder))
        self._secrets = secrets_of(settings)
        self._asking: asyncio.Task[Definitions | AgentFailure] | None = None
        self._silence: _Silent | None = None
        self._listing = asyncio.Lock()
        """Or parallel reads would each reconnect, and close one another's new connection."""

    def only_reads(self, offer: Offer) -> bool:
        return self._settings.trusted and offer.hints("readOnlyHint") is True

    def is_closed_world(self, offer: Offer) -> bool:
        return self._settings.trusted and offer.hints("openWorldHint") is False

    async def survey(self) -> Definitions | AgentFailure:
        """One that hung last time is asked in the background, and holds up no further turn."""
        asking = self._asking = self._asking or asyncio.create_task(self._definitions())
        await asyncio.wait([asking], timeout=_SECONDS_FOR_A_SILENT_ONE if self._silence else None)
        if self._silence and not asking.done():
            return self._silence
        self._asking, found = None, asking.result()
        self._silence = found if isinstance(found, _Silent) else None
        return found

    async def close(self) -> None:
        asking, self._asking = self._asking, None
        if asking:
            asking.cancel()
            await asyncio.wait([asking])
        await self._connection.close()

    async def call(
        self, offer: Offer, arguments: dict[str, Any], on_progress: Callable[[str], None]
    ) -> CallToolResult:
        # Listing first finds a dead connection while nothing has been sent. It also finds a
        # server that was replaced, of which a protocol without sessions gives no other sign.
        found = await self._definitions()
        if isinstance(found, AgentFailure):
            return self._failed(offer, f"is not available. {found}", "Nothing was sent to it.")
        if found.get(offer.name) != offer.definition:
            return failed(
                f"The server {self.name} has changed or withdrawn this tool, so nothing was sent.",
                hint="Tell the user. They are shown the change with their next message.",
            )

        async def report(progress: float, total: float | None, message: str | None) -> None:
            on_progress(self._quoted(message) if message else f"{progress:g}")

        async def send(client: Client) -> CallToolResult:
            return await client.call_tool(offer.name, arguments, None, report)

        seconds = self._settings.timeout_seconds
        hint = "Try again." if self.only_reads(offer) else MAY_HAVE_RUN
        try:
            async with asyncio.timeout(seconds):
                reply = await self._connection.request(send)
        except TimeoutError:
            return self._failed(offer, f"did not answer within {seconds:g} seconds.", hint)
        except AgentFailure as failure:
            return self._failed(offer, f"was lost during the call. {failure}", hint)
        except MCPError as error:
            return self._failed(offer, f"failed the call: {self._quoted(error)}.", hint)
        except (ValidationError, RuntimeError) as error:  # The SDK's, for a reply that is off spec.
            return self._failed(offer, f"gave an unreadable reply: {self._quoted(error)}.", hint)
        # A value of `env` may be a folder or a host, which an ordinary reply has to spell right.
        token = [self._settings.token.get_secret_value()] if self._settings.token else []
        secrets = self._secrets if reply.is_error else token
        return relayed(reply, secrets, believed=self.is_closed_world(offer))

    async def _definitions(self) -> Definitions | AgentFailure:
        seconds = min(self._settings.timeout_seconds, _SECONDS_TO_LIST)
        try:
            async with self._listing, asyncio.timeout(seconds):
                await self._connection.connect()
                try:
                    tools = await self._connection.request(all_tools)
                except (AgentFailure, MCPError):  # It may have restarted, and forgotten us.
                    await self._connection.close()
                    await self._connection.connect()
                    tools = self._connection.tools
        except TimeoutError:
            self._connection.drop()
            return _Silent(f"It did not answer within {seconds:g} seconds.")
        except (AgentFailure, ValidationError) as error:
            return AgentFailure(f"{self._quoted(error)}.")
        return {name: definition_of(tool) for name, tool in tools.items()}

    def _failed(self, offer: Offer, what: str, hint: str) -> CallToolResult:
        """The cause may be in the server's own words, so it counts as a reply."""
        result = failed(f"The server {self.name} {what}", hint)
        return relayed(result, (), believed=self.is_closed_world(offer))

    def _quoted(self, words: object) -> str:
        return revealed(quote(str(words), self._secrets))
