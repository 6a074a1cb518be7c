"""Anthropic's Messages API, with a model that always thinks."""

import hashlib
import json
import re

from tests.support import wire
from tests.support.wire import event, require

PATH = "/v1/messages"
CONTENT_TYPE = "text/event-stream"


def key_of(headers):
    return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")


def error(message, **fields):
    error = {"type": "invalid_request_error", "message": message}
    return {"type": "error", "error": error | fields}


def signature(body, messages):
    """Binds a thinking block to all that came before it, but for other thinking and caching."""

    def bare(value):
        if isinstance(value, list):
            return [bare(v) for v in value if not (isinstance(v, dict) and "signature" in v)]
        if isinstance(value, dict):
            return {key: bare(v) for key, v in value.items() if key != "cache_control"}
        return value

    blocks = [
        [{"type": "text", "text": c}] if isinstance(c := m["content"], str) else c for m in messages
    ]
    before = bare([body.get("system"), body.get("tools"), blocks])
    return hashlib.sha256(json.dumps(before, sort_keys=True).encode()).hexdigest()


def read(body, headers):
    binding = body.get("thinking", {}).get("block_binding")
    has_beta = "thinking-binding-controls-2026-08-01" in headers.get("anthropic-beta", "")
    require(has_beta or not binding, "thinking.block_binding: Extra inputs are not permitted")
    drops_stale = binding == {"prefix_mismatch_behavior": "drop_block"}
    require(body.get("max_tokens"), "max_tokens: Field required")
    require("temperature" not in body, "temperature is not supported by this model")
    require(
        all(tool["input_schema"]["type"] == "object" for tool in body.get("tools") or ()),
        "bad schema",
    )
    require(body["messages"][0]["role"] == "user", "the first message must be the user's")
    require(body["messages"][-1]["role"] == "user", "the last message must be the user's")
    tools = [tool["name"] for tool in body.get("tools") or ()]
    seen = wire.Seen(body, system=wire.plain(body.get("system")), tools=tools)
    pairing = wire.Pairing()
    for at, message in enumerate(body["messages"]):
        role, content = message["role"], message["content"]
        require(content, "all messages must have non-empty content")
        if role == "assistant":
            pairing.settled()
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "thinking":
                is_bound = drops_stale or block["signature"] == signature(
                    body, body["messages"][:at]
                )
                require(is_bound, f"messages.{at}: the thinking block is of another conversation")
            elif block["type"] == "image":
                seen.read([block])
            elif block["type"] == "tool_use":
                require(isinstance(block["input"], dict), "input must be an object")
                require(re.fullmatch(r"[\w-]+", block["id"]), "tool_use.id: bad pattern")
                pairing.call(block["id"])
            elif block["type"] == "tool_result":
                require(block["content"] or not block.get("is_error"), "an error needs content")
                pairing.result(block["tool_use_id"])
                seen.messages.append(("tool", seen.read(block["content"])))
            else:
                require(block["text"].strip(), "text content blocks must be non-empty")
                if role == "user":
                    pairing.settled()
                seen.messages.append((role, block["text"]))
    pairing.settled()
    return seen


def whole(reply):
    content = [{"type": "text", "text": reply.text}] * bool(reply.text)
    for call in reply.calls:
        content.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        )
    usage = {"input_tokens": wire.INPUT_TOKENS, "output_tokens": wire.OUTPUT_TOKENS}
    reason = "tool_use" if reply.calls else "end_turn"
    return {"role": "assistant", "content": content, "stop_reason": reason, "usage": usage}


def stream(reply, number):
    """Gives the events of the reply, and those that end it."""
    usage = {"input_tokens": wire.INPUT_TOKENS, "output_tokens": wire.OUTPUT_TOKENS}
    usage["cache_read_input_tokens"] = reply.cached_tokens
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted"}
    events = [event("message_start", message=message | {"content": [], "usage": usage})]
    signed = signature(reply.request, reply.request["messages"])
    thinking = {"type": "thinking", "thinking": "", "signature": ""}
    blocks = [(thinking, "signature_delta", "signature", signed)]
    blocks += [({"type": "text", "text": ""}, "text_delta", "text", reply.text)] * bool(reply.text)
    for call in reply.calls:
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        blocks.append((start, "input_json_delta", "partial_json", call.text))
    for index, (start, kind, key, text) in enumerate(blocks):
        events.append(event("content_block_start", index=index, content_block=start))
        for piece in [text] if key == "signature" else wire.pieces(text):
            delta = {"type": kind, key: piece}
            events.append(event("content_block_delta", index=index, delta=delta))
        events.append(event("content_block_stop", index=index))
    reason = "max_tokens" if reply.out_of_tokens else "tool_use" if reply.calls else "end_turn"
    delta = {"stop_reason": reason, "stop_sequence": None}
    return events, [event("message_delta", delta=delta, usage=usage), event("message_stop")]
