"""TOML, edited one section at a time.

Given the whole file, tomlkit would regroup arrays of tables, and remove with a table the
comments that introduce the next one.
"""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from workbench_mcp.cli.hosts.catalog import Liberty
from workbench_mcp.cli.hosts.document import (
    Keys,
    Malformed,
    line_at,
    nested,
    newline_of,
    value_at,
)

_MAYBE_HEADER = re.compile(r"^[ \t]*\[.*\n?", re.MULTILINE)
_LAST_BLANK_LINE = re.compile(r"(?<=\n)\r?\n\Z")
_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")


@dataclass(frozen=True)
class _Section:
    """From a header to the end of its last value. The keys above any header have no name."""

    name: Keys
    start: int
    end: int


class TomlDocument:
    def __init__(self, text: str) -> None:
        self.text = text
        self.liberties: dict[Liberty, int] = {}
        self._newline = newline_of(text)
        try:
            self.data = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            reason, line, _ = _PLACE.split(str(error))
            number = int(line) if line else line_at(text, len(text.rstrip()))
            raise Malformed(number, reason[0].lower() + reason[1:]) from None

    def with_value(self, keys: Keys, value: Any) -> str:
        section = self._holder(keys)
        parsed = tomlkit.parse(self.text[section.start : section.end])
        is_server = len(keys) == 2
        if is_server and not isinstance(parsed.get(keys[0]), InlineTable):
            return self._with_table(keys, value)
        table: Any = parsed
        while len(keys) > 1 and isinstance(table.get(keys[0]), dict):
            table, keys = table[keys[0]], keys[1:]
        table[keys[0]] = _item(nested(keys[1:], value))
        return self._with_section(section, parsed)

    def without(self, keys: Keys) -> str:
        for section in self._sections():
            if section.name[: len(keys)] == keys:
                head = _LAST_BLANK_LINE.sub("", self.text[: section.start])
                return head + self.text[section.end :]
        section = self._holder(keys)
        parsed = tomlkit.parse(self.text[section.start : section.end])
        del value_at(parsed, keys[:-1])[keys[-1]]
        return self._with_section(section, parsed)

    def _with_table(self, keys: Keys, fields: dict[str, Any]) -> str:
        table = tomlkit.dumps(nested(keys, {key: _item(each) for key, each in fields.items()}))
        gap = "" if not self.text else "\n" if self.text.endswith("\n") else "\n\n"
        return self.text + (gap + table).replace("\n", self._newline)

    def _with_section(self, section: _Section, parsed: tomlkit.TOMLDocument) -> str:
        written = re.sub(r"\r?\n", self._newline, tomlkit.dumps(parsed))
        return self.text[: section.start] + written + self.text[section.end :]

    def _holder(self, keys: Keys) -> _Section:
        above = (each for each in self._sections() if keys[: len(each.name)] == each.name)
        return max(above, key=lambda section: len(section.name))

    def _sections(self) -> Iterator[_Section]:
        name: Keys = ()
        start = 0
        for line in _MAYBE_HEADER.finditer(self.text):
            # What only looks like a header, inside a string or an array, leaves that unclosed.
            with suppress(tomllib.TOMLDecodeError):
                following = _name(tomllib.loads(line[0]))
                tomllib.loads(self.text[start : line.start()])
                yield self._section(name, start, line.start())
                name, start = following, line.start()
        yield self._section(name, start, len(self.text))

    def _section(self, name: Keys, start: int, end: int) -> _Section:
        """Comments at its end are left out, since they are about what follows."""
        for line in reversed(self.text[start:end].splitlines(keepends=True)):
            bare = line.strip()
            if bare and (
                not bare.startswith("#") or not _parses(self.text[start : end - len(line)])
            ):
                break
            end -= len(line)
        return _Section(name, start, end)


def _parses(text: str) -> bool:
    with suppress(tomllib.TOMLDecodeError):
        tomllib.loads(text)
        return True
    return False


def _name(header: Any) -> Keys:
    if not header or not isinstance(header, dict):
        return ()
    ((key, inner),) = header.items()
    return (key, *_name(inner))


def _item(value: Any) -> Any:
    """Inline, because a new header would take over the keys that follow it."""
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _item(inner) for key, inner in value.items()})
    return table
