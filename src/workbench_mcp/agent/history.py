"""Reading the messages of a conversation, and keeping them acceptable to providers."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from mcp_types import CallToolResult

from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.agent.images import images_of
from workbench_mcp.agent.results import failed, result_text


def requests_of(message: AIMessage) -> list[ToolRequest]:
    return [ToolRequest(str(call["id"]), call["name"], call["args"]) for call in message.tool_calls]


def waiting_requests(messages: Sequence[AnyMessage]) -> list[ToolRequest]:
    """The calls of the newest step that have no result yet, in the order given."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [request for request in requests_of(message) if request.id not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


def result_message(request: ToolRequest, result: CallToolResult) -> ToolMessage:
    status = "error" if result.is_error else "success"
    return ToolMessage(
        result_text(result), tool_call_id=request.id, status=status, artifact=images_of(result)
    )


def with_every_call_answered(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Providers refuse a call without a result, which a turn leaves if it is cut short.

    Mending on the way out covers every cause, even one that left us no time to tidy up.
    """
    mended: list[AnyMessage] = []
    results: dict[str, AnyMessage] = {}
    for message in reversed(messages):
        if message.type == "tool":  # Much quicker than `isinstance`, and this is done at each step.
            results[message.tool_call_id] = message
            continue
        if message.type == "ai":
            # In the order of the calls, which is all that Ollama has to match them by.
            for call in reversed(message.tool_calls):
                key = str(call["id"])
                mended.append(results[key] if key in results else _cut_short(key))
        mended.append(message)
        results.clear()
    return mended[::-1]


def _cut_short(call_id: str) -> ToolMessage:
    result = failed(
        "The turn was stopped before this call had a result.",
        hint="Repeat it only if it is still wanted. If it is a change, first check whether it "
        "was made.",
    )
    return ToolMessage(result_text(result), tool_call_id=call_id, status="error")
