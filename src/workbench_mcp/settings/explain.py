"""Words a validation error as: the file, the key, and the nearest thing that is valid."""

import re
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from workbench_mcp.errors import nearest
from workbench_mcp.settings.layers import Key, Value


def explain(error: ValidationError, model: type[BaseModel], values: list[Value]) -> str:
    return "\n".join(_explain_one(problem, model, values) for problem in error.errors())


def _explain_one(problem: ErrorDetails, model: type[BaseModel], values: list[Value]) -> str:
    key = tuple(part for part in problem["loc"] if isinstance(part, str))
    origin = next(
        (item.origin for item in reversed(values) if _overlaps(item.key, key)), "settings"
    )
    name = ".".join(key)
    if problem["type"] == "extra_forbidden":
        return f"{origin}: unknown key {name}. Did you mean {_nearest_key(key, model)}?"
    if problem["type"] == "missing":
        return f"{origin}: {name} is missing."
    if problem["type"] == "literal_error":
        given = str(problem["input"])
        choices = re.findall(r"'(.+?)'", problem["ctx"]["expected"])
        return (
            f"{origin}: {name} cannot be {given!r}. Did you mean {nearest(given, choices)!r}? "
            f"Choose from {', '.join(choices)}."
        )
    # Other values are not echoed, because they may be secrets.
    reason = "should be a table" if problem["type"] == "model_type" else problem["msg"]
    return f"{origin}: bad value for {name}: {reason.removeprefix('Value error, ')}"


def _overlaps(one: Key, other: Key) -> bool:
    return one[: len(other)] == other[: len(one)]


def _nearest_key(key: Key, model: type[BaseModel]) -> str:
    known = list(_keys(model, (), key))
    siblings = [other[-1] for other in known if other[:-1] == key[:-1]]
    misplaced = [other for other in known if other[-1] == key[-1]]
    meant = misplaced[0] if misplaced else (*key[:-1], str(nearest(key[-1], siblings)))
    return ".".join(meant)


def _keys(annotation: Any, prefix: Key, given: Key) -> Iterator[Key]:
    """All valid keys. Tables that the user names take their name from `given`."""
    if get_origin(annotation) is dict:
        if given[: len(prefix)] == prefix and len(given) > len(prefix):
            yield from _keys(get_args(annotation)[1], given[: len(prefix) + 1], given)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (*prefix, name)
            yield from _keys(field.annotation, (*prefix, name), given)
    else:
        for option in get_args(annotation):
            yield from _keys(option, prefix, given)
