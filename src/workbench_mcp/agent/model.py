"""Gets one reply from a model, whichever provider is behind it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, SystemMessage
from mcp_types import Tool
from pydantic import ValidationError

from workbench_mcp.agent.assembly import Reply, assemble, ending_of
from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.images import Place, with_images

# The clients use two HTTP libraries, whose errors share these names but no base class.
_NOT_CONNECTED = {"ConnectError", "ConnectTimeout", "ConnectionError", "ModelConnectionError"}
_BROKEN = {"IncompleteStreamError", "TransportError", "ModelConnectionError"}
_SILENT = {"TimeoutException", "TimeoutError", "ModelTimeoutError"}
_MISSHAPEN = {"ValidationError", "JSONDecodeError", "AttributeError", "KeyError"}
_NO_EVENTS = "No generation chunks were returned"  # LangChain's words, in a plain ValueError.

NAME_ANOTHER = "Name one that it has with --model."
SMALL_WINDOW = 32_768
"""Tokens. What Ollama is asked for, and what is assumed of a model that we know nothing of."""


class TooLong(AgentFailure):
    """The request does not fit the model's window."""


class Refused(AgentFailure):
    """The provider would not take the request, for a reason that we cannot tell."""


@dataclass(frozen=True)
class Model:
    provider: str
    name: str
    client: BaseChatModel = field(repr=False)
    if_refused: str
    if_unreachable: str
    if_unknown: str = NAME_ANOTHER
    """For HTTP 404, which a wrong address gets too."""
    secrets: Sequence[str] = field(default=(), repr=False)
    tool_options: Mapping[str, Any] = field(default_factory=dict)
    cache_control: Mapping[str, str] | None = None
    """For a provider that caches a prompt only when asked to."""
    image_place: Place | None = None
    served_window: int | None = None
    """For a provider that says how much it will read."""

    @property
    def window(self) -> int:
        known = self.served_window or (self.client.profile or {}).get("max_input_tokens")
        return known or SMALL_WINDOW

    async def reply(
        self,
        system: str,
        messages: Sequence[AnyMessage],
        tools: Iterable[Tool],
        on_text: Callable[[str], None],
    ) -> Reply:
        functions = [_function(tool) for tool in tools]
        messages = [self._system_message(system), *messages]
        if self.image_place and (illustrated := with_images(messages, self.image_place)):
            # A compatible server does not say if it takes images, and any image may be corrupt.
            with suppress(Refused):
                return await self._stream(illustrated, functions, on_text)
        return await self._stream(messages, functions, on_text)

    @property
    def author(self) -> str:
        return f"{self.provider}: {self.name}"

    def _system_message(self, text: str) -> SystemMessage:
        if not self.cache_control:
            return SystemMessage(text)
        # The tools and this are then cached apart, and outlast a summary or a new conversation.
        return SystemMessage([{"type": "text", "text": text, "cache_control": self.cache_control}])

    async def _stream(
        self,
        messages: Sequence[AnyMessage],
        functions: list[dict[str, Any]],
        on_text: Callable[[str], None],
    ) -> Reply:
        client = (
            self.client.bind_tools(functions, **self.tool_options) if functions else self.client
        )
        caching: dict[str, Any] = {"cache_control": self.cache_control}
        stream = client.astream(messages, **(caching if self.cache_control and functions else {}))
        chunks: list[AIMessageChunk] = []
        while True:
            try:
                chunk = await anext(stream, None)
            except Exception as error:  # Each client has errors of its own, and lets others by.
                raise self.explain(error, mid_reply=bool(chunks)) from None
            if chunk is None:
                break
            assert isinstance(chunk, AIMessageChunk)
            chunks.append(chunk)
            if chunk.text:
                on_text(str(chunk.text))
        reply = assemble(chunks, self.author)
        if not reply.message.tool_calls:
            self._require_an_answer(reply.message)
        return reply

    def _require_an_answer(self, message: AIMessage) -> None:
        ending = ending_of(message)
        if ending == "tool_call" or "function_call" in message.additional_kwargs:
            raise AgentFailure(f"{self.provider} announced a tool call, but sent none. Try again.")
        if not message.text.strip():
            declined = ending in {"refusal", "content_filter"}
            what = "declined to answer" if declined else "gave an empty reply"
            raise AgentFailure(f"{self.name} {what}. Try other words.")

    def explain(self, error: Exception, *, mid_reply: bool = False) -> AgentFailure:
        status = getattr(error, "status_code", None)
        kinds = {kind.__name__ for kind in type(error).__mro__}
        said = quote(_own_words(error), self.secrets)
        if status == 401:  # Not quoted, because the words hold a part of the key.
            text = f"{self.provider} rejected the key. {self.if_refused}"
        elif status == 429:
            text = f"{self.provider} is limiting requests (HTTP 429): {said}. Try again later."
        elif isinstance(error, ContextOverflowError):
            return TooLong(
                f"This is more text than {self.name} can take. Send less, or start with /new."
            )
        elif "does not support tools" in said:
            text = f"{self.name} cannot call tools. Name a model that can with --model."
        elif status == 404:
            text = f"{self.provider} has no model {self.name} ({said}). {self.if_unknown}"
        elif isinstance(status, int) and status >= 400:
            return Refused(f"{self.provider} answered HTTP {status}: {said}.")
        elif kinds & _NOT_CONNECTED and not mid_reply:
            text = f"{self.provider} cannot be reached. {self.if_unreachable}"
        elif kinds & _SILENT:
            text = f"{self.provider} did not answer in time. Try again."
        elif kinds & _BROKEN:
            text = f"{self.provider} broke off before the reply was complete. Try again."
        elif said == _NO_EVENTS:
            text = (
                f"{self.provider} did not answer with a stream of events. "
                "Check its address, and that it supports streaming."
            )
        elif kinds & _MISSHAPEN:
            text = f"{self.provider} sent a reply that does not follow its API ({said})."
        else:
            text = f"{self.provider} failed: {said or type(error).__name__}."
        return AgentFailure(text)


def _function(tool: Tool) -> dict[str, Any]:
    schema = {"properties": {}, **tool.input_schema}  # OpenAI refuses an object without them.
    return {"name": tool.name, "description": tool.description or "", "parameters": schema}


def _own_words(error: Exception) -> str:
    """The provider's message, without the JSON that the client prints round it."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    body = getattr(error, "body", None) or getattr(error, "error", None) or str(error)
    while isinstance(body, Mapping) and (inner := body.get("message") or body.get("error")):
        body = inner
    return str(body)
