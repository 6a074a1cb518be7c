import json
import re
from email.message import EmailMessage

import pytest
from compressed_rtf import compress

from tests.support.documents import epub, msg, odt, pptx, shape, zipped


def test_the_sample_documents_read_as_they_look(read, test_data):
    samples = test_data / "documents"
    for case in json.loads((samples / "expected.json").read_text(encoding="utf-8")):
        text = read((samples / case["file"]).read_bytes(), case["file"])
        assert all(re.search(pattern, text) for pattern in case["has"]), (case, text)
        assert not any(re.search(pattern, text) for pattern in case.get("lacks", ())), (case, text)
        for label, value, heading in case.get("columns", ()):
            row, top = (re.search(f".*{word}.*", text)[0] for word in (label, heading))
            assert row.index(value) == top.index(heading), (case, text)


def test_slides_come_in_the_order_shown_with_their_notes(read):
    raised = '<a:r><a:rPr baseline="30000"/><a:t>9</a:t></a:r>'
    struck = '<a:r><a:rPr strike="sngStrike"/><a:t> old</a:t></a:r>'
    photo = '<p:pic><p:nvPicPr><p:cNvPr descr="Our shop"/></p:nvPicPr></p:pic>'
    above, below = (f"<m:r><m:t>{digit}</m:t></m:r>" for digit in "13")
    fraction = f"<m:f><m:num>{above}</m:num><m:den>{below}</m:den></m:f>"
    typeset = shape(f"<a14:m><m:oMath>{fraction}</m:oMath></a14:m>")
    equation = (
        f'<mc:AlternateContent><mc:Choice Requires="a14">{typeset}</mc:Choice>'
        f"<mc:Fallback>{shape(' ')}</mc:Fallback></mc:AlternateContent>"
    )
    deck = pptx(shape("10", raised, struck), "", photo + equation, notes=shape("Say 2", raised))
    assert read(deck).split("\n") == [
        *("--- slide 1 of 3 ---", "10⁹ ~~old~~", "--- slide 2 of 3 ---", "--- slide 3 of 3 ---"),
        *("[image: Our shop]", r"$\frac{1}{3}$", "[speaker notes]", "Say 2⁹"),
    ]


def test_an_odt_reads_as_it_looks(read):
    styles = "".join(
        f'<style:style style:name="{name}" style:family="text">'
        f"<style:text-properties {properties}/></style:style>"
        for name, properties in {
            "up": 'style:text-position="super 58%"',
            "down": 'style:text-position="-33% 58%"',
            "level": 'style:text-position="0% 100%"',
            "gone": 'text:display="none"',
            "greek": 'style:font-name="Symbol"',
            "white": 'xmlns:f="urn:f" f:color="#ffffff"',
        }.items()
    )
    spans = re.sub(
        r"\[(\w+) (.*?)\]",
        r'<text:span text:style-name="\1">\2</text:span>',
        "10[up 4] O[down 3] 1[level 2] is [gone not ]5 [greek m]m [white bait]",
    )
    assert read(odt(f"<text:p>{spans}</text:p>", styles)) == "10⁴ O₃ 12 is 5 μm [hidden: bait]"
    circle = '<d:circle xmlns:d="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0"/>'
    assert read(odt(f"<text:p>See {circle}</text:p>")) == "See [drawing]"


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (r"10{\super 4} O\sub 3\nosupersub  5{\up6 2}", "10⁴ O₃ 5²"),
        (r"is {\v not }\v very \v0 due", "is due"),
        (r"{\strike 40} 45 Gr\'fc\'dfe \u8364?", "~~40~~ 45 Grüße €"),
        (r"5 {\f1 m}g {\f1\'a3}", "5 μg ≤"),
        (r'5 {\field{\*\fldinst SYMBOL 109 \\f "Symbol" \\s 12}{\fldrslt\f1\fs24}}g', "5 μg"),
        (r"{\header\pard Secret\par}Body\par", "Body\n--- header ---\nSecret"),
        (
            r"{\field{\*\fldinst FORMCHECKBOX {\*\formfield{\fftype1\ffres1}}}{\fldrslt }} Yes",
            "☒ Yes",
        ),
        (r"a{\pict\pngblip 89504e47}", "a[image]"),
        (r"a{\shp{\*\shpinst{\sp{\sn shapeType}{\sv 3}}}}b", "a[drawing]b"),
        (r"a{\mmath{\*\moMath{\mr x}}{\mmathPict{\pict\pngblip 89504e47}}}", "a$x$"),
    ],
)
def test_an_rtf_reads_as_it_looks(read, source, text):
    fonts = r"{\fonttbl{\f0\froman Times;}{\f1\ftech\fcharset2{\*\panose 05}Symbol;}}"
    assert read(rf"{{\rtf1\ansi{fonts}{source}}}") == text


def test_an_epub_reads_as_it_looks(read):
    chapter = (
        '<h1>One</h1><p>2<sup>5</sup> 3<span class="up">2</span><i hidden="">no</i>&nbsp;end</p>'
    )
    assert read(epub(chapter, "span.up { vertical-align: super }")) == "# One\n2⁵ 3² end"


def test_protected_books_and_texts_are_called_locked(read):
    sealed = {"META-INF/encryption.xml": '<e><CipherReference URI="b/a.xhtml"/></e>'}
    assert "locked" in read(epub("", members=sealed), fails=True)
    sealed = {"META-INF/manifest.xml": "<manifest><encryption-data/></manifest>"}
    assert "locked" in read(odt("", members=sealed), fails=True)


def test_a_mail_gives_headers_attachments_and_the_body_that_is_shown(read):
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "Jürgen <j@example.org>", "k@example.org", "Größe"
    mail.set_content("Open this in a better program.")
    mail.add_alternative(
        "<style>p{}</style><table><tr><td><p>40 m<sup>2</sup><o:p></o:p></p><table><tr><td>a<td>1"
        '<tr><td>b<td>2</table></table><div style="display: none">bait</div>'
        '<a href="https://example.org/x">Pay</a>',
        subtype="html",
        cte="base64",
    )
    mail.add_attachment(b"%PDF-", "application", "pdf", filename="Vertrag ü.pdf")
    mail.add_attachment("not the body", filename="notes.txt")
    assert read(mail.as_bytes(), "a.EML").split("\n") == [
        *("From: Jürgen <j@example.org>", "To: k@example.org", "Subject: Größe"),
        *("Attachment: Vertrag ü.pdf", "Attachment: notes.txt", ""),
        *("40 m²", "| a | 1 |", "| b | 2 |", "Pay <https://example.org/x>"),
    ]


def test_a_forwarded_mail_is_read_too(read):
    inner, outer = EmailMessage(), EmailMessage()
    inner["Subject"], outer["Subject"] = "Offer", "Fwd"
    inner.set_content("Prix réduit", charset="iso-8859-1")
    outer.set_content("See below")
    outer.add_attachment(inner)
    assert read(outer.as_bytes(), "a.eml").endswith("Subject: Offer\n\nPrix réduit")


@pytest.mark.parametrize(
    "body",
    [{0x1000: "4 m² free"}, {0x1009: compress(rb"{\rtf1 4 m{\super 2} free}" + b"\0")}],
)
def test_an_outlook_message_is_read_like_any_mail(read, body):
    headers = "From: =?utf-8?q?J=C3=BCrgen?= <j@example.org>\r\n"
    data = msg({0x0037: "Größe", 0x007D: headers, 0x0E04: "Kim"} | body, ["plan.pdf"])
    assert read(data, "a.msg") == (
        "From: Jürgen <j@example.org>\nTo: Kim\nSubject: Größe\nAttachment: plan.pdf\n\n4 m² free"
    )


def test_a_zip_is_listed_and_not_unpacked(read):
    listed = read(zipped({"a/b.txt": "x" * 2_000, "word/document.xml": ""}), "a.zip")
    assert re.fullmatch(r"a/b.txt \| 2,000 bytes \| [\d-]+\nword/document.xml .*", listed)


@pytest.mark.parametrize("name", ["a.html", "a.eml", "a.msg", "a.pdf"])
def test_source_text_stays_as_it_is_whatever_its_name(read, name):
    assert read("<p>10<sup>6</sup></p>", name) == "<p>10<sup>6</sup></p>"


@pytest.mark.parametrize("end", ["\r\n", "\r", " \t\n"])
def test_a_mail_is_whole_however_its_lines_end(read, end):
    head = "Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: Quoted-Printable\n"
    source = head.replace("\n", end) + end.lstrip(" \t") + f"K=C3=BCn={end}digung f\xfcr"
    assert read(source, "a.eml") == "\nKündigung für"
