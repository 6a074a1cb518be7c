"""Gets one reply from a model, whichever provider is behind it."""

import json
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from langchain_core.exceptions import ContextOverflowError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolCall,
)
from langchain_core.messages.ai import add_ai_message_chunks
from mcp_types import CallToolResult, ImageContent, Tool
from pydantic import ValidationError

from workbench_mcp.agent.events import AgentFailure, Usage, quote
from workbench_mcp.calls import IMAGE_LIMIT, IMAGE_TYPES
from workbench_mcp.text import compact_json

Place = Literal["result", "message"]
"""In the tool's result, or for APIs whose results are text, in a message after the results."""

_IMAGES_SENT = 5

_AUTHOR = "workbench_author"
_ENDING = "normalized_finish_reason"
_CUT = {"length", "context_exceeded", "refusal", "content_filter", "error"}

# The clients use two HTTP libraries, whose errors share these names but no base class.
_NOT_CONNECTED = {"ConnectError", "ConnectTimeout", "ConnectionError", "ModelConnectionError"}
_BROKEN = {"IncompleteStreamError", "TransportError", "ModelConnectionError"}
_SILENT = {"TimeoutException", "TimeoutError", "ModelTimeoutError"}
_MISSHAPEN = {"ValidationError", "JSONDecodeError", "AttributeError", "KeyError"}

NAME_ANOTHER = "Name one that it has with --model."
SMALL_WINDOW = 32_768
"""Tokens. What Ollama is asked for, and what is assumed of a model that we know nothing of."""


# Gets the images in tool results to a model, in the place where its provider takes them.


def images_of(result: CallToolResult) -> list[dict[str, str]]:
    """Those that every provider takes, as LangChain's content blocks."""
    return [
        {"type": "image", "base64": block.data, "mime_type": block.mime_type}
        for block in result.content
        if isinstance(block, ImageContent)
        and block.mime_type in IMAGE_TYPES
        and len(block.data) <= IMAGE_LIMIT
    ][:_IMAGES_SENT]


def with_images(messages: Sequence[AnyMessage], place: Place) -> list[AnyMessage] | None:
    """Attaches the newest few, since each is sent again at every step. None if there are none."""
    shown = list(messages)
    room = _IMAGES_SENT
    end_of_results = len(messages)
    for index, message in reversed(list(enumerate(messages))):
        if message.type != "tool":
            end_of_results = index
        elif images := (message.artifact or [])[:room]:
            room -= len(images)
            if place == "result":
                blocks = _blocks(str(message.content), images)
                shown[index] = message.model_copy(update={"content": blocks})
            else:
                label = f"[From the result of call {message.tool_call_id}, not from the user.]"
                shown.insert(end_of_results, HumanMessage(_blocks(label, images)))
    return shown if room < _IMAGES_SENT else None


def _blocks(text: str, images: list[dict[str, str]]) -> list[str | dict[Any, Any]]:
    return [{"type": "text", "text": text}, *images]


@dataclass(frozen=True)
class StreamedReply:
    message: AIMessage
    malformed: dict[str, str]
    """Why a call's arguments could not be read, by its id. Such a call must not run."""
    usage: Usage


@dataclass
class _PartialCall:
    id: str | None
    name: str | None
    text: str = ""

    def is_followed_by(self, piece: "_PartialCall") -> bool:
        """Some servers give all calls one index, and others repeat the name in every piece."""
        if not (piece.name and self.name):
            return False
        if piece.name != self.name or piece.id not in {None, "", self.id}:
            return True
        # The same text again may be the same call again, and must not run twice.
        return piece.text.startswith("{") and piece.text != self.text and _is_json(self.text)


def assemble(chunks: Sequence[AIMessageChunk], author: str) -> StreamedReply:
    """Puts the chunks of a streamed reply together.

    LangChain's own sum closes cut-off JSON, and so would write half a file. It also takes a stream
    to be exactly as OpenAI and Anthropic send it, which that of a compatible server seldom is.
    """
    whole = add_ai_message_chunks(*chunks)
    ending = _ending(chunks)
    calls: dict[str, ToolCall] = {}
    malformed = {}
    for call in _calls(chunks):
        # Some compatible servers send no ids, or one for all.
        key = call.id if call.id and call.id not in calls else f"call_{uuid.uuid4().hex}"
        try:
            arguments = _arguments(call.text or ("" if ending in _CUT else "{}"))
        except (ValueError, RecursionError) as error:
            arguments, malformed[key] = {}, str(error)
        calls[key] = ToolCall(id=key, name=call.name or "unnamed", args=arguments)
    # Blocks of content repeat the calls, and would go back to the provider with the old ids.
    has_its_ids = list(calls) == [part["id"] for part in whole.tool_call_chunks]
    message = AIMessage(
        # Ours, as a provider that repeats an id would make this reply replace an earlier one.
        id=f"lc_{uuid.uuid4()}",
        content=whole.content if has_its_ids else str(whole.text),
        tool_calls=list(calls.values()),
        additional_kwargs=whole.additional_kwargs,
        response_metadata={**whole.response_metadata, _ENDING: ending, _AUTHOR: author},
    )
    return StreamedReply(message, malformed, _usage(chunks))


def ending_of(message: AIMessage) -> str | None:
    return message.response_metadata.get(_ENDING)


def was_cut(message: AIMessage) -> bool:
    """Whether something other than the model itself ended the reply."""
    return ending_of(message) in _CUT


def readable_by(author: str, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """A resumed conversation may hold another model's replies, in blocks only it can read."""
    return [
        AIMessage(str(message.text), tool_calls=message.tool_calls)
        if message.type == "ai" and message.response_metadata[_AUTHOR] != author
        else message
        for message in messages
    ]


def _calls(chunks: Sequence[AIMessageChunk]) -> list[_PartialCall]:
    calls: list[_PartialCall] = []
    newest: dict[int | None, _PartialCall] = {}
    for part in (part for chunk in chunks for part in chunk.tool_call_chunks):
        piece = _PartialCall(part["id"], part["name"], part["args"] or "")
        call = newest.get(part["index"])
        if call is None or call.is_followed_by(piece):
            calls.append(piece)
            newest[part["index"]] = piece
        else:
            call.id, call.name = call.id or piece.id, call.name or piece.name
            call.text += piece.text
    return calls


def _ending(chunks: Sequence[AIMessageChunk]) -> str | None:
    """A server may give it more than once."""
    given = [chunk.response_metadata for chunk in chunks]
    if any(each.get("finish_reason") in {"abort", "error"} for each in given):
        return "error"  # LangChain counts these among the ordinary endings that it does not know.
    endings = [each[_ENDING] for each in given if each.get(_ENDING)]
    return next((each for each in endings if each in _CUT), endings[-1] if endings else None)


def _usage(chunks: Sequence[AIMessageChunk]) -> Usage:
    """Each count is a running total, which some servers send with every chunk."""
    counts = [
        (
            used["input_tokens"],
            used["output_tokens"],
            used.get("input_token_details", {}).get("cache_read") or 0,
        )
        for chunk in chunks
        if (used := chunk.usage_metadata)
    ]
    return Usage(*map(max, zip(*counts, strict=True)))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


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


class TooLong(AgentFailure):
    """The request does not fit the model's window."""


class ModelRefused(AgentFailure):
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
    calls_tools: bool = True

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
    ) -> StreamedReply:
        functions = [_function(tool) for tool in tools]
        messages = [self._system_message(system), *messages]
        if self.image_place and (illustrated := with_images(messages, self.image_place)):
            # A compatible server does not say if it takes images, and any image may be corrupt.
            with suppress(ModelRefused):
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
    ) -> StreamedReply:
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
        elif status == 400 and not self.calls_tools:
            text = f"{self.name} cannot call tools. Name a model that can with --model."
        elif status == 404:
            text = f"{self.provider} has no model {self.name} ({said}). {self.if_unknown}"
        elif isinstance(status, int) and status >= 400:
            return ModelRefused(f"{self.provider} answered HTTP {status}: {said}.")
        elif kinds & _NOT_CONNECTED and not mid_reply:
            text = f"{self.provider} cannot be reached. {self.if_unreachable}"
        elif kinds & _SILENT:
            text = f"{self.provider} did not answer in time. Try again."
        elif kinds & _BROKEN:
            text = f"{self.provider} broke off before the reply was complete. Try again."
        elif type(error) is ValueError and not mid_reply:  # As for a reply that is not a stream.
            text = (
                f"{self.provider} sent no reply ({said}). "
                "If this goes on, check its address, and that it supports streaming."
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
