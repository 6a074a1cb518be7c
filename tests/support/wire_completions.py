"""Chat Completions, as OpenAI and compatible servers speak it.

Roles must alternate. A model whose name has "gemini", "deepseek" or "mistral" in it adds that
provider's rule.
"""

import json
import re

from tests.support import wire
from tests.support.wire import require

PATH = "/v1/chat/completions"
CONTENT_TYPE = "text/event-stream"


def key_of(headers):
    return headers.get("authorization", "").removeprefix("Bearer ")


def error(message, **fields):
    return {"error": {"message": message, "type": "invalid_request_error", "code": None} | fields}


def _require_what_was_given(model, message):
    calls = message.get("tool_calls", ())
    if "gemini" in model and calls:
        signed = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
        valid = {f"signed {calls[0]['id']}", "skip_thought_signature_validator"}
        require(signed in valid, "Function call is missing a thought_signature")
    else:
        require(not any("extra_content" in call for call in calls), "unknown field extra_content")
    if "deepseek" not in model:
        require("reasoning_content" not in message, "unknown field reasoning_content")
    elif calls:
        require("reasoning_content" in message, "The reasoning_content must be passed back")
    for call in calls if "mistral" in model else ():
        require(re.fullmatch("[a-zA-Z0-9]{9}", call["id"]), "Tool call ids have 9 characters")


def read(body, headers):
    wire.require_turns(body["messages"])
    seen = wire.Seen(body, tools=[tool["function"]["name"] for tool in body.get("tools") or ()])
    pairing = wire.Pairing()
    for message in body["messages"]:
        _require_what_was_given(body["model"], message)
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


def whole(reply):
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
        for call in reply.calls
    ]
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": wire.INPUT_TOKENS, "completion_tokens": wire.OUTPUT_TOKENS}
    return {"object": "chat.completion", "choices": [choice], "usage": usage}


def stream(reply, number):
    def chunk(choices, **more):
        head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1}
        return f"data: {json.dumps(head | {'model': 'scripted', 'choices': choices} | more)}\n\n"

    def delta(finish_reason=None, **fields):
        return chunk([{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    events = [delta(role="assistant", content="")]
    if "deepseek" in reply.request["model"]:
        events += (delta(reasoning_content=piece) for piece in ("Thought ", str(number)))
    events += (delta(content=piece) for piece in wire.pieces(reply.text))
    for index, call in enumerate(reply.calls):
        start = {"index": index, "id": call.id, "type": "function"}
        if "gemini" in reply.request["model"] and index == 0:
            start["extra_content"] = {"google": {"thought_signature": f"signed {call.id}"}}
        events.append(
            delta(tool_calls=[start | {"function": {"name": call.name, "arguments": ""}}])
        )
        for piece in wire.pieces(call.text):
            events.append(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    reason = "length" if reply.out_of_tokens else "tool_calls" if reply.calls else "stop"
    usage = {"prompt_tokens": wire.INPUT_TOKENS, "completion_tokens": wire.OUTPUT_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    return events, [delta(reason), chunk([], usage=usage), "data: [DONE]\n\n"]
