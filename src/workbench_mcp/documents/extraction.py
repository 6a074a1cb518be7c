"""The one way from a document to its text. Runs in a worker process.

Each reader is imported when it is first needed, as a worker may never meet its format.
"""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from workbench_mcp.documents import kinds
from workbench_mcp.documents.kinds import Locked, TooLarge, Unreadable, Unsupported
from workbench_mcp.documents.marks import Part
from workbench_mcp.errors import ToolFailure
from workbench_mcp.text import one_line

if TYPE_CHECKING:
    from workbench_mcp.documents.package import Package

TEXT_MEGABYTES = 16
WORKBOOK = "workbook"

_SOURCE_MEGABYTES = 256
_NESTING_LIMIT = 3
_OPEN_DOCUMENT = b"application/vnd.oasis.opendocument."
_LINE_BREAKS = re.compile("\r\n?|[\x0b\x0c\x85\u2028\u2029]")
_UNSEEN = re.compile("[\x00-\x08\x0e-\x1f\xad\u200b\ufeff]")


@dataclass(frozen=True)
class Document:
    kind: str
    text: bytes
    """UTF-8, with a newline after each line."""
    places: list[tuple[int, str]]
    """The line of each heading such as `--- page 3 of 9 ---`, and its name, such as `page 3`."""
    scans: list[str]
    """The places that are only a picture."""


class Refusal(NamedTuple):
    """Why a document has no text, in a form that can be kept and sent between processes."""

    reason: str
    cause: str
    hint: str

    @classmethod
    def of(cls, error: Unreadable) -> "Refusal":
        return cls(error.reason, str(error), error.hint)


def extract(file: BinaryIO, name: str) -> Document:
    """Raises Unreadable."""
    text, places, scans, lines = bytearray(), [], [], 0
    with parsing():
        kind, parts = _parts(file, name, 0)
        for part in parts:
            body = _UNSEEN.sub("", _LINE_BREAKS.sub("\n", part.text)).rstrip()
            piece = f"{body}\n" if body else ""
            if heading := one_line(part.heading):
                place = heading if kind == WORKBOOK else heading.partition(" of ")[0]
                piece = f"--- {heading} ---\n{piece}"
                places.append((lines + 1, place))
                scans += [place] * part.is_scan
            text += piece.encode(errors="replace")
            lines += piece.count("\n")
            if len(text) > TEXT_MEGABYTES * 2**20:
                raise TooLarge(f"it has more than {TEXT_MEGABYTES} MB of text")
    return Document(kind, bytes(text), places, scans)


def text_of(data: bytes) -> str:
    return extract(io.BytesIO(data), "").text.decode()


@contextmanager
def parsing() -> Iterator[None]:
    """Damage surfaces from the parsers as any kind of error, and from Rust's as a panic."""
    try:
        yield
    except (Unreadable, ToolFailure, ImportError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        raise Unreadable(str(error).rstrip(".")[:200] or type(error).__name__) from None


def _parts(file: BinaryIO, name: str, depth: int) -> tuple[str, Iterable[Part]]:
    file.seek(0)
    head = file.read(4096)
    file.seek(0)
    if head.startswith(kinds.ZIP_MARKS):
        from workbench_mcp.documents.package import Package

        return _from_package(Package(file), file, name, depth)
    if head.startswith(kinds.OLE_MARK):
        return _from_ole(file)
    if head.startswith(kinds.RTF_MARK):
        from workbench_mcp.documents import rtf

        return "RTF", rtf.read(_whole(file))
    if kinds.is_mail(name, head):
        from workbench_mcp.documents import mail

        return "mail", [Part("", mail.read_eml(_whole(file)))]
    if kinds.is_pdf(head):
        from workbench_mcp.documents import pdf

        return "PDF", pdf.read(file)
    raise Unreadable("it does not begin as a document does")


def _from_package(
    package: "Package", file: BinaryIO, name: str, depth: int
) -> tuple[str, Iterable[Part]]:
    main = None if name.lower().endswith(".zip") else package.main_part
    is_book = "META-INF/container.xml" in package
    if _is_locked_open_document(package):
        raise Locked
    if name.lower().endswith(".zip") or not (main or is_book or "content.xml" in package):
        if name.lower().endswith((".docx", ".docm", ".pptx", ".odt", ".epub", ".xlsx")):
            raise Unreadable("it is a ZIP with no document in it")
        return "ZIP", [Part("", "\n".join(_members(package)))]
    if (main and "workbook" in main) or _open_document_kind(package).startswith("spreadsheet"):
        from workbench_mcp.documents import workbooks
        from workbench_mcp.documents.package import TOTAL_MEGABYTES

        package.check_size(TOTAL_MEGABYTES)  # Its markup is streamed.
        return WORKBOOK, workbooks.read(file)
    package.check_size()
    if main and package.xml(main).tag.endswith("}presentation"):
        from workbench_mcp.documents import slides

        return "PPTX", slides.read(package, main)
    if main and package.xml(main).tag.endswith("}document"):
        from workbench_mcp.documents import word

        return "DOCX", word.read(package, main, partial(_embedded, depth + 1))
    if is_book:
        from workbench_mcp.documents import hypertext

        return "EPUB", hypertext.read_epub(package)
    from workbench_mcp.documents import opendocument

    if _open_document_kind(package).startswith("text"):
        return "ODT", opendocument.read(package, "odt")
    if _open_document_kind(package).startswith("presentation"):
        return "ODP", opendocument.read(package, "odp")
    raise Unsupported("it is neither a text, a presentation nor a workbook")


def _is_locked_open_document(package: "Package") -> bool:
    if "META-INF/manifest.xml" not in package or "mimetype" not in package:
        return False
    with package.archive.open("META-INF/manifest.xml") as manifest:
        return b"encryption-data" in manifest.read(2**20)


def _open_document_kind(package: "Package") -> str:
    if "mimetype" not in package:
        return "text" if "content.xml" in package else ""
    with package.archive.open("mimetype") as declared:
        return declared.read(100).removeprefix(_OPEN_DOCUMENT).decode(errors="replace")


def _members(package: "Package") -> Iterator[str]:
    for member in package.archive.infolist():
        name = " ".join(member.filename.splitlines())
        day = "{:04}-{:02}-{:02}".format(*member.date_time)
        locked = " | locked" if member.flag_bits & 1 else ""
        yield name if member.is_dir() else f"{name} | {member.file_size:,} bytes | {day}{locked}"


def _from_ole(file: BinaryIO) -> tuple[str, Iterable[Part]]:
    import olefile

    container = olefile.OleFileIO(file)
    if container.exists("EncryptedPackage"):
        raise Locked
    if container.exists("__properties_version1.0"):
        from workbench_mcp.documents import mail

        return "mail", [Part("", mail.read_msg(file))]
    if container.exists("Workbook") or container.exists("Book"):
        from workbench_mcp.documents import workbooks

        return WORKBOOK, workbooks.read(file)
    raise Unsupported("it is in a binary format of Office before 2007")


def _embedded(depth: int, name: str, data: bytes) -> str:
    from workbench_mcp.documents import convert, hypertext, mail

    if depth > _NESTING_LIMIT:
        raise TooLarge(f"it holds documents within documents over {_NESTING_LIMIT} deep")
    if data.startswith((*kinds.ZIP_MARKS, kinds.RTF_MARK)):
        return convert.text_of(_parts(io.BytesIO(data), name, depth)[1])
    if name.lower().endswith((".mht", ".mhtml")):
        return mail.read_eml(data)
    text = data.decode(
        "utf-16" if data[:2] in {b"\xff\xfe", b"\xfe\xff"} else "utf-8-sig", "replace"
    )
    return _UNSEEN.sub("", text) if name.lower().endswith(".txt") else hypertext.read_html(text)


def _whole(file: BinaryIO) -> bytes:
    if file.seek(0, io.SEEK_END) > _SOURCE_MEGABYTES * 2**20:
        raise TooLarge(f"it is over {_SOURCE_MEGABYTES} MB")
    file.seek(0)
    return file.read()
