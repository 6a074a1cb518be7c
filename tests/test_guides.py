"""Each guide's commands are run as its page gives them, and print what the page shows.

After a change of wording: pytest tests/test_guides.py -n0 --inline-snapshot=fix
"""

import hashlib
import io
import os
import re
import tempfile
import textwrap
from collections import Counter
from decimal import Decimal

import docx
import pytest
from inline_snapshot import external_file
from python_calamine import CalamineWorkbook

from tests.support.github import TOKEN, fake_github
from tests.support.guides import GUIDES, ID, add_sample_issues, bank_totals, examples
from tests.support.terminal import typed
from tests.support.trees import make, picture
from workbench_mcp.cli import changes


@pytest.fixture
def follow(root, monkeypatch):
    """Runs a guide. It stops before each command, so that a test can look at what was done."""
    assert typed("demo", "--samples", root)[0] == 0
    monkeypatch.chdir(root)
    monkeypatch.setenv("WORKBENCH_TIMEZONE", "Europe/London")
    monkeypatch.setattr(tempfile, "tempdir", str(root.parent))

    def run(name):
        page = (GUIDES / name).read_text("utf-8")
        on_page, parts, end = {}, [], 0

        def steady(found):
            new = hashlib.sha256(bytes([len(on_page)])).hexdigest()[: len(found[0])]
            return on_page.setdefault(found[0], new)

        for example in examples(page):
            yield example
            real = {shown: own for own, shown in on_page.items()}
            _, screen = typed(*(real.get(word, word) for word in example.words))
            screen = ID.sub(steady, anywhere(screen, root))
            parts += [page[end : example.span[0]], *map(fitted, screen.strip("\n").splitlines())]
            end = example.span[1]
        assert parts
        assert "".join([*parts, page[end:]]) == external_file(GUIDES / name, format=".txt")

    return run


def anywhere(screen, root):
    """Without what differs between machines: paths, corners, and the size of compressed images."""
    screen = screen.translate(str.maketrans("┌┐└┘", "╭╮╰╯"))
    screen = screen.replace(str(root), "/home/me/practice").replace(str(root.parent), "/tmp")
    screen = re.sub(r"workbench-\w+\.", "workbench-page.", screen.replace(os.sep, "/"))
    return re.sub(r"[\d,]+ bytes \([\d.]+ KB\)", "15,954 bytes (15.6 KB)", screen)


def fitted(line):
    return textwrap.fill(line.rstrip(), 100, break_on_hyphens=False) + "\n"


def files_at_undo(steps, root):
    """Also checks that the undo, and the refusals after it, leave the files as they began."""
    before = picture(root)
    (during,) = (picture(root) for step in steps if step.words[0] == "undo")
    assert picture(root) == before
    return {name.replace(os.sep, "/"): data for name, (_, data) in during.items() if data}


def test_a_year_of_bank_exports(follow, root):
    expected = bank_totals(root)
    made = files_at_undo(follow("bank-exports.md"), root)["2026.xlsx"]
    header, *rows = (
        CalamineWorkbook.from_filelike(io.BytesIO(made)).get_sheet_by_index(0).to_python()
    )
    assert expected == {
        (month, category): Decimal(str(amount))
        for month, *amounts in rows
        for category, amount in zip(header[1:], amounts, strict=True)
    }
    year = Counter()
    for (_, category), amount in expected.items():
        year[category] += amount
    page = " ".join((GUIDES / "bank-exports.md").read_text("utf-8").split())
    assert [name for name, total in year.items() if f"{name} {total} " not in page] == []


def test_tidying_a_folder(follow, root):
    dates = {file: file.stat().st_mtime for file in (root / "Downloads").iterdir()}
    contents = {file.read_bytes() for file in dates}
    tidied = files_at_undo(follow("tidy-a-folder.md"), root)
    assert contents <= {*tidied.values()}
    assert {"Papers/2025/Boarding pass.PDF", "Papers/2026/document (1).pdf"} < tidied.keys()
    left = {name.rpartition(".")[2] for name in tidied if name.startswith("Downloads/")}
    assert left == {"zip", "crdownload", "txt"}
    assert {file: file.stat().st_mtime for file in dates} == dates


def test_finding_a_clause(follow, root):
    edited = files_at_undo(follow("find-a-clause.md"), root)["contracts/cleaning.docx"]
    clause = docx.Document(io.BytesIO(edited)).paragraphs[2]
    assert clause.text.endswith("a notice period of 30 days.")
    assert "".join(run.text for run in clause.runs if run.bold) == "notice30"


def test_planning_a_week(follow):
    events = [
        typed("calendar", "export")[1].count("BEGIN:VEVENT")
        for step in follow("plan-a-week.md")
        if step.words[0] == "undo"
    ]
    assert events == [8, 6]
    assert "VEVENT" not in typed("calendar", "export")[1]


def test_triaging_issues(follow, monkeypatch):
    with fake_github() as github:
        add_sample_issues(github)
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        framed = changes.draft_panel  # The frame's width must not depend on the stand-in's address.
        monkeypatch.setattr(
            changes,
            "draft_panel",
            lambda text: framed(text.replace(github.url, "https://api.github.com")),
        )
        for step in follow("triage-issues.md"):
            if step.heading == "With your own repository":
                assert github.writes == []
                monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
                monkeypatch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
    _, second, third, _ = github.issues["acme/app"]
    assert [label["name"] for label in second["labels"]] == ["bug"]
    assert (third["state"], third["state_reason"], len(github.writes)) == (
        "closed",
        "not_planned",
        2,
    )


def test_samples_are_never_written_among_a_persons_files(root):
    make(root, {"calendar.ics": "mine"})
    before = picture(root)
    for place in (root, root / "calendar.ics"):
        status, screen = typed("demo", "--samples", place)
        assert (status, str(place) in screen, picture(root)) == (2, True, before)


def test_a_glob_as_the_database_is_pointed_to_tables(client):
    refusal = client.failure("run_query", database="bank/*.csv", sql="SELECT 1")
    assert ("a source in tables" in refusal, "change_files" in refusal) == (True, False)
