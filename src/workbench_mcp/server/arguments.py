"""Input schemas that every host accepts, and refusals of arguments that do not fit them."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from workbench_mcp.errors import ToolFailure, suggestion

Schema = Mapping[str, Any]

_PROBLEMS_SHOWN = 5
_DIGITS_LIMIT = 18  # Fits 64 bits, which slices, offsets and engines need.


def flatten(schema: Schema) -> dict[str, Any]:
    """Without `$ref`, titles or unions with null, which break hosts and cost tokens."""
    try:
        return _flatten(schema, schema.get("$defs", {}))
    except RecursionError:
        return dict(schema)  # A program's own tool may take a recursive type.


def _flatten(schema: Schema, definitions: Schema) -> dict[str, Any]:
    flat = {key: value for key, value in schema.items() if key not in {"title", "$defs"}}
    if reference := flat.pop("$ref", None):
        return _flatten({**definitions[reference.rpartition("/")[2]], **flat}, definitions)
    if "default" in flat and flat["default"] is None:
        del flat["default"]
        options = [option for option in flat.get("anyOf", []) if option != {"type": "null"}]
        if len(options) == 1:
            del flat["anyOf"]
            return _flatten({**options[0], **flat}, definitions)
    for key, value in flat.items():
        if key == "properties":
            flat[key] = {name: _flatten(inner, definitions) for name, inner in value.items()}
        elif key in {"anyOf", "oneOf", "allOf", "prefixItems"}:
            flat[key] = [_flatten(inner, definitions) for inner in value]
        elif key in {"items", "additionalProperties"} and isinstance(value, Mapping):
            flat[key] = _flatten(value, definitions)
    return flat


def check(tool: str, schema: Schema, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse what the SDK would silently drop or convert. Returns the arguments to use."""
    properties = schema.get("properties", {})
    for name, value in arguments.items():
        if name not in properties:
            guess = suggestion(name, properties)
            raise ToolFailure(f"{tool} has no argument {name!r}.{guess}", _usage(tool, schema))
        kind = properties[name].get("type")
        if kind == "integer" and len(str(value)) > _DIGITS_LIMIT:
            raise ToolFailure(
                f"Argument {name}: should be a whole number of up to {_DIGITS_LIMIT} digits.",
                _usage(tool, schema),
            )
        if isinstance(value, bool) and kind in {"integer", "number"}:
            raise ToolFailure(f"Argument {name}: should be a number.", _usage(tool, schema))
    return dict(_without_nulls(arguments, schema))


def _without_nulls(value: Any, schema: Schema) -> Any:
    """Models often send null for an optional argument that they mean to leave out."""
    if isinstance(value, list) and "items" in schema:
        return [_without_nulls(item, schema["items"]) for item in value]
    if not isinstance(value, Mapping) or "properties" not in schema:
        return value
    known, required = schema["properties"], schema.get("required", ())
    return {
        name: _without_nulls(item, known.get(name, {}))
        for name, item in value.items()
        if item is not None or name in required or name not in known or "anyOf" in known[name]
    }


def refusal(tool: str, schema: Schema, error: ValidationError) -> ToolFailure:
    problems = []
    for problem in error.errors()[:_PROBLEMS_SHOWN]:
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "missing":
            problems.append(f"Missing argument {name}.")
        elif problem["type"] == "extra_forbidden":
            guess = suggestion(str(problem["loc"][-1]), _fields_at(schema, problem["loc"][:-1]))
            problems.append(f"Unknown argument {name}.{guess}")
        else:
            problems.append(f"Argument {name}: {problem['msg'].removeprefix('Input ')}.")
    return ToolFailure(" ".join(problems), _usage(tool, schema))


def _fields_at(schema: Schema, location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        is_index = isinstance(step, int)
        schema = schema.get("items", {}) if is_index else schema.get("properties", {}).get(step, {})
    return list(schema.get("properties", {}))


def _usage(tool: str, schema: Schema) -> str:
    return f"Nothing ran. Call it as {tool}({_fields(schema)})."


def _fields(schema: Schema) -> str:
    return ", ".join(
        f"{name}{'' if name in schema.get('required', ()) else '?'}: {_type_name(inner)}"
        for name, inner in schema.get("properties", {}).items()
    )


def _type_name(schema: Schema) -> str:
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if "items" in schema:
        return f"[{_type_name(schema['items'])}]"
    if "properties" in schema:
        return f"{{{_fields(schema)}}}"
    return str(schema.get("type", "any"))
