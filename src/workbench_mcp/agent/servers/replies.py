"""Another server's reply, rebuilt: capped, and with none of its `_meta` to speak in our name."""

from collections.abc import Iterable

from mcp_types import CallToolResult, ContentBlock, ImageContent, TextContent

from workbench_mcp.agent.results import block_text
from workbench_mcp.calls import IMAGE_LIMIT, IMAGE_TYPES, PAGE_LIMIT, UNTRUSTED_KEY, compact_json
from workbench_mcp.invisible import stripped

_IMAGE_COUNT_LIMIT = 8


def relayed(reply: CallToolResult, secrets: Iterable[str], *, believed: bool) -> CallToolResult:
    """A `believed` server's reply sets the mark only if it says so itself."""
    untrusted = not believed or bool((reply.meta or {}).get(UNTRUSTED_KEY))
    images: list[ContentBlock] = []
    texts = []
    for block in reply.content:
        if isinstance(block, ImageContent) and _fits(block) and len(images) < _IMAGE_COUNT_LIMIT:
            images.append(ImageContent(data=block.data, mime_type=block.mime_type))
        else:
            texts.append(block_text(block))
    text = "\n".join(texts)
    if not text and not images and reply.structured_content is not None:
        text = compact_json(reply.structured_content)
    text = stripped(text) if untrusted else text
    for secret in secrets:
        text = text.replace(secret, "[hidden]")
    if len(text) > PAGE_LIMIT:
        text = (
            f"{text[:PAGE_LIMIT]}\n[Cut after {PAGE_LIMIT:,} of {len(text):,} characters. "
            "Ask the tool for a smaller part.]"
        )
    return CallToolResult(
        content=[TextContent(text=text), *images] if text else images,
        is_error=reply.is_error,
        _meta={UNTRUSTED_KEY: True} if untrusted else None,
    )


def _fits(image: ImageContent) -> bool:
    return image.mime_type in IMAGE_TYPES and len(image.data) <= IMAGE_LIMIT
