"""Edits one entry in a JSON or TOML config file, and leaves the rest of its text alone."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import tomlkit
from tomlkit.items import InlineTable

from workbench_mcp.hosts.catalog import Liberty

Keys = tuple[str, ...]

# An unclosed string or comment matches as far as it goes, so that nothing is scanned twice.
_STRING = r'"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*[\s\S]*?\*/)|/\*[\s\S]*")
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])")
_SPACE = re.compile(r"[ \t\r\n]*")
_INDENT = re.compile(r"[ \t]*")
_REST_OF_LINE = re.compile(r"[ \t]*(?=[\r\n])")

_MAYBE_HEADER = re.compile(r"^[ \t]*\[.*\n?", re.MULTILINE)
_LAST_BLANK_LINE = re.compile(r"(?<=\n)\r?\n\Z")
_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")


# What a config file's text can do, whatever its format.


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


# JSON with comments and trailing commas, edited in place. Those two are blanked with spaces. The
# standard parser then reads the rest at its own speed, and its positions hold for the real text.


@dataclass(frozen=True)
class _Member:
    key: str
    start: int
    value: int
    end: int
    comma: int | None


@dataclass(frozen=True)
class _Object:
    start: int
    members: list[_Member]
    close: int

    def named(self, key: str) -> _Member | None:
        """Of several, the last: it is the one that hosts read."""
        return next((each for each in reversed(self.members) if each.key == key), None)


class JsonDocument:
    def __init__(self, text: str) -> None:
        self.liberties: dict[Liberty, int] = {}
        self.text = self._bare = self._plain = text
        self._newline = newline_of(text)
        try:
            data = json.loads(text)
        except json.JSONDecodeError:
            data = self._read_leniently()
        self._start = self._skip(0)
        if not isinstance(data, dict):
            raise Malformed(line_at(text, self._start), "it should begin with {")
        self.data: dict[str, Any] = data

    def with_value(self, keys: Keys, value: Any) -> str:
        holder, (key, *deeper) = self._walk(keys)
        value = nested(tuple(deeper), value)
        if not (member := holder.named(key)):
            return self._with_member(holder, key, value)
        written = self._written(value, self._own_indent(member))
        return self.text[: member.value] + written + self.text[member.end :]

    def without(self, keys: Keys) -> str:
        holder, (key,) = self._walk(keys)
        member = holder.named(key)
        assert member
        text, start, end = self.text, member.start, member.end
        if member.comma is not None:
            text = text[: member.comma] + text[member.comma + 1 :]
        head, tail = text[:start].rstrip(" \t"), text[end:]
        if len(holder.members) == 1 and head.rstrip() == text[: holder.start + 1]:
            head, tail = head.rstrip(), tail.lstrip() if tail.lstrip()[0] == "}" else tail
        elif self._own_indent(member) is not None:
            is_alone = _REST_OF_LINE.match(tail)
            head = head.removesuffix("\n").removesuffix("\r") if is_alone else text[:start]
        if member.comma is None and len(holder.members) > 1:
            comma = holder.members[-2].comma
            assert comma
            head = head[:comma] + head[comma + 1 :]
        return head + tail

    def _read_leniently(self) -> Any:
        self._bare = self._blanked(self.text, _COMMENT, "comment")
        if not self._bare.strip():
            gap = self._newline if self.text and self.text[-1] not in "\r\n" else ""
            self.text += f"{gap}{{}}{self._newline}"
            self._bare += f"{gap}{{}}{self._newline}"
        self._plain = self._blanked(self._bare, _TRAILING_COMMA, "trailing comma")
        try:
            return json.loads(self._plain)
        except json.JSONDecodeError as error:
            reason = error.msg.removesuffix(" at").removesuffix(" starting")
            raise Malformed(line_at(self.text, error.pos), reason[0].lower() + reason[1:]) from None

    def _blanked(self, text: str, pattern: re.Pattern[str], liberty: Liberty) -> str:
        def blank(found: re.Match[str]) -> str:
            if not found[1]:
                return found[0]
            if liberty not in self.liberties:
                self.liberties[liberty] = line_at(self.text, found.start())
            return " " * len(found[0])

        return pattern.sub(blank, text)

    def _skip(self, position: int) -> int:
        return _end_of(_SPACE, self._bare, position)

    def _object(self, start: int) -> _Object:
        decode, members = json.JSONDecoder().raw_decode, []
        position = self._skip(start + 1)
        while self._bare[position] != "}":
            key, colon = decode(self._plain, position)
            value = self._skip(self._skip(colon) + 1)
            end = decode(self._plain, value)[1]
            after = self._skip(end)
            comma = after if self._bare[after] == "," else None
            members.append(_Member(key, position, value, end, comma))
            position = after if comma is None else self._skip(comma + 1)
        return _Object(start, members, position)

    def _walk(self, keys: Keys) -> tuple[_Object, Keys]:
        """The deepest object on the way that exists, and the keys that remain."""
        holder = self._object(self._start)
        while keys[1:] and (member := holder.named(keys[0])) and self._plain[member.value] == "{":
            holder, keys = self._object(member.value), keys[1:]
        return holder, keys

    def _with_member(self, holder: _Object, key: str, value: Any) -> str:
        text = self.text
        last = holder.members[-1] if holder.members else None
        outer = self._line_indent(holder.start)
        indent = self._own_indent(last) if last else outer + self._indent_unit()
        member = f"{json.dumps(key)}: {self._written(value, indent)}"
        member += "," if last and last.comma is not None else ""
        # After any comment, which belongs to what is already there.
        at = len(text[: holder.close].rstrip())
        line_ends = _REST_OF_LINE.match(text, at)
        if last and indent is None:
            at, member = last.end if last.comma is None else last.comma + 1, f" {member}"
        else:
            at = line_ends.end() if line_ends else at
            closing = "" if line_ends or last else self._newline + outer
            member = f"{self._newline}{indent}{member}{closing}"
        head = text[:at]
        if last and last.comma is None:
            head = f"{head[: last.end]},{head[last.end :]}"
        return head + member + text[at:]

    def _written(self, value: Any, indent: str | None) -> str:
        if indent is None:
            return json.dumps(value, ensure_ascii=False)
        lines = json.dumps(value, ensure_ascii=False, indent=self._indent_unit())
        return lines.replace("\n", self._newline + indent)

    def _indent_unit(self) -> str:
        first = self._skip(self._start + 1)
        return self._line_indent(first) or "  "

    def _line_start(self, position: int) -> int:
        return max(self.text.rfind(mark, 0, position) for mark in "\r\n") + 1

    def _line_indent(self, position: int) -> str:
        start = self._line_start(position)
        return self.text[start : _end_of(_INDENT, self.text, start)]

    def _own_indent(self, member: _Member) -> str | None:
        """None unless the member begins its line."""
        before = self.text[self._line_start(member.start) : member.start]
        return None if before.strip() else before


def _end_of(run: re.Pattern[str], text: str, position: int) -> int:
    found = run.match(text, position)
    assert found
    return found.end()


# TOML, edited one section at a time. Given the whole file, tomlkit would regroup arrays of tables,
# and remove with a table the comments that introduce the next one.


@dataclass(frozen=True)
class _TomlSection:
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

    def _with_section(self, section: _TomlSection, parsed: tomlkit.TOMLDocument) -> str:
        written = re.sub(r"\r?\n", self._newline, tomlkit.dumps(parsed))
        return self.text[: section.start] + written + self.text[section.end :]

    def _holder(self, keys: Keys) -> _TomlSection:
        above = (each for each in self._sections() if keys[: len(each.name)] == each.name)
        return max(above, key=lambda section: len(section.name))

    def _sections(self) -> Iterator[_TomlSection]:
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

    def _section(self, name: Keys, start: int, end: int) -> _TomlSection:
        """Comments at its end are left out, since they are about what follows."""
        for line in reversed(self.text[start:end].splitlines(keepends=True)):
            bare = line.strip()
            if bare and (
                not bare.startswith("#") or not _parses(self.text[start : end - len(line)])
            ):
                break
            end -= len(line)
        return _TomlSection(name, start, end)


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
