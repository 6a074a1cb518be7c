"""Finds a phrase in the text of a document, wherever the layout happened to break it."""

import re
import unicodedata
from collections.abc import Iterator

# What may stand where the phrase has a space: padding and line ends, a table's border, the mark of
# a quoted line, and what the readers add for struck text, links and notes.
_GAP = r"(?:[\s\p{Z}|>]|~~|<[^\s<>]+>|\[\^\d+\]|\[comment \d+\])+"
_LINE_END = r" *\n[\s>]*"
_HYPHENS = "-\u2010\u2011"
_ALIKE = ("'\u2018\u2019", '"\u201c\u201d', "\u00b5\u03bc")
_CELL = re.compile(r"\S+(?: \S+)*")
_FIRST_WITHOUT_SPACES = "\u0e00"


def expression(phrase: str) -> str:
    """For RE2."""
    pieces = []
    characters = re.findall(r"\s+|.", unicodedata.normalize("NFC", phrase))
    for character, following in zip(characters, [*characters[1:], " "], strict=True):
        if character.isspace():
            pieces.append(_GAP)
        elif character in _HYPHENS:
            pieces.append(f"[{_HYPHENS}](?:{_LINE_END})?")
        else:
            alike = next((each for each in _ALIKE if character in each), character)
            forms = {*alike, unicodedata.normalize("NFD", character)}
            pieces.append(f"(?:{'|'.join(map(_escaped, sorted(forms)))})")
            if not following.isspace() and max(character, following) >= _FIRST_WITHOUT_SPACES:
                pieces.append(f"(?:-?{_LINE_END})?")
            elif character.isalpha() and following.isalpha():
                pieces.append(f"(?:[{_HYPHENS}]{_LINE_END})?")
    return "".join(pieces)


def _escaped(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def columns(text: str) -> Iterator[tuple[int, str]]:
    """Each column of a padded table, with the number of its first line.

    Where a cell runs over several lines, the other cells come between its words.
    """
    running: dict[int, tuple[int, list[str]]] = {}
    for number, line in enumerate([*text.split("\n"), ""], 1):
        if not running and "  " not in line:
            continue
        cells = {cell.start(): cell[0] for cell in _CELL.finditer(line)}
        for start in running.keys() - cells.keys():
            first, lines = running.pop(start)
            if len(lines) > 1:
                yield first, "\n".join(lines)
        for start, cell in cells.items():
            running.setdefault(start, (number, []))[1].append(cell)
