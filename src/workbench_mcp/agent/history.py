"""Calls and their results, as the messages of a conversation hold them."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from mcp_types import CallToolResult

from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.agent.images import images_of
from workbench_mcp.agent.results import result_text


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
