"""Ollama's chat API. It has no call ids, and sends a call whole, with its arguments parsed."""

import json

from tests.support import wire
from tests.support.wire import require

PATH = "/api/chat"
CONTENT_TYPE = "application/x-ndjson"


def error(message):
    return {"error": message}


def read(body, headers):
    wire.require_turns(body["messages"])
    seen = wire.Seen(body, tools=[tool["function"]["name"] for tool in body.get("tools") or ()])
    for message in body["messages"]:
        role, text = message["role"], message.get("content", "")
        require(isinstance(text, str), "cannot unmarshal content of type string")
        require(role != "tool" or message.get("tool_name"), "a result needs its tool_name")
        seen.images += message.get("images") or ()
        for call in message.get("tool_calls", ()):
            require(isinstance(call["function"]["arguments"], dict), "cannot unmarshal arguments")
        if role == "system":
            seen.system = text
        elif text:
            seen.messages.append((role, text))
    return seen


def stream(reply, number):
    def line(message, **more):
        head = {"model": "scripted", "created_at": "2026-01-01T00:00:00Z", "done": False}
        message = {"role": "assistant", "content": "", **message}
        return json.dumps(head | {"message": message} | more) + "\n"

    events = [line({"content": piece}) for piece in wire.pieces(reply.text)]
    for call in reply.calls:
        function = {"name": call.name, "arguments": call.arguments}
        events.append(line({"tool_calls": [{"function": function}]}))
    counts = {"prompt_eval_count": wire.INPUT_TOKENS, "eval_count": wire.OUTPUT_TOKENS}
    reason = "length" if reply.out_of_tokens else "stop"
    return events, [line({}, done=True, done_reason=reason, **counts)]
