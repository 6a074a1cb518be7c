"""What a config file's text can do, whatever its format."""

import re
from typing import Any, Protocol

from workbench_mcp.cli.hosts.catalog import Liberty

Keys = tuple[str, ...]


class Malformed(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")


class Document(Protocol):
    """Edits leave every character outside the value they concern as it was."""

    text: str
    data: dict[str, Any]
    liberties: dict[Liberty, int]
    """What it has beyond plain JSON, with the first line of each."""

    def with_value(self, keys: Keys, value: Any) -> str:
        """The text with this value set. Tables on the way are made."""

    def without(self, keys: Keys) -> str:
        """The text without this value, which must be there."""


def newline_of(text: str) -> str:
    first = re.search(r"\r\n|\n|\r", text)
    return first[0] if first else "\n"


def line_at(text: str, position: int) -> int:
    return text.count(newline_of(text)[-1], 0, position) + 1


def nested(keys: Keys, value: Any) -> Any:
    for key in reversed(keys):
        value = {key: value}
    return value


def value_at(data: Any, keys: Keys) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data
