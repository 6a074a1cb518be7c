"""`read_file`: text in any encoding, the text of documents, and images, a page at a time."""

import codecs
import io
import os
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

from workbench_mcp.calls import IMAGE_TYPES, PAGE_LIMIT, Call, Picture
from workbench_mcp.decoding import SAMPLE_BYTES, detect, named_encoding
from workbench_mcp.documents import kinds
from workbench_mcp.documents.extraction import WORKBOOK
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.blocks import GZIP_MARK, Damaged, TextBlocks, explicit_codec, inflated
from workbench_mcp.files.origins import note_read
from workbench_mcp.files.paths import shown, size_text, version_of
from workbench_mcp.files.texts import Documents
from workbench_mcp.text import byte_size, fitting_end, fitting_start, shorten

_WINDOW_BYTES = 4 * PAGE_LIMIT + 8  # No character takes more than four.
_COUNTED_BYTES = 32 * 2**20  # Beyond this, counting lines would take longer than reading some.
_UNDECODED = re.compile("[\udc80-\udcff]")

_TABLE_SUFFIXES = (*kinds.WORKBOOK_SUFFIXES, ".parquet")
_TABLE_TYPES = ("spreadsheetml.sheet", "x-sqlite3", "parquet")
_ARCHIVE_TYPES = ("zip", "tar", "compressed", "xz", "bzip2", "rar", "zstd")
_LABELS = {
    "ZIP": "contents of a ZIP; ask the user to unpack a file to read it",
    "ODT": "text of an ODT",
    "ODP": "text of an ODP",
    "RTF": "text of an RTF",
    "EPUB": "text of an EPUB",
}
_USUAL_INFLATION = 10
_SMALLEST_SHARE = 200


# Cuts one reply's worth of lines out of a text, and says how to get the next.


@dataclass(frozen=True)
class Selection:
    start_line: int | None = None
    end_line: int | None = None
    tail: int | None = None
    line_offset: int = 0
    room: int = PAGE_LIMIT
    """In bytes."""

    def __post_init__(self) -> None:
        if self.tail and (self.start_line or self.end_line or self.line_offset):
            raise ToolFailure("tail cannot be combined with a range.", "Give one or the other.")
        if self.end_line and self.end_line < (self.start_line or 1):
            raise ToolFailure(
                f"end_line {self.end_line} is before start_line {self.start_line}.",
                hint="Lines count from 1, and both ends are included.",
            )


@dataclass(frozen=True)
class Page:
    text: str
    range: str
    cut: str = ""
    """How to go on, if less than what was asked for is here."""
    replaced: int = 0
    """How many bytes did not decode."""


def page_of(
    blocks: TextBlocks, size: int, selection: Selection, codec_for: Callable[[bytes], str]
) -> Page:
    """`codec_for` sees the bytes to be shown, which may be the first that are not ASCII."""
    total = blocks.count_lines() if size <= _COUNTED_BYTES else None
    if total == 0 and (selection.start_line or 1) == 1:
        return Page("", "empty")
    if selection.tail:
        return _last_lines(blocks, selection.tail, selection.room, total, codec_for)
    return _lines_from(blocks, selection, total, codec_for)


def _lines_from(
    blocks: TextBlocks, selection: Selection, total: int | None, codec_for: Callable[[bytes], str]
) -> Page:
    first, offset = selection.start_line or 1, selection.line_offset
    window, at_end = blocks.from_line(first, offset, _WINDOW_BYTES)
    if not window:
        total = blocks.count_lines() if total is None else total
        what = f"start_line {first}" if first > total else f"line_offset {offset}"
        raise ToolFailure(
            f"{what} is past the end. The file has {total} lines.",
            hint="Use tail to read the last lines.",
        )
    codec, newline = codec_for(window), blocks.newline.decode()
    text = codecs.getincrementaldecoder(codec)("surrogateescape").decode(window, at_end)
    if selection.end_line:
        wanted = selection.end_line - first + 1
        *lines, rest = text.split(newline, min(wanted, len(text)))
        if len(lines) == wanted:
            text = text[: len(text) - len(rest)]
    cut = ""
    if (fitting := len(fitting_start(text, selection.room))) < len(text):
        if end := text.rfind(newline, 0, fitting) + 1:
            text = text[:end]
            cut = f"cut: continue with start_line={first + text.count(newline)}"
        else:
            text = text[:fitting]
            offset += len(text.encode(codec, "surrogateescape"))
            cut = f"cut inside a long line: continue with start_line={first} line_offset={offset}"
    last = first + text.count(newline, 0, -1)
    return _page(text, f"lines {first}-{last}{f' of {total}' if total else ''}", cut)


def _last_lines(
    blocks: TextBlocks, wanted: int, room: int, total: int | None, codec_for: Callable[[bytes], str]
) -> Page:
    window = blocks.last(_WINDOW_BYTES)
    newline = blocks.newline.decode()
    text = window.decode(codec_for(window), "surrogateescape")
    before, *lines = text.removesuffix(newline).rsplit(newline, min(wanted, len(text)))
    if len(lines) == wanted:
        text = text[len(before) + 1 :]
    fitting = len(fitting_end(text, room))
    is_cut, how = fitting < len(text), "cut"
    if is_cut:
        if start := text.find(newline, len(text) - fitting - 1, -1) + 1:
            text = text[start:]
        else:
            text, how = text[-fitting:], "cut inside a long line"
        total = total or blocks.count_lines()
    count = text.count(newline, 0, -1) + 1
    if total is None:
        return _page(text, f"last {count} lines", "")
    earlier = f"{how}: the earlier part begins at start_line={max(1, total - wanted + 1)}"
    return _page(text, f"lines {total - count + 1}-{total} of {total}", earlier if is_cut else "")


def _page(text: str, lines: str, cut: str) -> Page:
    text, replaced = _UNDECODED.subn("\ufffd", text)
    return Page(text, lines, cut, replaced)


# `read_file`: text in any encoding, the text of documents, and images.


class Reader:
    def __init__(self, documents: Documents, encodings: Sequence[str], seconds: float) -> None:
        self._documents = documents
        self._sandbox = documents.source.sandbox
        self._encodings = encodings
        self._seconds = seconds

    def read(
        self, call: Call, path: str, selection: Selection, encoding: str | None
    ) -> str | Picture:
        with self._sandbox.open_file(path) as (real, file):
            note_read(call, real)
            status = os.fstat(file.fileno())
            version, size = version_of(status), status.st_size
            head = file.read(SAMPLE_BYTES)
            found = detect(head, self._encodings)
            given = named_encoding(encoding) if encoding else None
            if head.startswith(GZIP_MARK):
                page, label = self._gzip(call, real, inflated(file), size, selection, given)
            elif kinds.is_read_as_document(real, head, given):
                page, label = self._document(call, real, version, selection)
            elif given or found.encoding:
                page, label = self._text(
                    call.check, file, head, size, selection, given, found.encoding
                )
            elif found.mime_type in IMAGE_TYPES:
                image = self._documents.image(call, real)
                facts = _header(real, version, found.mime_type, size_text(size), image.note)
                return Picture(image.data, image.mime_type, facts)
            else:
                raise not_text(real, found.mime_type)
        if page.replaced:
            label += f", {page.replaced} undecodable bytes shown as \ufffd"
        return f"{_header(real, version, page.range, label, page.cut)}\n{page.text}"

    def read_several(
        self, call: Call, paths: list[str], selection: Selection, encoding: str | None
    ) -> str:
        """They share one reply evenly, and what a short one leaves goes to the longer ones."""
        failures: list[ToolFailure] = []

        def one(path: str, room: int) -> str:
            try:
                reply = self.read(call, path, replace(selection, room=room), encoding)
            except ToolFailure as failure:
                failures.append(failure)
                why = shorten(f"{failure} {failure.hint}", max(room, 300))
                return f"{shorten(shown(path), 200)} | not read | {why}"
            if isinstance(reply, Picture):
                return f"{reply.caption} | not shown: read an image by itself"
            return reply

        replies = {path: one(path, PAGE_LIMIT) for path in dict.fromkeys(paths)}
        if len(failures) == len(replies):
            raise ToolFailure(" ".join(map(str, failures)), failures[0].hint)
        room = PAGE_LIMIT
        for index, path in enumerate(sorted(replies, key=lambda path: byte_size(replies[path]))):
            if byte_size(replies[path]) > (share := room // (len(replies) - index)):
                header = byte_size(replies[path].partition("\n")[0]) + 80  # With how to go on.
                replies[path] = one(path, max(share - header, _SMALLEST_SHARE))
            room -= byte_size(replies[path]) + 8
        return "\n".join(f"==> {reply}".removesuffix("\n") + "\n" for reply in replies.values())

    def read_page(self, call: Call, path: str, number: int) -> Picture:
        with self._sandbox.open_file(path) as (real, file):
            note_read(call, real)
            if not kinds.is_pdf(file.read(SAMPLE_BYTES)):
                raise ToolFailure(
                    f"page shows a page of a PDF, and {shown(real)} is not a PDF.",
                    hint="Leave page out. start_line and end_line choose a part of its text.",
                )
            version = version_of(os.fstat(file.fileno()))
        image = self._documents.page(call, real, number)
        return Picture(image.data, image.mime_type, _header(real, version, image.note))

    def read_plain(self, call: Call, path: str) -> str:
        """A file as a resource: with no header, and a last line only if it is cut."""
        with self._sandbox.open_file(path) as (real, file):
            note_read(call, real)
            status, head = os.fstat(file.fileno()), file.read(SAMPLE_BYTES)
            found = detect(head, self._encodings)
            if kinds.is_read_as_document(real, head, None):
                page, _ = self._document(call, real, version_of(status), Selection(start_line=1))
            elif found.encoding:
                page, _ = self._text(
                    call.check, file, head, status.st_size, Selection(), None, found.encoding
                )
            else:
                raise ToolFailure(
                    f"{shown(real)} is binary ({found.mime_type}), and resources are text.",
                    hint="The read_file tool also reads images.",
                )
        return f"{page.text}\n[{page.cut}, using read_file]" if page.cut else page.text

    def _gzip(
        self,
        call: Call,
        path: str,
        file: BinaryIO,
        size: int,
        selection: Selection,
        given: str | None,
    ) -> tuple[Page, str]:
        deadline = time.monotonic() + self._seconds
        hint = "Ask the user to unpack it."

        def check() -> None:
            call.check()
            if time.monotonic() > deadline:
                raise ToolFailure(f"Inflating {shown(path)} took over {self._seconds:g} s.", hint)

        try:
            head = file.read(SAMPLE_BYTES)
            found = detect(head, self._encodings)
            if not (given or found.encoding):
                raise ToolFailure(
                    f"{shown(path)} is gzip, and holds {found.mime_type}, not text.", hint
                )
            size *= _USUAL_INFLATION
            page, label = self._text(check, file, head, size, selection, given, found.encoding)
        except Damaged:
            raise ToolFailure(
                f"The gzip file {shown(path)} is damaged or cut short.",
                "Ask the user for another copy.",
                user_hint="Get another copy.",
            ) from None
        return page, f"{label} in gzip"

    def _text(
        self,
        check: Callable[[], None],
        file: BinaryIO,
        head: bytes,
        size: int,
        selection: Selection,
        given: str | None,
        detected: str | None,
    ) -> tuple[Page, str]:
        encoding = given or detected or "utf-8"
        blocks = TextBlocks(file, head, encoding, check)

        def codec_for(window: bytes) -> str:
            nonlocal encoding
            if given or blocks.transcoded or (head.isascii() and window.isascii()):
                return blocks.codec
            encoding = detect(file, self._encodings).encoding or encoding
            return explicit_codec(encoding, head)

        page = page_of(blocks, size, selection, codec_for)
        is_assumed = not (given or encoding.startswith("utf"))
        return page, f"{encoding} (assumed; `encoding` overrides)" if is_assumed else encoding

    def _document(
        self, call: Call, path: str, version: str, selection: Selection
    ) -> tuple[Page, str]:
        # Figures are for queries to add up, so a workbook's lines have to be asked for.
        wants_lines = selection.start_line or selection.end_line or selection.tail
        if not wants_lines and path.lower().endswith(kinds.WORKBOOK_SUFFIXES):
            raise _is_a_workbook(path)
        document = self._documents.text(call, path, version)
        if not wants_lines and document.kind == WORKBOOK:
            raise _is_a_workbook(path)
        text = document.text
        blocks = TextBlocks(io.BytesIO(text), text[:SAMPLE_BYTES], "utf-8", call.check)
        page = page_of(blocks, len(text), selection, lambda _: "utf-8")
        return page, _LABELS.get(document.kind, f"text of a {document.kind}")


def _header(path: str, version: str, *facts: str) -> str:
    return " | ".join(filter(None, [shown(path), *facts, f"version={version}"]))


def _is_a_workbook(path: str) -> ToolFailure:
    return ToolFailure(
        f"{shown(path)} is a workbook, not text.",
        hint="Give its path as `database` to list_tables or run_query. "
        "To see its rows as search_files numbers them, give start_line.",
    )


def is_read_as_text(mime_type: str) -> bool:
    """Whether the tools show such a file as text or rows, which tempts a model to write it back."""
    return "document" in mime_type or mime_type.endswith((*_TABLE_TYPES, "pdf", "zip"))


def not_text(path: str, mime_type: str) -> ToolFailure:
    if path.lower().endswith(_TABLE_SUFFIXES) or mime_type.endswith(_TABLE_TYPES):
        hint = "It holds tables: give its path as `database` to list_tables or run_query."
    elif path.lower().endswith(".numbers"):
        hint = "Ask the user to save it as XLSX or CSV, which run_query takes as `database`."
    elif mime_type.endswith(_ARCHIVE_TYPES):
        hint = "It is an archive. Ask the user to unpack it; it can be moved or copied as it is."
    else:
        hint = "If it is text after all, name its `encoding`, such as utf-8 or utf-16-le."
    return ToolFailure(f"{shown(path)} is a binary file ({mime_type}), not text.", hint)
