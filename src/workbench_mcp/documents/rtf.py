"""RTF. What the converter would drop or misread is first spelt out in the source."""

import re
from dataclasses import dataclass, replace

from workbench_mcp.documents import marks
from workbench_mcp.documents.convert import convert
from workbench_mcp.documents.marks import END, HEADING, HIDDEN, LOWERED, RAISED, Part
from workbench_mcp.documents.visibility import LEGIBLE_POINTS, WHITE, blends

_TOKEN = re.compile(
    r"(?P<text>(?:[^\\{}]+|\\'[0-9a-fA-F]{2}|\\u-?\d+ ?|\\[\\{}~_-]|\\e[mn]dash ?)+)"
    r"|\\(?P<word>[a-zA-Z]+|\*)(?P<number>-?\d+)? ?|[{}]|\\.",
    re.DOTALL,
)
_FONT = re.compile(r"\\f(\d+)(?:\\[a-z]+-?\d* ?|\{[^{}]*\}|\s)*([^\\{};]+)[;{]")
_SYMBOL_FIELD = re.compile(
    r'\{\\field\s*\{\\\*\\fldinst[^{}]*?SYMBOL (\d+) \\\\f "([^"]+)"[^{}]*\}'
    r"\s*\{\\fldrslt[^{}]*\}\}"
)
_CHARACTER = re.compile(r"\\u(-?\d+) ?(?:\\'..|[^\\])?|\\'(..)|\\?([^\r\n])")
_FORM_FIELD = re.compile(r"\\fftype([12])((?:[^{}]|\{[^{}]*\})*)")
_SHAPE_TOKEN = re.compile(r"\\(shptxt(?!\s*\})|pict)|\\.|[{}]")
_NOT_TEXT = {"*", "fonttbl", "stylesheet", "colortbl", "info", "pict"}
_SIDE_PARTS = {f"{name}{pages}": name for name in ("header", "footer") for pages in ("", *"lrf")}
_SIDE_PARTS |= {"annotation": "comments"}
# Each item's label is stored as it is shown, so the converter need not count.
_LIST_WORDS = {"listtext", "pntext", "ls", "ilvl"}
_COLOUR_TABLE = re.compile(r"\\colortbl([^}]*)")
_CHANNEL = re.compile(r"\\(?:red|green|blue)(\d+)")
_FLOATING = re.compile(r"\\(?:shp|do)(?![a-z])")
_SHADES = {"highlight", "cb", "chcbpat", "cbpat"}
_PATTERNS = {"chshdng", "shading", "intbl"}
_OF_A_PARAGRAPH = {"cbpat", "shading", "intbl"}
_OLD_LIST = re.compile(r"\{\\\*\\pn\\(?:[^{}]|\{[^{}]*\})*\}")


@dataclass(frozen=True)
class _State:
    """What a group hands on to the groups within it."""

    script: str = ""
    is_hidden: bool = False
    symbol_font: str | None = None
    is_text: bool = True
    is_white: bool = False
    is_tiny: bool = False
    shades: frozenset[str] = frozenset()
    """The control words by which there may be a colour behind it."""


def read(data: bytes) -> list[Part]:
    source = _SYMBOL_FIELD.sub(_symbol_field, _OLD_LIST.sub("", data.decode("latin-1")))
    parts = convert(_spelt_out(source).encode("latin-1"), "rtf")
    sides: dict[str, dict[str, None]] = {name: {} for name in _SIDE_PARTS.values()}
    for part in parts:
        sides.get(part.heading, {})[part.text] = None
    return [part for part in parts if part.heading not in sides] + [
        Part(name, text) for name, texts in sides.items() if (text := "\n".join(texts).strip())
    ]


def _spelt_out(source: str) -> str:
    fonts = {number: marks.symbol_font(name) for number, name in _FONT.findall(source)[::-1]}
    whites, is_on_paper = _white_colours(source), not _FLOATING.search(source)
    states, position = [_State()], 0
    pieces: list[str] = []
    sides: list[str] = []
    side_start = side_depth = 0
    field_start, has_labels = 0, r"\listtext" in source or r"\pntext" in source
    while token := _TOKEN.search(source, position):
        piece, word, number = token[0], token["word"], token["number"]
        position, state = token.end(), states[-1]
        if piece == "{":
            states.append(state)
        elif piece == "}":
            if len(states) == 2:
                break
            if len(states) == side_depth:  # The converter skips these, so they move to the end.
                sides += ["{", *pieces[side_start:], r"\par}"]
                pieces[side_start:], side_depth = [], 0
            states = states[:-1] or states
        elif word == "bin":
            position += max(0, int(number or 0))
            continue
        elif word == "mmathPict":  # The equation again, for programs that cannot show it.
            piece = r"\*\unwanted "
            states[-1] = replace(state, is_text=False)
        elif word == "shp" and len(pieces) > 1 and _is_bare_shape(source, position):
            pieces[-1] = _literal(marks.figure("drawing")) + pieces[-1]
        elif word == "field":
            field_start = len(pieces) - 1
        elif word == "fftype" and (field := _FORM_FIELD.match(source, token.start())):
            pieces[field_start] = _literal(_value_of(field)) + pieces[field_start]
        elif word in _LIST_WORDS and has_labels and state.is_text:
            piece = "{}"
        elif word in _SIDE_PARTS and not side_depth:
            if pieces[-1] == r"\*":
                pieces.pop()
            states[-1], side_start, side_depth = _State(), len(pieces), len(states)
            piece = rf"\pard\plain {_literal(HEADING + _SIDE_PARTS[word])}\par "
        elif word == "cf":
            states[-1] = replace(state, is_white=is_on_paper and number in whites)
        elif word in _SHADES or word in _PATTERNS:
            is_shade = number != "0" and (word in _PATTERNS or number not in whites)
            shades = state.shades | {word} if is_shade else state.shades - {word}
            states[-1] = replace(state, shades=shades)
        elif word:
            states[-1] = _changed(state, word, number, fonts)
        elif token["text"] and state.is_text and piece.strip("\r\n"):
            if state.symbol_font:
                piece = _literal(marks.in_font(_decoded(piece), state.symbol_font))
            if mark := HIDDEN if state.is_hidden else state.script:
                piece = _literal(mark) + piece + _literal(END)
            if not state.is_hidden and (state.is_tiny or (state.is_white and not state.shades)):
                piece = _literal(marks.UNSEEN) + piece + _literal(marks.SEEN)
        pieces.append(piece)
    else:
        raise ValueError("it is cut short")
    return "".join([*pieces, r"\par " * bool(sides), *sides, "}"])


def _changed(state: _State, word: str, number: str | None, fonts: dict[str, str | None]) -> _State:
    is_on = number != "0"
    match word:
        case "super" | "up":
            return replace(state, script=RAISED * is_on)
        case "sub" | "dn":
            return replace(state, script=LOWERED * is_on)
        case "nosupersub":
            return replace(state, script="")
        case "v" | "deleted":
            return replace(state, is_hidden=is_on)
        case "f" if fonts.get(number or "") != state.symbol_font:
            return replace(state, symbol_font=fonts.get(number or ""))
        case "fs" if (0 < int(number or 0) < 2 * LEGIBLE_POINTS) != state.is_tiny:
            return replace(state, is_tiny=not state.is_tiny)
        case "pard" if state.shades:
            return replace(state, shades=state.shades - _OF_A_PARAGRAPH)
        case "plain" | "footnote":
            is_text = state.is_text or word == "footnote"
            return _State(is_text=is_text, shades=state.shades & _OF_A_PARAGRAPH)
    return replace(state, is_text=False) if word in _NOT_TEXT else state


def _white_colours(source: str) -> set[str]:
    table = _COLOUR_TABLE.search(source)
    colours = ([*map(int, _CHANNEL.findall(each))] for each in table[1].split(";")) if table else ()
    return {str(at) for at, each in enumerate(colours) if len(each) == 3 and blends(each, WHITE)}


def _is_bare_shape(source: str, start: int) -> bool:
    """Whether the group that is open at `start` holds neither text nor a picture."""
    depth = 1
    for token in _SHAPE_TOKEN.finditer(source, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if token[1] or not depth:
            return not token[1]
    return False


def _value_of(field: re.Match[str]) -> str:
    numbers = dict(re.findall(r"\\(ffres|ffdefres)(\d+)", field[2]))
    chosen = int(numbers.get("ffres", 25))
    chosen = int(numbers.get("ffdefres", 0)) if chosen == 25 else chosen  # 25 means "not set".
    if field[1] == "1":
        return marks.TICKED if chosen else marks.UNTICKED
    entries = re.findall(r"\\ffl ([^{}]*)", field[2])
    return _decoded(entries[chosen]) if chosen < len(entries) else ""


def _symbol_field(field: re.Match[str]) -> str:
    character, font = chr(int(field[1])), marks.symbol_font(field[2])
    return _literal(marks.in_font(character, font) if font else character)


def _decoded(text: str) -> str:
    return "".join(
        chr(int(wide) % 2**16) if wide else chr(int(byte, 16)) if byte else plain
        for wide, byte, plain in _CHARACTER.findall(text)
    )


def _literal(text: str) -> str:
    units = text.encode("utf-16-be", "surrogatepass")
    codes = (int.from_bytes(units[at : at + 2], signed=True) for at in range(0, len(units), 2))
    return "{\\uc0" + "".join(f"\\u{code} " for code in codes) + "}"
