"""Small but whole PDF, DOCX, ZIP and image files."""

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from xml.sax.saxutils import escape

from PIL import Image, ImageDraw

_OFFICE = "http://schemas.openxmlformats.org"
_WORD = "application/vnd.openxmlformats-officedocument.wordprocessingml"


def pdf(*pages: str, compression: int = 6) -> bytes:
    """Each page is lines of ASCII, without backslashes or unpaired brackets."""
    kids = " ".join(f"{4 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 595 842] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
    ]
    for page in pages:
        lines = " ".join(f"({line}) '" for line in page.splitlines())
        drawing = f"BT /F1 11 Tf 15 TL 72 780 Td {lines} ET".encode()
        text = zlib.compress(drawing, compression).decode("latin-1")
        objects += [
            f"<< /Type /Page /Parent 2 0 R /Contents {len(objects) + 2} 0 R "
            "/Resources << /Font << /F1 3 0 R >> >> >>",
            f"<< /Length {len(text)} /Filter /FlateDecode >>\nstream\n{text}\nendstream",
        ]
    body, places = "%PDF-1.4\n", "0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        places += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    size = len(objects) + 1
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n{places}{trailer}".encode("latin-1")


def docx(paragraphs: Sequence[str]) -> bytes:
    """Text between asterisks is bold."""
    body = "".join(f"<w:p>{_runs(paragraph)}</w:p>" for paragraph in paragraphs)
    return archive(
        {
            "[Content_Types].xml": f'<Types xmlns="{_OFFICE}/package/2006/content-types">'
            '<Default Extension="rels" '
            'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
            f'<Override PartName="/word/document.xml" ContentType="{_WORD}.document.main+xml"/>'
            "</Types>",
            "_rels/.rels": f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">'
            f'<Relationship Id="rId1" Type="{_OFFICE}/officeDocument/2006/relationships/'
            'officeDocument" Target="word/document.xml"/></Relationships>',
            "word/document.xml": f'<w:document xmlns:w="{_OFFICE}/wordprocessingml/2006/main">'
            f"<w:body>{body}</w:body></w:document>",
        }
    )


def _runs(paragraph: str) -> str:
    return "".join(
        f"<w:r>{'<w:rPr><w:b/></w:rPr>' * (index % 2)}"
        f'<w:t xml:space="preserve">{escape(text)}</w:t></w:r>'
        for index, text in enumerate(paragraph.split("*"))
        if text
    )


def archive(members: Mapping[str, str]) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as file:
        for name, text in members.items():
            file.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def image(text: str, kind: str, size: tuple[int, int] = (320, 240)) -> bytes:
    """A picture of the text. As a PDF, it is what a scanner makes."""
    picture = Image.new("L", size, "white")
    ImageDraw.Draw(picture).multiline_text((40, 40), text, "black")
    data = io.BytesIO()
    picture.save(data, kind)
    return data.getvalue()
