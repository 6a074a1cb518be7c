"""Shows tools and their results to a person."""

from collections.abc import Iterable

from mcp_types import CallToolResult, TextContent, Tool
from rich.table import Table
from rich.text import Text

from workbench_mcp.calls import EFFECT_KEY
from workbench_mcp.cli.terminal import inert, print_result


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))


def show_result(result: CallToolResult) -> None:
    """A tool's whole result, on stdout."""
    print_result(text_of(result))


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
