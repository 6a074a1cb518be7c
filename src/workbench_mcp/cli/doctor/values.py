"""The settings that were given, as they may be shown."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, SecretStr

from workbench_mcp.cli.hosts.addresses import without_secrets
from workbench_mcp.settings import Settings
from workbench_mcp.settings.layers import Key

HIDDEN = "(hidden)"


@dataclass(frozen=True)
class Given:
    key: str
    value: str
    origin: str


def given_values(settings: Settings) -> list[Given]:
    return [
        Given(".".join(key), _shown(key, value), _origin(settings, key))
        for key, value in _leaves(settings, ())
    ]


def secrets_in(settings: Settings) -> list[str]:
    leaves = _leaves(settings, ())
    return [value.get_secret_value() for _, value in leaves if isinstance(value, SecretStr)]


def _leaves(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, BaseModel):
        value = {name: inner for name, inner in value if name in value.model_fields_set}
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, (*key, name))
    else:
        yield key, value


def _origin(settings: Settings, key: Key) -> str:
    return settings.origins.get(key[:2]) or settings.origins[key[:1]]


def _shown(key: Key, value: Any) -> str:
    # Other programs take their keys as arguments, or as a part of their URL's path.
    is_foreign = key[0] in {"servers", "peers", "calendar"}
    if isinstance(value, SecretStr) or (is_foreign and key[-1] == "args"):
        return HIDDEN
    if isinstance(value, str):
        return without_secrets(value, keep_path=not is_foreign)
    return ", ".join(map(str, value)) if isinstance(value, list) else json.dumps(value)
