"""`read_file`: text in any encoding, the text of documents, and images."""

import io
import os
import time
from collections.abc import Callable, Sequence
from typing import BinaryIO

from workbench_mcp.calls import IMAGE_TYPES, Call, Picture
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files import documents
from workbench_mcp.files.compressed import GZIP_MARK, Damaged, inflated
from workbench_mcp.files.encoding import SAMPLE_BYTES, detect, named_encoding
from workbench_mcp.files.names import shown, size_text
from workbench_mcp.files.pages import Page, Selection, page_of
from workbench_mcp.files.sandbox import Sandbox
from workbench_mcp.files.text import TextBlocks
from workbench_mcp.files.version import version_of
from workbench_mcp.workers.pool import Crashed, OutOfMemory, TimedOut, WorkerPool

IMAGE_BYTES = 15 * 2**18  # 3.75 MB is 5 MB in base64, the most that Anthropic's API takes.
_TABLE_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
_TABLE_TYPES = ("spreadsheetml.sheet", "x-sqlite3", "parquet")
_ARCHIVE_TYPES = ("zip", "tar", "compressed", "xz", "bzip2", "rar", "zstd")
_DOCUMENT_MEGABYTES = 1024
_USUAL_INFLATION = 10


class Reader:
    def __init__(self, sandbox: Sandbox, encodings: Sequence[str], seconds: float) -> None:
        self._sandbox = sandbox
        self._encodings = encodings
        self._seconds = seconds
        # Parsers of complex formats can crash, hang or swell on a damaged file.
        self._workers = WorkerPool(2, _DOCUMENT_MEGABYTES)
        self._last_document = (("", ""), b"")

    def read(
        self, call: Call, path: str, selection: Selection, encoding: str | None
    ) -> str | Picture:
        with self._sandbox.open_file(path) as (real, file):
            status = os.fstat(file.fileno())
            version, size = version_of(status), status.st_size
            head = file.read(SAMPLE_BYTES)
            found = detect(self._encodings, head)
            given = named_encoding(encoding) if encoding else None
            if head.startswith(GZIP_MARK):
                page, label = self._gzip(call, real, inflated(file), size, selection, given)
            elif given or found.encoding:
                page, label = self._text(
                    call.check, file, head, size, selection, given, found.encoding
                )
            elif found.mime_type in IMAGE_TYPES:
                facts = f"{shown(real)} | {found.mime_type} | {size_text(size)} | version={version}"
                return Picture(_image(real, file, size), found.mime_type, facts)
            elif kind := documents.kind_of(real, found.mime_type):
                text = self._document(call, real, version, kind)
                blocks = TextBlocks(io.BytesIO(text), text[:SAMPLE_BYTES], "utf-8", call.check)
                page = page_of(blocks, len(text), selection, lambda _: "utf-8")
                label = f"text of a {kind}"
            else:
                raise not_text(real, found.mime_type)
        if page.replaced:
            label += f", {page.replaced} undecodable bytes shown as \ufffd"
        facts = " | ".join(filter(None, [shown(real), page.range, label, page.cut]))
        return f"{facts} | version={version}\n{page.text}"

    def read_plain(self, call: Call, path: str) -> str:
        """A text file as a resource: with no header, and a last line only if it is cut."""
        with self._sandbox.open_file(path) as (real, file):
            head = file.read(SAMPLE_BYTES)
            found = detect(self._encodings, head)
            if not found.encoding:
                raise ToolFailure(
                    f"{shown(real)} is binary ({found.mime_type}), and resources are text.",
                    hint="The read_file tool also reads documents and images.",
                )
            size = os.fstat(file.fileno()).st_size
            page, _ = self._text(call.check, file, head, size, Selection(), None, found.encoding)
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
            found = detect(self._encodings, head)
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
            if given or not head.isascii() or window.isascii():
                return blocks.codec
            encoding = detect(self._encodings, head, window).encoding or encoding
            return encoding

        page = page_of(blocks, size, selection, codec_for)
        return page, encoding

    def _document(self, call: Call, path: str, version: str, kind: str) -> bytes:
        """The last document is kept, so that paging through it parses it once."""
        key, text = self._last_document
        if key == (path, version):
            return text
        try:
            text = self._workers.run(
                call, self._seconds, documents.extract_text, self._sandbox, path, kind
            )
        except (TimedOut, OutOfMemory, Crashed) as stop:
            cause = {
                TimedOut: f"took over {self._seconds:g} s",
                OutOfMemory: f"needed over {_DOCUMENT_MEGABYTES} MB of memory",
            }.get(type(stop), "crashed the parser")
            raise ToolFailure(
                f"Reading the {kind} {shown(path)} {cause}.",
                hint="It may be damaged. Ask the user for a smaller part or a text export.",
            ) from None
        self._last_document = ((path, version), text)
        return text


def is_read_as_text(mime_type: str) -> bool:
    """Whether the tools show such a file as text or rows, which tempts a model to write it back."""
    return bool(documents.kind_of("", mime_type)) or mime_type.endswith((*_TABLE_TYPES, "gzip"))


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


def _image(path: str, file: BinaryIO, size: int) -> bytes:
    if size > IMAGE_BYTES:
        raise ToolFailure(
            f"The image {shown(path)} is {size_text(size)}; the limit is 3.75 MB.",
            hint="Ask the user for a smaller copy.",
        )
    file.seek(0)
    return file.read(IMAGE_BYTES)
