"""Another server's argument schema, in the dialect that every provider accepts.

A provider refuses the whole request over one odd schema. What is loosened here is still checked
by the server, which has its own.
"""

from typing import Any

from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]

_DEPTH_LIMIT = 32
_BRANCHES = ("allOf", "anyOf", "oneOf")
_NOT_AT_THE_TOP = {*_BRANCHES, "$ref", "not", "enum", "const", "if", "then", "else"}
_HOLD_ONE = {"items", "additionalProperties", "contains", "not", "if", "then", "else"}
_HOLD_A_LIST = {*_BRANCHES, "prefixItems"}
_HOLD_A_TABLE = {"properties", "patternProperties", "$defs", "definitions"}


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
