"""A tool's whole reply as a person reads it: a table, a diff, or a line for each field."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from mcp_types import CallToolResult, ImageContent
from rich.console import RenderableType
from rich.text import Text

from workbench_mcp.calls import Fields
from workbench_mcp.cli.calendar import event_line
from workbench_mcp.cli.results import grid, rows_table, save_image, text_of
from workbench_mcp.cli.terminal import coloured_diff, console, inert, print_result
from workbench_mcp.errors import ERROR_LABEL
from workbench_mcp.text import compact_json, counted, one_line

View = Iterator[RenderableType]

_FOR_MODELS = frozenset({"ok", "untrusted", "version", "mode", "now"})
_ONLY_IF_SO = frozenset({"truncated", "skipped"})
_ISSUE_COLUMNS = ["number", "state", "title", "labels", "assignees"]


def is_for_person(*, exact: bool = False) -> bool:
    return not exact and sys.stdout.isatty()


def show_result(tool: str, result: CallToolResult, *, exact: bool = False) -> None:
    """On stdout: for a person on a terminal, and else the exact text."""
    if not is_for_person(exact=exact):
        print_result(text_of(result))
    else:
        for part in view(tool, result):
            console().print(part, soft_wrap=isinstance(part, Text))
    for block in result.content:
        if isinstance(block, ImageContent):
            print_result(save_image(block))


def view(tool: str, result: CallToolResult) -> View:
    fields = _own_fields(result)
    shape = fields or result.structured_content or {}
    if table := rows_table(result.model_copy(update={"structured_content": shape})):
        yield table
        yield from _rows_remarks(shape)
    elif fields is None:
        yield Text(inert(text_of(result)).removesuffix("\n"))
    elif result.is_error:
        yield from _failure(fields)
    else:
        change_id = fields.pop("change_id", None)
        yield from _VIEWS.get(tool, _change)(fields)
        yield from _remarks(fields)
        yield from _outline({k: v for k, v in fields.items() if k not in _FOR_MODELS})
        if change_id:
            yield Text(inert(f"Change {change_id} can be undone."), "dim")


def _own_fields(result: CallToolResult) -> Fields | None:
    """Those of a reply in Workbench's shape. The text of a file may look like one."""
    fields = result.structured_content
    # A failure and a chart have their fields only as text.
    if result.is_error or any(isinstance(block, ImageContent) for block in result.content):
        with suppress(ValueError):
            fields = json.loads(text_of(result))
    is_own = isinstance(fields, Mapping) and fields.get("ok") is (not result.is_error)
    return dict(fields) if is_own else None


def _failure(fields: Fields) -> View:
    error = inert(str(fields.get("error", "")))
    if draft := fields.get("approval_id"):
        yield Text(error, "yellow")
        yield Text(inert(f"To see it and decide: workbench approve {draft}"))
        return
    yield Text.assemble((f"{ERROR_LABEL}: ", "bold red"), error)
    if hint := fields.get("hint"):
        yield Text(inert(str(hint)), "dim")


def _rows_remarks(fields: Mapping[str, Any]) -> View:
    more = ", and more that were left out" if fields.get("truncated") else ""
    yield Text(counted(len(fields["rows"]), "row") + more, "dim")
    yield from _remarks(dict(fields))


# Each of these takes out of `fields` what it shows. The rest is then outlined.


def _remarks(fields: Fields) -> View:
    notes = fields.pop("notes") if isinstance(fields.get("notes"), list) else []
    for remark in filter(None, [*notes, fields.pop("note", None), fields.pop("sample", None)]):
        yield Text(inert(str(remark)), "dim")


def _change(fields: Fields) -> View:
    if fields.pop("dry_run", False):
        yield Text(inert(str(fields.pop("status", ""))), "yellow")
    if summary := fields.pop("summary", None):
        yield Text(inert(str(summary)))
    if diff := fields.pop("diff", None):
        yield coloured_diff(str(diff))


def _edit(fields: Fields) -> View:
    if fields.get("diff"):
        fields.pop("path", None)
        if fields.get("replacements") == 1:
            del fields["replacements"]
    yield from _change(fields)


def _job(fields: Fields) -> View:
    fields.pop("count", None)
    folders = [] if "diff" in fields else fields.get("folders", [])
    fields.pop("folders", None)
    yield from _change(fields)
    yield from (Text(inert(line)) for line in folders)


def _undo(fields: Fields) -> View:
    for told in ("undid", "target"):
        fields.pop(told, None)
    yield from _change(fields)


def _export(fields: Fields) -> View:
    rows, action, path = (fields.pop(key) for key in ("rows", "action", "path"))
    fields.pop("bytes", None)
    yield Text(inert(f"{action.capitalize()} {path}, from {counted(rows, 'row')}."))


def _slots(fields: Fields) -> View:
    hours = f", within {fields.pop('working_hours')}" if "working_hours" in fields else ""
    yield Text(inert(f"Times in {fields.pop('timezone')}{hours}"), "dim")
    if fields["slots"]:
        del fields["before"]
    for slot in fields.pop("slots"):
        day, free = slot["start"][:10], _minute(slot["free_until"])
        remarks = [f"free until {free.removeprefix(f'{day} ')}"]
        remarks += (f"{_minute(at)} in {there}" for there, at in slot.get("start_in", {}).items())
        yield Text.assemble(
            f"{slot['weekday']:<9} {day}  ",
            (f"{slot['start'][11:16]}-{slot['end'][11:16]}", "cyan"),
            (inert(f"  ({', '.join(remarks)})"), "dim"),
        )
    for event in fields.pop("days_taken_by", ()):
        days = " to ".join(dict.fromkeys([event["start"][:10], event["end"][:10]]))
        yield Text(inert(f"{days} is taken by {one_line(event['title'])}."), "dim")


def _minute(moment: str) -> str:
    return moment[:16].replace("T", " ")


def _booking(fields: Fields) -> View:
    event, zone = fields.pop("event"), fields.pop("timezone")
    yield Text(inert(f"{event['weekday']} {event['start'][:10]}, times in {zone}"), "bold")
    yield event_line(event, several=True)


def _issues(fields: Fields) -> View:
    rows = [[_spelt(issue[key]) for key in _ISSUE_COLUMNS] for issue in fields.pop("issues")]
    yield grid(_ISSUE_COLUMNS, rows) if rows else Text("There are none.")


_VIEWS: dict[str, Callable[[Fields], View]] = {
    "edit_file": _edit,
    "change_files": _job,
    "undo_change": _undo,
    "export_query": _export,
    "find_free_slot": _slots,
    "create_event": _booking,
    "list_issues": _issues,
    "search_issues": _issues,
}


def _outline(fields: Mapping[str, Any], margin: str = "", first_margin: str = "") -> View:
    """Further lines of a value are indented, so that none can pass for a field."""
    start = first_margin or margin
    for key, value in fields.items():
        if value is None or (key in _ONLY_IF_SO and not value):
            continue
        label, start = Text(f"{start}{inert(one_line(key))}:", "dim"), margin
        if isinstance(value, Mapping):
            yield label
            yield from _outline(value, f"{margin}  ")
        elif value and isinstance(value, list) and all(isinstance(v, Mapping) for v in value):
            yield label
            for each in value:
                yield from _outline(each, f"{margin}  ", f"{margin}- ")
        else:
            text = coloured_diff(str(value)) if key == "diff" else Text(inert(_spelt(value)))
            lines = text.split() if text else [Text("none", "dim")]
            yield Text.assemble(label, " ", Text(f"\n{margin}    ").join(lines))


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_spelt, value))
    return value if isinstance(value, str) else compact_json(value)
