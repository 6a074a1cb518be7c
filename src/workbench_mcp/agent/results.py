"""Tool results as the model gets them."""

from mcp_types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from workbench_mcp.calls import compact_json


def failed(error: str, hint: str) -> CallToolResult:
    """A failure of the agent's own making, in the shape that the server's have."""
    text = compact_json({"ok": False, "error": error, "hint": hint})
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def result_text(result: CallToolResult) -> str:
    """Text only, and never empty, which is the one form that every provider accepts."""
    text = "\n".join(map(block_text, result.content))
    if not text and result.structured_content is not None:
        return compact_json(result.structured_content)
    return text if text.strip() else "[The tool returned nothing.]"


def block_text(block: ContentBlock) -> str:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return f"[A link to {block.uri}]"
    if not isinstance(block, EmbeddedResource):
        return f"[The result includes {block.mime_type} data, unseen by you unless attached.]"
    if isinstance(block.resource, TextResourceContents):
        return block.resource.text
    return f"[The result includes {block.resource.uri}, which is not text.]"
