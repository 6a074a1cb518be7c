"""Chat Completions, as OpenAI and compatible servers speak it."""

import json

from tests.support import wire
from tests.support.wire import require

PATH = "/v1/chat/completions"
CONTENT_TYPE = "text/event-stream"


def key_of(headers):
    return headers.get("authorization", "").removeprefix("Bearer ")


def error(message):
    return {"error": {"message": message, "type": "invalid_request_error", "code": None}}


def read(body):
    seen = wire.Seen(body, tools=[tool["function"]["name"] for tool in body.get("tools") or ()])
    pairing = wire.Pairing()
    for message in body["messages"]:
        role = message["role"]
        text = (seen.read if role == "user" else wire.plain)(message["content"])
        if role == "tool":
            pairing.result(message["tool_call_id"])
        else:
            pairing.settled()
        for call in message.get("tool_calls", ()):
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                raise wire.Rejected("the arguments of a tool call are not JSON") from None
            pairing.call(call["id"])
        require(text or message.get("tool_calls"), "a message needs content or tool calls")
        if role == "system":
            seen.system = text
        elif text:
            seen.messages.append((role, text))
    pairing.settled()
    return seen


def stream(reply, number):
    def chunk(choices, **more):
        head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1}
        return f"data: {json.dumps(head | {'model': 'scripted', 'choices': choices} | more)}\n\n"

    def delta(finish_reason=None, **fields):
        return chunk([{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    events = [delta(role="assistant", content="")]
    events += (delta(content=piece) for piece in wire.pieces(reply.text))
    for index, call in enumerate(reply.calls):
        start = {"index": index, "id": call.id, "type": "function"}
        events.append(
            delta(tool_calls=[start | {"function": {"name": call.name, "arguments": ""}}])
        )
        for piece in wire.pieces(call.text):
            events.append(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    reason = "length" if reply.out_of_tokens else "tool_calls" if reply.calls else "stop"
    usage = {"prompt_tokens": wire.INPUT_TOKENS, "completion_tokens": wire.OUTPUT_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    return events, [delta(reason), chunk([], usage=usage), "data: [DONE]\n\n"]
