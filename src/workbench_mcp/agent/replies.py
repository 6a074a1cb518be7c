"""Puts a model's streamed reply together: its words, its calls and its use of tokens."""

import json
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, ToolCall
from langchain_core.messages.ai import add_ai_message_chunks

from workbench_mcp.agent.events import Usage
from workbench_mcp.agent.markup import printed_calls, without_thoughts
from workbench_mcp.text import compact_json

AUTHOR = "workbench_author"
CALL_EXTRAS = "workbench_call_extras"
"""What a provider wants back with each call: a list in a chunk, and by id in a message."""
ID_LENGTH = 9
"""Of a call's id that we make up. Mistral takes exactly so many letters and digits."""

_ENDING = "normalized_finish_reason"
_CUT = {"length", "context_exceeded", "refusal", "content_filter", "error"}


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
    extra: object = None

    def is_followed_by(self, piece: "_PartialCall") -> bool:
        """Some servers give all calls one index, and others repeat the name in every piece."""
        if not (piece.name and self.name):
            return False
        if piece.name != self.name or piece.id not in {None, "", self.id}:
            return True
        # The same text again may be the same call again, and must not run twice.
        return piece.text.startswith("{") and piece.text != self.text and _is_json(self.text)


def assemble(
    chunks: Sequence[AIMessageChunk], author: str, tools: Collection[str]
) -> StreamedReply:
    """Puts the chunks of a streamed reply together.

    LangChain's own sum closes cut-off JSON, and so would write half a file. It also takes a stream
    to be exactly as OpenAI and Anthropic send it, which that of a compatible server seldom is.
    """
    whole = add_ai_message_chunks(*chunks)
    ending = _ending(chunks)
    text = without_thoughts(str(whole.text))
    if not (given := _calls(chunks)) and tools:
        text, printed = printed_calls(text, tools)
        given = [_PartialCall(None, name, arguments) for name, arguments in printed]
    calls: dict[str, ToolCall] = {}
    malformed = {}
    extras: dict[str, object] = {}
    for call in given:
        # Some compatible servers send no ids, or one for all.
        key = call.id if call.id and call.id not in calls else uuid.uuid4().hex[:ID_LENGTH]
        try:
            arguments = _arguments(call.text or ("" if ending in _CUT else "{}"))
        except (ValueError, RecursionError) as error:
            arguments, malformed[key] = {}, str(error)
        calls[key] = ToolCall(id=key, name=call.name or "unnamed", args=arguments)
        extras |= {key: call.extra} if call.extra else {}
    more = {name: value for name, value in whole.additional_kwargs.items() if name != CALL_EXTRAS}
    # Blocks of content repeat the calls, and would go back to the provider with the old ids.
    has_its_ids = list(calls) == [part["id"] for part in whole.tool_call_chunks]
    message = AIMessage(
        # Ours, as a provider that repeats an id would make this reply replace an earlier one.
        id=f"lc_{uuid.uuid4()}",
        content=whole.content if has_its_ids and text == whole.text else text,
        tool_calls=list(calls.values()),
        additional_kwargs=more | ({CALL_EXTRAS: extras} if extras else {}),
        response_metadata={**whole.response_metadata, _ENDING: ending, AUTHOR: author},
    )
    return StreamedReply(message, malformed, _usage(chunks))


def ending_of(message: AIMessage) -> str | None:
    return message.response_metadata.get(_ENDING)


def was_cut(message: AIMessage) -> bool:
    """Whether something other than the model itself ended the reply."""
    return ending_of(message) in _CUT


def _calls(chunks: Sequence[AIMessageChunk]) -> list[_PartialCall]:
    calls: list[_PartialCall] = []
    newest: dict[int | None, _PartialCall] = {}
    parts = (
        pair
        for chunk in chunks
        for pair in zip_longest(
            chunk.tool_call_chunks, chunk.additional_kwargs.get(CALL_EXTRAS, ())
        )
    )
    for part, extra in parts:
        piece = _PartialCall(part["id"], part["name"], part["args"] or "", extra)
        call = newest.get(part["index"])
        if call is None or call.is_followed_by(piece):
            calls.append(piece)
            newest[part["index"]] = piece
        else:
            call.id, call.name = call.id or piece.id, call.name or piece.name
            call.text += piece.text
            call.extra = call.extra or piece.extra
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
