"""Finds matching lines in files. Runs in worker processes, a batch of files at a time."""

import codecs
import os
import re
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO, Literal, NamedTuple

import re2

from workbench_mcp.decoding import PDF_MARK, SAMPLE_BYTES, Detected, detect, is_utf8
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.blocks import BLOCK_BYTES, GZIP_MARK, TextBlocks, inflated
from workbench_mcp.files.sandbox import Folder, FolderTrail, Sandbox

QUERY_LIMIT = 2_000


_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_REGEX_PIECE = re.compile(r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]])*\]|[^\0-\x7f]")
"""Quoted text, an escape, a class, or outside those a character that may have an accent."""

LINE_LIMIT = 300

_OVERLAP = 32 * 1024
"""A line longer than a block is searched in pieces that share this much."""
_BINARY_SIGN_BYTES = 1024
"""Two NUL bytes in a row this early make a file binary. Single ones may be UTF-16."""
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

Batch = list[tuple[str, list[str]]]
"""Folders, each with the names of files in it."""


# What a content search looks for, and its translation for RE2.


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


@lru_cache(maxsize=1)
def compile_query(query: ContentQuery) -> Any:
    if len(query.text) > QUERY_LIMIT or "\n" in query.text:
        raise ToolFailure(
            f"content_query must be one line of at most {QUERY_LIMIT:,} characters.",
            hint="Search for one distinctive line, and set context to see its neighbours.",
        )
    options = re2.Options()
    options.case_sensitive = query.case_sensitive
    options.never_nl = options.never_capture = True
    options.log_errors = False
    if query.is_regex:
        pattern = "(?m)" + _REGEX_PIECE.sub(lambda piece: _adapted(piece[0]), query.text)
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


def _adapted(piece: str) -> str:
    if len(piece) == 1 and (apart := unicodedata.normalize("NFD", piece)) != piece:
        return f"(?:{piece}|{apart})"
    # The text that RE2 sees is a block of lines, whose own edges mean nothing to the user.
    return {r"\A": "^", r"\z": "$"}.get(piece, piece)


# Finds matching lines in files. Runs in worker processes, a batch of files at a time.


class Hit(NamedTuple):
    path: str
    line: int
    text: str


@dataclass
class Scanned:
    hits: list[Hit] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    assumed: dict[str, str] = field(default_factory=dict)
    """The code pages of files, where the hits depend on them."""
    timed_out: bool = False


class _Piece(NamedTuple):
    """Whole lines, or a part of one very long line."""

    data: bytes
    line: int
    begins_line: bool
    ends_line: bool


class _NotText(Exception):
    pass


class _OutOfTime(Exception):
    pass


def scan_batch(
    sandbox: Sandbox, query: ContentQuery, batch: Batch, limit: int, seconds: float
) -> Scanned:
    """The first `limit` hits, or those found in `seconds`."""
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    scanner = _Scanner(query, check)
    find = scanner.count if query.only_counts else scanner.hits
    scanned = Scanned(assumed=scanner.assumed)
    with FolderTrail(sandbox) as trail:
        for path, names in batch:
            try:
                folder = trail.open(path)
            except OSError:
                scanned.unreadable += (os.path.join(path, name) for name in names)
                continue
            for name in names:
                try:
                    check()
                    for line, text in find(folder, name):
                        scanned.hits.append(Hit(folder.path_of(name), line, text))
                        if len(scanned.hits) >= limit:
                            return scanned
                except _NotText:
                    scanned.binary.append(folder.path_of(name))
                except _OutOfTime:
                    scanned.timed_out = True
                    return scanned
                except OSError:
                    scanned.unreadable.append(folder.path_of(name))
    return scanned


def lines_at(
    file: BinaryIO, numbers: set[int], query: ContentQuery, check: Callable[[], None]
) -> dict[int, str]:
    """The lines that give hits their context."""
    head = file.read(SAMPLE_BYTES)
    if head.startswith(GZIP_MARK):
        file = inflated(file)
        head = file.read(SAMPLE_BYTES)
    found: dict[int, str] = {}
    last = max(numbers)
    with suppress(_NotText):
        text = _Text(file, head, query, check)
        for piece in text.pieces():
            if piece.line > last:
                break
            span = range(piece.line, piece.line + piece.data.count(b"\n") + 1)
            if piece.begins_line and (wanted := [number for number in numbers if number in span]):
                lines = text.as_utf8(piece.data).split(b"\n")
                found |= {number: _excerpt(lines[number - piece.line]) for number in wanted}
    return found


class _Scanner:
    """Detecting an encoding costs far more than searching, so few files come to it."""

    def __init__(self, query: ContentQuery, check: Callable[[], None]) -> None:
        self.assumed: dict[str, str] = {}
        self._check = check
        self._opens_gzip = query.opens_gzip
        self._search = compile_query(query).search
        self._is_plain = query.text.isascii() and not query.is_regex
        self._query = query

    def hits(self, folder: Folder, name: str) -> Iterator[tuple[int, str]]:
        reported = 0
        for piece in self._candidates(folder, name):
            for line, text in self._hits_in(piece):
                if line > reported:
                    reported = line
                    yield line, text

    def count(self, folder: Folder, name: str) -> Iterator[tuple[int, str]]:
        """One hit with the number of matching lines, or none."""
        total = counted = 0
        for piece in self._candidates(folder, name):
            if self._is_plain and piece.begins_line and piece.ends_line and piece.data.isascii():
                total += _lines_holding(self._query, piece.data)
                continue
            for line, _ in self._hits_in(piece):
                total, counted = total + (line > counted), line
        if total:
            yield total, ""

    def _candidates(self, folder: Folder, name: str) -> Iterator[_Piece]:
        """The pieces that may match, in UTF-8."""
        descriptor = folder.open_descriptor(name)
        try:
            head = os.read(descriptor, SAMPLE_BYTES)
            is_gzip = self._opens_gzip and head.startswith(GZIP_MARK)
            if not is_gzip and not head.startswith(_WIDE_MARKS):
                _require_text(head)
                is_whole = len(head) < SAMPLE_BYTES and not os.read(descriptor, 1)
                is_whole = is_whole and not (self._query.encoding or b"\0" in head)
                if is_whole and self._needs_no_tidying(head) and self._rules_out(head):
                    return
            with open(descriptor, "rb", buffering=0, closefd=False) as raw:
                file = inflated(raw) if is_gzip else raw
                if is_gzip and not (head := file.read(SAMPLE_BYTES)).startswith(_WIDE_MARKS):
                    _require_text(head)
                text = _Text(file, head, self._query, self._check)
                for piece in text.pieces():
                    if self._query.encoding or not self._rules_out(piece.data):
                        data = text.as_utf8(piece.data)
                        if text.found and text.found.is_assumed and not self._is_plain:
                            self.assumed[folder.path_of(name)] = str(text.found.encoding)
                        yield piece._replace(data=data)
        finally:
            os.close(descriptor)

    def _needs_no_tidying(self, data: bytes) -> bool:
        """A return or a byte order mark would stand between the text and `$` or `^`."""
        return self._is_plain or not (b"\r" in data or data.startswith(codecs.BOM_UTF8))

    def _rules_out(self, data: bytes) -> bool:
        """Whether the bytes cannot match, whichever encoding they turn out to have."""
        return not self._search(data) and (self._is_plain or data.isascii() or is_utf8(data))

    def _hits_in(self, piece: _Piece) -> Iterator[tuple[int, str]]:
        data, line, counted = piece.data, piece.line, 0
        # The edge of a piece must not pass for the edge of a line or word. So the search starts
        # one byte in, ends on a byte that nothing matches, and leaves the overlap to the next.
        position = 0 if piece.begins_line else 1
        searched = data if piece.ends_line else data + b"\xff"
        while position <= len(data) and (match := self._search(searched, position)):
            if not piece.ends_line and match.start() > len(data) - _OVERLAP // 2:
                return
            start = data.rfind(b"\n", 0, match.start()) + 1
            end = data.find(b"\n", match.start())
            end = len(data) if end < 0 else end
            line, counted = line + data.count(b"\n", counted, start), start
            yield line, _excerpt(data[start:end], match.start() - start)
            position = end + 1


def _lines_holding(query: ContentQuery, lines: bytes) -> int:
    """For plain text in ASCII. RE2 would cost a Python call or two for each line."""
    text = query.text.encode()
    if not query.case_sensitive:
        text, lines = text.lower(), lines.lower()
    return len(re.findall(re.escape(text) + b"().*", lines))


def _require_text(head: bytes) -> None:
    if head.find(b"\0\0", 0, _BINARY_SIGN_BYTES) >= 0 or head.startswith((PDF_MARK, GZIP_MARK)):
        raise _NotText


def _pieces(blocks: TextBlocks) -> Iterator[_Piece]:
    """Line ends are plain newlines, and the last of each piece is left off."""
    line, rest, begins_line = 1, b"", True
    uncounted = b""
    for block in blocks:
        line, uncounted = line + uncounted.count(b"\n"), b""
        data = rest + (block if blocks.newline == b"\n" else block.replace(b"\r", b"\n"))
        if not begins_line and (end := data.find(b"\n") + 1):
            yield _Piece(data[: end - 1].removesuffix(b"\r"), line, False, True)
            line, data, begins_line = line + 1, data[end:], True
        if end := data.rfind(b"\n") + 1:
            uncounted, rest = data[:end], data[end:]
            lines = uncounted.replace(b"\r\n", b"\n") if b"\r" in uncounted else uncounted
            yield _Piece(lines[:-1], line, True, True)
        elif len(data) > BLOCK_BYTES:
            end = _between_characters(data, len(data) - 1)
            yield _Piece(data[:end], line, begins_line, False)
            rest, begins_line = data[_between_characters(data, end - _OVERLAP) :], False
        else:
            rest = data
    if rest:
        yield _Piece(rest, line + uncounted.count(b"\n"), begins_line, True)


def _between_characters(data: bytes, at: int) -> int:
    """Steps back over UTF-8's continuation bytes."""
    return next((index for index in range(at, at - 4, -1) if data[index] & 0xC0 != 0x80), at)


class _Text:
    """A file's pieces, and their text as `read_file` gives it."""

    def __init__(
        self, file: BinaryIO, head: bytes, query: ContentQuery, check: Callable[[], None]
    ) -> None:
        self._file, self._query = file, query
        self.found: Detected | None = None
        is_wide = (
            query.encoding or b"\0" in head[:_BINARY_SIGN_BYTES] or head.startswith(_WIDE_MARKS)
        )
        encoding = self._encoding(head if query.encoding else file) if is_wide else "utf-8"
        self._blocks = TextBlocks(
            file, head, "utf-8-sig" if encoding == "utf-8" else encoding, check
        )

    def pieces(self) -> Iterator[_Piece]:
        return _pieces(self._blocks)

    def as_utf8(self, data: bytes) -> bytes:
        if self._blocks.transcoded or data.isascii():
            return data
        return data.decode(self._encoding(self._file), "replace").encode()

    def _encoding(self, source: BinaryIO | bytes) -> str:
        self.found = self.found or detect(source, self._query.encodings, self._query.encoding)
        if not self.found.encoding:
            raise _NotText
        return self.found.encoding


def _excerpt(line: bytes, at: int = 0) -> str:
    """The line, or if it is long the part round byte `at`."""
    if len(line) <= 4 * LINE_LIMIT and len(text := line.decode(errors="replace")) <= LINE_LIMIT:
        return text
    start = max(0, at - LINE_LIMIT // 3)
    text = line[start : start + 4 * LINE_LIMIT].decode(errors="replace").lstrip("\ufffd")
    goes_on = len(text) > LINE_LIMIT or start + 4 * LINE_LIMIT < len(line)
    return f"{'…' if start else ''}{text[:LINE_LIMIT]}{'…' if goes_on else ''}"
