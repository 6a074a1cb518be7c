"""The parts from which tools and their results are shown: tables, text and saved images."""

import base64
import mimetypes
import re
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from mcp_types import CallToolResult, ImageContent, TextContent, Tool
from rich import box
from rich.table import Table
from rich.text import Text

from workbench_mcp.calls import EFFECT_KEY
from workbench_mcp.cli.terminal import console, inert
from workbench_mcp.text import compact_json

_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[+-]?\d+)?")
_NARROWEST_COLUMN = 12
_PADDED_PLACES = 4


def rows_table(result: CallToolResult, max_rows: int | None = None) -> Table | None:
    """The rows of a query, or None for any other result. The caption counts those left out."""
    fields = result.structured_content
    if not isinstance(fields, Mapping):
        return None
    names, given = fields.get("columns"), fields.get("rows")
    if not (isinstance(names, list) and names and isinstance(given, list)):
        return None
    rows = [list(row.values()) if isinstance(row, Mapping) else row for row in given]
    if not all(isinstance(row, list) and len(row) == len(names) for row in rows):
        return None  # Another server's tool may mean something else by these fields.
    shown = rows[:max_rows]
    table = grid([inert(str(name)) for name in names], shown)
    if len(shown) < len(rows):
        table.caption, table.caption_justify = f"{len(rows) - len(shown)} more", "left"
    return table


def grid(names: list[str], rows: list[list[Any]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="bold")
    columns = [_column([row[index] for row in rows]) for index in range(len(names))]
    cells = [list(row) for row in zip(*columns, strict=True)]
    numeric = [
        all(cell.style or _NUMBER.fullmatch(cell.plain) for cell in column) for column in columns
    ]
    # A number is never wrapped or shortened, since it would read as another number.
    least = []
    for name, column, is_number in zip(names, columns, numeric, strict=True):
        widest = max((cell.cell_len for cell in column), default=0)
        wrapped = min(max(widest, Text(name).cell_len), _NARROWEST_COLUMN)
        least.append(max(widest, wrapped) if is_number else wrapped)
    if rows and sum(least) + 3 * (len(names) - 1) > console().width:
        return _records(names, cells)
    for name, is_number, width in zip(names, numeric, least, strict=True):
        table.add_column(
            Text(name),
            justify="right" if is_number and rows else "left",
            overflow="fold",
            no_wrap=is_number,
            min_width=width,
        )
    for row in cells:
        table.add_row(*row)
    return table


def _records(names: list[str], rows: list[list[Text]]) -> Table:
    """One line a value, for rows that are too wide for the terminal."""
    table = Table(box=box.HORIZONTALS, show_header=False, show_edge=False, pad_edge=False)
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for row in rows:
        for name, cell in zip(names, row, strict=True):
            table.add_row(Text(name), cell)
        table.add_section()
    return table


def _column(values: list[Any]) -> list[Text]:
    """Amounts get the same number of decimals, so that their points line up."""
    cells = list(map(_cell, values))
    numbers = [c for c, v in zip(cells, values, strict=True) if type(v) in {int, float}]
    places = [len(cell.plain.partition(".")[2]) for cell in numbers]
    if 0 < (most := max(places, default=0)) <= _PADDED_PLACES:
        for cell, own in zip(numbers, places, strict=True):
            if "e" not in cell.plain:
                cell.append(("" if own else ".") + "0" * (most - own))
    return cells


def _cell(value: Any) -> Text:
    if value is None:
        return Text("NULL", "dim")
    return Text(inert(value if isinstance(value, str) else compact_json(value)))


def text_of(result: CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, TextContent))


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
