"""Writes the parts of the manual that come from the code: python docs/generate.py"""

import ast
import asyncio
import inspect
import json
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args, get_origin

from mcp import Client
from mcp_types import Tool
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from workbench_mcp import Settings, create_server
from workbench_mcp.calls import EFFECT_KEY
from workbench_mcp.rights import TOOLSETS
from workbench_mcp.settings.model import VARIABLES
from workbench_mcp.text import one_line

MARK = "<!-- The rest is written by docs/generate.py. -->\n"

_PAGES = {"files": "Files", "sql": "SQL", "calendar": "Calendar", "github": "GitHub"}
_EXPLAINED_IN = {
    "files": "files",
    "rules": "rules",
    "journal": "undo",
    "sql": "sql",
    "agent": "agent",
    "calendar": "calendar",
    "github": "github",
    "servers": "other-servers",
    "peers": "delegation",
    "a2a": "a2a",
    "http": "teams",
    "auth": "teams",
}
_VARIABLE_OF = {key: name for name, key in VARIABLES.items()}


def pages() -> dict[Path, str]:
    """Each page as it should be. What stands before the mark is kept."""
    generated = {"tools.md": asyncio.run(_tools()), "settings.md": _table(Settings, ())}
    files = {Path(__file__).with_name(name): lines for name, lines in generated.items()}
    return {
        file: file.read_text("utf-8").partition(MARK)[0]
        + MARK
        + "\n".join(["", *lines]).rstrip()
        + "\n"
        for file, lines in files.items()
    }


async def _tools() -> list[str]:
    lines: list[str] = []
    seen: set[str] = set()
    for toolset in TOOLSETS:
        with tempfile.TemporaryDirectory() as home:
            # GitHub's tools that post are listed only where they could work.
            github = {"token": "unused", "default_repo": "acme/app"}
            on = [toolset, "files"]  # An export needs both.
            hidden = dict.fromkeys(VARIABLES, "")
            settings = Settings(home=home, environ=hidden, toolsets=on, github=github)
            async with Client(create_server(settings)) as client:
                tools = (await client.list_tools()).tools
        lines += [f"## {_PAGES[toolset]}", "", f"See [{toolset}.md]({toolset}.md).", ""]
        for tool in tools:
            lines += [] if tool.name in seen else _tool(tool)
            seen.add(tool.name)
    return lines


def _tool(tool: Tool) -> Iterator[str]:
    yield from (
        f"### {tool.name}",
        "",
        f"*{tool.meta[EFFECT_KEY].title()}.* {tool.description}",
        "",
    )
    if properties := tool.input_schema.get("properties"):
        yield "| Argument | Type | Default |\n|---|---|---|"
        for name, schema in properties.items():
            default = f"`{json.dumps(schema['default'])}`" if "default" in schema else ""
            is_required = name in tool.input_schema.get("required", ())
            yield f"| `{name}` | {_type(schema)} | {'Required' if is_required else default} |"
        yield ""


def _type(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return ", ".join(f"`{each}`" for each in schema["enum"])
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    if "properties" in schema:
        return f"`{{{', '.join(schema['properties'])}}}`"
    return schema["type"]


def _table(model: type[BaseModel], key: tuple[str, ...], repeats: bool = False) -> Iterator[str]:
    texts, inner = _field_docstrings(model), []
    heading = ("[[{}]]" if repeats else "[{}]").format(".".join(key))
    yield from (f"### {heading}" if key else "### Outside any table", "")
    if key:
        yield from ("See [{0}.md]({0}.md).".format(_EXPLAINED_IN[key[0]]), "")
    yield "| Key | Default | Variable | Means |\n|---|---|---|---|"
    for name, field in model.model_fields.items():
        kinds = [field.annotation, *get_args(field.annotation)]
        if table := next(
            (k for k in kinds if inspect.isclass(k) and issubclass(k, BaseModel)), None
        ):
            below = (*key, name, *(["NAME"] if str in kinds else []))
            inner.append(_table(table, below, get_origin(field.annotation) is list))
        else:
            variable = f"`{found}`" if (found := _VARIABLE_OF.get((*key, name))) else ""
            yield f"| `{name}` | {_default(field)} | {variable} | {texts[name]}{_choices(field)} |"
    yield ""
    for lines in inner:
        yield from lines


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    return "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"


def _choices(field: FieldInfo) -> str:
    def literals(kind: object) -> list[str]:
        if isinstance(kind, str):
            return [f"`{kind}`"]
        return [word for inner in get_args(kind) for word in literals(inner)]

    return f" Choices: {', '.join(words)}." if (words := literals(field.annotation)) else ""


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Pydantic can read these too, but would do it at every start."""
    [definition] = ast.parse(inspect.getsource(model)).body
    return {
        field.target.id: one_line(text.value.value)
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8", newline="\n")
