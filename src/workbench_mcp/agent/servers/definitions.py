"""Another server's tool: what is pinned of it, and how the model is shown it."""

import difflib
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from mcp_types import Tool

from workbench_mcp.agent.servers.schemas import UnusableSchema, acceptable
from workbench_mcp.invisible import revealed, stripped

_DEFINITION_LIMIT = 100_000
_NAME_LIMIT = 64
_ODD_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_PLAIN_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule.


def definition_of(tool: Tool) -> dict[str, Any]:
    """All that the model reads or that we act on. The rest, like icons, is never used."""
    fields = {"description", "input_schema", "annotations"}
    return tool.model_dump(mode="json", by_alias=True, exclude_none=True, include=fields)


@dataclass(frozen=True)
class Offer:
    """A tool that the model may call."""

    name: str
    """On its server."""
    definition: Mapping[str, Any]
    shown: Tool
    renamed: Mapping[str, str]
    """Arguments' real names, by those that the model sees."""

    @classmethod
    def of(cls, server: str, name: str, definition: Mapping[str, Any]) -> Self:
        text = json.dumps(definition, ensure_ascii=False)
        if len(text) > _DEFINITION_LIMIT:
            raise UnusableSchema(f"its definition has over {_DEFINITION_LIMIT:,} characters")
        visible = json.loads(stripped(text))
        schema = acceptable(visible["inputSchema"])
        aliases = {
            key: _alias(key, key)
            for key in schema["properties"]
            if not _PLAIN_ARGUMENT.fullmatch(key)
        }
        schema["properties"] = {aliases.get(k, k): v for k, v in schema["properties"].items()}
        if "required" in schema:
            schema["required"] = [aliases.get(key, key) for key in schema["required"]]
        shown = Tool(
            name=_tool_name(server, name),
            description=visible.get("description") or f"A tool of the server {server}.",
            input_schema=schema,
        )
        return cls(name, definition, shown, {alias: key for key, alias in aliases.items()})

    def arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {self.renamed.get(key, key): value for key, value in given.items()}

    def hints(self, name: str) -> object:
        return self.definition.get("annotations", {}).get(name)


def spelt_out(value: object) -> str:
    """JSON in which a person sees every character."""
    return revealed(json.dumps(value, ensure_ascii=False, indent=2))


def difference(name: str, old: Mapping[str, Any] | None, new: Mapping[str, Any]) -> str:
    before, after = (
        revealed(json.dumps(each, ensure_ascii=False, indent=2, sort_keys=True)).split("\n")
        for each in (old, new)
    )
    if old is None:
        return "\n".join([f"New: {spelt_out(name)}", *(f"+{line}" for line in after)])
    lines = list(difflib.unified_diff(before, after, lineterm=""))[2:]
    return "\n".join([f"Changed: {spelt_out(name)}", *lines])


def _tool_name(server: str, tool: str) -> str:
    """Depends on no other tool, so that it means the same after a restart."""
    name = f"{server}__{tool}"
    splits_one_way = name.index("__") == len(server)
    if splits_one_way and len(name) <= _NAME_LIMIT and not _ODD_IN_A_NAME.search(name):
        return name
    return _alias(f"{server[:20]}__{tool}", json.dumps([server, tool]))


def _alias(name: str, identity: str) -> str:
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    return f"{_ODD_IN_A_NAME.sub('_', name)[: _NAME_LIMIT - 9]}_{digest}"
