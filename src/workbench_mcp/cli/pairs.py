"""Turns `key=value` words into a tool's arguments."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from workbench_mcp.errors import SettingsError


def parse_pairs(words: Iterable[str], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Values follow the schema, so `content=123` stays text. The server judges what is left."""
    arguments: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key:
            raise SettingsError(f"Expected key=value, but got {word!r}. Quote values with spaces.")
        if key in arguments:
            raise SettingsError(f"{key} is given twice.")
        arguments[key] = _value(text, schema.get("properties", {}).get(key, {}))
    return arguments


def _value(text: str, schema: Mapping[str, Any]) -> Any:
    if schema.get("type", "string") == "string":
        return text
    if schema.get("items", {}).get("type") == "string" and not text.startswith("["):
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        return json.loads(text, parse_constant=str)
    except ValueError:
        return text
