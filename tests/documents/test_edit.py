import io
import zipfile

import docx as python_docx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.documents import (
    docx,
    libreoffice,
    needs_libreoffice,
    odt,
    paragraph,
    pdf,
    png,
    pptx,
    run,
    shape,
    table,
)
from tests.support.trees import body, make
from workbench_mcp.documents import word_edit
from workbench_mcp.documents.extraction import text_of

UP = '<w:vertAlign w:val="superscript"/>'


def edit(old, new, **more):
    return [{"old_text": old, "new_text": new, **more}]


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def contract(root):
    document = python_docx.Document()
    clause = document.add_paragraph("Acme may give ", style="List Number")
    clause.add_run("thir").bold = True
    clause.add_run("ty days").italic = True
    clause.add_run(" of notice.")
    document.add_table(rows=1, cols=2).cell(0, 1).text = "Paid by Acme"
    document.add_picture(io.BytesIO(png()))
    document.sections[0].header.paragraphs[0].text = "Acme contract"
    document.sections[0].footer.paragraphs[0].text = "© Acme"
    document.save(root / "a.docx")
    return root / "a.docx"


def test_a_phrase_across_runs_is_replaced_and_all_else_stays(client, contract):
    before, edits = contract.read_bytes(), edit("give thirty days of", "give ninety days of")
    shown = client.fields("edit_file", path="a.docx", edits=edits, dry_run=True)
    assert contract.read_bytes() == before
    reply = client.fields("edit_file", path="a.docx", edits=edits)
    assert reply["diff"] == shown["diff"]
    assert "\n-1. Acme may give thirty days of notice.\n+1. Acme may give ninety" in reply["diff"]
    runs = python_docx.Document(contract).paragraphs[0].runs
    assert [(each.text, each.bold, each.italic) for each in runs] == [
        ("Acme may give ", None, None),
        ("nine", True, None),
        ("ty days", None, True),
        (" of notice.", None, None),
    ]
    old, new = members(before), members(contract.read_bytes())
    assert list(old) == list(new)
    assert [name for name in old if old[name] != new[name]] == ["word/document.xml"]
    undo = client.fields("undo_change", change_id=reply["change_id"], dry_run=True)
    assert "\n+1. Acme may give thirty" in undo["diff"]
    client.fields("undo_change", change_id=reply["change_id"])
    assert contract.read_bytes() == before


@needs_libreoffice
def test_libreoffice_opens_an_edit_to_body_table_header_and_footer(client, contract, tmp_path):
    assert "4 places" in client.failure("edit_file", path="a.docx", edits=edit("Acme", "B"))
    edits = edit("Acme", "Brown & <Co>", replace_all=True)
    assert client.fields("edit_file", path="a.docx", edits=edits)["replacements"] == 4
    libreoffice([contract], "pdf", contract.parent)
    printed = " ".join(client.text("read_file", path="a.pdf").split())
    assert printed.count("Brown & <Co>") == 4
    assert "1. Brown & <Co> may give thirty days of notice." in printed


@pytest.mark.parametrize(
    ("content", "old", "new"),
    [
        (paragraph("10", run("6", UP), " cells"), "10⁶ cells", "10⁷ units"),
        (paragraph("5 m", run("2", UP), " left"), "m²", "m² or so"),
        (paragraph("is ", run("not ", "<w:vanish/>"), "due"), "is due", "was paid"),
        (paragraph("a ", "<w:del><w:r><w:delText>x</w:delText></w:r></w:del>", "b"), "a b", "c"),
        (paragraph("Name", "<w:r><w:tab/></w:r>", "Kim"), "Name Kim", "Name Lee"),
        (paragraph("5 ", '<w:r><w:sym w:font="Symbol" w:char="F06D"/></w:r>', "g"), "μg", "mg"),
        (paragraph("One") + paragraph("Two") + paragraph("Two"), "One\nTwo", "One\n2"),
        (table(["A", "30"], ["B", "30"], ["C", "30"]), "| B | 30 |", "| Big | 30.5 |"),
    ],
)
def test_text_can_be_given_as_it_was_read(content, old, new):
    data = docx(content)
    edited, count, _ = word_edit.edit(data, [(old, new, False)], "a.docx")
    assert (text_of(edited), count) == (text_of(data).replace(old, new), 1)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.text("ab ", max_size=4), min_size=1, max_size=6),
    st.text("ab", min_size=1, max_size=3),
    st.text("abc ", max_size=4),
)
def test_however_runs_divide_a_text_the_result_is_as_for_plain_text(runs, old, new):
    runs = ["(", *runs, old, ")"]
    edited, *_ = word_edit.edit(docx(paragraph(*map(run, runs))), [(old, new, True)], "a.docx")
    assert text_of(edited) == "".join(runs).replace(old, new) + "\n"


def test_straight_quotes_match_curly_ones_and_leave_them():
    data = docx(paragraph("the buyer\u2019s\xa0risk"))
    edited, *_ = word_edit.edit(data, [("buyer's risk", "buyer's cost", False)], "a.docx")
    assert "the buyer\u2019s\xa0cost" in members(edited)["word/document.xml"].decode()


def test_both_copies_of_a_text_box_change_as_one():
    box = f"<w:txbxContent>{paragraph('Boxed')}</w:txbxContent>"
    both = (
        f'<w:r><mc:AlternateContent><mc:Choice Requires="wps"><w:drawing>{box}</w:drawing>'
        f"</mc:Choice><mc:Fallback><w:pict>{box}</w:pict></mc:Fallback></mc:AlternateContent></w:r>"
    )
    edited, count, _ = word_edit.edit(docx(paragraph(both)), [("Boxed", "New", False)], "a.docx")
    assert (count, members(edited)["word/document.xml"].count(b">New<")) == (1, 2)


FEE = paragraph("The fee is due")
BOUND = f"<w:sdt><w:sdtPr><w:dataBinding/></w:sdtPr><w:sdtContent>{FEE}</w:sdtContent></w:sdt>"


def test_what_cannot_be_done_is_refused_with_the_reason(client, root):
    cases = {
        "a.docx": (docx(FEE), edit("fee is dew", "x"), "nearest line is:\nThe fee is due"),
        "b.docx": (docx(FEE), edit("is due", "is\ndue"), "within a paragraph"),
        "c.docx": (docx(FEE + FEE), edit("due\nThe", "due. The"), "within a paragraph"),
        "d.docx": (docx(FEE), edit("fee", "rent") + edit("fee", "x"), "none was applied"),
        "e.docx": (docx(BOUND), edit("fee", "x"), "put the old text back"),
        "f.docx": (
            docx(FEE, settings='<w:documentProtection w:enforcement="1"/>'),
            edit("fee", "x"),
            "locked",
        ),
        "g.docx": (docx(FEE, members={"_xmlsignatures/s.xml": ""}), edit("fee", "x"), "signed"),
        "h.docx": (docx(FEE)[:200], edit("fee", "x"), "damaged"),
        "a.pdf": (pdf(["fee"]), edit("fee", "x"), "only text files and Word"),
        "a.odt": (odt("<text:p>fee</text:p>"), edit("fee", "x"), "only text files and Word"),
        "a.pptx": (pptx(shape("fee")), edit("fee", "x"), "only text files and Word"),
        "a.rtf": (rb"{\rtf1 fee}", edit("fee", "x"), "work on its source"),
        "a.eml": (b"Subject: fee\n\n", edit("fee", "x"), "work on its source"),
    }
    for name, (data, edits, reason) in cases.items():
        make(root, {name: data})
        assert reason in client.failure("edit_file", path=name, edits=edits), name
        assert (root / name).read_bytes() == data


def test_the_source_of_an_rtf_is_reached_with_encoding_and_never_lost_to_its_text(client, root):
    make(root, {"a.rtf": r"{\rtf1 {\b fee}}"})
    client.fields("edit_file", path="a.rtf", edits=edit(r"\b", r"\i"), encoding="utf-8")
    assert body(client.text("read_file", path="a.rtf", encoding="utf-8")) == r"{\rtf1 {\i fee}}"
    assert "cannot be edited" in client.failure("write_file", path="a.rtf", content="fee")
    client.fields("write_file", path="a.rtf", content=r"{\rtf1 rent}")


def test_an_untracked_edit_to_a_tracked_document_says_so(client, root):
    make(root, {"a.docx": docx(FEE, settings="<w:trackRevisions/>")})
    assert (
        "not tracked" in client.fields("edit_file", path="a.docx", edits=edit("fee", "x"))["note"]
    )


def test_a_replacement_across_files_leaves_the_markup_of_documents_alone(client, root):
    files = {"a.rtf": rb"{\rtf1\par par}", "b.eml": b"Subject: par\n\n", "c.pdf": pdf(["par"])}
    make(root, files | {"d.txt": "par"})
    step = {"action": "replace", "old_text": "par", "new_text": "golf"}
    reply = client.fields("change_files", steps=[step | {"path": ".", "pattern": "*"}])
    assert (reply["replacements"], reply["notes"]) == (1, ["Passed over 3 files: not text"])
    assert "is a document" in client.failure("change_files", steps=[step | {"path": "a.rtf"}])
    assert {name: (root / name).read_bytes() for name in files} == files
