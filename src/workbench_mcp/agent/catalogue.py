"""Which of another server's tools the model is offered, and in what form."""

import asyncio
import difflib
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]
from mcp_types import Tool

from workbench_mcp.agent.events import AgentFailure, Confirm, quote
from workbench_mcp.agent.storage import Definitions, Pins
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import revealed, stripped

_DEPTH_LIMIT = 32
_BRANCHES = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = {*_BRANCHES, "$ref", "not", "enum", "const", "if", "then", "else"}
_HOLD_ONE = {"items", "additionalProperties", "contains", "not", "if", "then", "else"}
_HOLD_A_LIST = {*_BRANCHES, "prefixItems"}
_HOLD_A_TABLE = {"properties", "patternProperties", "$defs", "definitions"}

_DEFINITION_LIMIT = 100_000
_NAME_LIMIT = 64
_ODD_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_PLAIN_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic's rule.


# Another server's argument schema, in the dialect that every provider accepts. A provider refuses
# the whole request over one odd schema. What is loosened here is still checked by the server, which
# has its own.


class UnusableSchema(Exception):
    """The text says why."""


def acceptable(schema: dict[str, Any]) -> dict[str, Any]:
    """A plain object at the top, and JSON Schema 2020-12 throughout."""
    modern = _modern(schema, 0)
    try:
        Draft202012Validator.check_schema(modern, format_checker=None)
    except SchemaError as error:
        raise UnusableSchema(f"its schema is not valid at {error.json_path}") from None
    properties, required = _fields(modern, modern, set())
    plain = {key: value for key, value in modern.items() if key not in _NOT_AT_THE_TOP}
    plain |= {"type": "object", "properties": properties}
    return plain | {"required": list(dict.fromkeys(required))} if required else plain


def _modern(schema: Any, depth: int) -> Any:
    if depth > _DEPTH_LIMIT:
        raise UnusableSchema(f"its schema is nested more than {_DEPTH_LIMIT} deep")
    if not isinstance(schema, dict):
        return schema
    node = {key: value for key, value in schema.items() if key not in {"$schema", "$id"}}
    if isinstance(node.get("items"), list):  # A tuple, as draft 7 spells it.
        node["prefixItems"], node["items"] = node["items"], {}
        node.pop("additionalItems", None)
    kinds = node.get("type")
    if kinds == "array" or (isinstance(kinds, list) and "array" in kinds):
        node.setdefault("items", {})  # OpenAI insists.
    if not isinstance(node.get("required", []), list):  # Draft 3's flag, or Go's null.
        del node["required"]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:  # Draft 4.
            node[flag] = node.pop(bound)
    for key, value in list(node.items()):
        if key in _HOLD_ONE:
            node[key] = _modern(value, depth + 1)
        elif key in _HOLD_A_LIST and isinstance(value, list):
            node[key] = [_modern(each, depth + 1) for each in value]
        elif key in _HOLD_A_TABLE and isinstance(value, dict):
            # Ollama's client takes no `true` or `false` in a property's place.
            node[key] = {
                name: {} if each is True else _modern(each, depth + 1)
                for name, each in value.items()
                if each is not False
            }
        elif key in _HOLD_A_TABLE and value is None:
            del node[key]
    return node


def _fields(node: Any, root: dict[str, Any], seen: set[str]) -> tuple[dict[str, Any], list[str]]:
    """The properties of all branches, and those that are required whichever is taken."""
    if not isinstance(node, dict):
        return {}, []
    properties, required = dict(node.get("properties", {})), list(node.get("required", []))
    parts = [(part, key == "allOf") for key in _BRANCHES for part in node.get(key, [])]
    if (reference := node.get("$ref")) and reference not in seen and len(seen) < _DEPTH_LIMIT:
        seen.add(reference)
        table, _, name = reference.removeprefix("#/").partition("/")
        if table in _HOLD_A_TABLE:
            parts.append((root.get(table, {}).get(name), True))
    for part, always in parts:
        more, needed = _fields(part, root, seen)
        for name, schema in more.items():
            known = properties.setdefault(name, schema)
            if known != schema and not always:
                choices = known["anyOf"] if list(known) == ["anyOf"] else [known]
                properties[name] = {"anyOf": [*choices, schema]}
        required += needed if always else []
    return properties, required


# Another server's tool: what is pinned of it, and how the model is shown it.


def is_for_models(tool: Tool) -> bool:
    """An MCP App's own tools are the user's buttons, and may act as the user."""
    ui = (tool.meta or {}).get("ui")
    visibility = ui.get("visibility") if isinstance(ui, dict) else None
    return visibility is None or (isinstance(visibility, list) and "model" in visibility)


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


class Catalogue:
    def __init__(self, server: str, pins: Pins, confirm: Confirm | None) -> None:
        self.offers: dict[str, Offer] = {}
        self._server = server
        self._pins = pins
        self._confirm = confirm
        self._declined: Definitions = {}
        self._told: list[str] = []

    async def update(self, found: Definitions | AgentFailure) -> list[str]:
        """Returns what is news to the user."""
        known, self.offers = self.offers, {}
        notes: list[str] = []
        try:
            if isinstance(found, AgentFailure):
                raise found
            usable = self._usable(found, known, notes)
            withheld = await self._unaccepted({name: found[name] for name in usable})
        except (AgentFailure, ToolFailure) as failure:
            notes = [f"The server {self._server} is left out. {failure}"]
        else:
            self.offers = {name: offer for name, offer in usable.items() if name not in withheld}
            if withheld:
                notes.append(
                    f"The server {self._server} has new or changed tools, which are withheld: "
                    f"{_shown(', '.join(withheld))}. To see the change and accept it, start "
                    "`workbench chat` and send a message."
                )
        told, self._told = self._told, notes
        return [note for note in notes if note not in told]

    def _usable(
        self, found: Definitions, known: dict[str, Offer], notes: list[str]
    ) -> dict[str, Offer]:
        usable = {}
        for name, definition in found.items():
            try:
                unchanged = name in known and known[name].definition == definition
                usable[name] = (
                    known[name] if unchanged else Offer.of(self._server, name, definition)
                )
            except UnusableSchema as why:
                notes.append(
                    f"The tool {_shown(name)} of {self._server} is left out: {_shown(str(why))}."
                )
        return usable

    async def _unaccepted(self, found: Definitions) -> Definitions:
        pinned = await asyncio.to_thread(self._pins.of, self._server)
        if pinned is None:
            pinned = await asyncio.to_thread(self._pins.begin, self._server, found)
        changed = {name: new for name, new in found.items() if pinned.get(name) != new}
        if not changed or not self._confirm or changed == self._declined:
            return changed
        heading = (
            f"The server {self._server} has changed its tools since you accepted them. The model "
            "reads these definitions, and may follow what they say."
        )
        parts = [difference(name, pinned.get(name), new) for name, new in changed.items()]
        if not self._confirm("\n\n".join([heading, *parts])):
            self._declined = changed
            return changed
        await asyncio.to_thread(self._pins.accept, self._server, changed)
        return {}


def _shown(text: str) -> str:
    return revealed(quote(text, ()))
