"""iCalendar (RFC 5545) as components that hold their lines untouched.

Only the properties that are asked for are interpreted, and only those that are set are written
anew. So nothing is lost on the way through, and one odd line cannot spoil a file.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from workbench_mcp.errors import ToolFailure

_DEPTH_LIMIT = 10
_LINE_BYTES = 75
_PROPERTY = re.compile(r'[^;:]*((?>(?:[^":]++|"[^"]*")*)):(.*)', re.DOTALL)
_PARAMETER = re.compile(r';\s*([\w-]+)\s*=("[^"]*"|[^;]*)')
_FOLD = re.compile(r"\n(?<!\n\n)\n*+[ \t]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")

PRODUCT = "PRODID:-//Workbench//Calendar//EN"

_BOOKKEEPING = ("DTSTAMP", "LAST-MODIFIED", "SEQUENCE")


class BrokenEvent(Exception):
    """One event cannot be understood. The others are not affected."""


@dataclass(frozen=True)
class Property:
    parameters: dict[str, str]
    value: str


@dataclass
class Component:
    name: str
    lines: list[str] = field(default_factory=list)
    """Unfolded."""
    children: list["Component"] = field(default_factory=list)
    is_closed: bool = True

    def all(self, name: str) -> list[Property]:
        return list(map(property_of, self.lines_named(name)))

    def lines_named(self, name: str) -> list[str]:
        return [line for line in self.lines if _is_named(line, name)]

    def first(self, name: str) -> Property | None:
        return next((property_of(line) for line in self.lines if _is_named(line, name)), None)

    def word(self, name: str) -> str:
        """A keyword's value, in capitals."""
        return self.text(name).strip().upper()

    def text(self, name: str) -> str:
        found = self.first(name)
        return re.sub(r"\\([\\;,nN])", _unescaped, found.value) if found else ""

    def remove(self, *names: str) -> None:
        for name in names:
            self.lines = [line for line in self.lines if not _is_named(line, name)]

    def set_line(self, name: str, rest: str) -> None:
        """`rest` is all that follows the name: any parameters, the colon and the value."""
        self.remove(name)
        self.lines.append(name + rest)

    def set_text(self, name: str, text: str) -> None:
        self.remove(name)
        if text:
            plain = _CONTROLS.sub(" ", text.replace("\r\n", "\n").replace("\r", "\n"))
            escaped = re.sub(r"[\\;,]", r"\\\g<0>", plain).replace("\n", "\\n")
            self.lines.append(f"{name}:{escaped}")

    def named(self, name: str) -> list["Component"]:
        return [child for child in self.children if child.name == name]

    def copy(self) -> "Component":
        return Component(self.name, list(self.lines), [child.copy() for child in self.children])

    def unfolded(self) -> Iterator[str]:
        yield f"BEGIN:{self.name}"
        yield from self.lines
        for child in self.children:
            yield from child.unfolded()
        yield f"END:{self.name}"

    def written(self) -> str:
        return "".join(map(_folded, self.unfolded()))


def parse(text: str) -> list[Component]:
    """The outermost components."""
    top = Component("")
    opened = [top]
    for line in _FOLD.sub("", text.replace("\r\n", "\n").replace("\r", "\n")).split("\n"):
        if line[:6].upper() == "BEGIN:":
            component = Component(line[6:].strip().upper(), is_closed=False)
            if component.name == "VEVENT":  # An event that was never closed does not hold the next.
                del opened[2:]
            opened[-1].children.append(component)
            opened.append(component)
            if len(opened) > _DEPTH_LIMIT:
                raise ToolFailure(
                    f"Its components are nested over {_DEPTH_LIMIT} deep.", "Export it again."
                )
        elif line[:4].upper() == "END:":
            names = [component.name for component in opened]
            if (name := line[4:].strip().upper()) and name in names:
                opened[names.index(name)].is_closed = True
                del opened[names.index(name) :]
        elif line.strip():
            opened[-1].lines.append(line)
    return top.children


def parameter_text(value: str) -> str:
    return f'"{value}"' if re.search("[:;,]", value) else value


def _is_named(line: str, name: str) -> bool:
    return line[len(name) : len(name) + 1] in {":", ";"} and line[: len(name)].upper() == name


def property_of(line: str) -> Property:
    if not (found := _PROPERTY.match(line)):
        return Property({}, "")
    parameters = {name.upper(): value.strip('"') for name, value in _PARAMETER.findall(found[1])}
    return Property(parameters, found[2])


def _unescaped(escape: re.Match[str]) -> str:
    return "\n" if escape[1] in "nN" else escape[1]


def _folded(line: str) -> str:
    data = line.encode()
    pieces: list[bytes] = []
    start = 0
    while len(data) - start > (room := _LINE_BYTES - bool(pieces)):
        end = start + room
        while data[end] & 0xC0 == 0x80:  # Never inside a character.
            end -= 1
        pieces.append(data[start:end])
        start = end
    return b"\r\n ".join([*pieces, data[start:]]).decode() + "\r\n"


# An item is a small calendar that holds one UID: an event, or a series with its exceptions.


def new_item(events: Iterable[Component], zones: Iterable[Component] = ()) -> Component:
    return Component("VCALENDAR", ["VERSION:2.0", PRODUCT], [*zones, *events])


def fingerprint(item: Component | None) -> str | None:
    """Equal for two versions that differ only in bookkeeping, or in the order of their lines."""
    if item is None:
        return None
    events = (
        "\n".join(
            sorted(line for line in event.unfolded() if not line.upper().startswith(_BOOKKEEPING))
        )
        for event in item.named("VEVENT")
    )
    return digest(sorted(events))


def digest(lines: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:32]
