"""Word files. What the converter would drop or misread is first spelt out in the markup."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple

from lxml import etree

from workbench_mcp.documents import marks
from workbench_mcp.documents.convert import convert
from workbench_mcp.documents.marks import END, HEADING, HIDDEN, LOWERED, RAISED, Part
from workbench_mcp.documents.numbering import Numbering
from workbench_mcp.documents.package import (
    Element,
    Package,
    attribute,
    local_name,
    prefix_of,
    relation_id,
    relations_part,
)
from workbench_mcp.documents.visibility import LEGIBLE_POINTS

Embedded = Callable[[str, bytes], str]
"""Gives the text of a file within the file, from its name and bytes."""

ON = {"1", "true", "on"}
_OFF = {"0", "false", "off"}
_SCRIPTS = {"superscript": RAISED, "subscript": LOWERED}
_FIGURES = {"picture": "image", "chart": "chart", "chartex": "chart", "diagram": "diagram"}
_SYMBOL_CODE = re.compile(r'SYMBOL (0x[0-9a-fA-F]+|[1-9]\d*) +\\f +"([^"]+)"')
_LOOK_TAGS = ("vanish", "vertAlign", "position", "rFonts")
_SHIFT_OF_A_SCRIPT = 4  # Half-points.


class Look(NamedTuple):
    mark: str = ""
    """RAISED, LOWERED, HIDDEN or none."""
    symbol_font: str | None = None


class Styles:
    """Works out how a run looks, from its own properties and those of its styles."""

    def __init__(self, package: Package, main: str) -> None:
        self.by_name: dict[str | None, Element] = {}
        self._defaults, self._usual_style = {"sz": "20"}, None
        for sheet in map(package.xml, package.related(main, "styles")):
            for style in sheet.iterchildren("{*}style"):
                self.by_name[name := attribute(style, "styleId")] = style
                if attribute(style, "default") and attribute(style, "type") == "paragraph":
                    self._usual_style = name
            for defaults in sheet.iterfind("{*}docDefaults/{*}rPrDefault"):
                self._defaults["sz"] = _properties(defaults).get("sz", "20")
        self._inherited: dict[str | None, dict[str, str]] = {None: {}}

    def unusual_runs(self, root: Element) -> dict[Element, Look]:
        """Starts from the properties, because most runs have none that matter."""
        w = prefix_of(root)
        runs = []
        for found in root.iter(*(w + tag for tag in (*_LOOK_TAGS, "rStyle", "pStyle"))):
            holder = found.getparent().getparent()
            if found.tag == w + "rFonts":
                if marks.symbol_font(found.get(w + "ascii") or found.get(w + "hAnsi")):
                    runs.append(holder)
            elif found.tag == w + "pStyle":
                runs += holder.iter(w + "r") if self._is_unusual(found.get(w + "val")) else ()
            elif found.tag != w + "rStyle" or self._is_unusual(found.get(w + "val")):
                runs.append(holder)
        looks = {run: self._look(run, w) for run in runs if run.tag == w + "r"}
        return {run: look for run, look in looks.items() if any(look)}

    def is_shaded(self, paragraph: Element) -> bool:
        """Whether any of it has a colour behind it, if only from a style."""
        holders = [paragraph]
        for holder in holders:
            for each in holder.iter("{*}shd", "{*}highlight"):
                is_white = (attribute(each, "fill") or "auto").lower() in {"auto", "ffffff"}
                if not is_white or attribute(each, "val") not in {"clear", "nil", "none"}:
                    return True
            for link in holder.iter("{*}pStyle", "{*}rStyle", "{*}basedOn"):
                style = self.by_name.get(attribute(link, "val"))
                if style is not None and style not in holders:
                    holders.append(style)
        return False

    def _look(self, run: Element, w: str) -> Look:
        found = self._resolved(run, w)
        mark = _SCRIPTS.get(found.get("vertAlign", ""), "")
        if not mark and (shift := _half_points(found.get("position"))):
            # Converters from PDF nudge whole lines, so the shift counts only against a neighbour.
            others = (*run.itersiblings(w + "r", preceding=True), *run.itersiblings(w + "r"))
            beside = self._resolved(others[0], w) if others else found
            shift -= _half_points(beside.get("position"))
            is_smaller = _half_points(found.get("sz")) < _half_points(beside.get("sz"))
            is_short = len(run.findtext(w + "t") or "") <= 4
            if shift and (is_smaller or (is_short and abs(shift) >= _SHIFT_OF_A_SCRIPT)):
                mark = RAISED if shift > 0 else LOWERED
        is_hidden = found.get("vanish", "off") not in _OFF
        return Look(HIDDEN if is_hidden else mark, marks.symbol_font(found.get("rFonts")))

    def _resolved(self, run: Element, w: str) -> dict[str, str]:
        paragraph = next(run.iterancestors(w + "p"), run)
        style = attribute(paragraph.find(f"{w}pPr/{w}pStyle"), "val") or self._usual_style
        return (
            self._defaults
            | self._of_style(style)
            | self._of_style(attribute(run.find(f"{w}rPr/{w}rStyle"), "val"))
            | _properties(run)
        )

    def _is_unusual(self, style: str | None) -> bool:
        return bool(self._of_style(style).keys() - {"sz"})

    def _of_style(self, name: str | None) -> dict[str, str]:
        if name not in self._inherited:
            self._inherited[name] = {}  # Ends a loop of styles that are based on each other.
            if (style := self.by_name.get(name)) is not None:
                base = self._of_style(attribute(style.find("{*}basedOn"), "val"))
                found = base | _properties(style)
                if not marks.symbol_font(found.get("rFonts")):
                    found.pop("rFonts", None)
                self._inherited[name] = found
        return self._inherited[name]


def _properties(holder: Element) -> dict[str, str]:
    found = {}
    for each in holder.iterfind("{*}rPr/*"):
        if (name := local_name(each)) == "rFonts":
            if font := attribute(each, "ascii") or attribute(each, "hAnsi"):
                found[name] = font
        elif name in _LOOK_TAGS or name == "sz":
            found[name] = attribute(each, "val") or "on"
    return found


def _half_points(measure: str | None) -> float:
    """Strict files give a unit."""
    found = re.fullmatch(r"(-?\d+(?:\.\d+)?)(pt)?", measure or "")
    return float(found[1]) * (2 if found[2] else 1) if found else 0


def read(package: Package, main: str, embedded: Embedded) -> list[Part]:
    styles = Styles(package, main)
    root = package.xml(main)
    body = root.find("{*}body")
    if body is None:
        raise ValueError("it has no body")
    _inline_chunks(package, main, embedded)
    for kind in ("header", "footer", "comments"):
        if parts := side_parts(package, main, kind):
            body.append(_paragraph(prefix_of(root), HEADING + kind))
            for part in parts:
                body.extend(_adopted(package, main, part))
    for part in (main, *package.related(main, "footnotes"), *package.related(main, "endnotes")):
        _spell_out(package.xml(part), styles)
        for definitions in package.related(main, "numbering"):
            _number(package.xml(part), Numbering(package.xml(definitions), styles.by_name))
        package.save(part)
    if relations_part(main) in package:
        package.save(relations_part(main))
    return [
        # A header is often stored three times: for the first, the odd and the even pages.
        part._replace(text="\n".join(dict.fromkeys(part.text.split("\n"))))
        if part.heading in {"header", "footer"}
        else part
        for part in convert(package.for_converter(), "docx")
        if part.text
    ]


def side_parts(package: Package, main: str, kind: str) -> list[str]:
    parts = package.related(main, kind)
    if kind not in {"header", "footer"} or not parts:
        return parts
    used = set(map(relation_id, package.xml(main).iter(f"{{*}}{kind}Reference")))
    unused = {link.target for link in package.relations(main) if link.id not in used}
    # Without any reference there is no telling, and showing too much is the safer error.
    return [part for part in parts if part not in unused] or parts


def symbol_of(element: Element) -> str:
    character = chr(int(attribute(element, "char") or "FFFD", 16))
    if font := marks.symbol_font(attribute(element, "font")):
        return marks.in_font(character, font)
    return marks.figure("symbol") if "\ue000" <= character <= "\uf8ff" else character


def _adopted(package: Package, main: str, part: str) -> Iterator[Element]:
    """The blocks of a side part, to stand in the body. Their links come with them."""
    root = deepcopy(package.xml(part))
    for link in package.xml(relations_part(part)) if relations_part(part) in package else ():
        package.xml(relations_part(main)).append(adopted := deepcopy(link))
        adopted.set("Id", f"{part}:{link.get('Id')}")
    for value in root.xpath("//@*[contains(namespace-uri(), 'relationships')]"):
        value.getparent().set(value.attrname, f"{part}:{value}")
    for block in list(root):
        if local_name(block) == "comment":
            label = f"[comment {attribute(block, 'id')}] {attribute(block, 'author') or ''}: "
            for first in block.findall("{*}p")[:1]:
                first.insert(len(first.findall("{*}pPr")), _run(prefix_of(root), label))
            yield from list(block)
        else:
            yield block


def _inline_chunks(package: Package, main: str, embedded: Embedded) -> None:
    """Programs that generate letters leave HTML or RTF for Word to convert on opening."""
    targets = {link.id: link.target for link in package.relations(main)}
    for chunk in list(package.xml(main).iter("{*}altChunk")):
        name = targets.get(relation_id(chunk) or "", "")
        text = embedded(name, package.read(name)) if name in package else marks.figure("missing")
        for line in text.splitlines():
            chunk.addprevious(_paragraph(prefix_of(chunk), line))
        chunk.getparent().remove(chunk)


def _spell_out(root: Element, styles: Styles) -> None:
    w = prefix_of(root)
    for run in {*_white_runs(root, w, styles), *_tiny_runs(root, w)}:
        for text in run.iterchildren(w + "t"):
            marks.hide_own_text(text)
    for run, look in styles.unusual_runs(root).items():
        if look.mark == HIDDEN:
            run[:] = run.findall(w + "fldChar") + run.findall(w + "instrText")
            continue
        for text in run.iterchildren(w + "t") if look.symbol_font else ():
            text.text = marks.in_font(text.text or "", look.symbol_font or "")
        if look.mark and next(run.iterchildren(w + "t", w + "sym"), None) is not None:
            run.insert(len(run.findall(w + "rPr")), text_element(w, look.mark))
            run.append(text_element(w, END))
    for element in list(root.iter(*(w + name for name in _SPELLINGS))):
        _SPELLINGS[local_name(element)](element, w)


def _number(root: Element, numbering: Numbering) -> None:
    """The converter counts each list apart, where Word counts on, and knows few styles."""
    w = prefix_of(root)
    for paragraph, label in numbering.labels(root):
        properties = paragraph.find(w + "pPr")
        for own in properties.findall(w + "numPr"):
            properties.remove(own)
        etree.SubElement(etree.SubElement(properties, w + "numPr"), w + "numId", {w + "val": "0"})
        properties.addnext(_run(w, f"{label} "))


def _tiny_runs(root: Element, w: str) -> Iterator[Element]:
    for size in root.iter(w + "sz"):
        if 0 < _half_points(size.get(w + "val")) < 2 * LEGIBLE_POINTS:
            yield size.getparent().getparent()


def _white_runs(root: Element, w: str, styles: Styles) -> Iterator[Element]:
    """Only where nothing could lie behind it."""
    colours = [
        each for each in root.iter(w + "color") if each.get(w + "val", "").upper() == "FFFFFF"
    ]
    if not colours or next(root.iter(w + "background", "{*}anchor"), None) is not None:
        return
    for run in (colour.getparent().getparent() for colour in colours):
        paragraph = run.getparent()
        is_plain = paragraph.tag == w + "p" and paragraph.getparent().tag == w + "body"
        if is_plain and not styles.is_shaded(paragraph):
            yield run


def _unwrap(wrapper: Element, w: str) -> None:
    """The converter loses the rows of a repeating section, among others."""
    if wrapper.getparent().tag in {w + "tbl", w + "body", w + "tc"}:
        content = wrapper.find(w + "sdtContent")
        for child in list(wrapper if content is None else content):
            wrapper.addprevious(child)
        wrapper.getparent().remove(wrapper)


def _field_code(code: Element, w: str) -> None:
    """Two old kinds of field are drawn from their code, and store no result."""
    text = (code.text or "").strip()
    if found := _SYMBOL_CODE.match(text):
        shown = chr(int(found[1], 0) % 2**16)
        shown = marks.in_font(shown, font) if (font := marks.symbol_font(found[2])) else shown
    elif text[:3].upper() == "EQ ":
        shown = marks.figure("equation", text[3:])
    else:
        return
    for run in (code.getparent(), *code.getparent().itersiblings(preceding=True)):
        if (begin := run.find(w + "fldChar")) is not None:
            begin.addprevious(text_element(w, shown))
            return


def _symbol(element: Element, w: str) -> None:
    element.getparent().replace(element, text_element(w, symbol_of(element)))


def _form_field(data: Element, w: str) -> None:
    """A text field has its value in the runs that follow. These two have it only here."""
    if (box := data.find(w + "checkBox")) is not None:
        states = box.findall(w + "checked") or box.findall(w + "default")
        is_ticked = bool(states) and attribute(states[0], "val") not in _OFF
        value = marks.TICKED if is_ticked else marks.UNTICKED
    elif entries := data.findall(f"{w}ddList/{w}listEntry"):
        chosen = data.findall(f"{w}ddList/{w}result") or data.findall(f"{w}ddList/{w}default")
        index = int(attribute(chosen[0], "val") or 0) if chosen else 0
        value = (attribute(entries[index], "val") or "") if index < len(entries) else ""
    else:
        return
    data.getparent().addprevious(text_element(w, value))


def _ruby(ruby: Element, w: str) -> None:
    base, reading = (
        "".join(text.text or "" for text in ruby.iterfind(f"{w}{name}//{w}t"))
        for name in ("rubyBase", "rt")
    )
    ruby.getparent().replace(ruby, text_element(w, f"{base}({reading})"))


def _figure(element: Element, w: str) -> None:
    if element.find(f".//{w}txbxContent") is not None:
        if len(element.findall(".//{*}wsp")) > 1:  # Its boxes come through, but not its arrows.
            element.addprevious(text_element(w, marks.figure("diagram")))
        return
    uri = attribute(element.find(".//{*}graphicData"), "uri") or ""
    kind = _FIGURES.get(uri.rpartition("/")[2], "drawing")
    description = attribute(element.find(".//{*}docPr"), "descr")
    if local_name(element) == "object":
        kind, description = "object", attribute(element.find(".//{*}OLEObject"), "ProgID")
    elif (lettering := element.find(".//{*}textpath[@string]")) is not None:
        kind, description = "watermark", lettering.get("string")
    elif element.find(".//{*}imagedata") is not None:
        kind = "image"
    element.addprevious(text_element(w, marks.figure(kind, description)))
    if kind not in {"chart", "diagram"}:  # Of these the converter gives the figures and words.
        element.getparent().remove(element)


def _comment_reference(element: Element, w: str) -> None:
    element.getparent().replace(element, text_element(w, f"[comment {attribute(element, 'id')}]"))


def _deletion(element: Element, w: str) -> None:
    """A deleted or hidden row or paragraph would otherwise keep its place and its number."""
    properties = element.getparent()
    if properties.tag == w + "trPr":
        owner = properties.getparent()
    elif properties.tag == w + "rPr" and properties.getparent().tag == w + "pPr":
        owner = properties.getparent().getparent()
        if owner.find(f".//{w}t") is not None:
            return
    else:
        return
    if owner.getparent() is not None:
        owner.getparent().remove(owner)


def _character(element: Element, w: str) -> None:
    text = "-" if local_name(element) == "noBreakHyphen" else " "
    element.getparent().replace(element, text_element(w, text))


_SPELLINGS: dict[str, Callable[[Element, str], None]] = {
    "sym": _symbol,
    "noBreakHyphen": _character,
    "ptab": _character,
    "instrText": _field_code,
    "sdt": _unwrap,
    "customXml": _unwrap,
    "ins": _unwrap,
    "moveTo": _unwrap,
    "ffData": _form_field,
    "ruby": _ruby,
    "drawing": _figure,
    "pict": _figure,
    "object": _figure,
    "commentReference": _comment_reference,
    "del": _deletion,
    "vanish": _deletion,
}


def text_element(w: str, text: str) -> Element:
    element = etree.Element(w + "t", {"{http://www.w3.org/XML/1998/namespace}space": "preserve"})
    element.text = text
    return element


def _run(w: str, text: str) -> Element:
    run = etree.Element(w + "r")
    run.append(text_element(w, text))
    return run


def _paragraph(w: str, text: str) -> Element:
    paragraph = etree.Element(w + "p")
    paragraph.append(_run(w, text))
    return paragraph
