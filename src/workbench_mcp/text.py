"""Text for a reader: shortened, escaped, rid of secrets, and cut into pages."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import TypeVar
from urllib.parse import unquote

T = TypeVar("T")

HIDDEN = "[hidden]"
"""Stands where a secret was."""

_PASSWORD = re.compile(r"password\s*=", re.IGNORECASE)
_SECRET_OPTION = re.compile(r"(?:password|passwd|pwd|secret|token|key)\s*=", re.IGNORECASE)

_LINES_AT_A_GLANCE = 10
_CHARACTERS_AT_A_GLANCE = 800

_ALWAYS = (
    "\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200e\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0d\ufeff\uffa0\ufff0-\ufffb\U00013430-\U0001343f"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_JOINERS = "\u200c\u200d"
_STYLES = "\ufe0e\ufe0f"
# Arabic, Syriac, the scripts of India and their neighbours, and Mongolian.
_LETTER = "[\u0620-\u0dff\u1000-\u109f\u1780-\u17b3\u17b6-\u17d3\u1820-\u18aa]"
_PICTURE = (
    "[\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u2bff\u3030\u303d\u3297\u3299"
    "\U0001f000-\U0001faff]"
)

# One joiner between two such letters, or two pictures, is spelling. So is one mark that styles a
# picture or a keycap. The first group matches those, so that they stay.
_INVISIBLE = re.compile(
    f"((?<={_LETTER})[{_JOINERS}](?={_LETTER})"
    f"|(?<={_PICTURE})(?:[{_STYLES}]?\u200d(?={_PICTURE})|[{_STYLES}])|\ufe0f(?=\u20e3))"
    f"|[{_ALWAYS}{_JOINERS}{_STYLES}]"
)
# What can steer a terminal, pose as a line break, reverse text, or not be encoded or put in XML.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
_CONTROLS = re.compile(f"[{_UNSAFE}]")
_CONTROLS_AND_BREAKS = re.compile(f"[\t\n{_UNSAFE}]")


# Small things that messages have in common.


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def encodable(text: str) -> str:
    """Spells out lone surrogates, which no transport or database takes.

    Undecodable bytes in a file name or from a terminal leave them, and a model may send one.
    """
    return text.encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    return " ".join(text.split())


def shorten(text: str, limit: int, note: str = "") -> str:
    """The first `limit` characters. If there are more, an ellipsis and `note` follow."""
    return text if len(text) <= limit else f"{text[:limit]}…{note}"


def shorten_middle(text: str, limit: int) -> str:
    half = limit // 2
    return text if len(text) <= limit else f"{text[:half]} […] {text[len(text) - half :]}"


def escape_controls(text: str, *, keep_lines: bool = False) -> str:
    """Spells control characters as Python does. `keep_lines` spares line breaks and tabs."""
    if keep_lines:
        text = text.replace("\r\n", "\n")
    controls = _CONTROLS if keep_lines else _CONTROLS_AND_BREAKS
    return controls.sub(lambda found: ascii(found[0])[1:-1], text)


def hide_secrets(text: str, secrets: Iterable[str | None]) -> str:
    """Other programs echo what they were sent. Hide before shortening, which may cut a secret."""
    # The longest first, as one may be part of another.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def holds_secret(location: str) -> bool:
    """Whether the address of a database or server has a password in it."""
    _, is_url, rest = location.partition("://")
    # Up to the last "@", because people leave "/" and "@" unescaped in passwords.
    if is_url and ":" in rest.rpartition("@")[0]:
        return True
    return bool(_SECRET_OPTION.search(unquote(rest)) or _PASSWORD.search(location))


def redacted_address(location: str, *, keep_path: bool = True) -> str:
    """For showing. A URL loses its login and its query."""
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return HIDDEN if holds_secret(location) else location
    login, at, address = rest.rpartition("@")
    if "?" in login:  # Either side of that "@" may be part of a password.
        return f"{scheme}://{HIDDEN}"
    place = re.split(r"[?#]" if keep_path else r"[?#]|/(?=.)", address)[0]
    return f"{scheme}://{'…@' if at else ''}{place}{'' if place == address else '…'}"


# Pages. They are measured in bytes of UTF-8, as hosts measure them.


def compact_json(value: object) -> str:
    """JSON as replies spell it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def json_size(value: object) -> int:
    return byte_size(compact_json(value))


def fitting_start(text: str, room: int, size: Callable[[str], int] = byte_size) -> str:
    """The longest start of `text` whose `size` is at most `room`."""
    text = text[: max(0, room)]
    if size(text) <= room:
        return text
    return text[: bisect_right(range(1, len(text)), room, key=lambda end: size(text[:end]))]


def fitting_end(text: str, room: int) -> str:
    return fitting_start(text[: -room - 1 : -1], room)[::-1]


def fill_page(
    items: Iterable[T], room: int, limit: int | None = None, size: Callable[[T], int] = json_size
) -> tuple[list[T], bool]:
    """As many as fit in `room` with separators, but at least one; and whether more follow."""
    page: list[T] = []
    for item in items:
        room -= size(item) + 1
        if page and (room < 0 or len(page) == limit):
            return page, True
        page.append(item)
    return page, False


# What a reader does not see, but a model reads or a post holds: characters, and far-off lines.


def stripped(text: str) -> str:
    return text if text.isascii() else _INVISIBLE.sub(lambda found: found[1] or "", text)


def revealed(text: str) -> str:
    """For a draft: whoever approves it must see all that it holds."""
    text = _CONTROLS.sub(lambda found: _code(found[0]), text.replace("\r\n", "\n"))
    return _INVISIBLE.sub(lambda found: found[1] or _code(found[0]), text)


def size_if_long(text: str) -> str | None:
    """Blank lines can push words out of view: above a terminal's top, or below a dialog's end."""
    lines = text.count("\n") + 1
    if lines <= _LINES_AT_A_GLANCE and len(text) <= _CHARACTERS_AT_A_GLANCE:
        return None
    return f"{len(text):,} characters on {counted(lines, 'line')}"


def _code(character: str) -> str:
    return f"<U+{ord(character):04X}>"
