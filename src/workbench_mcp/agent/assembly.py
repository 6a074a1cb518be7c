"""Puts the chunks of a streamed reply together.

LangChain's own sum closes cut-off JSON, and so would write half a file. It also takes a stream to
be exactly as OpenAI and Anthropic send it, which that of a compatible server seldom is.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, ToolCall
from langchain_core.messages.ai import add_ai_message_chunks

from workbench_mcp.agent.events import Usage
from workbench_mcp.calls import compact_json

_AUTHOR = "workbench_author"
_ENDING = "normalized_finish_reason"
_CUT = {"length", "context_exceeded", "refusal", "content_filter", "error"}


@dataclass(frozen=True)
class Reply:
    message: AIMessage
    malformed: dict[str, str]
    """Why a call's arguments could not be read, by its id. Such a call must not run."""
    usage: Usage


@dataclass
class _Call:
    id: str | None
    name: str | None
    text: str = ""

    def is_followed_by(self, piece: "_Call") -> bool:
        """Some servers give all calls one index, and others repeat the name in every piece."""
        if not (piece.name and self.name):
            return False
        if piece.name != self.name or piece.id not in {None, "", self.id}:
            return True
        # The same text again may be the same call again, and must not run twice.
        return piece.text.startswith("{") and piece.text != self.text and _is_json(self.text)


def assemble(chunks: Sequence[AIMessageChunk], author: str) -> Reply:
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
    return Reply(message, malformed, _usage(chunks))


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


def _calls(chunks: Sequence[AIMessageChunk]) -> list[_Call]:
    calls: list[_Call] = []
    newest: dict[int | None, _Call] = {}
    for part in (part for chunk in chunks for part in chunk.tool_call_chunks):
        piece = _Call(part["id"], part["name"], part["args"] or "")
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
