"""PowerPoint files. What the converter would drop or misread is first spelt out in the markup."""

from lxml import etree

from workbench_mcp.documents import marks
from workbench_mcp.documents.convert import convert
from workbench_mcp.documents.marks import END, HEADING, LOWERED, RAISED, Part
from workbench_mcp.documents.package import Element, Package, attribute, prefix_of, relation_id
from workbench_mcp.documents.slide_colours import unseen_runs

_DRAWING = "{http://schemas.openxmlformats.org/drawingml/2006/main}"
_TRUE, _FALSE = {"1", "true"}, {"0", "false"}


def read(package: Package, main: str) -> list[Part]:
    targets = {link.id: link.target for link in package.relations(main)}
    slides = [targets[relation_id(each) or ""] for each in package.xml(main).iterfind("*/{*}sldId")]
    for number, part in enumerate(slides, 1):
        slide = package.xml(part)
        shapes = slide.find("{*}cSld/{*}spTree")
        unseen = list(unseen_runs(package, main, part))
        _spell_out(slide)
        for text in (text for run in unseen for text in run.iterchildren("{*}t")):
            marks.hide_own_text(text)
        if slide.get("show") in _FALSE:
            shapes.insert(0, _text_box(slide, "[hidden slide]"))
        shapes.insert(0, _text_box(slide, f"{HEADING}slide {number} of {len(slides)}"))
        if shapes.find(".//{*}cxnSp") is not None:
            shapes.append(_text_box(slide, marks.figure("diagram", "lines or arrows")))
        for comments in package.related(part, "comments"):
            for comment in package.xml(comments).iterchildren("{*}cm"):
                words = " ".join(each.text or "" for each in comment.iter("{*}text", "{*}t"))
                shapes.append(_text_box(slide, marks.figure("comment", words)))
        package.save(part)
        for notes in package.related(part, "notesSlide"):
            _spell_out(package.xml(notes))
            package.save(notes)
    return convert(package.for_converter(), "pptx") if slides else []


def _spell_out(slide: Element) -> None:
    for properties in list(slide.iter("{*}cNvPr")):
        shape = properties.getparent().getparent()
        if properties.get("hidden") in _TRUE and shape.getparent() is not None:
            shape.getparent().remove(shape)
    for run in slide.iter("{*}r"):
        properties, text = run.find("{*}rPr"), run.find("{*}t")
        if properties is None or text is None or not text.text:
            continue
        if font := marks.symbol_font(attribute(properties.find("{*}latin"), "typeface")):
            text.text = marks.in_font(text.text, font)
        elif font := marks.symbol_font(attribute(properties.find("{*}sym"), "typeface")):
            text.text = marks.private_in_font(text.text, font)
        if shift := float(properties.get("baseline", "0").removesuffix("%")):
            text.text = f"{RAISED if shift > 0 else LOWERED}{text.text}{END}"
    for picture in slide.findall(".//{*}pic"):
        if picture.getparent().tag.endswith("oleObj"):
            picture.getparent().remove(picture)
        else:
            mark = marks.figure("image", attribute(picture.find("*/{*}cNvPr"), "descr"))
            picture.getparent().replace(picture, _text_box(slide, mark))
    for frame in slide.findall(".//{*}graphicFrame"):
        kind = (attribute(frame.find("*/{*}graphicData"), "uri") or "").rpartition("/")[2]
        if kind != "table":
            name = {"chart": "chart", "chartex": "chart", "diagram": "diagram"}.get(kind, "object")
            frame.addprevious(_text_box(slide, marks.figure(name)))


def _text_box(slide: Element, text: str) -> Element:
    p = prefix_of(slide)
    a = f"{{{slide.nsmap['a']}}}" if "a" in slide.nsmap else _DRAWING
    shape = inner = etree.Element(p + "sp")
    for tag in (p + "txBody", a + "p", a + "r", a + "t"):
        inner = etree.SubElement(inner, tag)
    inner.text = text
    return shape
