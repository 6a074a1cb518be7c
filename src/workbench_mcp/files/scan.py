"""Finds matching lines in files. Runs in worker processes, a batch of files at a time."""

import codecs
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import re2

from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.encoding import SAMPLE_BYTES, detect
from workbench_mcp.files.folder import Folder
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.files.text import BLOCK_BYTES, TextBlocks

QUERY_LIMIT = 2_000
LINE_LIMIT = 300

_OVERLAP = 32 * 1024
"""A line longer than a block is searched in pieces that share this much."""
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

Batch = list[tuple[str, list[str]]]
"""Folders, each with the names of files in it."""


@dataclass(frozen=True)
class Query:
    text: str
    is_regex: bool
    case_sensitive: bool
    encodings: tuple[str, ...]


class Hit(NamedTuple):
    path: str
    line: int
    text: str


@dataclass
class Scanned:
    hits: list[Hit] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    timed_out: bool = False


class _Piece(NamedTuple):
    """Whole lines, or a part of one very long line."""

    data: bytes
    line: int
    begins_line: bool
    ends_line: bool


class _NotText(Exception):
    pass


@lru_cache(maxsize=1)
def compile_query(query: Query) -> Any:
    if len(query.text) > QUERY_LIMIT or "\n" in query.text:
        raise ToolFailure(
            f"content_query must be one line of at most {QUERY_LIMIT:,} characters.",
            hint="Search for one distinctive line, and set context to see its neighbours.",
        )
    options = re2.Options()
    options.case_sensitive = query.case_sensitive
    options.never_nl = options.never_capture = True
    options.log_errors = False
    pattern = query.text.encode(errors="replace")
    try:
        return re2.compile(b"(?m)" + pattern if query.is_regex else re2.escape(pattern), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise ToolFailure(
            f"content_query is not a valid regular expression: {reason}.",
            hint="The syntax is RE2's, which has no look-around or back-references. "
            "For plain text, set regex=false.",
        ) from None


def scan_batch(sandbox: Sandbox, query: Query, batch: Batch, limit: int, seconds: float) -> Scanned:
    """The first `limit` hits, or those found in `seconds`."""
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    scanner = _Scanner(query, check)
    scanned = Scanned()
    for path, names in batch:
        try:
            folder = sandbox.reopen(path)
        except ToolFailure:
            scanned.unreadable += (os.path.join(path, name) for name in names)
            continue
        with folder:
            for name in names:
                try:
                    check()
                    for line, text in scanner.hits(folder, name):
                        scanned.hits.append(Hit(folder.path_of(name), line, text))
                        if len(scanned.hits) >= limit:
                            return scanned
                except _NotText:
                    scanned.binary.append(folder.path_of(name))
                except TimeoutError:
                    scanned.timed_out = True
                    return scanned
                except OSError:
                    scanned.unreadable.append(folder.path_of(name))
    return scanned


def lines_at(
    file: BinaryIO, numbers: set[int], encodings: Sequence[str], check: Callable[[], None]
) -> dict[int, str]:
    """The lines that give hits their context."""
    head = file.read(SAMPLE_BYTES)
    blocks = TextBlocks(file, head, detect(encodings, head).encoding or "utf-8", check)
    found: dict[int, str] = {}
    last = max(numbers)
    for piece in _pieces(blocks):
        if piece.line > last:
            break
        span = range(piece.line, piece.line + piece.data.count(b"\n") + 1)
        if piece.begins_line and (wanted := [number for number in numbers if number in span]):
            codec = _codec(encodings, blocks, head, piece.data)
            lines = _as_utf8(piece.data, codec).split(b"\n")
            found |= {number: _excerpt(lines[number - piece.line]) for number in wanted}
    return found


class _Scanner:
    def __init__(self, query: Query, check: Callable[[], None]) -> None:
        self._encodings = query.encodings
        self._check = check
        self._search = compile_query(query).search
        self._is_plain = query.text.isascii() and not query.is_regex

    def hits(self, folder: Folder, name: str) -> Iterator[tuple[int, str]]:
        descriptor = folder.open_descriptor(name)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise _NotText
            head = os.read(descriptor, SAMPLE_BYTES)
            # Detecting an encoding costs more than searching, so most files never come to it.
            unusual = b"\0" in head or head.startswith(_WIDE_MARKS)
            if not unusual and len(head) >= status.st_size and self._rules_out(head):
                return
            encoding = detect(self._encodings, head).encoding if unusual else "utf-8-sig"
            if not encoding:
                raise _NotText
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                yield from self._hits_in(TextBlocks(file, head, encoding, self._check), head)
        finally:
            os.close(descriptor)

    def _rules_out(self, data: bytes) -> bool:
        """Whether the bytes cannot match, whichever encoding they turn out to have."""
        as_it_seems = self._is_plain or (data.isascii() and b"\r" not in data)
        return as_it_seems and not self._search(data)

    def _hits_in(self, blocks: TextBlocks, head: bytes) -> Iterator[tuple[int, str]]:
        reported = 0
        codec = None
        for piece in _pieces(blocks):
            if self._rules_out(piece.data):
                continue
            # Once accents have decided the encoding, it holds for the rest of the file.
            this_codec = codec or _codec(self._encodings, blocks, head, piece.data)
            codec = codec or (None if piece.data.isascii() else this_codec)
            data = _as_utf8(piece.data, this_codec)
            for line, text in self._hits_in_piece(piece, data):
                if line > reported:
                    reported = line
                    yield line, text

    def _hits_in_piece(self, piece: _Piece, data: bytes) -> Iterator[tuple[int, str]]:
        line, counted = piece.line, 0
        # The edge of a piece must not pass for the edge of a line. The overlap covers it.
        position = 0 if piece.begins_line else 1
        while position <= len(data) and (match := self._search(data, position)):
            if match.end() == len(data) and not piece.ends_line and match.start() > position:
                return
            start = data.rfind(b"\n", 0, match.start()) + 1
            end = data.find(b"\n", match.start())
            end = len(data) if end < 0 else end
            line, counted = line + data.count(b"\n", counted, start), start
            yield line, _excerpt(data[start:end], match.start() - start)
            position = end + 1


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
            yield _Piece(data, line, begins_line, False)
            rest, begins_line = data[-_OVERLAP:], False
        else:
            rest = data
    if rest:
        yield _Piece(rest, line + uncounted.count(b"\n"), begins_line, True)


def _codec(encodings: Sequence[str], blocks: TextBlocks, head: bytes, data: bytes) -> str:
    if blocks.transcoded:
        return blocks.codec
    if not (encoding := detect(encodings, head, data).encoding):
        raise _NotText
    return encoding


def _as_utf8(data: bytes, codec: str) -> bytes:
    return data if codec.startswith("utf-8") else data.decode(codec, "replace").encode()


def _excerpt(line: bytes, at: int = 0) -> str:
    """The line, or if it is long the part round byte `at`."""
    if len(line) <= 4 * LINE_LIMIT and len(text := line.decode(errors="replace")) <= LINE_LIMIT:
        return text
    start = max(0, at - LINE_LIMIT // 3)
    text = line[start : start + 4 * LINE_LIMIT].decode(errors="replace").lstrip("\ufffd")
    goes_on = len(text) > LINE_LIMIT or start + 4 * LINE_LIMIT < len(line)
    return f"{'…' if start else ''}{text[:LINE_LIMIT]}{'…' if goes_on else ''}"
