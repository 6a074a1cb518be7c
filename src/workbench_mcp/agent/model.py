"""Gets one reply from a model, whichever provider is behind it."""

import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, SystemMessage, ToolCall
from langchain_core.messages.ai import add_ai_message_chunks
from mcp_types import Tool

from workbench_mcp.agent.events import Usage
from workbench_mcp.agent.failures import AgentFailure, quote
from workbench_mcp.agent.images import Place, with_images
from workbench_mcp.calls import compact_json

# The clients use two HTTP libraries, whose errors share these names but no base class.
_NOT_CONNECTED = {"ConnectError", "ConnectTimeout", "ConnectionError", "ModelConnectionError"}
_BROKEN = {"IncompleteStreamError", "TransportError", "ModelConnectionError"}
_SILENT = {"TimeoutException", "TimeoutError", "ModelTimeoutError"}

_AUTHOR = "workbench_author"

SMALL_WINDOW = 32_768
"""Tokens. What Ollama is asked for, and what is assumed of a model that we know nothing of."""


class TooLong(AgentFailure):
    """The request does not fit the model's window."""


class Refused(AgentFailure):
    """The provider would not take the request, for a reason that we cannot tell."""


@dataclass(frozen=True)
class Reply:
    message: AIMessage
    malformed: dict[str, str]
    """Why a call's arguments could not be read, by its id. Such a call must not run."""

    @property
    def usage(self) -> Usage:
        if not (used := self.message.usage_metadata):
            return Usage()
        cached = used.get("input_token_details", {}).get("cache_read") or 0
        return Usage(used["input_tokens"], used["output_tokens"], cached)


@dataclass(frozen=True)
class Model:
    provider: str
    name: str
    client: BaseChatModel = field(repr=False)
    if_refused: str
    if_unreachable: str
    if_unknown: str = "Name one that it has with --model."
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
        messages = [self._system_message(system), *_readable_by(self._author, messages)]
        if self.image_place and (illustrated := with_images(messages, self.image_place)):
            # A compatible server does not say if it takes images, and any image may be corrupt.
            with suppress(Refused):
                return await self._stream(illustrated, functions, on_text)
        return await self._stream(messages, functions, on_text)

    @property
    def _author(self) -> str:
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
        reply = _assemble(add_ai_message_chunks(*chunks), self._author)
        if not reply.message.tool_calls and not reply.message.text.strip():
            ending = reply.message.response_metadata.get("normalized_finish_reason")
            declined = ending in {"refusal", "content_filter"}
            what = "declined to answer" if declined else "gave an empty reply"
            raise AgentFailure(f"{self.name} {what}. Try other words.")
        return reply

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
        else:
            text = f"{self.provider} failed: {said or type(error).__name__}."
        return AgentFailure(text)


def was_cut(message: AIMessage) -> bool:
    """Whether something other than the model itself ended the reply."""
    ending = message.response_metadata.get("normalized_finish_reason")
    return ending in {"length", "context_exceeded", "refusal", "content_filter", "error"}


def _readable_by(author: str, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """A resumed conversation may hold another model's replies, in blocks only it can read."""
    return [
        AIMessage(str(message.text), tool_calls=message.tool_calls)
        if message.type == "ai" and message.response_metadata[_AUTHOR] != author
        else message
        for message in messages
    ]


def _function(tool: Tool) -> dict[str, Any]:
    schema = {"properties": {}, **tool.input_schema}  # OpenAI refuses an object without them.
    return {"name": tool.name, "description": tool.description or "", "parameters": schema}


def _assemble(whole: AIMessageChunk, author: str) -> Reply:
    """Parses arguments anew: LangChain closes cut-off JSON, and so would write half a file."""
    calls: dict[str, ToolCall] = {}
    malformed = {}
    for part in whole.tool_call_chunks:
        # Some compatible servers send no ids, or one for all.
        key = part["id"] if part["id"] and part["id"] not in calls else f"call_{uuid.uuid4().hex}"
        try:
            arguments = _arguments(part["args"] or "{}")
        except (ValueError, RecursionError) as error:
            arguments, malformed[key] = {}, str(error)
        calls[key] = ToolCall(id=key, name=part["name"] or "unnamed", args=arguments)
    message = AIMessage(
        # Ours, as a provider that repeats an id would make this reply replace an earlier one.
        id=f"lc_{uuid.uuid4()}",
        content=whole.content,
        tool_calls=list(calls.values()),
        additional_kwargs=whole.additional_kwargs,
        response_metadata={**whole.response_metadata, _AUTHOR: author},
        usage_metadata=whole.usage_metadata,
    )
    return Reply(message, malformed)


def _arguments(text: str) -> dict[str, Any]:
    """Only what can be sent to a server, and kept in a checkpoint."""

    def whole_number(digits: str) -> int:
        if abs(number := int(digits)) >= 2**63:
            raise ValueError("a number is too large")
        return number

    arguments = json.loads(text, parse_int=whole_number)
    if not isinstance(arguments, dict):
        raise ValueError("they are not an object")
    compact_json(arguments).encode()  # Refuses NaN and lone surrogates.
    return arguments


def _own_words(error: Exception) -> str:
    """The provider's message, without the JSON that the client prints round it."""
    body = getattr(error, "body", None) or getattr(error, "error", None) or str(error)
    while isinstance(body, Mapping) and (inner := body.get("message") or body.get("error")):
        body = inner
    return str(body)
