"""How another server is reached. It may ask no questions, so no yes can ever reach it."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client
from mcp.client.session import ElicitationFnT
from mcp.client.sse import sse_client

from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.targets import Command, Endpoint, Target
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings.sections import OtherServer

_SHORTEST_SECRET = 8  # A shorter value, like DEBUG=1, would blank out ordinary words.


def target_of(name: str, server: OtherServer, folder: Path) -> Target:
    """A program runs in `folder`. Our working directory could supply its code, as to `npx`."""
    if server.command:
        words = [_expanded(word) for word in (server.command, *server.args)]
        environment = {key: value.get_secret_value() for key, value in server.env.items()}
        return _Program(words, environment, folder if folder.is_dir() else Path.home())
    try:
        return _Service(server.url or "", server.token.get_secret_value() if server.token else None)
    except SettingsError:
        raise SettingsError(
            f"[servers.{name}] needs a `url` like https://example.com/mcp, and a `token`, if "
            "any, of printable ASCII."
        ) from None


def secrets_of(server: OtherServer) -> list[str]:
    values = [value.get_secret_value() for value in server.env.values()]
    if server.url:
        url = httpx2.URL(server.url)
        values += url.params.values()
        values.append(url.password)
    token = [server.token.get_secret_value()] if server.token else []
    return [*filter(None, token), *(value for value in values if len(value) >= _SHORTEST_SECRET)]


@dataclass(frozen=True)
class _Program(Command):
    @asynccontextmanager
    async def open(self, answer: ElicitationFnT | None) -> AsyncIterator[Client]:
        async with super().open(None) as client:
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
    @asynccontextmanager
    async def open(self, answer: ElicitationFnT | None) -> AsyncIterator[Client]:
        async with super().open(None) as client:
            yield client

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
        url = httpx2.URL(self.url)
        return f"{url.scheme}://{url.netloc.decode()}"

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
