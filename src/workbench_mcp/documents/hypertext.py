"""HTML as it looks: the chapters of an EPUB, the body of a mail, a chunk in a Word file."""

import io
import posixpath
import re
import zipfile
from urllib.parse import unquote

from lxml import etree, html

from workbench_mcp.documents import marks
from workbench_mcp.documents.convert import convert, text_of
from workbench_mcp.documents.css import Look, Sheet, Style
from workbench_mcp.documents.kinds import Locked
from workbench_mcp.documents.marks import LOWERED, RAISED, Part
from workbench_mcp.documents.package import Element, Package, local_name, replace_with_text

_PARSER = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
_XML_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
_OFFSET = re.compile(r"(-?)0?\.\d*[1-9]\d*em")
_NAME = re.compile(r"[a-z][a-z0-9]*")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

# The converter takes HTML only as a chapter of a book.
_BOOK = {
    "mimetype": "application/epub+zip",
    "META-INF/container.xml": '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
    '<rootfiles><rootfile full-path="book.opf"/></rootfiles></container>',
    "book.opf": '<package xmlns="http://www.idpf.org/2007/opf"><manifest><item id="a" '
    'href="a.xhtml" media-type="application/xhtml+xml"/></manifest>'
    '<spine><itemref idref="a"/></spine></package>',
}


def read_html(source: str) -> str:
    root = _lenient(source)
    _spell_out(root, "")
    for table in root.findall(".//table"):
        if table.find(".//table") is not None:  # Mail is laid out with tables within tables.
            for part in table.xpath(". | tr | tr/td | tbody | tbody/tr | tbody/tr/td"):
                part.tag = "div"
    book = io.BytesIO()
    with zipfile.ZipFile(book, "w") as archive:
        for name, content in (_BOOK | {"a.xhtml": etree.tostring(root)}).items():
            archive.writestr(name, content)
    return text_of(convert(book.getvalue(), "epub"))


def read_epub(package: Package) -> list[Part]:
    index = package.xml("META-INF/container.xml").find(".//{*}rootfile").get("full-path")
    items = {
        posixpath.normpath(
            posixpath.join(posixpath.dirname(index), unquote(item.get("href")))
        ): item
        for item in package.xml(index).iterfind("{*}manifest/{*}item")
    }
    chapters = [name for name, item in items.items() if "html" in item.get("media-type", "")]
    if "META-INF/encryption.xml" in package:  # Which may list only fonts.
        sealed = package.xml("META-INF/encryption.xml").iter("{*}CipherReference")
        if any(unquote(each.get("URI", "")) in chapters for each in sealed):
            raise Locked("it is locked by copy protection")
    sheets = (package.read(name) for name in package.names if name.endswith(".css"))
    css = b"\n".join(sheets).decode(errors="replace")
    for name in chapters:
        source = package.read(name)
        try:
            root = etree.fromstring(source, _XML_PARSER)
        except etree.XMLSyntaxError:  # Reading devices forgive it, so books are sold so.
            root = _lenient(source.decode(errors="replace"))
        _spell_out(root, css)
        package.put(name, etree.tostring(root))
    return convert(package.for_converter(), "epub")


def _lenient(source: str) -> Element:
    """A tree that can be written as XML, whatever Outlook put into it."""
    root = html.document_fromstring(_NOT_XML.sub("", source).encode() + b"<p></p>", _PARSER)
    for element in root.iter(etree.Element):
        if not _NAME.fullmatch(element.tag):
            element.tag = "span"
        if not all(map(_NAME.fullmatch, element.keys())):
            kept = {key: value for key, value in element.items() if _NAME.fullmatch(key)}
            element.attrib.clear()
            element.attrib.update(kept)
    return root


def _spell_out(root: Element, css: str) -> None:
    sheet = Sheet("\n".join([css, *(each.text or "" for each in root.iter("{*}style"))]))
    looks: dict[Element, Look] = {}
    for element in list(root.iter(etree.Element)):
        tag, style = local_name(element), sheet.style(element)
        looks[element] = sheet.look(element, style, looks.get(element.getparent(), Look()))
        is_tracker = tag == "img" and element.get("width") in {"0", "1"}
        is_hidden = style.get("display") == "none" or style.get("visibility") == "hidden"
        if is_hidden or element.get("hidden") is not None or is_tracker or tag == "rp":
            replace_with_text(element)
        elif tag == "svg":
            replace_with_text(element, marks.figure("drawing", " ".join(element.itertext())))
        elif tag == "input" and element.get("type") not in {"hidden", "checkbox", "radio"}:
            replace_with_text(element, element.get("value", ""))
        elif tag == "rt":
            replace_with_text(element, f"({''.join(element.itertext())})")
        else:
            font = marks.symbol_font(style.get("font-family") or element.get("face"))
            if font and element.text:
                element.text = marks.in_font(element.text, font)
            if mark := _script(tag, style):
                _shift(element, mark)
    for element, look in looks.items():
        if look.is_unseen:
            marks.hide_own_text(element)


def _script(tag: str, style: Style) -> str | None:
    is_nudged = tag == "span" and "font-size" in style and style.get("position") == "relative"
    if is_nudged and (offset := _OFFSET.match(style.get("top", ""))):
        return RAISED if offset[1] else LOWERED
    places = (style.get("vertical-align", ""), style.get("text-position", ""))
    shift = next((each[:3] for each in places if each.startswith(("super", "sub"))), tag)
    return {"sup": RAISED, "sub": LOWERED}.get(shift)


def _shift(element: Element, mark: str) -> None:
    for inner in element.iter(etree.Element):
        inner.text = marks.wrap(inner.text, mark)
        if inner is not element:
            inner.tail = marks.wrap(inner.tail, mark)
