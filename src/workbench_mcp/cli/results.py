"""Shows tools and their results to a person."""

import base64
import mimetypes
import sys
import tempfile
from collections.abc import Iterable

from mcp_types import CallToolResult, ImageContent, TextContent, Tool
from rich.table import Table
from rich.text import Text

from workbench_mcp.calls import EFFECT_KEY
from workbench_mcp.cli.rows import rows_remarks, rows_table
from workbench_mcp.cli.terminal import console, inert, print_result


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))


def show_result(result: CallToolResult) -> None:
    """A tool's whole result, on stdout: rows as a table on a terminal, else the exact text."""
    if sys.stdout.isatty() and (table := rows_table(result)):
        console().print(table)
        for remark in rows_remarks(result.structured_content or {}):
            console().print(Text(inert(remark), "dim"))
    else:
        print_result(text_of(result))
    for block in result.content:
        if isinstance(block, ImageContent):
            print_result(save_image(block))


def save_image(image: ImageContent) -> str:
    """To a new file that only the user can read. Returns its path."""
    is_image = image.mime_type.startswith("image/")
    suffix = mimetypes.guess_extension(image.mime_type) if is_image else None
    with tempfile.NamedTemporaryFile(prefix="workbench-", suffix=suffix, delete=False) as file:
        file.write(base64.b64decode(image.data))
    return file.name


def tool_table(tools: Iterable[Tool]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column("Tool", style="cyan", no_wrap=True)
    table.add_column("Effect", no_wrap=True)
    table.add_column("Does")
    for tool in tools:
        required = tool.input_schema.get("required", ())
        names = tool.input_schema.get("properties", {})
        arguments = " ".join(name if name in required else f"[{name}]" for name in names)
        does = Text.assemble(inert(tool.description or ""), (f"\n{inert(arguments)}", "dim"))
        table.add_row(inert(tool.name), inert(str((tool.meta or {}).get(EFFECT_KEY, ""))), does)
    return table
