"""The shapes of replies, and the cap on their size."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from mcp_types import CallToolResult, ContentBlock, ImageContent, TextContent
from pydantic_core import to_json

from workbench_mcp.calls import REPLY_LIMIT, Picture, Reply, compact_json
from workbench_mcp.errors import ToolFailure
from workbench_mcp.wording import encodable

_FAILURE_PART_LIMIT = 3_000  # Two of these fit even if JSON spells each character with six.
_CUT_NOTE = f"Cut at {REPLY_LIMIT:,} characters. Ask for a smaller part to see the rest."
_SURROGATE = re.compile("[\ud800-\udfff]")


def success(reply: Reply) -> CallToolResult:
    if isinstance(reply, Picture):
        result = success(reply.caption)
        data = base64.b64encode(reply.data).decode()
        result.content.append(ImageContent(data=data, mime_type=reply.mime_type))
        return result
    if isinstance(reply, str):
        return CallToolResult(content=[TextContent(text=cap_text(reply))])
    fields, text = _cap_fields({"ok": True, **reply})
    return CallToolResult(content=[TextContent(text=text)], structured_content=fields)


def failure(error: ToolFailure) -> CallToolResult:
    # No structured content: some clients check it against the schema of a success.
    fields = {"ok": False, "error": _shorten(str(error)), "hint": _shorten(error.hint)}
    _, text = _cap_fields(fields | error.fields)
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def failure_text(error: ToolFailure) -> str:
    """For requests that can only fail as a protocol error."""
    return cap_text(f"{_shorten(str(error))} {_shorten(error.hint)}")


def cap_text(text: str, limit: int = REPLY_LIMIT) -> str:
    """The last resort. Tools cut their own replies, because they can say how to go on."""
    text = encodable(text)
    if len(text) <= limit:
        return text
    return f"{text[: max(0, limit - len(_CUT_NOTE) - 3)]}\n[{_CUT_NOTE}]"


def cap_result(result: CallToolResult) -> CallToolResult:
    """Holds a reply that was built elsewhere, by a program's own tool, to the same cap."""
    if result.structured_content and len(to_json(result.structured_content).decode()) > REPLY_LIMIT:
        # It cannot be cut, as it has to fit the tool's output schema.
        raise ToolFailure(
            f"The tool ran, but its result is over {REPLY_LIMIT:,} characters.",
            hint="Ask for a smaller part.",
        )
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if sum(map(len, texts)) <= REPLY_LIMIT:
        return result
    content: list[ContentBlock] = [TextContent(text=cap_text("\n".join(texts)))]
    content += (block for block in result.content if not isinstance(block, TextContent))
    return result.model_copy(update={"content": content})


def _cap_fields(fields: dict[str, Any]) -> tuple[dict[str, Any], str]:
    text = compact_json(fields)
    if _SURROGATE.search(text):
        fields = _sendable(fields)
        text = compact_json(fields)
    while len(text) > REPLY_LIMIT:
        fields = _halve(fields) | {"truncated": True, "note": _CUT_NOTE}
        text = compact_json(fields)
    return fields, text


def _halve(value: Any) -> Any:
    if isinstance(value, Mapping):
        largest = max(value, key=lambda key: len(compact_json(value[key])))
        if len(compact_json(value[largest])) < 1_000:
            return dict(list(value.items())[: len(value) // 2])
        return {**value, largest: _halve(value[largest])}
    return value[: len(value) // 2]


def _sendable(value: Any) -> Any:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, Mapping):
        return {_sendable(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    return value


def _shorten(text: str) -> str:
    half = _FAILURE_PART_LIMIT // 2
    return text if len(text) <= _FAILURE_PART_LIMIT else f"{text[:half]} … {text[-half:]}"
