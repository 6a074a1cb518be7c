import os
import random
import re
import sqlite3
import time
from contextlib import closing

import pytest

from tests.sql.workbooks import make_workbook
from tests.support.documents import (
    at,
    docx,
    drawn_pdf,
    epub,
    locked_pdf,
    msg,
    odt,
    paragraph,
    pdf,
    picture,
    pptx,
    run,
    shape,
    stream,
    zipped,
)
from tests.support.processes import workbench
from tests.support.trees import body, make, posix_only
from workbench_mcp import system
from workbench_mcp.documents import cache
from workbench_mcp.documents.extraction import Document
from workbench_mcp.files import search

PHRASE = "90-day notice period"


def found(client, query=PHRASE, **options):
    return body(client.text("search_files", content_query=query, **options))


@pytest.fixture
def cached(home):
    """The names of the files whose text is in the cache."""

    def names():
        with closing(sqlite3.connect(home / "state/document-text.sqlite")) as connection:
            paths = connection.execute("SELECT path FROM texts").fetchall()
        return sorted(os.path.basename(os.fsdecode(path)) for (path,) in paths)

    return names


def test_a_line_found_in_any_format_is_that_line_in_read_file(client, root):
    files = {
        "a.docx": docx(
            paragraph("Intro") + paragraph("a 90-", run("day no", "<w:b/>"), "tice period")
        ),
        "b.eml": f"Subject: Hi\n\n{PHRASE}",
        "c.epub": epub(f"<p>One</p><p>{PHRASE}</p>"),
        "d.msg": msg({0x0037: "Hi", 0x1000: PHRASE}),
        "e.odt": odt(f"<text:p>{PHRASE}</text:p>"),
        "f.pdf": pdf(["Cover"], ["Terms", PHRASE]),
        "g.pptx": pptx(shape("Title"), shape("Terms"), notes=shape(PHRASE)),
        "h.rtf": r"{\rtf1 One\par 90-day {\b notice} period}",
        "i.txt": PHRASE,
        "k.zip": zipped({f"{PHRASE}.txt": ""}),
    }
    make(root, files)
    rows = [*[[]] * 6, [None, "Acme", PHRASE, 1200.5]]
    make_workbook(root / "j.xlsx", {"Empty": [], "Terms of use": rows})
    reply = found(client)
    hits = re.findall(r"^(\S+)\n(?:  \[(.*)\]\n)?  (\d+): (.*)", reply, re.MULTILINE)
    assert [name for name, *_ in hits] == sorted([*files, "j.xlsx"])
    assert [place for _, place, *_ in hits if place] == ["page 2", "slide 2", "sheet Terms of use"]
    assert f"row 7: Acme | {PHRASE} | 1200.5" in reply
    for name, _, line, text in hits:
        shown = client.text("read_file", path=name, start_line=line, end_line=line)
        assert body(shown).removesuffix("\n") == text
    assert found(client) == reply
    assert [found(client, max_results=1, offset=n).split()[0] for n in (0, 8)] == [
        "a.docx",
        "i.txt",
    ]
    assert (
        client.text("search_files", content_query=PHRASE, count=True).split("\n")[0].endswith("11")
    )
    assert "run_query" in client.failure("read_file", path="j.xlsx")
    (resource,) = client.request("read_resource", (root / "f.pdf").as_uri()).contents
    assert resource.text == body(client.text("read_file", path="f.pdf"))


def test_a_phrase_is_found_wherever_the_layout_broke_it(client, root):
    cell = at(40, 700, "Term") + at(200, 700, "a 90-day") + at(400, 700, "Both")
    make(
        root,
        {
            "break.pdf": pdf(["on a 90-day", "notice period."]),
            "cell.pdf": drawn_pdf(cell + at(200, 688, "notice period") + at(400, 688, "sides")),
            "dash.pdf": pdf(["on a 90-", "day notice period."]),
            "hyphen.pdf": pdf(["on a 90-day no-", "tice period."]),
            "padding.pdf": drawn_pdf(at(40, 700, "90-day") + at(300, 700, "notice period")),
            "quoted.eml": "Subject: Re\n\n> a 90-day\n> notice period",
            "typeset.docx": docx(paragraph("90\u2011day\xa0notice period")),
            "unlike.pdf": pdf(["90 day notice period", "90-day notice of a period"]),
        },
    )
    reply = found(client)
    assert re.findall(r"^\w+", reply, re.MULTILINE) == [
        *("break", "cell", "dash", "hyphen", "padding", "quoted", "typeset"),
    ]
    assert "  2: on a 90-day no-\n  3- tice period.\n" in reply
    assert "No line matches" in found(client, "90-DAY NOTICE", case_sensitive=True)


def test_context_and_patterns_work_in_documents(client, root):
    make(root, {"a.pdf": pdf(["one", "two 42", "three"], ["page turner"])})
    assert found(client, r"\d+$", regex=True, context=1) == (
        "a.pdf\n  2- one\n  [page 1]\n  3: two 42\n  4- three"
    )
    assert found(client, "page") == "a.pdf\n  [page 2]\n  6: page turner"


def test_scans_are_named_before_the_word_that_nothing_matches(client, root):
    scan = picture(0, 0, 600, 800)
    make(root, {"signed.pdf": drawn_pdf(scan, scan, at(40, 700, "Typed"), scan)})
    scans, nothing = found(client).split("\n")
    assert "signed.pdf (pages 1-2, 4)" in scans
    assert "No line matches" in nothing


def test_a_bad_file_costs_only_itself(client, root, monkeypatch):
    monkeypatch.setattr(search, "WORKER_MEGABYTES", 200)
    # Each form draws the one before it ten times.
    forms = [
        stream("/X Do " * 10, f"/Subtype /Form /Resources << /XObject << /X {number} 0 R >> >>")
        for number in range(4, 13)
    ]
    forms.append(stream("0 0 9 9 re f", "/Subtype /Form"))
    bomb = drawn_pdf("/X Do", objects=forms, fonts=">> /XObject << /X 3 0 R")
    good = pdf([PHRASE])
    make(root, {"a.pdf": bomb, "b.pdf": good[:99], "c.pdf": locked_pdf(), "d.pdf": good})
    reply = found(client)
    assert reply.startswith("d.pdf\n")
    for note in ("1 too large to read: a.pdf", "1 damaged: b.pdf", "1 locked: c.pdf"):
        assert note in reply
    assert found(client) == reply


def test_a_search_that_runs_out_of_time_leaves_less_for_the_next(
    connect, root, cached, tmp_path, monkeypatch
):
    """Even if a worker takes longer to start than the search may last."""
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(0.7)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(search, "WorkerPool", search.WorkerPool.__wrapped__)  # Not the shared ones.
    text = [f"line {number} of a page that is there to take time" for number in range(60)]
    make(root, {f"{number:02}.pdf": pdf(*[text] * 20) for number in range(24)})
    make(root, {"last.pdf": pdf([PHRASE])})
    client = connect(files={"roots": [root], "timeout_seconds": 0.05})
    counts = set()
    for _ in range(200):
        if len(counts) < 2 and "the same search again goes further" in found(client):
            counts.add(len(cached()))
    assert len(counts) == 2
    assert 0 < min(counts) < max(counts) < 25
    assert found(connect()).startswith("last.pdf\n")
    assert len(cached()) == 25


def test_cached_text_follows_the_file_and_obeys_each_servers_rules(connect, root, cached):
    make(root, {"a/secret.pdf": pdf([PHRASE]), "b/x.pdf": pdf(["old words"])})
    client = connect()
    assert "secret.pdf" in found(client)
    assert cached() == ["secret.pdf", "x.pdf"]
    make(root, {"b/x.pdf": pdf(["newer words"])})
    assert "newer" in found(client, "words")
    for files in ({"roots": [root / "b"]}, {"roots": [root], "deny": ["secret*"]}):
        other = connect(files=files)
        assert "No line matches" in found(other)
        other.failure("read_file", path=str(root / "a/secret.pdf"))


@posix_only
def test_the_cache_is_private(client, root, home):
    make(root, {"a.pdf": pdf([PHRASE])})
    found(client)
    assert (home / "state/document-text.sqlite").stat().st_mode & 0o777 == 0o600


def test_a_delete_a_move_and_forget_clear_the_cache(client, root, cached):
    names = ["a.pdf", "old/b.pdf", "old-not/c.pdf", "d.pdf"]
    make(root, {name: pdf([PHRASE]) for name in names})
    found(client)
    change = client.fields("delete_file", path="a.pdf")["change_id"]
    client.fields("delete_file", path="old", recursive=True)
    client.fields("move_file", source="d.pdf", destination="e.pdf")
    assert cached() == ["c.pdf"]
    assert workbench("forget", change, "--yes").returncode == 0
    assert cached() == []
    found(client)
    assert "No change" in workbench("forget", "--older-than", "9", "--yes").stdout
    assert cached() == []


def test_a_damaged_cache_is_made_anew(client, root, home, cached):
    make(root, {"a.pdf": pdf([PHRASE])})
    make(home, {"state/document-text.sqlite": b"not a database" * 999})
    assert PHRASE in found(client)
    assert cached() == ["a.pdf"]


def test_the_cache_drops_its_oldest_text_to_stay_within_its_size(home, monkeypatch, cached):
    monkeypatch.setattr(cache, "MEGABYTES", 1)
    with cache.TextCache(home / "state") as texts:
        for number in range(9):
            text = random.Random(number).randbytes(300_000)
            texts.put(f"/{number}", "1", Document("PDF", text, [], []), 100 + number)
        assert cached() == ["6", "7", "8"]
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 200)
        assert texts.get("/8", "1") is None
    assert (home / "state/document-text.sqlite").stat().st_size <= 2**20


def test_a_cloud_placeholder_is_counted_and_not_opened(client, root, monkeypatch):
    make(root, {"away.txt": PHRASE, "here.txt": f"{PHRASE}!"})
    away = (root / "away.txt").stat().st_ino
    monkeypatch.setattr(system, "HAS_PLACEHOLDERS", True)
    monkeypatch.setattr(system, "is_placeholder", lambda status: status.st_ino == away)
    note = "[Skipped 1 only in the cloud (read_file downloads one): away.txt]"
    assert found(client) == f"here.txt\n  1: {PHRASE}!\n{note}"
    assert note in found(client, base_path="away.txt")


def test_colour_codes_do_not_break_a_phrase(client, root):
    make(root, {"a.log": "ok\n\x1b[1;31mERROR\x1b[0m\x1b[K: disk full\n"})
    assert found(client, "error: disk", context=1) == "a.log\n  1- ok\n  2: ERROR: disk full"
    assert "  2: " in found(client, r"\x1b\[1;31m", regex=True)
