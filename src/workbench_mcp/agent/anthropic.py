"""Anthropic's client, mended for thinking that has gone stale and for gateways."""

import json
from collections.abc import Iterator
from typing import Any

import httpx2
from langchain_anthropic.chat_models import ChatAnthropic, _create_usage_metadata

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DROP_STALE = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}


class Anthropic(ChatAnthropic):
    def _get_request_payload(self, *values: Any, **named: Any) -> dict[str, Any]:
        """Thinking is bound to all that came before it, which a new day or a summary changes."""
        payload = super()._get_request_payload(*values, **named)
        if any(
            block["type"] in {"thinking", "redacted_thinking"}
            for message in payload["messages"]
            if isinstance(message["content"], list)
            for block in message["content"]
        ):
            payload["thinking"] = _DROP_STALE
            payload["betas"] = [*payload.get("betas", ()), _BINDING_BETA]
        return payload

    async def _acreate(self, payload: dict[str, Any]) -> Any:
        """A gateway may answer a request for a stream with the whole message."""
        raw = await super()._acreate(payload)
        given = raw.http_response
        if given.headers.get("content-type", "").startswith("application/json"):
            events = _events_of(json.loads(await given.aread()))
            text = "".join(
                f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events
            )
            raw.http_response = httpx2.Response(200, text=text, request=given.request)
        return raw

    def _make_message_chunk_from_anthropic_event(self, event: Any, **named: Any) -> Any:
        """The API need count the input only in its first event, where LangChain does not look."""
        chunk, block = super()._make_message_chunk_from_anthropic_event(event, **named)
        if chunk and event.type == "message_start":
            chunk.usage_metadata = _create_usage_metadata(event.message.usage)
        return chunk, block


def _events_of(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    usage = message.get("usage") or {"input_tokens": 0, "output_tokens": 0}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, block in enumerate(message["content"]):
        start = {"type": "content_block_start", "index": index, "content_block": block}
        if block["type"] == "tool_use":
            yield start | {"content_block": block | {"input": {}}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        else:
            yield start
    ending = {"stop_reason": message.get("stop_reason") or "end_turn"}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
