"""Other people's text cannot control the terminal, whichever command shows it."""

import re

import pytest

from tests.cli.test_results import on_terminal
from tests.github.test_approval import draft
from tests.support.processes import workbench

HOSTILE = "[red]a[/x] :smile: \x1b]0;title\x07\x9b2J"


@pytest.mark.slow
def test_escapes_and_markup_are_shown_as_text(client, github):
    github.add_issue(HOSTILE)
    approval = draft(client, "comment_on_issue", number=1, body=HOSTILE)
    screens = [
        on_terminal(*command)
        for command in (
            ["call", "get_issue", "number=1"],
            ["inspect", "get_issue", "number=1"],
            ["approvals"],
            ["approve", approval, "--yes"],
        )
    ]
    screens.append(on_terminal("changes", client.fields("list_changes")["changes"][0]["id"]))
    github.canned = [(422, {}, {"message": HOSTILE})]
    screens.append(workbench("approve", draft(client), "--yes").stderr)
    for screen in screens:
        assert "[red]a[/x] :smile:" in screen
        assert not re.search("\x1b]|\x07|\x9b", screen)


@pytest.mark.slow
def test_inspect_calls_nothing_unasked_when_only_github_is_offered(github):
    run = workbench("inspect", "--toolsets", "github")
    assert (run.returncode, "list_issues" in run.stdout, github.seen) == (0, True, [])
