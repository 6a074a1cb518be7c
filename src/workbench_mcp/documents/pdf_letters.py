"""The characters that a PDF's glyphs stand for, where the file names others."""

import re
import unicodedata
from collections.abc import Callable

from workbench_mcp.documents import marks

DROPPED = "\u200b"
"""Takes the place of a character that is merged into another, so that all keep their numbers."""

_ACCENTS = dict(
    zip(
        "`\xb4\u02c6\u02dc\xaf\u02d8\u02d9\xa8\u02da\u02dd\u02c7\xb8\u02db",
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)
_ACCENT = re.compile(f"[{''.join(_ACCENTS)}]")
_DOTLESS = {"\u0131": "i", "\u0237": "j"}
_PRIVATE = re.compile("[\ue000-\uf8ff]+")
_PRIVATE_OR_LETTER = re.compile("[A-Za-z\uf020-\uf0ff]")
_STAND_IN = "OpenSymbol"
"""LibreOffice draws Symbol and Wingdings alike in this font, under the codes that they had."""
_USUAL_WINGDINGS, _USUAL_IN_BOTH = b"\xa7\xa8\xd8\xfb\xfc\xfd\xfe", b"JKLlnopquvx"
_WIDEST_GREEK = 0.72


def with_accents(text: str, span_of: Callable[[int], tuple[float, float]]) -> str:
    """TeX draws an accent and its letter as two glyphs. `span_of` gives one's left and right."""
    letters: list[str] = []
    for at in (found.start() for found in _ACCENT.finditer(text)):
        after = at + 1 + (text[at + 1 : at + 2] == " ")
        before = at - 1 - (text[at - 1 : at] == " ")
        middle = sum(span_of(at)) / 2
        for base in (after, before):
            if not (0 <= base < len(text) and text[base].isalpha()):
                continue
            left, right = span_of(base)
            letter = _DOTLESS.get(text[base], text[base])
            whole = unicodedata.normalize("NFC", letter + _ACCENTS[text[at]])
            if len(whole) == 1 and abs(middle - (left + right) / 2) < 0.4 * (right - left):
                letters = letters or list(text)
                first, last = sorted((at, base))
                letters[first : last + 1] = DROPPED * (last + 1 - first)
                letters[base] = whole
                is_spaced = base == after and 0 <= before == at - 2
                if is_spaced and abs(left - span_of(before)[1]) < 0.2 * (right - left):
                    letters[at - 1] = DROPPED
                break
    return "".join(letters) or text


def is_symbolic(font_name: str) -> bool:
    return _STAND_IN in font_name or bool(marks.symbol_font(font_name))


def in_font(text: str, font_name: str, width: float) -> str:
    """`width` is that of a character, in ems."""
    font = marks.symbol_font(font_name)
    if font and font != "Symbol":
        return marks.in_font(text, font)

    def shown(found: re.Match[str]) -> str:
        code = ord(found[0]) & 0xFF
        is_dingbat = code in _USUAL_WINGDINGS or (code in _USUAL_IN_BOTH and width > _WIDEST_GREEK)
        return marks.in_font(found[0], "Wingdings" if is_dingbat and not font else "Symbol")

    return _PRIVATE_OR_LETTER.sub(shown, text)


def marked_if_private(text: str) -> str:
    """Such a code means nothing outside its font, and would be shown as nothing."""
    return _PRIVATE.sub(marks.figure("symbol"), text)
