"""A suggestion is offered for a misspelling, and for nothing else."""

import re

import pytest

from tests.support.hosts import run_here
from workbench_mcp.errors import correction
from workbench_mcp.settings.model import zone_advice


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("apend", "append"),
        ("pathh", "path"),
        ("frist", "first"),
        ("qeury", "query"),
        ("slq", "sql"),
        ("lokal", "local"),
        ("label", "labels"),
        ("max_row", "max_rows"),
        ("oldText", "old_text"),
        ("readfle", "read_file"),
        ("dry-run", "dry_run"),
        ("unit_price", "Unit Price"),
        ("resume.pdf", "Résumé.pdf"),
        ("reprot 2024.md", "report 2024.md"),
        ("отчт.txt", "отчет.txt"),
    ],
)
def test_a_misspelling_is_corrected(typed, meant):
    assert correction(typed, ["offset", meant, "remove_labels"]) == meant


@pytest.mark.parametrize(
    ("typed", "other"),
    [
        ("remove_assignees", "remove_labels"),
        ("sort", "offset"),
        ("sort", "port"),
        ("add_labels", "labels"),
        ("min_rows", "max_rows"),
        ("include", "exclude"),
        ("ascending", "descending"),
        ("unread", "read"),
        ("preset", "reset"),
        ("start_date", "start_line"),
        ("created_by", "created_at"),
        ("delete_issue", "delete_file"),
        ("set_issue", "get_issue"),
        ("import_calendar", "export_calendar"),
        ("report 2023.md", "report 2024.md"),
        ("invoice-12.pdf", "invoice-21.pdf"),
        ("sales2", "sales"),
        ("plan_a", "plan_b"),
        ("colA", "colB"),
        ("main.c", "main.h"),
        ("june.csv", "july.csv"),
        ("x", "y"),
        ("..", "_"),
        ("", "a"),
    ],
)
def test_another_name_is_not_offered(typed, other):
    assert correction(typed, [other]) is None
    assert correction(other, [typed]) is None


def test_nothing_is_offered_when_two_choices_are_as_likely():
    assert correction("dat", ["date", "data"]) is None
    assert correction("Date", ["date", "data"]) == "date"


def test_a_zone_is_found_by_its_city_and_never_guessed():
    assert "'America/New_York'" in zone_advice("new york")
    for name in ("Europe/Munich", "PST", "UTC+2", "GMT+2"):
        assert "Did you mean" not in zone_advice(name)


def test_an_unknown_argument_gets_the_usage_and_no_guess(client):
    for tool, arguments in (
        ("update_issue", {"number": 1, "remove_reviewers": ["a"]}),
        ("list_issues", {"sort": "created"}),
    ):
        failure = client.failure(tool, **arguments)
        assert "has no argument" in failure
        assert "Did you mean" not in failure


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["aprove"], "Did you mean 'approve'?"),
        (["token", "revok"], "Did you mean 'revoke'?"),
        (["tools", "--jsn"], "(Possible options: --json)"),
        (["token", "remove"], None),
        (["install", "--move"], None),
        (["token", "create", "--approve"], None),
    ],
)
def test_the_command_line_offers_only_corrections(monkeypatch, capsys, words, offered):
    done = run_here(monkeypatch, capsys, *words)
    assert (done.status, "No such" in done.err) == (2, True)
    assert (offered in done.err) if offered else not re.search("Did you|Possible", done.err)


def test_an_sql_function_is_offered_only_for_its_misspelling(client, root):
    (root / "a.csv").write_text("n\n1\n")
    misspelt, other = (
        client.failure("run_query", database="a.csv", sql=f"SELECT {name}(n) FROM a")
        for name in ("medain", "date_format")
    )
    assert 'Did you mean "median"?' in misspelt
    assert "Did you mean" not in other
