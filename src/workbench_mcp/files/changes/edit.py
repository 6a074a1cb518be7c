"""Exact replacements in a file's bytes. What an edit does not name is never encoded again."""

import difflib
import heapq
import re
import unicodedata
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import re2

from workbench_mcp.diff import shared_ends
from workbench_mcp.errors import ToolFailure

_LINES_NAMED = 10
_LINES_COMPARED = 200
_NEAREST_LIMIT = 1_200
_LINE_END = re.compile(r"\r\n|\n")
_REFERENCE = re.compile(r"\\g<(\w+)>|\\(\d)|\\([\\$nt])|\$\{?(\w+)")
_ESCAPED = {"n": "\n", "t": "\t"}
_BOUNDARY_AT_ACCENT = re.compile(r"\\b[^\W\x00-\x7f]|[^\W\x00-\x7f]\\b")
_WHOLE_WORDS = (
    r"In its place put (^|[^\pL\pM\pN_]) before a word and ([^\pL\pM\pN_]|$) after it, and "
    "repeat those groups in new_text."
)
_UNDECODED = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Replacement:
    old_text: str
    new_text: str
    replace_all: bool = False
    regex: bool = False
    """RE2. Every match is replaced, and `\\1` in new_text stands for a group."""


def apply_edit(
    data: bytes, codec: str, edit: Replacement, label: str, *, required: bool = True
) -> tuple[bytes, int]:
    """The new bytes and the number of places changed. `label` names the edit in a failure."""
    if not edit.old_text:
        raise ToolFailure(
            f"old_text is empty in {label}.",
            hint="To insert, give a neighbouring line as old_text and repeat it in new_text. "
            "To add at the end, use write_file with append=true.",
        )
    errors = "surrogatepass" if codec.startswith(("utf-16", "utf-32")) else "surrogateescape"
    try:
        text = data.decode(codec, errors)
    except UnicodeDecodeError as error:
        raise ToolFailure(
            f"{label} is not valid {codec} at byte {error.start}.",
            hint="Name its real `encoding`, or write the file anew with write_file.",
        ) from None
    view = _View(text, edit)
    places = _by_regex(view, edit, label) if edit.regex else _by_text(view, edit, label, required)
    result = bytearray()
    done_text = done_bytes = count = 0
    for match, first, last, middle in places:
        start, end = view.original(first), view.original(last)
        kept = len(text[done_text:start].encode(codec, errors))
        result += memoryview(data)[done_bytes : done_bytes + kept]
        result += encode(
            view.with_line_ends(middle, view.original(match), start, end), codec, label
        )
        done_bytes += kept + len(text[start:end].encode(codec, errors))
        done_text, count = end, count + 1
    result += memoryview(data)[done_bytes:]
    return bytes(result), count


_Places = Iterator[tuple[int, int, int, str]]
"""Where each match begins, from where to where it differs, and what is to stand there."""


def _by_text(view: "_View", edit: Replacement, label: str, required: bool) -> _Places:
    old, new = view.normalise(edit.old_text), view.normalise(edit.new_text)
    starts = (
        _matches(view.text, old, edit.replace_all, label) if required or old in view.text else []
    )
    if view.literal and old.startswith("\n"):  # Never the second half of a pair.
        starts = [at for at in starts if view.text[at - 1 : at] != "\r"]
    prefix, suffix = shared_ends(old, new)
    middle = new[prefix : len(new) - suffix]
    return ((at, at + prefix, at + len(old) - suffix, middle) for at in starts)


def _by_regex(view: "_View", edit: Replacement, label: str) -> _Places:
    template, done = view.normalise(edit.new_text), -1
    # No line begins after the last line end.
    last = len(view.text) if view.text[-1:] in {"", "\n"} else -1
    # The first line begins after a byte order mark.
    lead = int(view.text[:1] == "\ufeff" and not re.search("(?i)\ufeff|feff", edit.old_text))
    minds_words = "\\b" in edit.old_text and not view.text.isascii()
    for match in compiled(edit).finditer(view.text[lead:]):
        start, end = match.start() + lead, match.end() + lead
        for edge in (start, end) if minds_words else ():
            _require_whole_word(view.text, edge, label)
        if start == end and end in {done, last}:  # RE2 gives some empty matches twice.
            continue
        new, done = _REFERENCE.sub(partial(_expanded, match), template), end
        prefix, suffix = shared_ends(match[0], new)
        yield start, start + prefix, end - suffix, new[prefix : len(new) - suffix]


def _require_whole_word(text: str, edge: int, label: str) -> None:
    """To RE2, `\\bber` is in "über". Scripts with no case mostly set no spaces between words."""
    pair = text[max(0, edge - 1) : edge + 1]
    is_inside = all(unicodedata.category(each) in {"Ll", "Lu", "Mn", "Nd"} for each in pair)
    if len(pair) == 2 and is_inside and pair[0].isascii() != pair[1].isascii():
        near = text[max(0, edge - 12) : edge + 12]
        raise ToolFailure(
            f"\\b knows only ASCII letters, so it would match inside a word in {label}: {near!r}.",
            hint=_WHOLE_WORDS,
        )


def _expanded(match: Any, reference: re.Match[str]) -> str:
    if name := reference[1] or reference[2]:
        return match.group(int(name) if name.isdigit() else name) or ""
    return _ESCAPED.get(reference[3], reference[3]) if reference[3] else reference[0]


@lru_cache(maxsize=8)
def compiled(edit: Replacement) -> Any:
    """`^` and `$` match at each line. Refuses a pattern, or a reference, that cannot be meant."""
    options = re2.Options()
    options.log_errors = False
    try:
        pattern = re2.compile(f"(?m){edit.old_text}", options)
    except (re2.error, UnicodeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error, re2.error) else error
        raise ToolFailure(
            f"old_text is not an RE2 pattern: {cause}.",
            hint="RE2 has no look-around. Capture the neighbours, and repeat them with \\1.",
        ) from None
    if _BOUNDARY_AT_ACCENT.search(edit.old_text):
        raise ToolFailure("\\b knows only ASCII letters, so it would miss that word.", _WHOLE_WORDS)
    groups = {*map(str, range(pattern.groups + 1)), *pattern.groupindex}
    for found in _REFERENCE.finditer(edit.new_text):
        if (found[4] in groups - {"0"}) or (found[1] or found[2] or "0") not in groups:
            raise ToolFailure(
                f"{found[0]} in new_text does not name a group of the pattern.",
                hint="Write a group as \\1 or \\g<name>, a dollar as \\$ and a backslash as \\\\.",
            )
    return pattern


def encode(text: str, codec: str, label: str) -> bytes:
    try:
        return text.encode(codec)
    except UnicodeEncodeError as error:
        raise ToolFailure(
            f"{text[error.start]!r} cannot be written in {codec}, the encoding of {label}.",
            hint="Use another character, or convert the file: write all of it anew with "
            'write_file and encoding="utf-8".',
        ) from None


class _View:
    """The text as a model types it: every line ends in a newline, and bad bytes show as U+FFFD."""

    def __init__(self, text: str, edit: Replacement) -> None:
        self._original = text
        self._lone_returns = "\n" not in text and "\r" in text
        self._line_end = (-1, "")
        old, new = (each.replace("\r\n", "\n") for each in (edit.old_text, edit.new_text))
        # An edit that is about returns themselves is taken to the letter.
        is_about_returns = "\\r" in old if edit.regex else old == new
        self.literal = (
            is_about_returns or "\r" in old or ("\r" in edit.new_text and "\r" not in text)
        )
        self.text = self.normalise(text if text.isascii() else _UNDECODED.sub("\ufffd", text))
        pairs = () if self.literal else re.finditer("\r\n", text)
        self._shortened = array("q", (pair.start() - index for index, pair in enumerate(pairs)))

    def normalise(self, text: str) -> str:
        if self.literal:
            return text
        text = text.replace("\r\n", "\n")
        return text.replace("\r", "\n") if self._lone_returns else text

    def original(self, index: int) -> int:
        return index + bisect_left(self._shortened, index)

    def with_line_ends(self, new: str, match: int, start: int, end: int) -> str:
        """Lines take the endings of those they replace, and further ones the matched line's."""
        if self.literal or "\n" not in new:
            return new
        replaced = iter(_LINE_END.findall(self._original, start, end))
        usual = self._ending_of_line_at(match)
        return re.sub("\n", lambda _: next(replaced, usual), new)

    def _ending_of_line_at(self, index: int) -> str:
        """Asked in rising order. The answer is kept, as one line may hold a million matches."""
        text = self._original
        if self._lone_returns:
            return "\r"
        if index >= self._line_end[0]:
            end = text.find("\n", index) + 1
            is_pair = text.endswith("\r\n", 0, end or text.rfind("\n") + 1)
            self._line_end = (end or len(text) + 1, "\r\n" if is_pair else "\n")
        return self._line_end[1]


def _matches(text: str, old: str, replace_all: bool, label: str) -> list[int]:
    # Overlapping matches count as ambiguous too.
    found = _find_all(text, old, len(old) if replace_all else 1)
    starts = list(found if replace_all else islice(found, _LINES_NAMED + 1))
    if not starts:
        raise ToolFailure(f"old_text was not found in {label}.", _nearest_hint(text, old))
    if len(starts) > 1 and not replace_all:
        count = max(len(starts), text.count(old))
        lines = dict.fromkeys(str(text.count("\n", 0, at) + 1) for at in starts[:_LINES_NAMED])
        raise ToolFailure(
            f"old_text matches {count} places in {label} "
            f"(lines {', '.join(lines)}{', …' if count > _LINES_NAMED else ''}).",
            hint="Add neighbouring lines until it matches once, or set replace_all.",
        )
    return starts


def _find_all(text: str, old: str, stride: int) -> Iterator[int]:
    start = text.find(old)
    while start >= 0:
        yield start
        start = text.find(old, start + stride)


def _nearest_hint(text: str, old: str) -> str:
    def squeezed(line: str) -> str:
        return " ".join(line[:300].split())

    lines = text.split("\n")
    wanted = [squeezed(line) for line in old.strip("\n").split("\n")[:50]]
    anchor = max(wanted, key=len)
    holding = (index for index, line in enumerate(lines) if anchor in squeezed(line))
    if not (candidates := list(islice(holding, 30))):
        # difflib is slow, so it sees only the lines that share the most words.
        words = set(anchor.split())
        likely = heapq.nlargest(
            _LINES_COMPARED,
            range(len(lines)),
            key=lambda index: len(words.intersection(lines[index][:300].split())),
        )
        known = {squeezed(lines[index]): index for index in likely}
        candidates = [known[line] for line in difflib.get_close_matches(anchor, known, 5, 0.5)]
    if not anchor or not candidates:
        return "Nothing is like it. Read the file again, and copy old_text from it exactly."

    def likeness(start: int) -> float:
        block = "\n".join(map(squeezed, lines[start : start + len(wanted)]))
        return difflib.SequenceMatcher(None, block[:1_000], "\n".join(wanted)[:1_000]).ratio()

    start = max((max(0, index - wanted.index(anchor)) for index in candidates), key=likeness)
    block = "\n".join(line[:_NEAREST_LIMIT] for line in lines[start : start + len(wanted)])
    return (
        "old_text must match exactly, indentation included. "
        f"The nearest match is at line {start + 1}:\n{block[:_NEAREST_LIMIT]}"
    )
