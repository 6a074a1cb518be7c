"""Finds matching lines in files. Runs in worker processes, a batch of files at a time."""

import codecs
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from workbench_mcp.decoding import SAMPLE_BYTES, Detected, detect, is_utf8
from workbench_mcp.documents.cache import TextCache
from workbench_mcp.documents.kinds import is_document
from workbench_mcp.files.blocks import BLOCK_BYTES, GZIP_MARK, TextBlocks, inflated
from workbench_mcp.files.document_scan import scan_document
from workbench_mcp.files.paths import version_of
from workbench_mcp.files.query import (
    ContentQuery,
    Hit,
    Scanned,
    Unparsed,
    compile_query,
    excerpt,
    line_counter,
)
from workbench_mcp.files.sandbox import Folder, FolderTrail
from workbench_mcp.files.texts import Source

_OVERLAP = 32 * 1024
"""A line longer than a block is searched in pieces that share this much."""
_BINARY_SIGN_BYTES = 1024
"""Two NUL bytes in a row this early make a file binary. Single ones may be UTF-16."""
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_OTHER_MARKS = (*_WIDE_MARKS, codecs.BOM_UTF8, GZIP_MARK)
_ESCAPE, _RETURN = b"\x1b\r"  # As numbers, which are quicker to look for.
_ANCHOR = re.compile(r"[$^]|\\[Az]")
_COLOUR_CODE = re.compile(rb"\x1b(?:\[[0-9;:]*[mK]|\(B)")
_NAMES_A_CODE = re.compile(r"\x1b|\\x\{?0*1[bB]|\\033|\[[0-9;]+m(?![a-z])")

Batch = list[tuple[str, list[str]]]
"""Folders, each with the names of files in it."""


class _Piece(NamedTuple):
    """Whole lines, or a part of one very long line."""

    data: bytes
    line: int
    begins_line: bool
    ends_line: bool


class _NotText(Exception):
    pass


class _IsDocument(Exception):
    """Holds the file's version."""


class _OutOfTime(Exception):
    pass


def scan_batch(
    source: Source, query: ContentQuery, batch: Batch, limit: int, seconds: float
) -> Scanned:
    """The first `limit` hits, or those found in `seconds`."""
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    scanner = _Scanner(query, check)
    find = scanner.count if query.only_counts else scanner.hits
    scanned, unparsed = Scanned(assumed=scanner.assumed), 0
    with FolderTrail(source.sandbox) as trail, TextCache(source.state_folder) as cache:
        for path, names in batch:
            try:
                folder = trail.open(path)
            except OSError:
                scanned.unreadable += (os.path.join(path, name) for name in names)
                continue
            for name in names:
                descriptor = None
                try:
                    check()
                    descriptor = folder.open_descriptor(name)
                    if not (pieces := scanner.candidates(descriptor, folder, name)):
                        continue
                    for line, text in find(pieces):
                        scanned.hits.append(Hit(folder.path_of(name), line, text))
                        if len(scanned.hits) - unparsed >= limit:
                            return scanned
                except _NotText:
                    scanned.binary.append(folder.path_of(name))
                except _IsDocument as found:
                    file, version = folder.path_of(name), found.args[0]
                    if cached := cache.get(file, version):
                        scan_document(cached, query, file, limit, scanned)
                        if len(scanned.hits) - unparsed >= limit:
                            return scanned
                    else:
                        scanned.hits.append(Unparsed(file, version))
                        unparsed += 1
                except _OutOfTime:
                    scanned.timed_out = True
                    return scanned
                except OSError:
                    scanned.unreadable.append(folder.path_of(name))
                finally:
                    if descriptor is not None:
                        os.close(descriptor)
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
                found |= {number: excerpt(lines[number - piece.line]) for number in wanted}
    return found


class _Scanner:
    """Detecting an encoding costs far more than searching, so few files come to it."""

    def __init__(self, query: ContentQuery, check: Callable[[], None]) -> None:
        self.assumed: dict[str, str] = {}
        self._check = check
        self._search = compile_query(query).search
        self._is_plain = query.text.isascii() and not query.is_regex
        self._is_anchored = query.is_regex and bool(_ANCHOR.search(query.text))
        self._query = query
        self._count_lines = line_counter(query) if query.only_counts else None

    def hits(self, pieces: Iterable[_Piece]) -> Iterator[tuple[int, str]]:
        reported = 0
        for piece in pieces:
            for line, text in self._hits_in(piece):
                if line > reported:
                    reported = line
                    yield line, text

    def count(self, pieces: Iterable[_Piece]) -> Iterator[tuple[int, str]]:
        """One hit with the number of matching lines, or none."""
        total = counted = 0
        for piece in pieces:
            is_whole = piece.begins_line and piece.ends_line
            if self._count_lines and is_whole and b"\0" not in piece.data:
                total += self._count_lines(piece.data)
                continue
            for line, _ in self._hits_in(piece):
                total, counted = total + (line > counted), line
        if total:
            yield total, ""

    def candidates(self, descriptor: int, folder: Folder, name: str) -> Iterable[_Piece]:
        """The pieces that may match, in UTF-8. Most files are small and plain, and end here."""
        data = head = os.read(descriptor, SAMPLE_BYTES)
        if is_document(name, head):
            raise _IsDocument(version_of(os.fstat(descriptor)))
        if head.startswith(_OTHER_MARKS) or head.find(0, 0, _BINARY_SIGN_BYTES) >= 0:
            if not head.startswith(_WIDE_MARKS) and not self._is_gzip(head):
                _require_text(head)
        elif not self._query.encoding:
            if len(head) == SAMPLE_BYTES:
                data += os.read(descriptor, BLOCK_BYTES - SAMPLE_BYTES)
            if not os.read(descriptor, 1) and _ESCAPE not in data:
                # A return would stand between the text and `$`.
                if not (self._is_anchored and _RETURN in data) and self._rules_out(data):
                    return ()
                if data and _RETURN not in data and (data.isascii() or is_utf8(data)):
                    return [_Piece(data.removesuffix(b"\n"), 1, True, True)]
        return self._streamed(descriptor, folder.path_of(name), head)

    def _streamed(self, descriptor: int, path: str, head: bytes) -> Iterator[_Piece]:
        with open(descriptor, "rb", buffering=0, closefd=False) as raw:
            file: BinaryIO = raw
            if self._is_gzip(head):
                file = inflated(raw)
                if not (head := file.read(SAMPLE_BYTES)).startswith(_WIDE_MARKS):
                    _require_text(head)
            text = _Text(file, head, self._query, self._check)
            for piece in text.pieces():
                if self._query.encoding or not self._rules_out(piece.data):
                    data = text.as_utf8(piece.data)
                    if text.found and text.found.is_assumed and not self._is_plain:
                        self.assumed[path] = str(text.found.encoding)
                    yield piece._replace(data=data)

    def _is_gzip(self, head: bytes) -> bool:
        return self._query.opens_gzip and head.startswith(GZIP_MARK)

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
            yield line, excerpt(data[start:end], match.start() - start)
            position = end + 1


def _require_text(head: bytes) -> None:
    if head.find(b"\0\0", 0, _BINARY_SIGN_BYTES) >= 0 or head.startswith(GZIP_MARK):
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
            lines = uncounted.replace(b"\r\n", b"\n") if _RETURN in uncounted else uncounted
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
        """Without colour codes, unless the query is about them."""
        keeps_codes = _NAMES_A_CODE.search(self._query.text)
        for piece in _pieces(self._blocks):
            if keeps_codes or b"\x1b" not in piece.data:
                yield piece
            else:
                yield piece._replace(data=_COLOUR_CODE.sub(b"", piece.data))

    def as_utf8(self, data: bytes) -> bytes:
        if self._blocks.transcoded or data.isascii():
            return data
        return data.decode(self._encoding(self._file), "replace").encode()

    def _encoding(self, source: BinaryIO | bytes) -> str:
        self.found = self.found or detect(source, self._query.encodings, self._query.encoding)
        if not self.found.encoding:
            raise _NotText
        return self.found.encoding
