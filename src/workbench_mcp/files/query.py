"""What a content search looks for, its translation for RE2, and what it finds."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import re2

from workbench_mcp.documents import phrases
from workbench_mcp.errors import ToolFailure

QUERY_LIMIT = 2_000


_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_REGEX_PIECE = re.compile(r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]])*\]|[^\0-\x7f]")
"""Quoted text, an escape, a class, or outside those a character that may have an accent."""

LINE_LIMIT = 300

_BYTES_OF_A_CALL = 1_000
_LONGEST_STRIDE = 64
_STRIDE_INSTRUCTIONS = 1_500
"""A larger program would overflow RE2's cache of states, and fall back on a far slower engine."""


@dataclass(frozen=True)
class ContentQuery:
    text: str
    is_regex: bool
    case_sensitive: bool
    encodings: tuple[str, ...]
    only_counts: bool = False
    """Each file gives one hit, whose `line` is the number of lines that match."""
    opens_gzip: bool = False
    encoding: str | None = None


@lru_cache(maxsize=16)
def compile_query(query: ContentQuery, *, in_documents: bool = False) -> Any:
    if len(query.text) > QUERY_LIMIT or "\n" in query.text:
        raise ToolFailure(
            f"content_query must be one line of at most {QUERY_LIMIT:,} characters.",
            hint="Search for one distinctive line, and set context to see its neighbours.",
        )
    options = re2.Options()
    options.case_sensitive = query.case_sensitive
    options.never_nl, options.never_capture = query.is_regex or not in_documents, True
    options.log_errors = False
    if query.is_regex:
        pattern = "(?m)" + _REGEX_PIECE.sub(lambda piece: _adapted(piece[0]), query.text)
    elif in_documents:
        pattern = phrases.expression(query.text)
    else:
        spellings = {query.text, *(unicodedata.normalize(form, query.text) for form in _FORMS)}
        pattern = "|".join(map(re2.escape, sorted(spellings)))
    try:
        return re2.compile(pattern.encode(), options)
    except UnicodeEncodeError:
        raise ToolFailure(
            "content_query holds bytes that are not text.", "Send it as UTF-8."
        ) from None
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise ToolFailure(
            f"content_query is not a valid regular expression: {reason}.",
            hint="The syntax is RE2's, which has no look-around or back-references. "
            "For plain text, set regex=false.",
        ) from None


@lru_cache(maxsize=16)
def line_counter(query: ContentQuery) -> Callable[[bytes], int] | None:
    """Counts the matching lines of UTF-8 that has no NUL, or None if the query is too intricate.

    A call into RE2 costs as much as searching a kilobyte, so each call takes many matching lines.
    Lines of NUL fill up the last call, and where it ends tells how many of those it took.
    """
    single = compile_query(query)
    stride = min(_LONGEST_STRIDE, _STRIDE_INSTRUCTIONS // single.programsize)
    if stride < 2 or (query.is_regex and re.search(r"\\[CQ]", query.text)):
        return None
    # \C is any byte, and so the one way past a line's end.
    pattern = rb"(?m)(?:\C*?(?:(?:%b)|\x00)(?m:.*$)\C){%d}" % (single.pattern, stride)
    try:
        match = re2.compile(pattern, single.options).match
    except re2.error:  # Repetitions within repetitions may come to 1,000 at most.
        return None
    search, filler = single.search, b"\n" + b"\0\n" * stride

    def count(lines: bytes) -> int:
        padded, end = lines + filler, len(lines) + 1
        total = position = 0
        # While matches are far apart, RE2 skips to each faster than it can stride.
        while position < end and (total < 3 or position > total * _BYTES_OF_A_CALL):
            if not (found := search(lines, position)):
                return total
            total, position = total + 1, padded.index(b"\n", found.start()) + 1
        while position < end:
            total, position = total + stride, match(padded, position).end()
        return total - (position - end) // 2

    return count


def _adapted(piece: str) -> str:
    if len(piece) == 1 and (apart := unicodedata.normalize("NFD", piece)) != piece:
        return f"(?:{piece}|{apart})"
    # The text that RE2 sees is a block of lines, whose own edges mean nothing to the user.
    return {r"\A": "^", r"\z": "$"}.get(piece, piece)


class Hit(NamedTuple):
    path: str
    line: int
    text: str
    place: str | None = None
    """In a document: the page, slide or sheet, which may be empty."""
    further: tuple[str, ...] = ()
    """The next lines, where a phrase runs on into them."""


class Unparsed(NamedTuple):
    """A document that is not cached. It gets its own job, so that a bad one costs only itself."""

    path: str
    version: str


@dataclass
class Scanned:
    hits: list[Hit | Unparsed] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    assumed: dict[str, str] = field(default_factory=dict)
    """The code pages of files, where the hits depend on them."""
    refused: dict[str, str] = field(default_factory=dict)
    """Documents that have no text, and why."""
    scans: dict[str, list[str]] = field(default_factory=dict)
    """The pages of documents that are only pictures."""
    timed_out: bool = False


def excerpt(line: bytes, at: int = 0) -> str:
    """The line, or if it is long the part round byte `at`."""
    if len(line) <= 4 * LINE_LIMIT and len(text := line.decode(errors="replace")) <= LINE_LIMIT:
        return text
    start = max(0, at - LINE_LIMIT // 3)
    text = line[start : start + 4 * LINE_LIMIT].decode(errors="replace").lstrip("\ufffd")
    goes_on = len(text) > LINE_LIMIT or start + 4 * LINE_LIMIT < len(line)
    return f"{'…' if start else ''}{text[:LINE_LIMIT]}{'…' if goes_on else ''}"
