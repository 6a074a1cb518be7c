"""How plain text shows what a page shows by other means: position, font or picture."""

import re
from typing import Any, NamedTuple

# Noncharacters, which Unicode keeps for a program's own use. They carry formatting through a
# converter that would drop it, and `resolve` spells them out.
RAISED, LOWERED, HIDDEN, END, HEADING = "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4"

UNSEEN, SEEN = "\ufdd5\ufdd6"
"""Round text that a page seems not to show. Unlike `HIDDEN` that is a judgement, so it stays."""

TICKED, UNTICKED = "☒", "☐"
PRIVATE_SYMBOLS = re.compile("[\uf020-\uf0ff]+")

_PLAIN = "0123456789+-=()"
_FORMS = {RAISED: "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾", LOWERED: "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎"}
_TO_SCRIPT = {
    mark: str.maketrans(_PLAIN + "\u2212\u2013", forms + forms[11] * 2)
    for mark, forms in _FORMS.items()
}
_FROM_SCRIPT = {mark: str.maketrans(forms, _PLAIN) for mark, forms in _FORMS.items()}
_SAME_WHEN_RAISED = re.compile(r"st|nd|rd|th|er|re|ème|[®™©°*†‡,.'\"]+|\[.*\]")
_JOINED = re.compile(f"([{RAISED}{LOWERED}])[^{END}]*{END}(?:\\1[^{END}]*{END})*")
_HIDDEN = re.compile(f"{HIDDEN}[^{END}]*{END}")
_NEIGHBOURS = re.compile(f"{SEEN}( ?){UNSEEN}|(?<=[^~])~~( ?)~~(?=[^~])")
_PADDED = re.compile(f"{UNSEEN}([^{UNSEEN}{SEEN}]*){SEEN}")
_STRAY = re.compile(f"[{RAISED}-{END}]")
_COMMON_FORMS = {0x1F5F6: "✗", 0x1F5F7: TICKED, 0x1F5F9: "☑"}
_SYMBOL_FONTS = re.compile(r"(symbol(?=$|mt|,)|webdings|wingdings) ?([23])?", re.IGNORECASE)


class Part(NamedTuple):
    """A page, slide or sheet, or a section such as the footnotes."""

    heading: str
    text: str
    is_scan: bool = False


def script(text: str, mark: str) -> str:
    """10⁶ and H₂O where Unicode has the characters, and otherwise x^(n) and x_(i)."""
    core = text.strip()
    if not core or (mark == RAISED and _SAME_WHEN_RAISED.fullmatch(core)):
        return text
    spelt = core.translate(_TO_SCRIPT[mark])
    if spelt.strip(_FORMS[mark]):
        spelt = f"{'^' if mark == RAISED else '_'}({core})"
    return text.replace(core, spelt)


def unscript(text: str, mark: str) -> str:
    return text.translate(_FROM_SCRIPT[mark])


def resolve(text: str) -> str:
    if END not in text:
        return text
    text = _HIDDEN.sub("", text)
    text = _JOINED.sub(lambda found: script(_STRAY.sub("", found[0]), found[1]), text)
    return _STRAY.sub("", text)


def struck(text: str) -> str:
    core = text.strip()
    return text.replace(core, f"~~{core}~~") if core else text


def unseen(text: str) -> str:
    core = text.strip()
    return text.replace(core, f"{UNSEEN}{core}{SEEN}") if core else text


def hide_own_text(element: Any) -> None:
    """Marks the text that stands in an XML element itself, and not in its children."""
    element.text = element.text and unseen(element.text)
    for child in element:
        child.tail = child.tail and unseen(child.tail)


def merged(text: str) -> str:
    """Makes one mark of those on neighbouring pieces of text, and spells out `UNSEEN`."""
    if SEEN not in text and "~~" not in text:
        return text
    text = _PADDED.sub(lambda found: unseen(found[1]), text)
    text = _NEIGHBOURS.sub(lambda found: found[1] or found[2] or "", text)
    return text.replace(UNSEEN, "[hidden: ").replace(SEEN, "]")


def figure(kind: str, description: str | None = None) -> str:
    words = " ".join((description or "").split())
    return f"[{kind}: {words}]" if words else f"[{kind}]"


def linked(text: str, address: str) -> str:
    return text if address.removeprefix("mailto:").rstrip("/") in text else f"{text} <{address}>"


def symbol_font(name: str | None) -> str | None:
    """The font's usual name, if its codes stand for symbols: in Symbol, `m` is µ."""
    found = _SYMBOL_FONTS.match((name or "").strip("'\" ").rpartition("+")[2])
    return " ".join(filter(None, found.groups())).title() if found else None


def in_font(text: str, font: str) -> str:
    """Programs store a symbol under its code in the font, or under that code plus U+F000."""
    from mammoth.docx.dingbats import dingbats

    def shown(character: str) -> str:
        code = ord(character)
        if code <= 0x20 or not (code <= 0xFF or 0xF020 <= code <= 0xF0FF):
            return character
        known = dingbats.get((font, code & 0xFF))
        return _COMMON_FORMS.get(known, chr(known)) if known else figure("symbol")

    return "".join(map(shown, text))


def private_in_font(text: str, font: str) -> str:
    """For formats in which a symbol font applies only to the codes from U+F000."""
    return PRIVATE_SYMBOLS.sub(lambda found: in_font(found[0], font), text)


def wrap(text: str | None, mark: str) -> str | None:
    return f"{mark}{text}{END}" if text and mark and not text.isspace() else text
