"""The text of PDF and DOCX files. Runs in a worker process."""

import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import shown, size_text
from workbench_mcp.files.sandbox import Sandbox

TEXT_BYTES = 16 * 2**20
DOCX_XML_BYTES = 64 * 2**20
DOCX_TOTAL_BYTES = 512 * 2**20

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
# Deleted and moved-away text, formatting, and the duplicate of a drawing kept for old readers.
_NOT_SHOWN = {"del", "moveFrom", "Fallback", "pPr", "rPr"}
_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_SIDE_PARTS = ("header", "footer", "footnotes", "endnotes", "comments")


def kind_of(path: str, mime_type: str) -> str | None:
    # The name helps where the telling part lies beyond the bytes that were sampled.
    if mime_type == "application/pdf" or path.lower().endswith(".pdf"):
        return "PDF"
    if mime_type.endswith("wordprocessingml.document") or path.lower().endswith(".docx"):
        return "DOCX"
    return None


def extract_text(sandbox: Sandbox, path: str, kind: str) -> bytes:
    text = bytearray()
    with sandbox.open_file(path) as (_, file):
        try:
            for piece in _pdf_pages(file) if kind == "PDF" else _docx_parts(file):
                text += piece.encode(errors="replace")
                if len(text) > TEXT_BYTES:
                    raise ValueError(f"it has more than {size_text(TEXT_BYTES)} of text")
        except MemoryError:
            raise
        except Exception as error:  # Damage surfaces as any kind of error from these parsers.
            raise ToolFailure(
                f"Cannot read the {kind} {shown(path)}: {str(error).rstrip('.')}.",
                hint="It may be damaged, too large or locked with a password. "
                "Ask the user for another copy.",
            ) from None
    return bytes(text)


def _pdf_pages(file: BinaryIO) -> Iterator[str]:
    import pypdfium2

    with pypdfium2.PdfDocument(file) as document:
        for number, page in enumerate(document, 1):
            # PDFium marks a hyphen at the end of a line with U+FFFE, and drops the line break.
            text = page.get_textpage().get_text_range().replace("\ufffe", "-\n")
            page.close()
            lines = "\n".join(text.splitlines()).strip() or "[no text: blank, or a scanned image]"
            yield f"--- page {number} of {len(document)} ---\n{lines}\n"


def _docx_parts(file: BinaryIO) -> Iterator[str]:
    import docx
    from docx.oxml.parser import parse_xml

    # zipfile never inflates a member beyond its declared size, so these sums can be trusted.
    members = zipfile.ZipFile(file).infolist()
    total = sum(member.file_size for member in members)
    xml = sum(member.file_size for member in members if member.filename.endswith(".xml"))
    if xml > DOCX_XML_BYTES or total > DOCX_TOTAL_BYTES:
        raise ValueError(
            f"it inflates to {size_text(total)}; the limits are {size_text(DOCX_XML_BYTES)} of "
            f"markup and {size_text(DOCX_TOTAL_BYTES)} in all"
        )
    document = docx.Document(file)
    yield _docx_text(document.element.body)
    for name in _SIDE_PARTS:
        related = document.part.rels.values()
        parts = (link.target_part for link in related if link.reltype.endswith(f"/{name}"))
        texts = dict.fromkeys(_docx_text(parse_xml(part.blob)).strip() for part in parts)
        if text := "\n".join(filter(None, texts)):
            yield f"--- {name} ---\n{text}\n"


def _docx_text(element: Any) -> str:
    """Walks the markup, as `Paragraph.text` omits insertions, form fields and text boxes."""
    name = str(element.tag).rpartition("}")[2]
    if name in _NOT_SHOWN:
        return ""
    if name == "t":
        return str(element.text or "")
    if name in {"footnoteReference", "endnoteReference"}:
        return f"[{element.get(_WORD + 'id')}]"
    inner = _CHARACTERS.get(name, "") + "".join(map(_docx_text, element))
    if name in {"footnote", "endnote"}:
        return f"[{element.get(_WORD + 'id')}] {inner.lstrip()}" if inner.strip() else ""
    if name == "tc":
        span = element.find(f"{_WORD}tcPr/{_WORD}gridSpan")
        columns = 1 if span is None else min(int(span.get(_WORD + "val")), 64)
        return f"| {' '.join(inner.split())} " + "| " * (columns - 1)
    if name == "p":
        is_list_item = element.find(f"{_WORD}pPr/{_WORD}numPr") is not None
        return f"{'- ' if is_list_item else ''}{inner}\n"
    return {"tr": f"{inner}|\n", "txbxContent": f"\n{inner}"}.get(name, inner)
