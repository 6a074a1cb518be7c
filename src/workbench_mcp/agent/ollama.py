"""Ollama: finding an installed model that can call tools, and mending faults of the client."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_ollama import ChatOllama
from pydantic import HttpUrl

from workbench_mcp.agent.events import AgentFailure
from workbench_mcp.agent.model import SMALL_WINDOW, Model
from workbench_mcp.errors import SettingsError

_SECONDS_TO_LIST = 10


@dataclass(frozen=True)
class _Details:
    capabilities: Sequence[str] = ()
    window: int | None = None
    """Ollama serves no more than the model was trained for, whatever it is asked."""


class _Ollama(ChatOllama):
    async def installed(self) -> list[str]:
        """Newest first."""
        return [entry.model for entry in (await self._async_client.list()).models if entry.model]

    async def details(self, name: str) -> _Details:
        shown = await self._async_client.show(name)
        facts = shown.modelinfo or {}
        trained = facts.get(f"{facts.get('general.architecture')}.context_length")
        return _Details(shown.capabilities or (), trained)

    def refuse_what_does_not_fit(self) -> None:
        """Ollama would drop the oldest messages silently, and its client has no word for this."""
        request = self._async_client._request

        def with_flag(kind: Any, method: str, path: str, **named: Any) -> Any:
            if path == "/api/chat":
                named["json"]["truncate"] = False
            return request(kind, method, path, **named)

        self._async_client._request = with_flag  # type: ignore[method-assign,assignment]

    def _convert_messages_to_ollama_messages(self, messages: list[Any]) -> list[Any]:
        """Gemma's renderer matches a result to its call by the tool's name."""
        converted: list[Any] = [*super()._convert_messages_to_ollama_messages(messages)]
        names: dict[str, str] = {}
        for each in converted:
            names |= {call["id"]: call["function"]["name"] for call in each.get("tool_calls", ())}
            if each["role"] == "tool":
                each["tool_name"] = names[each["tool_call_id"]]
        return converted

    async def _acreate_chat_stream(
        self, *values: Any, **named: Any
    ) -> AsyncIterator[Mapping[str, Any] | str]:
        part: Any = None
        async for part in super()._acreate_chat_stream(*values, **named):
            for call in part.message.tool_calls or ():
                # Given a mapping, LangChain parses each text in it that looks like JSON, and the
                # content of a .json file would reach the tool as an object.
                call.function.arguments = json.dumps(call.function.arguments)
            yield dict(part) | ({"normalized_finish_reason": part.done_reason} if part.done else {})
        if part is None or not part.done:
            raise IncompleteStreamError


async def ollama_model(
    name: str | None, host: str | None, timeout: float, window: int | None
) -> Model:
    window = window or SMALL_WINDOW
    url = _url(host or "")
    client = _Ollama(
        model=name or "",
        base_url=url,
        num_ctx=window,  # Ollama's own default can be 4,096.
        client_kwargs={"timeout": timeout},
    )
    try:
        async with asyncio.timeout(_SECONDS_TO_LIST):
            installed = await client.installed()
            name = name or await _first_with_tools(client, installed)
            is_there = name in installed or f"{name}:latest" in installed
            details = await client.details(str(name)) if is_there else _Details()
    except Exception as error:
        raise _model(client, url).explain(error) from None
    if not name:
        raise AgentFailure(
            "Ollama has no model that can call tools. Get one, as with `ollama pull qwen3`."
        )
    client.model = name
    client.refuse_what_does_not_fit()
    return replace(
        _model(client, url),
        image_place="message" if "vision" in details.capabilities else None,
        served_window=min(details.window or window, window),
        calls_tools="tools" in details.capabilities or not details.capabilities,
    )


async def _first_with_tools(client: _Ollama, names: list[str]) -> str | None:
    for name in names:
        # A cloud model would send the user's files away, so it has to be asked for by name.
        is_local = not name.endswith((":cloud", "-cloud"))
        if is_local and "tools" in (await client.details(name)).capabilities:
            return name
    return None


def _model(client: _Ollama, url: str) -> Model:
    return Model(
        "Ollama",
        client.model,
        client,
        if_refused="Check OLLAMA_HOST, or run `ollama signin`.",
        if_unreachable="Start it with `ollama serve`, or check OLLAMA_HOST.",
        if_unknown="Get it with `ollama pull`, or name another with --model.",
        secrets=(url,),
        alternates=True,
    )


def _url(host: str) -> str:
    """As Ollama reads OLLAMA_HOST. LangChain would ignore a bare name, and use this machine."""
    if "://" not in host:
        address, slash, path = host.partition("/")
        address = f"127.0.0.1{address}" if address[:1] in {"", ":"} else address
        port = "" if ":" in address.rpartition("]")[2] else ":11434"
        host = f"http://{address}{port}{slash}{path}"
    try:
        HttpUrl(host)
    except ValueError:
        raise SettingsError("OLLAMA_HOST must be like 127.0.0.1:11434, or a URL.") from None
    return host
