"""Text for a reader: pieces of messages, and what a model would read but a person not see."""

import re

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
_HIDDEN = re.compile(
    f"((?<={_LETTER})[{_JOINERS}](?={_LETTER})"
    f"|(?<={_PICTURE})(?:[{_STYLES}]?\u200d(?={_PICTURE})|[{_STYLES}])|\ufe0f(?=\u20e3))"
    f"|[{_ALWAYS}{_JOINERS}{_STYLES}]"
)
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


# Small things that messages have in common.


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def encodable(text: str) -> str:
    """Spells out lone surrogates, which no transport or database takes.

    Undecodable bytes in a file name or from a terminal leave them, and a model may send one.
    """
    return text.encode(errors="backslashreplace").decode()


# What a reader does not see, but a model reads or a post holds: characters, and far-off lines.


def stripped(text: str) -> str:
    return text if text.isascii() else _HIDDEN.sub(lambda found: found[1] or "", text)


def revealed(text: str) -> str:
    """For a draft: whoever approves it must see all that it holds."""
    text = _CONTROLS.sub(lambda found: _code(found[0]), text.replace("\r\n", "\n"))
    return _HIDDEN.sub(lambda found: found[1] or _code(found[0]), text)


def size_if_long(text: str) -> str | None:
    """Blank lines can push words out of view: above a terminal's top, or below a dialog's end."""
    lines = text.count("\n") + 1
    if lines <= _LINES_AT_A_GLANCE and len(text) <= _CHARACTERS_AT_A_GLANCE:
        return None
    return f"{len(text):,} characters on {counted(lines, 'line')}"


def _code(character: str) -> str:
    return f"<U+{ord(character):04X}>"
