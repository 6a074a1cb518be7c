import base64
import gzip
import io
import os
import random
import re
import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.support.client import connect_to_process
from tests.support.documents import pdf, png
from tests.support.trees import body, make, posix_only, unprivileged_workbench

GERMAN = "Grüße aus München\nschöne Straße, größere Übung\n"


def header(reply):
    return reply.partition("\n")[0]


def read_all(client, path):
    """Follows each reply's own advice on how to continue."""
    text, arguments = "", {}
    while True:
        reply = client.text("read_file", path=path, **arguments)
        text += body(reply)
        found = re.findall(r"(start_line|line_offset)=(\d+)", header(reply))
        if not (arguments := {name: int(value) for name, value in found}):
            return text


def test_a_header_line_is_followed_by_the_text_as_it_is(client, root):
    make(root, {"a.txt": "one\r\n\ttwo  \n\nthree"})
    reply = client.text("read_file", path="a.txt")
    expected = re.escape(f"{root / 'a.txt'} | lines 1-4 of 4 | utf-8 | version=") + r"\w+"
    assert re.fullmatch(expected, header(reply))
    assert body(reply) == "one\r\n\ttwo  \n\nthree"


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    lines=st.lists(st.text("aé日 \f\u2028", max_size=4), min_size=2, max_size=8),
    ending=st.sampled_from(["\n", "\r\n"]),
    final=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]),
    data=st.data(),
)
def test_ranges_and_tails_agree_with_slicing(client, root, lines, ending, final, encoding, data):
    lines = [line + ending for line in lines] + ([] if final else ["end"])
    make(root, {"a": "".join(lines).encode(encoding)})
    start = data.draw(st.integers(1, len(lines)))
    end = data.draw(st.integers(start, len(lines) + 2))
    reply = client.text("read_file", path="a", start_line=start, end_line=end, encoding=encoding)
    assert body(reply) == "".join(lines[start - 1 : end])
    assert f"lines {start}-{min(end, len(lines))} of {len(lines)}" in header(reply)
    reply = client.text("read_file", path="a", tail=end, encoding=encoding)
    assert body(reply) == "".join(lines[-end:])
    assert f"lines {max(1, len(lines) - end + 1)}-{len(lines)} of" in header(reply)


def test_tail_of_one_is_the_last_line_not_the_nothing_after_it(client, root):
    make(root, {"a.log": "first\nlast\n"})
    assert body(client.text("read_file", path="a.log", tail=1)) == "last\n"


def test_an_empty_file_says_so(client, root):
    make(root, {"a": ""})
    assert "| empty |" in client.text("read_file", path="a", tail=3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"start_line": 4}, "The file has 3 lines"),
        ({"start_line": 3, "end_line": 2}, "before start_line"),
        ({"start_line": 1, "tail": 2}, "cannot be combined"),
        ({"start_line": 0}, "start_line"),
        ({"line_offset": 9}, "line_offset 9 is past the end"),
        ({"encoding": "klingon"}, "not a text encoding"),
        ({"encoding": "punycode"}, "not a text encoding"),
        ({"encoding": "base64"}, "not a text encoding"),
    ],
)
def test_an_impossible_request_names_its_cause(client, root, arguments, cause):
    make(root, {"a": "1\n2\n3\n"})
    assert cause in client.failure("read_file", path="a", **arguments)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["a.log", "a.tsx", "LICENSE", "a.bin"])
def test_content_decides_the_encoding_and_the_name_does_not(client, root, name, encoding):
    make(root, {name: GERMAN.encode(encoding)})
    reply = client.text("read_file", path=name)
    assert body(reply) == GERMAN
    assumed = "" if encoding.startswith("utf") else " (assumed; `encoding` overrides)"
    assert f"| {encoding}{assumed} |" in header(reply)


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[31mERROR\x1b[0m café\n" * 20,
        "BMI,größe\n22,180\n",
        "MZ,Mozambique\n",
        "ID3,name\n",
        "# Settings of the export job\n[export]\nbatch_size = 500\ntimeout_seconds = 30\n",
    ],
)
def test_text_that_looks_like_something_else_is_read_as_utf_8(client, root, text):
    make(root, {"a": text})
    reply = client.text("read_file", path="a")
    assert (body(reply), "| utf-8 |" in reply) == (text, True)


def test_lone_returns_end_lines(client, root):
    make(root, {"mac.csv": "a,b\r1,2\r3,4\r"})
    assert body(client.text("read_file", path="mac.csv", start_line=2, end_line=2)) == "1,2\r"


def test_a_progress_bar_at_the_start_of_a_log_does_not_make_returns_end_lines(client, root):
    make(root, {"a.log": "50%\r" * 20_000 + "\none\ntwo\n"})
    assert body(client.text("read_file", path="a.log", tail=1)) == "two\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_first_accent_after_a_megabyte_is_read_and_found(client, root, encoding):
    make(root, {"a.log": ("plain line\n" * 120_000 + GERMAN).encode(encoding)})
    assert body(client.text("read_file", path="a.log", start_line=120_001)) == GERMAN
    assert body(client.text("read_file", path="a.log", tail=2)) == GERMAN
    assert "120001: Grüße aus München" in client.text("search_files", content_query="münchen")


def test_one_bad_byte_spoils_only_itself(client, root):
    make(root, {"a.log": GERMAN.encode() + b"bad \xff byte\n"})
    reply = client.text("read_file", path="a.log")
    assert body(reply) == GERMAN + "bad \ufffd byte\n"
    assert "1 undecodable" in header(reply)
    assert "1: Grüße aus München" in client.text("search_files", content_query="München")


def test_a_code_page_is_said_to_be_assumed(client, root):
    make(root, {"a.log": "Dvořák, Nájem březen\n".encode("cp1250")})
    assert "(assumed; `encoding` overrides)" in header(client.text("read_file", path="a.log"))
    missed = client.text("search_files", content_query="Dvořák")
    assert "No line matches" in missed
    assert "(assumed; `encoding` overrides): a.log" in missed
    assert "1: Dvořák" in client.text("search_files", content_query="Dvořák", encoding="cp1250")


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1251", "Оплата аренды квартиры за январь"),
        ("gb18030", "北京市朝阳区的办公室租金已经支付"),
        ("cp932", "東京都の事務所の家賃を支払いました"),
        ("cp1252", "Grüße aus Zürich und München"),
        ("cp1252", "Réunion à 10h"),
        ("cp1252", "café"),
        ("mac-roman", "Grüße aus Zürich und München"),
        ("utf-16-le", "Grüße aus Zürich"),
        ("utf-16-be", "Grüße aus Zürich"),
    ],
)
def test_reading_and_searching_see_the_same_text(client, root, encoding, word):
    make(root, {"a.csv": f"n,what\n1,{word}\n2,{word}\n".encode(encoding)})
    assert f"1,{word}" in client.text("read_file", path="a.csv")
    assert f"2: 1,{word}" in client.text("search_files", content_query=word)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_following_the_cuts_gives_the_whole_file(client, root, encoding):
    text = "".join(f"línea {n}\n" for n in range(30_000)) + "é日" * 60_000 + "\nend"
    make(root, {"a": text.encode(encoding)})
    assert read_all(client, "a") == text


def test_a_cut_tail_keeps_the_end_and_says_where_the_rest_begins(client, root):
    make(root, {"a": "".join(f"line {n}\n" for n in range(1, 20_001))})
    reply = client.text("read_file", path="a", tail=15_000)
    first = re.search(r"lines (\d+)-20000", reply)[1]
    assert body(reply) == "".join(f"line {n}\n" for n in range(int(first), 20_001))
    assert "start_line=5001" in header(reply)


def test_a_line_of_fifty_megabytes_gives_bounded_replies(client, root):
    make(root, {"a": b"a" * 50_000_000 + b"!needle\nlast\n"})
    assert "cut inside a long line" in header(client.text("read_file", path="a"))
    assert body(client.text("read_file", path="a", start_line=2)) == "last\n"
    assert body(client.text("read_file", path="a", tail=1)) == "last\n"
    found = client.text("search_files", content_query="needle", context=1)
    assert re.search(r"1: …a+!needle\n  2- last$", found)
    assert "No line matches" in client.text("search_files", content_query="(a+)+$", regex=True)


def test_each_wrong_path_has_its_own_message(client, root):
    make(root, {"docs/report.md": "x", "blob": bytes(range(256)) * 4})
    missing = client.failure("read_file", path="docs/reprot.md")
    assert "does not exist" in missing
    assert "Did you mean docs/report.md?" in missing
    assert "not a file: it is a folder" in client.failure("read_file", path="docs")
    assert "not a folder: it is a file" in client.failure("list_files", path="blob")
    assert "not a folder" in client.failure("read_file", path="blob/x")
    assert "binary" in client.failure("read_file", path="blob")
    assert "NUL" in client.failure("read_file", path="a\0b")


@posix_only
def test_a_fifo_is_refused_without_waiting(client, root):
    os.mkfifo(root / "pipe")
    assert "named pipe" in client.failure("read_file", path="pipe")
    assert "named pipe" in client.failure("write_file", path="pipe", content="x")
    assert "named pipe" in client.failure("copy_file", source="pipe", destination="b")
    assert "Skipped 1 links or special" in client.text("search_files", content_query="x")


@pytest.mark.slow
def test_what_may_not_be_read_is_named_and_the_rest_is_served(root):
    command = unprivileged_workbench()
    make(root, {"shut/a.txt": "needle", "shut.txt": "needle", "open/b.txt": "needle"})
    (root / "shut").chmod(0)
    (root / "shut.txt").chmod(0)
    (root / "open").chmod(0o555)
    with connect_to_process(root, command=command) as client:
        assert "No permission" in client.failure("read_file", path="shut.txt")
        assert "No permission" in client.failure("list_files", path="shut")
        assert "No permission" in client.failure("write_file", path="open/c", content="")
        assert "No permission" in client.failure("delete_file", path="shut", recursive=True)
        listing = client.text("list_files", path=".", recursive=True)
        assert "open/b.txt" in listing
        assert re.search(r"Skipped 1 unreadable.*: shut\]", listing)
        found = client.text("search_files", content_query="needle")
        assert "open/b.txt" in found
        assert re.search(r"Skipped 2 unreadable.*shut\.txt", found)
        # No file can be made beside this one, so it is written in place.
        client.fields("write_file", path="open/b.txt", content="new")
        assert [change["tool"] for change in client.fields("list_changes")["changes"]] == [
            "write_file"
        ]
    (root / "shut").chmod(0o755)
    assert (root / "open/b.txt").read_text() == "new"


def test_a_pdf_is_read_by_page(client, root):
    make(root, {"report": pdf(["Revenue rose", "by 12%"], [])})
    assert body(client.text("read_file", path="report")) == (
        "--- page 1 of 2 ---\nRevenue rose\nby 12%\n--- page 2 of 2 ---\n[blank page]\n"
    )
    assert body(client.text("read_file", path="report", start_line=3, end_line=3)) == "by 12%\n"
    make(root, {"report": pdf(["Revised"])})
    assert "Revised" in client.text("read_file", path="report")
    assert "would ruin" in client.failure("write_file", path="report", content="Revenue")


def test_a_docx_gives_paragraphs_tables_and_tracked_insertions_in_order(client, root):
    document = docx.Document()
    paragraph = document.add_paragraph("The fee is ")
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    paragraph._p.append(
        parse_xml(f"<w:del {namespace}><w:r><w:delText>5</w:delText></w:r></w:del>")
    )
    paragraph._p.append(parse_xml(f"<w:ins {namespace}><w:r><w:t>7</w:t></w:r></w:ins>"))
    table = document.add_table(rows=1, cols=3)
    table.cell(0, 0).text, table.cell(0, 2).text = "Größe", "42"
    document.add_paragraph("After")
    document.sections[0].footer.paragraphs[0].text = "Confidential"
    document.save(root / "a.docx")
    assert body(client.text("read_file", path="a.docx")) == (
        "The fee is 7\n| Größe |  | 42 |\nAfter\n--- footer ---\nConfidential\n"
    )


def test_a_docx_that_inflates_is_refused_unopened(client, root):
    with (
        zipfile.ZipFile(root / "a.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("word/document.xml", "w") as part,
    ):
        for _ in range(70):
            part.write(b" " * 2**20)
    assert "inflates to 70 MB" in client.failure("read_file", path="a.docx")


@pytest.mark.parametrize("name", ["a.pdf", "a.docx"])
def test_a_damaged_document_is_a_clear_failure(client, root, name):
    make(root, {name: b"\0\1\2 not what it claims" * 50})
    assert "may be damaged" in client.failure("read_file", path=name)


def test_an_image_that_fits_comes_as_it_is(client, root):
    make(root, {"dot": png()})
    caption, image = client.call("read_file", path="dot").content
    assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", png())
    assert "version=" in caption.text


@pytest.mark.parametrize(
    ("name", "mode", "size"),
    [("a.png", "RGBA", (900, 600)), ("a.jpg", "RGB", (1500, 1000)), ("a.png", "1", (9000, 90))],
)
def test_a_large_image_is_scaled_to_what_hosts_take(client, root, name, mode, size):
    noise = random.Random(1).randbytes(4 * size[0] * size[1])
    Image.frombytes(mode, size, noise).save(root / name, quality=100)
    result = client.call("read_file", path=name)
    assert len(result.model_dump_json()) < 1_000_000
    assert result.structured_content is None
    assert f"{size[0]}x{size[1]} pixels, shown as" in result.content[0].text
    shown = Image.open(io.BytesIO(base64.b64decode(result.content[1].data)))
    assert 800 < shown.width <= 8000
    assert shown.width / shown.height == pytest.approx(size[0] / size[1], rel=0.02)


def test_a_scaled_photo_stands_upright(client, root):
    photo, tags = Image.new("RGB", (9000, 30)), Image.Exif()
    tags[ExifTags.Base.Orientation] = 6
    photo.save(root / "a.jpg", exif=tags)
    assert "shown as 27x8000" in client.call("read_file", path="a.jpg").content[0].text


def test_several_files_come_in_one_reply_and_a_bad_path_costs_only_itself(client, root):
    make(root, {"a.txt": "one", "b.pdf": pdf(["two"]), ".env": "KEY=1", "c.png": png()})
    reply = client.text("read_file", path="gone", also=["a.txt", ".env", "b.pdf", "c.png"])
    gone, text, secret, document, image = reply.split("==> ")[1:]
    assert "not read" in gone
    assert "does not exist" in gone
    assert body(text) == "one\n\n"
    assert "deny list" in secret
    assert "KEY" not in reply
    assert "\ntwo\n" in document
    assert "by itself" in image
    assert "does not exist" in client.failure("read_file", path="gone", also=[".env"])


def test_long_files_share_the_room_that_short_ones_leave(client, root):
    long = "".join(f"{number} Grüße\n" for number in range(1, 20_000))
    make(root, {"a": long, "b": long, "c": "short\n"})
    reply = client.text("read_file", path="a", also=["b", "c"])
    assert 35_000 < len(reply.encode()) < 40_000
    *cut, short = reply.split("==> ")[1:]
    assert body(short) == "short\n"
    for part in cut:
        following = int(re.search(r"start_line=(\d+)", header(part))[1])
        assert body(part).endswith(f"\n{following - 1} Grüße\n\n")
        assert following > 1_000
    assert client.text("read_file", path="a", also=["b"], tail=1).count("19999 Grüße") == 2


def test_a_spreadsheet_is_pointed_at_run_query(client, root):
    with zipfile.ZipFile(root / "book.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    assert "run_query" in client.failure("read_file", path="book.xlsx")


def test_a_rotated_log_is_read_through_gzip(client, root):
    text = "".join(f"{number} Grüße\n" for number in range(1, 50_001))
    packed = gzip.compress(text.encode())
    make(root, {"a.log.gz": packed, "cut.gz": packed[:-99], "b.gz": gzip.compress(png())})
    reply = client.text("read_file", path="a.log.gz", start_line=40_000, end_line=40_000)
    assert "of 50000 | utf-8 in gzip" in header(reply)
    assert body(reply) == "40000 Grüße\n"
    assert body(client.text("read_file", path="a.log.gz", tail=1)) == "50000 Grüße\n"
    assert "cut short" in client.failure("read_file", path="cut.gz")
    assert "holds image/png" in client.failure("read_file", path="b.gz")
    assert "would ruin" in client.failure("write_file", path="a.log.gz", content="x")


def test_inflating_stops_at_the_deadline(connect, root):
    make(root, {"a.gz": gzip.compress(b"line\n" * 200_000)})
    client = connect(files={"roots": [root], "timeout_seconds": 1e-6})
    assert "took over" in client.failure("read_file", path="a.gz", tail=1)


def test_an_archive_and_a_wildcard_get_advice_that_fits(client, root):
    with zipfile.ZipFile(root / "a.jar", "w") as archive:
        archive.writestr("a.txt", "x")
    assert "unpack" in client.failure("read_file", path="a.jar")
    assert "no wildcards" in client.failure("move_file", source="*.zip", destination="b")
