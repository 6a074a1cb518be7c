"""How a tool call, its result and a request for approval look."""

import json
from collections.abc import Mapping
from typing import Any

from mcp_types import CallToolResult
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from workbench_mcp.agent.events import Question, Recap, ToolRequest, Usage
from workbench_mcp.agent.results import result_text
from workbench_mcp.calls import compact_json
from workbench_mcp.cli.rows import rows_table
from workbench_mcp.cli.terminal import coloured_diff, draft_panel, inert

_VALUE_LIMIT = 400  # Enough for most queries to be read whole.
_CONTENT_LIMIT = 60
_RESULT_LINES = 4
_RESULT_ROWS = 5
_FIELD_LIMIT = 80


def call_line(request: ToolRequest, mark: str = "●", *, whole: bool = False) -> RenderableType:
    line = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1, 0, 0))
    line.add_row(Text(mark, "cyan"), call_text(request, whole=whole))
    return line


def call_text(request: ToolRequest, *, whole: bool = False) -> Text:
    line = Text.assemble((_one_line(request.name), "bold"))
    for key, value in request.arguments.items():
        shown = _one_line(_spelt(value))
        limit = _CONTENT_LIMIT if key in {"content", "edits"} else _VALUE_LIMIT
        line.append(f" {_one_line(key)}=", "dim").append(shown if whole else _cut(shown, limit))
    return line


def result_summary(result: CallToolResult) -> RenderableType:
    fields = result.structured_content
    if result.is_error:
        summary: RenderableType = Text(inert(error_of(result)), "red")
    elif not isinstance(fields, Mapping):
        summary = _first_lines(result_text(result))
    else:
        summary = _first_rows(result, fields) or Text(_one_line(_outline(fields)), "dim")
    return Padding(summary, (0, 0, 0, 2), expand=False)


def usage_text(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    return f"Tokens: {usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"


def recap_warnings(recap: Recap) -> list[str]:
    """What someone who comes back to a conversation has to know."""
    warnings = [
        f"This call was cut off, and may or may not have taken effect: {call_text(request).plain}. "
        "It is not sent again."
        for request in recap.cut_off
    ]
    if recap.untrusted:
        sources = ", ".join(recap.untrusted)
        warnings.append(f"It has taken in untrusted text (from {sources}), so every change asks.")
    elif recap.always:
        warnings.append('You said "always" in it, so changes are made without asking.')
    return warnings


def question_view(question: Question) -> RenderableType:
    warning = [Text(_one_line(question.warning), "yellow")] if question.warning else []
    return Group(_wanted(question), *warning)


def _wanted(question: Question) -> RenderableType:
    """The server's diff, or for want of one, every argument uncut."""
    if question.message:
        return Group(call_line(question.request, "?"), draft_panel(question.message))
    if question.diff is None:
        warning = Text("  There is no preview of this call, and it may not be undoable.", "yellow")
        return Group(call_line(question.request, "?", whole=True), warning)
    diff = coloured_diff(question.diff or "(The content stays the same.)")
    return Group(call_line(question.request, "?"), Padding(diff, (0, 0, 0, 2), expand=False))


def whole_call(request: ToolRequest) -> Text:
    """Every argument uncut, for a change whose diff was too long to show."""
    text = Text()
    for key, value in request.arguments.items():
        spelt = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
        text.append(f"{_one_line(key)}:\n", "bold").append(f"{inert(spelt)}\n")
    return text


def _first_rows(result: CallToolResult, fields: Mapping[str, Any]) -> RenderableType | None:
    if (table := rows_table(result, _RESULT_ROWS)) is None:
        return None
    table.caption = None  # It would wrap at the width of the table, which may be one digit.
    rows = len(fields["rows"])
    count = f"{rows:,}{'+' if fields.get('truncated') else ''} row{'' if rows == 1 else 's'}"
    count = f"first {_RESULT_ROWS} of {count}" if rows > _RESULT_ROWS else count
    return Group(table, Text(count, "dim"))


def _first_lines(text: str) -> Text:
    lines = inert(text).rstrip("\n").split("\n")
    if len(lines) > _RESULT_LINES + 1:
        lines[_RESULT_LINES:] = [f"… {len(lines) - _RESULT_LINES:,} more lines"]
    shown = "\n".join(_cut(line, _VALUE_LIMIT) for line in lines)
    return Text(shown, "dim", no_wrap=True, overflow="ellipsis")


def _outline(fields: Mapping[str, Any]) -> str:
    parts = [
        f"{key}={_cut(_spelt(_named(value)), _FIELD_LIMIT)}"
        for key, value in fields.items()
        if key not in {"ok", "diff", "version", "encoding", "sample", "untrusted"}
    ]
    return " ".join(parts) or "done"


def _named(value: Any) -> Any:
    """A list of named things, such as tables, reads best as its names."""
    if isinstance(value, list):
        return [item.get("name", item) if isinstance(item, Mapping) else item for item in value]
    return value


def error_of(result: CallToolResult) -> str:
    text = result_text(result)
    try:
        return _cut(str(json.loads(text)["error"]), _VALUE_LIMIT)
    except (ValueError, KeyError, TypeError):
        return _cut(text, _VALUE_LIMIT)


def _spelt(value: object) -> str:
    if not isinstance(value, str):
        return compact_json(value)
    return value if value.split() == [value] else f'"{value}"'


def _one_line(text: str) -> str:
    return inert(text).replace("\n", "↵").replace("\t", " ")


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
