"""JSON with comments and trailing commas, edited in place.

Both are blanked with as many spaces. The standard parser then reads the rest at its own speed,
and its positions hold for the real text.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from workbench_mcp.cli.hosts.catalog import Liberty
from workbench_mcp.cli.hosts.document import Keys, Malformed, line_at, nested, newline_of

# An unclosed string or comment matches as far as it goes, so that nothing is scanned twice.
_STRING = r'"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*[\s\S]*?\*/)|/\*[\s\S]*")
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])")
_SPACE = re.compile(r"[ \t\r\n]*")
_INDENT = re.compile(r"[ \t]*")
_REST_OF_LINE = re.compile(r"[ \t]*(?=[\r\n])")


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
