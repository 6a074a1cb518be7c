"""Other MCP servers, from `[servers.NAME]`, as tools of the agent."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.oauth import OAuthError
from mcp.client.session import ClientRequestContext, ElicitationFnT
from mcp.client.sse import sse_client
from mcp_types import (
    BlobResourceContents,
    CallToolResult,
    ContentBlock,
    ElicitRequestParams,
    ElicitResult,
    EmbeddedResource,
    ImageContent,
    TextContent,
    Tool,
)
from pydantic import ValidationError

from workbench_mcp.agent.catalogue import Catalogue, Offer, definition_of, is_for_models, spelt_out
from workbench_mcp.agent.connection import (
    Command,
    Connection,
    Endpoint,
    Target,
    all_tools,
    first_cause,
)
from workbench_mcp.agent.events import (
    AgentFailure,
    Attempt,
    Confirm,
    Fill,
    Terms,
    ToolRequest,
    block_text,
    failed,
    quote,
)
from workbench_mcp.agent.logins import explain_login, login_of
from workbench_mcp.agent.storage import Definitions, Pins
from workbench_mcp.calls import IMAGE_LIMIT, IMAGE_TYPES, PAGE_LIMIT, UNTRUSTED_KEY
from workbench_mcp.errors import SettingsError
from workbench_mcp.http import origin_of
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import OtherServer
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import compact_json, fitting_start, hide_secrets, revealed, stripped

T = TypeVar("T")

_SHORTEST_SECRET = 8  # A shorter value, like DEBUG=1, would blank out ordinary words.

_IMAGE_COUNT_LIMIT = 8

MAY_HAVE_RUN = "It may or may not have run. Check before repeating it, or tell the user."

_SECONDS_TO_LIST = 30
_SECONDS_FOR_A_SILENT_ONE = 0.5


# How another server is reached. Its questions go to `ask`, so no yes to ours can ever reach it.


def target_of(name: str, settings: Settings, ask: ElicitationFnT | None) -> Target:
    """A program runs beside the config. The working directory could supply code, as to `npx`."""
    server, folder = settings.servers[name], settings.config_file.parent
    if server.command:
        words = [_expanded(word) for word in (server.command, *server.args)]
        environment = {key: value.get_secret_value() for key, value in server.env.items()}
        return _Program(words, environment, folder if folder.is_dir() else Path.home(), ask)
    try:
        token = server.token.get_secret_value() if server.token else None
        return _Service(server.url or "", token, login_of(name, settings), name, ask)
    except (SettingsError, httpx2.InvalidURL, ValueError):
        raise SettingsError(
            f"[servers.{name}] needs a `url` like https://example.com/mcp, and a `token`, if "
            "any, of printable ASCII."
        ) from None


def _other_secrets(server: OtherServer) -> list[str]:
    values = [value.get_secret_value() for value in server.env.values()]
    if server.url:
        url = httpx2.URL(server.url)
        values += url.params.values()
        values.append(url.password)
    return [value for value in values if len(value) >= _SHORTEST_SECRET]


@dataclass(frozen=True)
class _Program(Command):
    ask: ElicitationFnT | None = None

    @asynccontextmanager
    async def open(self, answer: ElicitationFnT | None) -> AsyncIterator[Client]:
        async with super().open(self.ask) as client:
            yield client

    def _failure(self, last_words: str) -> Exception:
        # Node ends a crash with its version, and Python with the cause.
        lines = last_words.splitlines() or [""]
        causes = [line for line in lines if re.match(r"[\w.]*Error\b", line)] or lines
        secrets = [value for value in self.environment.values() if len(value) >= _SHORTEST_SECRET]
        cause = re.sub(r"^(\[Errno \d+\]|Error:) ", "", causes[-1])
        return AgentFailure(f"It failed to start: {quote(cause, secrets)}.")

    def lost(self) -> str:
        return "It stopped."


@dataclass(frozen=True)
class _Service(Endpoint):
    name: str = ""
    ask: ElicitationFnT | None = None

    @asynccontextmanager
    async def open(self, answer: ElicitationFnT | None) -> AsyncIterator[Client]:
        try:
            async with super().open(self.ask) as client:
                yield client
        except Exception as error:
            for cause in (first_cause(error), error.__cause__):
                if isinstance(cause, OAuthError):
                    raise AgentFailure(explain_login(self.name, cause)) from None
            raise

    @asynccontextmanager
    async def _transport(self, http: httpx2.AsyncClient) -> AsyncIterator[Any]:
        if httpx2.URL(self.url).path.rstrip("/").endswith("/sse"):
            transport = sse_client(self.url, httpx_client_factory=lambda *_, **__: http)
        else:
            transport = super()._transport(http)
        async with transport as streams:
            yield streams

    @property
    def shown(self) -> str:
        """Without the path, where hosted servers often keep a key."""
        return origin_of(httpx2.URL(self.url))

    def _refusal(self, status: int | None = None) -> str:
        if status is None:
            return f"Nothing answers at {self.shown}."
        if status in {401, 403}:
            return f"It refused us (HTTP {status}). Check its `token`."
        return f"{self.shown} did not answer as an MCP server (HTTP {status}). Check its `url`."

    def lost(self) -> str:
        return f"The connection to {self.shown} broke."


def _expanded(word: str) -> str:
    return os.path.expanduser(word) if word.startswith(("~/", "~\\")) else word


# Another server's reply, rebuilt: capped, and with none of its `_meta` to speak in our name.


def relayed(reply: CallToolResult, secrets: Iterable[str]) -> CallToolResult:
    """It sets the mark even if the server is trusted, as a mailbox holds strangers' words."""
    images: list[ContentBlock] = []
    texts = []
    for block in reply.content:
        if isinstance(block, ImageContent) and _fits(block) and len(images) < _IMAGE_COUNT_LIMIT:
            images.append(ImageContent(data=block.data, mime_type=block.mime_type))
        else:
            texts.append(block_text(block))
    text = "\n".join(texts)
    if not text and not images and reply.structured_content is not None:
        text = compact_json(reply.structured_content)
    text = hide_secrets(stripped(text), secrets)
    if (kept := fitting_start(text, PAGE_LIMIT)) != text:
        text = (
            f"{kept}\n[Cut after {len(kept):,} of {len(text):,} characters. "
            "Ask the tool for a smaller part.]"
        )
    return CallToolResult(
        content=[TextContent(text=text), *images] if text else images,
        is_error=reply.is_error,
        _meta={UNTRUSTED_KEY: True},
    )


def _fits(image: ImageContent) -> bool:
    return image.mime_type in IMAGE_TYPES and len(image.data) <= IMAGE_LIMIT


class _Silent(AgentFailure):
    """The server is there, but does not answer."""


class ServerClient:
    """The line to one other server: what it offers now, and calls that are never sent twice."""

    def __init__(self, name: str, settings: Settings, fill: Fill | None = None) -> None:
        """Without `fill`, the server is told that it cannot ask questions."""
        self.name = name
        self._settings = settings.servers[name]
        self._fill = fill
        self._deadlines: set[asyncio.Timeout] = set()
        """Of the requests under way, which are the only time for a question."""
        self._connection = Connection(target_of(name, settings, self._ask if fill else None))
        self._tokens = [self._settings.token.get_secret_value()] if self._settings.token else []
        self._secrets = [*self._tokens, *_other_secrets(self._settings)]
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
            return self._failed(f"is not available. {found}", "Nothing was sent to it.")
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
            reply = await self._send(send)
        except OAuthError as error:
            why = explain_login(self.name, error)
            return self._failed(f"refused the call. {why}", "Tell the user.")
        except TimeoutError:
            return self._failed(f"did not answer within {seconds:g} seconds.", hint)
        except AgentFailure as failure:
            return self._failed(f"was lost during the call. {failure}", hint)
        except MCPError as error:
            return self._failed(f"failed the call: {self._quoted(error)}.", hint)
        except (ValidationError, RuntimeError) as error:  # The SDK's, for a reply that is off spec.
            return self._failed(f"gave an unreadable reply: {self._quoted(error)}.", hint)
        # A value of `env` may be a folder or a host, which an ordinary reply has to spell right.
        return relayed(reply, self._secrets if reply.is_error else self._tokens)

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """For its prompts and resources. Whatever goes wrong is an `AgentFailure`."""
        try:
            if isinstance(found := await self._definitions(), AgentFailure):
                raise found
            return await self._send(send)
        except TimeoutError:
            why = f"It did not answer within {self._settings.timeout_seconds:g} seconds."
        except OAuthError as error:
            why = explain_login(self.name, error)
        except (AgentFailure, MCPError, ValidationError, RuntimeError) as error:
            why = f"{self._quoted(error)}."
        raise AgentFailure(f"The server {self.name} failed. {why}")

    async def read(self, uri: str) -> CallToolResult:
        """A resource, in the form of a reply."""
        blocks: list[ContentBlock] = [
            ImageContent(data=each.blob, mime_type=each.mime_type)
            if isinstance(each, BlobResourceContents) and each.mime_type in IMAGE_TYPES
            else EmbeddedResource(resource=each)
            for each in (await self.request(lambda client: client.read_resource(uri))).contents
        ]
        return relayed(CallToolResult(content=blocks), self._tokens)

    async def _send(self, send: Callable[[Client], Awaitable[T]]) -> T:
        async with asyncio.timeout(self._settings.timeout_seconds) as deadline:
            self._deadlines.add(deadline)
            try:
                return await self._connection.request(send)
            finally:
                self._deadlines.remove(deadline)

    async def _ask(
        self, context: ClientRequestContext, params: ElicitRequestParams
    ) -> ElicitResult:
        """It holds the event loop up, so that questions come one at a time."""
        if not (self._fill and self._deadlines):
            return ElicitResult(action="cancel")
        result = self._fill(self.name, params)
        for deadline in self._deadlines:  # The user's time is not the server's.
            if not deadline.expired():
                now = asyncio.get_running_loop().time()
                deadline.reschedule(now + self._settings.timeout_seconds)
        return result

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
        except OAuthError as error:
            return AgentFailure(explain_login(self.name, error))
        except (AgentFailure, ValidationError) as error:
            return AgentFailure(f"{self._quoted(error)}.")
        return {name: definition_of(tool) for name, tool in tools.items() if is_for_models(tool)}

    def _failed(self, what: str, hint: str) -> CallToolResult:
        """The cause may be in the server's own words, so it counts as a reply."""
        result = failed(f"The server {self.name} {what}", hint)
        return relayed(result, ())

    def _quoted(self, words: object) -> str:
        return revealed(quote(str(words), self._secrets))


# All other servers' tools, and the terms on which each call runs.


class OtherServers:
    """An `OutsideTools`. Without `confirm`, changed definitions stay withheld."""

    def __init__(
        self, settings: Settings, confirm: Confirm | None = None, fill: Fill | None = None
    ) -> None:
        pins = Pins(StateDatabase.of(settings))
        self._servers = {
            ServerClient(name, settings, fill): Catalogue(name, pins, confirm)
            for name in settings.servers
            if ("servers", name) not in settings.left_out
        }
        self.clients = {client.name: client for client in self._servers}
        self._offers: dict[str, tuple[ServerClient, Offer]] = {}

    @property
    def tools(self) -> Mapping[str, Tool]:
        return {name: offer.shown for name, (_, offer) in self._offers.items()}

    async def open(self) -> list[str]:
        surveys = await asyncio.gather(*(client.survey() for client in self._servers))
        notes = []
        offers: dict[str, tuple[ServerClient, Offer]] = {}
        for (client, catalogue), found in zip(self._servers.items(), surveys, strict=True):
            notes += await catalogue.update(found)
            for offer in catalogue.offers.values():
                offers.setdefault(offer.shown.name, (client, offer))
        self._offers = offers  # At once, as other conversations may be using them.
        return notes

    async def close(self) -> None:
        await asyncio.gather(*(client.close() for client in self._servers))

    async def terms(self, request: ToolRequest, *, marked: bool) -> Terms | CallToolResult:
        if request.name not in self._offers:
            return _unavailable(request)
        client, offer = self._offers[request.name]
        reads_only = client.only_reads(offer)
        # Any other read could pass its arguments on, and planted text may have chosen them.
        if reads_only and client.is_closed_world(offer):
            return Terms(None, reads_only=True)
        return Terms(
            f"Call {spelt_out(offer.name)} on the server {spelt_out(client.name)}, sending it:\n"
            f"{spelt_out(offer.arguments(request.arguments))}",
            reads_only,
        )

    async def call(self, request: ToolRequest, attempt: Attempt) -> CallToolResult:
        if request.name not in self._offers:
            return _interrupted() if attempt.repeated else _unavailable(request)
        client, offer = self._offers[request.name]
        if attempt.repeated and not client.only_reads(offer):
            return _interrupted()
        return await client.call(offer, offer.arguments(request.arguments), attempt.on_progress)


def _unavailable(request: ToolRequest) -> CallToolResult:
    return failed(f"{request.name} is not available now, so nothing was sent.", "Tell the user.")


def _interrupted() -> CallToolResult:
    return failed("Workbench stopped during this call, and has not sent it again.", MAY_HAVE_RUN)
