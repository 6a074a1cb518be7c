"""Text that a reader would not see is marked, and text that they would see is not."""

import pytest

from tests.support.documents import NAMESPACES, docx, pptx, relations, run, zipped

HIDDEN, SEEN = "Pay [hidden: bait] now", "Pay bait now"
WHITE = '<a:solidFill><a:srgbClr val="FFFFFF"/></a:solidFill>'
NAVY = WHITE.replace("FFFFFF", "000080")
OF_THE_THEME = '<a:solidFill><a:schemeClr val="bg1"/></a:solidFill>'


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r"Pay {\cf1 bait }now", HIDDEN),
        (r"Pay \cf1\chcbpat1 ba{\b it}\cf0  now", HIDDEN),
        (r"Pay \fs2 bait\plain  now", HIDDEN),
        (r"\cbpat2\pard Pay {\cf1 bait} now", HIDDEN),
        (r"Pay {\cf2 bait} now", SEEN),
        (r"Pay {\cf1\highlight2 bait} now", SEEN),
        (r"\cbpat2\plain Pay {\cf1 bait} now", SEEN),
        (r"\trowd\clcbpat2\cellx900\intbl Pay {\cf1 bait} now\cell\row", SEEN),
    ],
)
def test_rtf(read, source, text):
    colours = r"{\colortbl;\red255\green255\blue255;\red0\green0\blue128;}"
    assert read(rf"{{\rtf1\ansi{colours}{source}}}") == text


def test_tiny_text_in_a_docx(read):
    runs = run("Pay ") + run("bait", '<w:sz w:val="2"/>') + run(" now")
    assert read(docx(f"<w:p>{runs}</w:p>")) == HIDDEN


@pytest.mark.parametrize(
    ("css", "outer", "inner", "text"),
    [
        ("", "", "color: #FFF", HIDDEN),
        ("b { color: white !important }", "", "", HIDDEN),
        ("#x { color: rgb(0, 0, 128) }", "background: navy; color: red", "", HIDDEN),
        ("", "", "color: rgba(0, 0, 0, 0)", HIDDEN),
        ("", "", "font-size: 0", HIDDEN),
        ("", "", "opacity: 0", HIDDEN),
        ("", "", "max-height: 0; overflow: hidden", HIDDEN),
        ("", "", "position: absolute; left: -9999px", HIDDEN),
        ("", "background-color: navy", "color: white", SEEN),
        ("", "background: url(sky.png)", "color: white", SEEN),
        ("BODY { background: navy }", "", "color: white", SEEN),
        ("div > b { background: navy }", "", "color: white", SEEN),
        ("b { display: none }", "", "display: inline; opacity: 0.9; font-size: 0.8em", SEEN),
        ("", "font-size: 0", "font-size: 14px", "[hidden: Pay] bait [hidden: now]"),
    ],
)
def test_html(read, css, outer, inner, text):
    body = f'<div style="{outer}">Pay <b id="x" style="{inner}">b<i>ai</i>t</b> now</div>'
    assert read(f"Content-Type: text/html\n\n<style>{css}</style>{body}", "a.eml").strip() == text


def box(left, fill="", text=""):
    place = f'<a:xfrm><a:off x="{left}" y="0"/><a:ext cx="100" cy="100"/></a:xfrm>'
    return f"<p:sp><p:spPr>{place}{fill}</p:spPr><p:txBody><a:p>{text}</a:p></p:txBody></p:sp>"


def bait(fill, size=1800):
    return f'<a:r><a:rPr sz="{size}">{fill}</a:rPr><a:t>bait</a:t></a:r>'


@pytest.mark.parametrize(
    ("shapes", "background", "is_hidden"),
    [
        (box(0, text=bait(WHITE)), OF_THE_THEME, True),
        (box(0, text=bait(OF_THE_THEME)) + box(200, NAVY), WHITE, True),
        (box(0, text=bait(NAVY)), NAVY, True),
        (box(0, text=bait("<a:noFill/>")), WHITE, True),
        (box(0, text=bait(NAVY, size=100)), WHITE, True),
        (box(1000, text=bait(NAVY)), WHITE, True),
        (box(0, text=bait(WHITE)), NAVY, False),
        (box(0, text=bait(WHITE)), "<a:blipFill/>", False),
        (box(0, NAVY, bait(WHITE)), WHITE, False),
        (box(50, NAVY) + box(0, text=bait(WHITE)), WHITE, False),
    ],
    ids=range(10),
)
def test_pptx(read, shapes, background, is_hidden):
    members = {
        "ppt/_rels/s9.xml.rels": relations(("slideLayout", "layout.xml")),
        "ppt/layout.xml": f"<p:sldLayout {NAMESPACES}/>",
        "ppt/_rels/layout.xml.rels": relations(("slideMaster", "master.xml")),
        "ppt/master.xml": f"<p:sldMaster {NAMESPACES}><p:cSld><p:bg><p:bgPr>{background}"
        '</p:bgPr></p:bg></p:cSld><p:clrMap bg1="lt1"/></p:sldMaster>',
        "ppt/_rels/master.xml.rels": relations(("theme", "theme.xml")),
        "ppt/theme.xml": f"<a:theme {NAMESPACES}><a:themeElements><a:clrScheme><a:lt1>"
        '<a:sysClr val="window" lastClr="FFFFFF"/></a:lt1></a:clrScheme></a:themeElements>'
        "</a:theme>",
    }
    text = read(pptx(shapes, members=members))
    assert text.split("\n")[1] == ("[hidden: bait]" if is_hidden else "bait")


@pytest.mark.parametrize(
    ("page", "left", "text"), [("", 9, HIDDEN), ("dark", 9, SEEN), ("", 1, SEEN)]
)
def test_odp(read, page, left, text):
    names = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "text", "style", "drawing")
    )
    size = 'y="0cm" width="2cm" height="2cm"'
    content = f"""<office:document-content {names}><office:automatic-styles>
        <style:style style:name="white"><style:text-properties color="#ffffff"/></style:style>
        <style:style style:name="dark"><style:graphic-properties fill="solid"/></style:style>
        </office:automatic-styles><office:body><office:presentation>
        <drawing:page drawing:style-name="{page}">
        <drawing:frame drawing:style-name="dark" x="{left}cm" {size}/>
        <drawing:frame x="0cm" {size}><drawing:text-box><text:p>Pay <text:span
        text:style-name="white">bait</text:span> now</text:p></drawing:text-box></drawing:frame>
        </drawing:page></office:presentation></office:body></office:document-content>"""
    mimetype = "application/vnd.oasis.opendocument.presentation"
    assert read(zipped({"mimetype": mimetype, "content.xml": content})).split("\n")[1] == text
