"""Small real documents, built on the spot."""

import io
import shutil
import struct
import subprocess
import zipfile
import zlib

import pytest

_OFFICE = "http://schemas.openxmlformats.org"
_RELATIONS = f"{_OFFICE}/officeDocument/2006/relationships"
NAMESPACES = " ".join(
    f'xmlns:{prefix}="{uri}"'
    for prefix, uri in {
        "w": f"{_OFFICE}/wordprocessingml/2006/main",
        "p": f"{_OFFICE}/presentationml/2006/main",
        "a": f"{_OFFICE}/drawingml/2006/main",
        "wp": f"{_OFFICE}/drawingml/2006/wordprocessingDrawing",
        "m": f"{_OFFICE}/officeDocument/2006/math",
        "mc": f"{_OFFICE}/markup-compatibility/2006",
        "r": _RELATIONS,
        "v": "urn:schemas-microsoft-com:vml",
        "w14": "http://schemas.microsoft.com/office/word/2010/wordml",
        "wps": "http://schemas.microsoft.com/office/word/2010/wordprocessingShape",
        "a14": "http://schemas.microsoft.com/office/drawing/2010/main",
    }.items()
)
_WORD_ROOTS = {"header": "hdr", "footer": "ftr"}

needs_libreoffice = pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")


def libreoffice(files, to, folder):
    """Converts the files into `folder`, with a profile of its own."""
    profile = f"-env:UserInstallation={(folder / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", to, "--outdir", folder, *files]
    subprocess.run(command, check=True, capture_output=True, timeout=120)


def pdf(*pages):
    """Each page is a list of lines."""
    streams = (" ".join(f"({line}) '" for line in lines) for lines in pages)
    return drawn_pdf(*(f"BT /F1 10 Tf 12 TL 40 780 Td {shown} ET" for shown in streams))


def at(x, y, text, size=10, font="F1"):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET "


def picture(x, y, width, height):
    return f"q {width} 0 0 {height} {x} {y} cm BI /W 1 /H 1 /CS /G /BPC 8 /F /AHx ID 80> EI Q "


def drawn_pdf(*pages, annotations=(), page="", fonts="", trailer="", objects=()):
    """Each page is a content stream. `objects` are numbered from 3."""
    objects = ["", "", *objects, *annotations]
    notes = [f"{len(objects) - index} 0 R" for index in range(len(annotations))]
    fields = [note for note, each in zip(notes, annotations[::-1], strict=True) if "/FT" in each]
    form = f"/AcroForm << /Fields [{' '.join(fields)}] >>" if fields else ""
    kids = []
    for content in pages:
        objects.append(stream(content))
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents {len(objects)} 0 R "
            f"/Annots [{' '.join(notes[::-1])}] {page} /Resources << /Font << {HELVETICA} {fonts} "
            ">> >> >>"
        )
        kids.append(f"{len(objects)} 0 R")
    objects[0] = f"<< /Type /Catalog /Pages 2 0 R {form} >>"
    objects[1] = f"<< /Type /Pages /Kids [{' '.join(kids)}] /Count {len(kids)} >>"
    data, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, content in enumerate(objects, 1):
        table += f"{len(data):010d} 00000 n \n"
        data += f"{number} 0 obj\n{content}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\n"
    return f"{data}{table}{end}startxref\n{len(data)}\n%%EOF\n".encode("latin-1")


HELVETICA = "/F1 << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"


def stream(content, keys=""):
    return f"<< /Length {len(content)} {keys} >>\nstream\n{content}\nendstream"


def locked_pdf():
    keys = f"/Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}>"
    return drawn_pdf(at(40, 700, "x"), trailer=f"/Encrypt << {keys} >> /ID [<00> <00>]")


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def relations(*links):
    """Each is a kind and a target, which is also its id."""
    listed = "".join(
        f'<Relationship Id="{target}" Type="{_RELATIONS}/{kind}" Target="{target}"'
        + (' TargetMode="External"/>' if "://" in target else "/>")
        for kind, target in links
    )
    namespace = f"{_OFFICE}/package/2006/relationships"
    return f'<Relationships xmlns="{namespace}">{listed}</Relationships>'


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*runs, properties=""):
    inner = "".join(each if each.startswith("<") else run(each) for each in runs)
    return f"<w:p><w:pPr>{properties}</w:pPr>{inner}</w:p>"


def table(*rows):
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"


def docx(body, links=(), members=None, **parts):
    """`parts` are named by their kind, such as `styles` or `header`."""
    files = {"word/document.xml": f"<w:document {NAMESPACES}><w:body>{body}</w:body></w:document>"}
    for kind, content in parts.items():
        root = _WORD_ROOTS.get(kind, kind)
        files[f"word/{kind}.xml"] = f"<w:{root} {NAMESPACES}>{content}</w:{root}>"
    own = ((kind, f"{kind}.xml") for kind in parts)
    files["word/_rels/document.xml.rels"] = relations(*own, *links)
    files["_rels/.rels"] = relations(("officeDocument", "word/document.xml"))
    return zipped(files | (members or {}))


def shape(*runs):
    inner = "".join(each if "<" in each else f"<a:r><a:t>{each}</a:t></a:r>" for each in runs)
    return f"<p:sp><p:txBody><a:p>{inner}</a:p></p:txBody></p:sp>"


def pptx(*slides, notes="", members=None):
    """`notes` belong to the last slide."""

    def page(root, shapes):
        return f"<p:{root} {NAMESPACES}><p:cSld><p:spTree>{shapes}</p:spTree></p:cSld></p:{root}>"

    names = [f"s{9 - index}.xml" for index in range(len(slides))]
    listed = "".join(f'<p:sldId id="256" r:id="{name}"/>' for name in names)
    return zipped(
        {f"ppt/{name}": page("sld", shapes) for name, shapes in zip(names, slides, strict=True)}
        | {
            "_rels/.rels": relations(("officeDocument", "ppt/presentation.xml")),
            "ppt/presentation.xml": f"<p:presentation {NAMESPACES}><p:sldIdLst>{listed}"
            '</p:sldIdLst><p:sldSz cx="900" cy="600"/></p:presentation>',
            "ppt/_rels/presentation.xml.rels": relations(*(("slide", name) for name in names)),
            f"ppt/_rels/{names[-1]}.rels": relations(("notesSlide", "notes.xml")),
            "ppt/notes.xml": page("notes", notes),
        }
        | (members or {})
    )


def odt(body, styles="", members=None):
    names = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "text", "style", "table")
    )
    content = (
        f"<office:document-content {names}><office:automatic-styles>{styles}"
        f"</office:automatic-styles><office:body><office:text>{body}</office:text></office:body>"
        "</office:document-content>"
    )
    mimetype = "application/vnd.oasis.opendocument.text"
    return zipped({"mimetype": mimetype, "content.xml": content} | (members or {}))


def epub(body, css="", members=None):
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container><rootfiles><rootfile full-path="b/book.opf"/>'
            "</rootfiles></container>",
            "b/book.opf": '<package><manifest><item id="a" href="a.xhtml" media-type="application/'
            'xhtml+xml"/></manifest><spine><itemref idref="a"/></spine></package>',
            "b/a.xhtml": f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{body}</body></html>',
            "b/a.css": css,
        }
        | (members or {})
    )


def compound_file(streams):
    """[MS-CFB], for a few small streams. A dictionary among them is a storage."""
    end, none = -2, -1
    entries, small, chains = [["Root Entry", 5, none, none, 0, 0]], b"", []

    def add(parent, members):
        nonlocal small
        for name, data in members.items():
            is_storage = isinstance(data, dict)
            entry = [name, 1 if is_storage else 2, parent[3], none, len(chains), 0]
            parent[3] = len(entries)  # Its child is the last one, whose sibling is the one before.
            entries.append(entry)
            if is_storage:
                add(entry, data)
            else:
                entry[5], count = len(data), -(-len(data) // 64)
                chains.extend([*range(len(chains) + 1, len(chains) + count), end])
                small += data.ljust(64 * count, b"\0")

    def sectors(data, filler=b"\0"):
        start, count = len(allocation), -(-len(data) // 512)
        allocation.extend([*range(start + 1, start + count), end])
        body.append(data.ljust(512 * count, filler))
        return start

    add(entries[0], streams)
    allocation, body = [-3], []
    entries[0][4:] = sectors(small), len(small)
    small_table = sectors(struct.pack(f"<{len(chains)}i", *chains), b"\xff")
    directory = sectors(
        b"".join(
            struct.pack("<64sHBB", name.encode("utf-16-le"), 2 * len(name) + 2, kind, 1)
            + struct.pack("<3i36xiQ", sibling, none, child, start, size)
            for name, kind, sibling, child, start, size in entries
        )
    )
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<16x5H10x", 62, 3, 0xFFFE, 9, 6)
    header += struct.pack("<9i", 1, directory, 0, 4096, small_table, 1, end, 0, 0)
    first = struct.pack(f"<{len(allocation)}i", *allocation).ljust(512, b"\xff")
    return header.ljust(512, b"\xff") + first + b"".join(body)


def msg(properties, attachments=()):
    """[MS-OXMSG]. A property is text or bytes, under its number."""

    def storage(values, header):
        streams, listed = {}, bytes(header)
        for number, value in values.items():
            kind = 0x1F if isinstance(value, str) else 0x102
            data = value.encode("utf-16-le") if isinstance(value, str) else value
            streams[f"__substg1.0_{number:04X}{kind:04X}"] = data
            listed += struct.pack("<HHIQ", kind, number, 6, len(data))
        return streams | {"__properties_version1.0": listed}

    attached = {
        f"__attach_version1.0_#{index:08X}": storage({0x3707: name}, 8)
        for index, name in enumerate(attachments)
    }
    return compound_file(storage(properties, 32) | attached)


def png():
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0\xff\0\0"))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
