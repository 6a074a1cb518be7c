"""HTML as it looks: the chapters of an EPUB, the body of a mail, a chunk in a Word file."""

import io
import posixpath
import re
import zipfile
from urllib.parse import unquote

from lxml import etree, html

from workbench_mcp.documents import marks
from workbench_mcp.documents.convert import convert, text_of
from workbench_mcp.documents.kinds import Locked
from workbench_mcp.documents.marks import LOWERED, RAISED, Part
from workbench_mcp.documents.package import Element, Package, replace_with_text

_PARSER = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True)
_XML_PARSER = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
_RULE = re.compile(r"([^{}]*)\{([^{}]*)\}")
_COMMENT_OR_MEDIA = re.compile(r"/\*.*?\*/|@media[^{]*\{(?:[^{}]*\{[^{}]*\})*[^{}]*\}", re.DOTALL)
_SIMPLE_SELECTOR = re.compile(r"\w*\.[\w-]+")
_SHIFT = re.compile(r"(?:vertical-align|text-position)\s*:\s*(super|sub)")
_OFFSET = re.compile(r"position\s*:\s*relative\s*;\s*top\s*:\s*(-?)0?\.\d*[1-9]\d*em")
_UNSEEN = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden")
_SYMBOLS = re.compile(r"font-family\s*:\s*([^;,]+)")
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
    css = "\n".join([css, *(sheet.text or "" for sheet in root.iter("{*}style"))])
    rules: dict[str, str] = {}
    for selectors, declarations in _RULE.findall(_COMMENT_OR_MEDIA.sub("", css)):
        for selector in filter(_SIMPLE_SELECTOR.fullmatch, map(str.strip, selectors.split(","))):
            rules[selector] = f"{rules.get(selector, '')};{declarations}"
    for element in list(root.iter(etree.Element)):
        tag = element.tag.rpartition("}")[2]
        classes = element.get("class", "").split()
        inherited = (rules.get(f"{start}.{name}", "") for name in classes for start in ("", tag))
        style = ";".join([*inherited, element.get("style", "")]).lower()
        is_tracker = tag == "img" and element.get("width") in {"0", "1"}
        if _UNSEEN.search(style) or element.get("hidden") is not None or is_tracker:
            replace_with_text(element)
        elif tag == "svg":
            replace_with_text(element, marks.figure("drawing", " ".join(element.itertext())))
        elif tag == "input" and element.get("type") not in {"hidden", "checkbox", "radio"}:
            replace_with_text(element, element.get("value", ""))
        elif tag == "rt":
            replace_with_text(element, f"({''.join(element.itertext())})")
        elif tag == "rp":
            replace_with_text(element)
        else:
            family = _SYMBOLS.search(style)
            font = marks.symbol_font(family[1] if family else element.get("face"))
            if font and element.text:
                element.text = marks.in_font(element.text, font)
            shift = found[1][:3] if (found := _SHIFT.search(style)) else tag
            if "font-size" in style and tag == "span" and (offset := _OFFSET.search(style)):
                shift = "sup" if offset[1] else "sub"
            if shift in {"sup", "sub"}:
                _shift(element, RAISED if shift == "sup" else LOWERED)


def _shift(element: Element, mark: str) -> None:
    for inner in element.iter(etree.Element):
        inner.text = marks.wrap(inner.text, mark)
        if inner is not element:
            inner.tail = marks.wrap(inner.tail, mark)
