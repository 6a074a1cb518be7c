"""ODT and ODP. What the converter would drop or misread is first spelt out in the markup."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Literal

from lxml import etree

from workbench_mcp.documents import marks
from workbench_mcp.documents.convert import convert
from workbench_mcp.documents.marks import HEADING, LOWERED, RAISED, Part
from workbench_mcp.documents.package import (
    Element,
    Package,
    attribute,
    local_name,
    replace_with_text,
)
from workbench_mcp.documents.visibility import Area, may_overlap

_TEXT = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}"
_DRAW = "{urn:oasis:names:tc:opendocument:xmlns:drawing:1.0}"
_SHAPES = (
    *("custom-shape", "line", "connector", "path", "polygon", "polyline", "rect", "ellipse"),
    *("circle", "regular-polygon", "caption", "measure"),
)
_WHITE = "#ffffff"
_PROPERTIES = ("text-position", "display", "font-name", "color", "background-color")
_PICTURES = {"image", "object", "table"}
_FILL = ("fill", "fill-color")
_LENGTH = re.compile(r"(-?[\d.]+)(cm|mm|in|pt)")
_POINTS = {"cm": 72 / 2.54, "mm": 72 / 25.4, "in": 72, "pt": 1}

_Styles = dict[str | None, dict[str, str]]


def read(package: Package, kind: Literal["odt", "odp"]) -> list[Part]:
    content = package.xml("content.xml")
    shared = [package.xml("styles.xml")] if "styles.xml" in package else []
    body = content.find("{*}body/*")
    styles, pages = _styles(*shared, content), body.findall(_DRAW + "page")
    masters = {
        attribute(each, "name"): each for root in shared for each in root.iter("{*}master-page")
    }
    for page in pages:
        master = masters.get(attribute(page, "master-page-name"))
        _mark_white_text(_on_a_white_slide(page, master, styles), styles)
    _spell_out(body, styles)
    for number, page in enumerate(pages, 1):
        # The converter puts a slide's title first, wherever it stands, so this needs its own.
        page.addprevious(marker := etree.Element(_DRAW + "page"))
        box = etree.SubElement(etree.SubElement(marker, _DRAW + "frame"), _DRAW + "text-box")
        box.append(_paragraph(f"{HEADING}slide {number} of {len(pages)}"))
    for name in ("header", "footer") if kind == "odt" and shared else ():
        areas = shared[0].iterfind("{*}master-styles/*/*")
        texts = {"".join(each.itertext()): each for each in areas if name in local_name(each)}
        for index, area in enumerate(deepcopy(texts[key]) for key in texts if key.strip()):
            _spell_out(area, _styles(*shared))
            body.extend([*([] if index else [_paragraph(HEADING + name)]), *area])
    package.save("content.xml")
    return convert(package.for_converter(), kind)


def _styles(*roots: Element) -> _Styles:
    """Of each style, the properties that change what its text means."""
    own: _Styles = {}
    parents = {}
    for style in (each for root in roots for each in root.iterfind("*/{*}style")):
        name, properties = attribute(style, "name"), style.find("{*}text-properties")
        parents[name] = attribute(style, "parent-style-name")
        own[name] = {key: value for key in _PROPERTIES if (value := attribute(properties, key))}
        if shade := attribute(style.find("{*}paragraph-properties"), "background-color"):
            own[name].setdefault("background-color", shade)
        for area in style.iterchildren("{*}graphic-properties", "{*}drawing-page-properties"):
            own[name] |= {key: value for key in _FILL if (value := attribute(area, key))}
    styles: _Styles = {}
    for name in own:
        found, ancestor = dict(own[name]), parents[name]
        for _ in range(20):  # Styles may be based on each other.
            if ancestor is None:
                break
            found, ancestor = own.get(ancestor, {}) | found, parents.get(ancestor)
        if not marks.symbol_font(found.get("font-name")):
            found.pop("font-name", None)
        if found.get("color", "").lower() != _WHITE:
            found.pop("color", None)
        if found.get("background-color", _WHITE).lower() in {_WHITE, "transparent"}:
            found.pop("background-color", None)
        fill, shade = (found.pop(key, "").lower() for key in _FILL)
        if fill not in {"", "none"} and (fill, shade) != ("solid", _WHITE):
            found["fill"] = fill
        if found:
            styles[name] = found
    return styles


def _spell_out(root: Element, styles: _Styles) -> None:
    _mark_white_text(_on_paper(root), styles)
    for element in list(root.iter(_TEXT + "span", _TEXT + "p", _TEXT + "h")):
        if style := styles.get(element.get(_TEXT + "style-name")):
            _apply(element, style)
    for section in root.findall(f".//{_TEXT}section[@{_TEXT}display='none']"):
        replace_with_text(section)
    for field in root.findall(f".//*[@{_TEXT}is-hidden='true']"):
        replace_with_text(field.getparent() if local_name(field) == "hidden-paragraph" else field)
    for ruby in list(root.iter(_TEXT + "ruby")):
        base, *reading = ("".join(each.itertext()) for each in ruby)
        replace_with_text(ruby, f"{base}({''.join(reading)})")
    for comment in list(root.iter("{*}annotation")):
        words = " ".join("".join(each.itertext()) for each in comment.iter(_TEXT + "p"))
        replace_with_text(comment, marks.figure("comment", words))
    controls = {attribute(each, "id"): each for each in root.iterfind(".//{*}form/*")}
    for place in list(root.iter(_DRAW + "control")):
        _stand_in(place, _value_of(controls.get(place.get(_DRAW + "control"))))
    for field in list(root.iter("{*}fieldmark")):
        _stand_in(field, _value_of_word_field(field))
    for shape in list(root.iter(*(_DRAW + name for name in _SHAPES))):
        if not "".join(shape.itertext()).strip():
            _stand_in(shape, marks.figure("drawing"))


def _mark_white_text(paragraphs: Iterable[Element], styles: _Styles) -> None:
    for paragraph in paragraphs if any("color" in style for style in styles.values()) else ():
        looks = {each: styles.get(each.get(_TEXT + "style-name"), {}) for each in paragraph.iter()}
        if not any("background-color" in look for look in looks.values()):
            for element in (each for each, look in looks.items() if "color" in look):
                marks.hide_own_text(element)


def _on_paper(root: Element) -> Iterator[Element]:
    """The paragraphs behind which nothing could lie."""
    if not root.xpath(".//*[@*[local-name() = 'anchor-type'] != 'as-char']"):
        yield from root.iterchildren(_TEXT + "p")


def _on_a_white_slide(page: Element, master: Element, styles: _Styles) -> Iterator[Element]:
    """The paragraphs behind which there is no colour or picture."""

    def is_filled(element: Element) -> bool:
        return "fill" in styles.get(attribute(element, "style-name"), {})

    layers = [page] if master is None else [page, master]
    if any(map(is_filled, layers)):
        return
    painted = [
        _area(shape)
        for layer in layers
        for shape in layer.iterchildren(_DRAW + "*")
        if any(is_filled(each) or local_name(each) in _PICTURES for each in shape.iter("{*}*"))
    ]
    for shape in page.iterchildren(_DRAW + "*"):
        if not any(may_overlap(_area(shape), other) for other in painted):
            yield from shape.iter(_TEXT + "p")


def _area(shape: Element) -> Area | None:
    found = (
        _LENGTH.fullmatch(attribute(shape, key) or "") for key in ("x", "y", "width", "height")
    )
    lengths = [float(each[1]) * _POINTS[each[2]] for each in found if each]
    return Area(*lengths) if len(lengths) == 4 else None


def _apply(element: Element, style: dict[str, str]) -> None:
    if style.get("display") == "none":
        replace_with_text(element)
        return
    shift = style.get("text-position", "0").split()[0].removesuffix("%")
    height = {"super": 1.0, "sub": -1.0}.get(shift) or float(shift)
    mark = RAISED if height > 0 else LOWERED if height < 0 else ""
    font = marks.symbol_font(style.get("font-name"))

    def shown(text: str | None) -> str | None:
        return marks.wrap(marks.in_font(text, font) if text and font else text, mark)

    element.text = shown(element.text)
    for child in element:
        child.tail = shown(child.tail)


def _value_of(control: Element) -> str:
    if control is None:
        return ""
    if local_name(control) in {"checkbox", "radio"}:
        state = attribute(control, "current-state") or attribute(control, "current-selected")
        box = marks.TICKED if state in {"checked", "true"} else marks.UNTICKED
        return f"{box} {attribute(control, 'label') or ''}"
    chosen = [attribute(each, "label") for each in control if attribute(each, "current-selected")]
    return attribute(control, "current-value") or ", ".join(filter(None, chosen))


def _value_of_word_field(field: Element) -> str:
    """LibreOffice keeps the form fields of a converted Word file in its own way."""
    pairs = [(attribute(each, "name"), attribute(each, "value") or "") for each in field]
    if (attribute(field, "type") or "").endswith("CHECKBOX"):
        return marks.TICKED if ("Checkbox_Checked", "true") in pairs else marks.UNTICKED
    entries = [value for name, value in pairs if name == "Dropdown_ListEntry"]
    index = int(dict(pairs).get("Dropdown_Selected") or 0)
    return entries[index] if 0 <= index < len(entries) else ""


def _stand_in(element: Element, text: str) -> None:
    if next(element.iterancestors(_TEXT + "p", _TEXT + "h"), None) is not None:
        replace_with_text(element, text)
    else:
        element.append(_paragraph(text))


def _paragraph(text: str) -> Element:
    paragraph = etree.Element(_TEXT + "p")
    paragraph.text = text
    return paragraph
