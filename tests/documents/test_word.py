import io
import zipfile

import pytest

from tests.support.documents import (
    NAMESPACES,
    compound_file,
    docx,
    paragraph,
    relations,
    run,
    table,
    zipped,
)

UP, DOWN = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'


def field(code, result="", data=""):
    return (
        f'<w:r><w:fldChar w:fldCharType="begin">{data}</w:fldChar></w:r>'
        f"<w:r><w:instrText>{code}</w:instrText></w:r>"
        f'<w:r><w:fldChar w:fldCharType="separate"/></w:r>{result}'
        '<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


def form_field(data):
    return field("FORMCHECKBOX", data=f"<w:ffData>{data}</w:ffData>")


def drawing(kind, description=""):
    return (
        f'<w:r><w:drawing><wp:inline><wp:docPr descr="{description}"/><a:graphic><a:graphicData '
        f'uri="http://schemas.openxmlformats.org/drawingml/2006/{kind}"/></a:graphic></wp:inline>'
        "</w:drawing></w:r>"
    )


def math(inner):
    return f"<m:oMath>{inner}</m:oMath>".replace("[", "<m:r><m:t>").replace("]", "</m:t></m:r>")


@pytest.mark.parametrize(
    ("runs", "text"),
    [
        (["3×10", run("-", UP), run("12", UP), " CO", run("2", DOWN)], "3×10⁻¹² CO₂"),  # noqa: RUF001
        (["x", run("n+1", UP), " on the 2", run("nd", UP)], "x^(n+1) on the 2nd"),
        (["m", run("3", '<w:position w:val="3"/><w:sz w:val="14"/>')], "m³"),
        ([run("Pay ", '<w:position w:val="6"/>'), run("30", '<w:position w:val="6"/>')], "Pay 30"),
        (["7", run("2", '<w:rStyle w:val="Small"/>')], "7²"),
        (["Do ", run("not ", "<w:vanish/>"), run("sign", '<w:vanish w:val="0"/>')], "Do sign"),
        (["Do ", run("not ", '<w:rStyle w:val="Secret"/>'), "sign"], "Do sign"),
        ([run("40 ", "<w:strike/>"), "45 ", run("50", "<w:dstrike/>")], "~~40~~ 45 ~~50~~"),
        (["5 ", '<w:r><w:sym w:font="Symbol" w:char="F057"/></w:r>'], "5 Ω"),
        (["5 ", run("m", '<w:rFonts w:ascii="Symbol"/>'), "l"], "5 μl"),
        (['<w:r><w:sym w:font="Rare" w:char="F041"/></w:r>'], "[symbol]"),
        ([math("<m:f><m:num>[3]</m:num><m:den>[4]</m:den></m:f>"), " cup"], r"$\frac{3}{4}$ cup"),
        (["[net] *a_b* 1. <x>".replace("<", "&lt;")], "[net] *a_b* 1. <x>"),
        (["90", "<w:r><w:noBreakHyphen/></w:r>", "day no\xadtice"], "90-day notice"),
        (["Name:", "<w:r><w:tab/></w:r>", "Kim"], "Name: Kim"),
        ([field('HYPERLINK "https://example.org/a"', run("Pay"))], "Pay <https://example.org/a>"),
        ([form_field('<w:checkBox><w:default w:val="1"/></w:checkBox>'), " Yes"], "☒ Yes"),
        (
            [form_field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>')],
            "☐",
        ),
        ([form_field('<w:ddList><w:listEntry w:val="Red"/></w:ddList>')], "Red"),
        (
            [
                '<w:sdt><w:sdtPr><w14:checkbox><w14:checked w14:val="1"/></w14:checkbox></w:sdtPr>'
                f"<w:sdtContent>{run('☒')}</w:sdtContent></w:sdt>",
                " Agreed",
            ],
            "☒ Agreed",
        ),
        (
            [
                f"<w:r><w:ruby><w:rt>{run('かん')}</w:rt><w:rubyBase>{run('漢')}</w:rubyBase>"
                "</w:ruby></w:r>"
            ],
            "漢(かん)",
        ),
        (["See ", drawing("picture", "A map"), drawing("chart")], "See [image: A map][chart]"),
        ([drawing("diagram")], "[diagram]"),
    ],
)
def test_a_paragraph_reads_as_it_looks(read, runs, text):
    styles = (
        f'<w:style w:styleId="Up"><w:rPr>{UP}</w:rPr></w:style>'
        '<w:style w:styleId="Small"><w:basedOn w:val="Up"/></w:style>'
        '<w:style w:styleId="Secret"><w:rPr><w:vanish/></w:rPr></w:style>'
    )
    assert read(docx(paragraph(*runs), styles=styles)) == text


def test_clauses_have_the_numbers_that_word_gives_them(read):
    levels = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="{start}"/><w:numFmt w:val="{kind}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for level, (start, kind, label) in enumerate(
            [(4, "decimal", "Article %1"), (1, "decimal", "%1.%2"), (1, "lowerRoman", "(%3)")]
        )
    )
    numbering = (
        f'<w:abstractNum w:abstractNumId="0">{levels}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    )

    def clause(level, text, more=""):
        number = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="1"/></w:numPr>'
        return paragraph(text, properties=number + more)

    removed = "<w:del><w:r><w:delText>Gone</w:delText></w:r></w:del>"
    body = [clause(0, "Term"), clause(1, "Start"), paragraph("Between")]
    body += [clause(1, removed, "<w:rPr><w:del/></w:rPr>"), clause(1, "End"), clause(2, "early")]
    lines = read(docx("".join([*body, clause(0, "Fees")]), numbering=numbering)).split("\n")
    assert list(map(str.strip, lines)) == [
        *("Article 4 Term", "4.1 Start", "Between"),
        *("4.2 End", "(i) early", "Article 5 Fees"),
    ]


def test_a_table_keeps_its_columns_through_merged_and_nested_cells(read):
    wide = f'<w:tc><w:tcPr><w:gridSpan w:val="2"/></w:tcPr>{paragraph("Both")}</w:tc>'
    nested = f"<w:tc>{table(['x', 'y'])}{paragraph()}</w:tc>"
    late = '<w:trPr><w:gridBefore w:val="2"/></w:trPr>'
    rows = f"<w:tr>{wide}{nested}</w:tr><w:tr>{late}<w:tc>{paragraph('9')}</w:tc></w:tr></w:tbl>"
    assert read(docx(table(["A", "B", "C"]).replace("</w:tbl>", rows))).split("\n") == [
        "| A | B | C |",
        "| Both |  | ¦ x ¦ y ¦ |",
        "|  |  | 9 |",
    ]


def test_what_stands_round_the_body_follows_it(read):
    link = f'<w:hyperlink r:id="https://example.org/terms">{run("Terms")}</w:hyperlink>'
    references = '<w:r><w:footnoteReference w:id="7"/><w:commentReference w:id="0"/></w:r>'
    data = docx(
        paragraph("Fee", references),
        header=paragraph(
            '<w:r><w:pict><v:shape><v:textpath string="DRAFT"/></v:shape></w:pict></w:r>'
        ),
        footer=paragraph(link),
        comments=f'<w:comment w:id="0" w:author="Kim">{paragraph("Too high")}</w:comment>',
        footnotes=f'<w:footnote w:id="7">{paragraph("Per m", run("2", UP))}</w:footnote>',
        members={
            "word/_rels/footer.xml.rels": relations(("hyperlink", "https://example.org/terms"))
        },
    )
    assert read(data).split("\n") == [
        "Fee[^1][comment 0]",
        *("--- header ---", "[watermark: DRAFT]"),
        *("--- footer ---", "Terms <https://example.org/terms>"),
        *("--- comments ---", "[comment 0] Kim: Too high"),
        *("--- footnotes ---", "[^1] Per m²"),
    ]


def test_a_text_box_is_read_once(read):
    box = f"<w:txbxContent>{paragraph('Boxed')}</w:txbxContent>"
    both = (
        f'<w:r><mc:AlternateContent><mc:Choice Requires="wps"><w:drawing><wps:wsp>{box}</wps:wsp>'
        f"</w:drawing></mc:Choice><mc:Fallback><w:pict><v:shape>{box}</v:shape></w:pict>"
        "</mc:Fallback></mc:AlternateContent></w:r>"
    )
    assert read(docx(paragraph("Before", both))) == "Before\nBoxed"


@pytest.mark.parametrize(
    ("name", "chunk"),
    [("a.html", "<p>10<sup>3</sup> litres"), ("a.rtf", r"{\rtf1 10{\super 3} litres}")],
)
def test_a_chunk_that_word_would_convert_is_read(read, name, chunk):
    body = f'<w:altChunk r:id="{name}"/>{paragraph("After")}'
    data = docx(body, links=[("aFChunk", name)], members={f"word/{name}": chunk})
    assert read(data) == "10³ litres\nAfter"


def test_strict_files_get_the_same_care(read):
    with zipfile.ZipFile(io.BytesIO(docx(paragraph("2", run("8", UP))))) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    for area in ("wordprocessingml", "officeDocument"):
        old, new = f"schemas.openxmlformats.org/{area}/2006/", f"purl.oclc.org/ooxml/{area}/"
        members = {name: text.replace(old, new) for name, text in members.items()}
    assert read(zipped(members), "a.docm") == "2⁸"


def test_an_entity_fetches_nothing(read, tmp_path):
    (secret := tmp_path / "secret").write_text("hunter2")
    markup = (
        f'<!DOCTYPE d [<!ENTITY e SYSTEM "{secret.as_uri()}">]>'
        f"<w:document {NAMESPACES}><w:body>{paragraph('a&e;')}</w:body></w:document>"
    )
    assert "hunter2" not in read(zipped({"word/document.xml": markup}))


def test_a_file_with_a_password_is_called_locked(read):
    data = compound_file({"EncryptionInfo": b"\4\0\4\0", "EncryptedPackage": b"sealed"})
    assert "locked with a password" in read(data, "a.docx", fails=True)


def test_the_format_before_2007_is_refused_with_the_way_out(read):
    assert "save it as DOCX" in read(compound_file({"WordDocument": b"x"}), "a.doc", fails=True)


@pytest.mark.parametrize(("fill", "text"), [("auto", "[hidden: bait]"), ("000080", "bait")])
def test_white_text_is_marked_unless_its_style_puts_a_colour_behind_it(read, fill, text):
    styles = (
        f'<w:style w:styleId="A"><w:pPr><w:shd w:val="clear" w:fill="{fill}"/></w:pPr></w:style>'
        '<w:style w:styleId="B"><w:basedOn w:val="A"/></w:style>'
    )
    white = run("bait", '<w:color w:val="FFFFFF"/>')
    body = f'<w:p><w:pPr><w:pStyle w:val="B"/></w:pPr>{white}</w:p>'
    assert read(docx(body, styles=styles)) == text
