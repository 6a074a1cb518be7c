"""Replaces phrases in a Word file. Only the characters that differ are touched, in their runs."""

import io
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

from workbench_mcp.diff import shared_ends
from workbench_mcp.documents import kinds, marks, word
from workbench_mcp.documents.extraction import extract, parsing, text_of
from workbench_mcp.documents.package import Element, Package, attribute, local_name, prefix_of
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import shorten

_TOKEN = re.compile(r"[^\W¹²³⁰-₎]+|.", re.DOTALL)
_NOT_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
_UNSHOWN = "\xad\u200b\ufeff"
_AS_TYPED = str.maketrans("\t\xa0\u202f\u2011\u2018\u2019\u201c\u201d", "   -''\"\"", _UNSHOWN)
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_PLACES_TRIED = 40

Edit = tuple[str, str, bool]
"""The old text, the new text, and whether to replace every match."""


def edit(data: bytes, edits: Sequence[Edit], name: str) -> tuple[bytes, int, str]:
    """The new bytes, the number of places changed, and a note for the user or none.

    Raises ToolFailure, which speaks of the file as `name`, or Unreadable.
    """
    with parsing():
        if extract(io.BytesIO(data), name).kind != "DOCX":
            raise kinds.not_editable(name)
        document, count = _WordFile(data), 0
        note = document.check_settings(name)
    for number, (old_text, new_text, everywhere) in enumerate(edits, 1):
        label = (
            name if len(edits) == 1 else f"{name} (edit {number} of {len(edits)}; none was applied)"
        )
        old, new = (text.replace("\r\n", "\n") for text in (old_text, new_text))
        if not _typed(old) or _NOT_XML.search(new):
            raise ToolFailure(
                f"old_text is empty, or new_text holds a control character, in {label}.",
                hint="To insert, give neighbouring words as old_text and repeat them in new_text.",
            )
        if places := document.places(old):
            if len(places) > 1 and not everywhere:
                raise _ambiguous(len(places), label)
            document.replace(old, new, label, *([] if everywhere else places))
            count += len(places)
        else:
            document, found = _edit_as_shown(document.saved(), old, new, everywhere, label)
            count += found
    return document.saved(), count, note


@dataclass
class _Atom:
    """An element that shows characters: text, a tab, a line break or a symbol."""

    element: Element
    text: str
    look: word.Look

    @property
    def is_text(self) -> bool:
        return local_name(self.element) == "t"

    def can_take(self, text: str, *, replaces: bool) -> bool:
        if self.look.symbol_font:
            return False
        return not self.look.mark or replaces or marks.unscript(text, self.look.mark) != text


@dataclass
class _Paragraph:
    part: str
    element: Element
    atoms: list[_Atom]
    original: "_Paragraph | None" = None
    """Set if this only repeats another, as a text box is repeated for old programs."""

    @property
    def text(self) -> str:
        return _typed("".join(atom.text for atom in self.atoms))


class _Place(NamedTuple):
    paragraph: int
    start: int


class _WordFile:
    def __init__(self, data: bytes) -> None:
        self._data, self._package = data, Package(io.BytesIO(data))
        self._main = self._package.main_part or ""
        self._styles = word.Styles(self._package, self._main)
        self._changed: set[str] = set()
        self._paragraphs = list(self._read())

    def check_settings(self, name: str) -> str:
        """Refuses a file that is not meant to change. Returns what the user should be told."""
        note = ""
        is_signed = any(each.startswith("_xmlsignatures/") for each in self._package.names)
        for settings in map(self._package.xml, self._package.related(self._main, "settings")):
            if attribute(settings.find("{*}documentProtection"), "enforcement") in word.ON:
                raise ToolFailure(
                    f"{name} is locked against editing.",
                    user_hint="Turn off Restrict Editing in Word, or make the change there.",
                )
            tracking = settings.find("{*}trackRevisions")
            if tracking is not None and (attribute(tracking, "val") or "on") in word.ON:
                note = "Track Changes is on in this document, but this edit is not tracked."
        if is_signed:
            raise ToolFailure(
                f"{name} is digitally signed, and an edit would void the signature.",
                user_hint="Save an unsigned copy to edit.",
            )
        return note

    def places(self, old: str) -> list[_Place]:
        return [
            _Place(index, start)
            for index, paragraph in enumerate(self._paragraphs)
            if not paragraph.original
            for start in _starts(paragraph.text, _typed(old))
        ]

    def replace(self, old: str, new: str, label: str, only: _Place | None = None) -> None:
        changes = list(_changes(old, new))
        chosen = self._paragraphs[only.paragraph] if only else None
        for paragraph in self._paragraphs:
            if only and chosen is not (paragraph.original or paragraph):
                continue
            if starts := [only.start] if only else _starts(paragraph.text, _typed(old)):
                for start in reversed(starts):
                    for begin, end, text in reversed(changes):
                        _splice(paragraph, start + begin, start + end, text, begin == 0, label)
                        paragraph.atoms = self._atoms_of(paragraph.element)
                self._changed |= {paragraph.part} if changes else set()

    def saved(self) -> bytes:
        for part in self._changed:
            self._package.save(part)
        return self._package.rewritten() if self._changed else self._data

    def _read(self) -> Iterator[_Paragraph]:
        side_kinds = ("header", "footer", "footnotes", "endnotes")
        parts = [("body", self._main)]
        parts += (
            (kind, part)
            for kind in side_kinds
            for part in word.side_parts(self._package, self._main, kind)
        )
        self._looks: dict[Element, word.Look] = {}
        latest: dict[tuple[str, str], _Paragraph] = {}
        for kind, part in parts:
            root = self._package.xml(part)
            self._looks |= self._styles.unusual_runs(root)
            spare = {each for box in root.iter("{*}Fallback") for each in box.iter("{*}p")}
            for element in root.iter(prefix_of(root) + "p"):
                paragraph = _Paragraph(part, element, self._atoms_of(element))
                same = latest.get(key := (kind, paragraph.text))
                if same and (element in spare or same.part != part):
                    paragraph.original = same
                else:
                    latest[key] = paragraph
                yield paragraph

    def _atoms_of(self, paragraph: Element) -> list[_Atom]:
        w, atoms = prefix_of(paragraph), []
        for run in paragraph.iter(w + "r"):
            look = self._looks.get(run, word.Look())
            owner = next(run.iterancestors(w + "p", w + "del", w + "moveFrom", w + "rt"))
            for element in run if owner is paragraph and look.mark != marks.HIDDEN else ():
                name = local_name(element)
                if text := _shown(element, look) if name == "t" else _CHARACTERS.get(name):
                    atoms.append(_Atom(element, text, look))
                elif name == "sym" and len(symbol := word.symbol_of(element)) == 1:
                    atoms.append(_Atom(element, symbol, look))
        return atoms


def _shown(element: Element, look: word.Look) -> str:
    """As it is read, where that is one character for each that is stored."""
    stored = str(element.text or "")
    text = marks.in_font(stored, look.symbol_font) if look.symbol_font else stored
    text = marks.script(text, look.mark) if look.mark else text
    return text if len(text) == len(stored) else stored


def _typed(text: str) -> str:
    """Word turns quotes and some spaces into others that look the same."""
    return text.translate(_AS_TYPED)


def _starts(text: str, old: str) -> list[int]:
    return [found.start() for found in re.finditer(re.escape(old), text)] if old in text else []


def _changes(old: str, new: str, *, whole_words: bool = False) -> Iterator[tuple[int, int, str]]:
    """Ranges of `old` and what they become. Words that stay keep their own formatting."""
    old = old.translate(dict.fromkeys(map(ord, _UNSHOWN)))
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    matcher = SequenceMatcher(None, before, after, autojunk=len(before) > 2_000)
    for action, first, last, new_first, new_last in matcher.get_opcodes():
        if action != "equal":
            start = sum(map(len, before[:first]))
            removed, added = "".join(before[first:last]), "".join(after[new_first:new_last])
            prefix, suffix = (0, 0) if whole_words else shared_ends(removed, added)
            yield start + prefix, start + len(removed) - suffix, added[prefix : len(added) - suffix]


def _splice(
    paragraph: _Paragraph, start: int, end: int, text: str, leads: bool, label: str
) -> None:
    """New text looks like what it replaces, or else like the rest of the match beside it."""
    if "\n" in text:
        raise _changes_structure(label)
    characters = [
        (atom, offset)
        for atom in paragraph.atoms
        for offset, character in enumerate(atom.text)
        if character not in _UNSHOWN
    ]
    removed = characters[start:end]
    beside = [
        *((atom, offset + 1) for atom, offset in characters[max(0, start - 1) : start]),
        *characters[end : end + 1],
    ]
    homes = [each for each in removed if each[0].can_take(text, replaces=True)]
    homes += (
        each for each in beside[:: -1 if leads else 1] if each[0].can_take(text, replaces=False)
    )
    if text and not homes:
        raise ToolFailure(
            f"The place to change in {label} is raised, lowered or in a symbol font, so the new "
            "text would not look as it is typed.",
            hint="Put the change beside ordinary text, or ask the user to make it.",
            user_hint="Put the change beside ordinary text, or make it in Word.",
        )
    for atom in {id(atom): atom for atom, _ in (*removed, *homes[:1])}.values():
        _refuse_bound(atom.element, label)
        offsets = [offset for each, offset in removed if each is atom]
        added = text if homes and atom is homes[0][0] else ""
        span = range(offsets[0], offsets[-1] + 1) if offsets else range(homes[0][1], homes[0][1])
        _rewrite(atom, span, marks.unscript(added, atom.look.mark) if atom.look.mark else added)


def _rewrite(atom: _Atom, removed: range, added: str) -> None:
    element, w = atom.element, prefix_of(atom.element)
    stored = str(element.text) if atom.is_text else "\0"  # Which stands for the element itself.
    result = f"{stored[: removed.start]}{added}{stored[removed.stop :]}"
    for piece in filter(None, re.split("([\t\0])", result)):
        if piece == "\0":
            new = deepcopy(element)
        else:
            new = element.makeelement(w + "tab") if piece == "\t" else word.text_element(w, piece)
        element.addprevious(new)
    element.getparent().remove(element)


def _refuse_bound(element: Element, label: str) -> None:
    if any(
        box.find("{*}sdtPr/{*}dataBinding") is not None for box in element.iterancestors("{*}sdt")
    ):
        raise ToolFailure(
            f"That text in {label} is filled in from the document's properties, so Word would "
            "put the old text back.",
            user_hint="Change it in Word.",
        )


# Text as it was read, with what reading adds: the borders of a table, the number of a clause.


def _edit_as_shown(
    data: bytes, old: str, new: str, everywhere: bool, label: str
) -> tuple[_WordFile, int]:
    """Tries the changed words in each place where they stand, until the whole reads as asked."""
    text = _typed(text_of(data))
    starts = _starts(text, _typed(old))
    if not starts:
        nearest = get_close_matches(old[:300], _likely_lines(text, old), 1, 0.3)
        raise ToolFailure(
            f"old_text was not found in {label}.",
            hint=f"The nearest line is:\n{shorten(nearest[0], 1_200)}"
            if nearest
            else "Nothing is like it. Read the file again, and copy old_text from it exactly.",
        )
    if len(starts) > 1 and not everywhere:
        raise _ambiguous(len(starts), label)
    changes = list(_changes(old, new, whole_words=True))
    for start in reversed(starts):
        for change in reversed(changes):
            begin, end, added = start + change[0], start + change[1], change[2]
            wanted = f"{text[:begin]}{_typed(added)}{text[end:]}"
            if begin == end:  # An insertion needs a character to hold on to.
                if text[begin - 1 : begin].strip():
                    begin, added = begin - 1, text[begin - 1] + added
                else:
                    end, added = end + 1, added + text[end : end + 1]
            rank = text.count(text[begin:end], 0, begin)
            data = _tried(data, text[begin:end], added, rank, wanted, label)
            text = wanted
    return _WordFile(data), len(starts)


def _tried(data: bytes, old: str, new: str, rank: int, wanted: str, label: str) -> bytes:
    places = sorted(enumerate(_WordFile(data).places(old)), key=lambda pair: abs(pair[0] - rank))
    for _, place in places[:_PLACES_TRIED]:
        document = _WordFile(data)
        document.replace(old, new, label, place)
        if _typed(text_of(result := document.saved())).split() == wanted.split():
            return result
    raise _changes_structure(label)


def _likely_lines(text: str, old: str) -> list[str]:
    words = set(old.split())
    return sorted(text.split("\n"), key=lambda line: -len(words.intersection(line.split())))[:20]


def _ambiguous(count: int, label: str) -> ToolFailure:
    return ToolFailure(
        f"old_text matches {count} places in {label}.",
        hint="Add neighbouring words until it matches once, or set replace_all.",
    )


def _changes_structure(label: str) -> ToolFailure:
    return ToolFailure(
        f"In {label} only words within a paragraph or cell can be replaced. This would change "
        "paragraphs, rows, numbering, an equation, a comment or a link's address.",
        hint="Replace one phrase at a time, with no new line in it, or ask the user to edit it.",
        user_hint="Replace one phrase at a time, with no new line in it, or edit it in Word.",
    )
