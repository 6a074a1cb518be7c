"""Other people's text cannot control the terminal, whichever command shows it."""

import re

import pytest

from tests.github.test_approval import draft
from tests.support.hosts import run_here
from tests.support.terminal import on_terminal, typed

HOSTILE = "[red]a[/x] :smile: \x1b]0;title\x07\x9b2J"


@pytest.mark.slow
def test_escapes_and_markup_are_shown_as_text(client, github):
    github.add_issue(HOSTILE)
    approval = draft(client, "comment_on_issue", number=1, body=HOSTILE)
    screens = [
        typed(*command)[1]
        for command in (
            ["call", "get_issue", "number=1"],
            ["call", "list_issues"],
            ["approvals"],
            ["approve", approval, "--yes"],
        )
    ]
    screens.append(on_terminal("inspect", "get_issue", "number=1"))
    screens.append(typed("changes", client.fields("list_changes")["changes"][0]["id"])[1])
    github.canned = [(422, {}, {"message": HOSTILE})]
    screens.append(typed("approve", draft(client), "--yes")[1].rpartition("╯")[2])
    for screen in screens:
        assert "[red]a[/x] :smile:" in screen
        assert not re.search("\x1b]|\x07|\x9b", screen)


def test_pull_requests_are_listed_as_a_table(github):
    github.add_pull("Raise the timeout")
    assert "1 open Raise the timeout" in " ".join(
        typed("call", "list_issues", "kind=pull")[1].split()
    )


@pytest.mark.slow
def test_inspect_calls_nothing_unasked_when_only_github_is_offered(github, monkeypatch, capsys):
    run = run_here(monkeypatch, capsys, "inspect", "--toolsets", "github")
    assert (run.status, "list_issues" in run.out, github.seen) == (0, True, [])
