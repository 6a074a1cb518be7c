"""Gets the images in tool results to a model, in the place where its provider takes them."""

from collections.abc import Sequence
from typing import Any, Literal

from langchain_core.messages import AnyMessage, HumanMessage
from mcp_types import CallToolResult, ImageContent

from workbench_mcp.calls import IMAGE_LIMIT, IMAGE_TYPES

Place = Literal["result", "message"]
"""In the tool's result, or for APIs whose results are text, in a message after the results."""

_IMAGES_SENT = 5


def images_of(result: CallToolResult) -> list[dict[str, str]]:
    """Those that every provider takes, as LangChain's content blocks."""
    return [
        {"type": "image", "base64": block.data, "mime_type": block.mime_type}
        for block in result.content
        if isinstance(block, ImageContent)
        and block.mime_type in IMAGE_TYPES
        and len(block.data) <= IMAGE_LIMIT
    ][:_IMAGES_SENT]


def with_images(messages: Sequence[AnyMessage], place: Place) -> list[AnyMessage] | None:
    """Attaches the newest few, since each is sent again at every step. None if there are none."""
    shown = list(messages)
    room = _IMAGES_SENT
    end_of_results = len(messages)
    for index, message in reversed(list(enumerate(messages))):
        if message.type != "tool":
            end_of_results = index
        elif images := (message.artifact or [])[:room]:
            room -= len(images)
            if place == "result":
                blocks = _blocks(str(message.content), images)
                shown[index] = message.model_copy(update={"content": blocks})
            else:
                label = f"[From the result of call {message.tool_call_id}, not from the user.]"
                shown.insert(end_of_results, HumanMessage(_blocks(label, images)))
    return shown if room < _IMAGES_SENT else None


def _blocks(text: str, images: list[dict[str, str]]) -> list[str | dict[Any, Any]]:
    return [{"type": "text", "text": text}, *images]
