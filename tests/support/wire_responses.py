"""OpenAI's Responses API, with a model that reasons before each reply."""

from tests.support import wire, wire_completions
from tests.support.wire import event, require

PATH = "/v1/responses"
CONTENT_TYPE = "text/event-stream"

key_of = wire_completions.key_of
error = wire_completions.error


def read(body, headers):
    require("temperature" not in body, "temperature is not supported by this model")
    seen = wire.Seen(body, tools=[tool["name"] for tool in body.get("tools") or ()])
    pairing = wire.Pairing()
    for item in body["input"]:
        if item["type"] == "function_call":
            pairing.call(item["call_id"])
        elif item["type"] == "function_call_output":
            pairing.result(item["call_id"])
            seen.messages.append(("tool", seen.read(item["output"])))
        elif item["type"] == "reasoning":
            stored = body.get("store", True)
            require(stored or item.get("encrypted_content"), f"Item {item['id']} not found")
        elif item["role"] in {"system", "developer"}:
            seen.system = wire.plain(item["content"])
        else:
            pairing.settled()
            seen.messages.append((item["role"], seen.read(item["content"])))
    pairing.settled()
    return seen


def stream(reply, number):
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "scripted"}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [
        event("response.created", response=response | {"status": "in_progress", "output": []})
    ]
    output = []

    def add(item, finished, *inner):
        place = {"output_index": len(output)}
        events.append(event("response.output_item.added", item=item, **place))
        events.extend(event(kind, item_id=item["id"], **place, **fields) for kind, fields in inner)
        events.append(event("response.output_item.done", item=item | finished, **place))
        output.append(item | finished)

    add({"type": "reasoning", "id": f"rs_{number}", "summary": []}, {"encrypted_content": "opaque"})
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        deltas = [{"content_index": 0, "delta": piece} for piece in wire.pieces(reply.text)]
        add(
            {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []},
            {"content": [part], "status": "completed"},
            *(("response.output_text.delta", delta) for delta in deltas),
            ("response.output_text.done", {"content_index": 0, "text": reply.text}),
        )
    for call in reply.calls:
        item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id}
        deltas = [{"delta": piece} for piece in wire.pieces(call.text)]
        add(
            item | {"name": call.name, "arguments": ""},
            {"arguments": call.text, "status": "completed"},
            *(("response.function_call_arguments.delta", delta) for delta in deltas),
        )
    usage = {"input_tokens": wire.INPUT_TOKENS, "output_tokens": wire.OUTPUT_TOKENS}
    usage["total_tokens"] = sum(usage.values())
    status = "incomplete" if reply.out_of_tokens else "completed"
    details = {"reason": "max_output_tokens"} if reply.out_of_tokens else None
    response |= {"status": status, "incomplete_details": details, "output": output, "usage": usage}
    return events, [event(f"response.{status}", response=response)]
