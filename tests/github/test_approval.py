import json
import sqlite3
import subprocess
from contextlib import closing
from functools import partial

import pytest
from mcp import MCPError
from mcp_types import ElicitResult

from tests.state.support import execute
from tests.support.client import connect_to, connect_to_process
from tests.support.hosts import run_here
from tests.support.processes import WORKBENCH, http_server, workbench
from workbench_mcp import Settings, create_server

YES = ElicitResult(action="accept", content={"approve": True})


def draft(client, tool="create_issue", **arguments):
    result = client.call(tool, **(arguments or {"title": "A"}))
    reply = json.loads(result.content[0].text)
    assert result.is_error
    assert "Nothing was posted" in reply["error"]
    assert f"workbench approve {reply['approval_id']}" in reply["hint"]
    return reply["approval_id"]


def answering(answer, asked):
    async def callback(context, params):
        asked.append(params)
        return answer

    return callback


@pytest.fixture
def allowed(connect):
    return connect(github={"writes": "allow"})


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_that_can_ask_is_given_the_exact_text_and_its_yes_posts_once(github, mode):
    asked, body = [], "Vec<String>\u202e\x1b[2J\n" + "x" * 60_000
    with connect_to_process(mode=mode, elicitation_callback=answering(YES, asked)) as client:
        assert (
            client.fields("create_issue", title="T", body=body, labels=["bug"])["issue"]["number"]
            == 1
        )
        (change,) = client.fields("list_changes")["changes"]
        assert "cannot be undone" in client.failure("undo_change", change_id=change["id"])
    (question,) = asked
    assert "acme/app" in question.message
    assert question.message.endswith(
        'Title: T\nLabels: "bug"\nBody (60,017 characters on 2 lines):\n'
        f"Vec<String><U+202E><U+001B>[2J\n{'x' * 60_000}\n"
        "(End of 60,017 characters on 2 lines. Scroll to read them all.)"
    )
    assert [each["type"] for each in question.requested_schema["properties"].values()] == [
        "boolean"
    ]
    assert [seen.body for seen in github.writes] == [
        {"title": "T", "body": body, "labels": ["bug"]}
    ]
    assert (change["tool"], change["undoable"], change["outcome"]) == (
        "create_issue",
        False,
        "posted",
    )
    assert change["approved_by"] == "the user, asked by mcp"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("action", "content", "is_kept"),
    [
        ("accept", {"approve": False}, False),
        ("accept", {"approve": "yes"}, True),
        ("accept", {}, True),
        ("decline", None, True),
        ("decline", {"approve": True}, True),
        ("cancel", None, True),
    ],
)
def test_only_a_yes_posts_and_only_a_submitted_no_drops_the_draft(
    github, home, mode, action, content, is_kept
):
    callback = answering(ElicitResult(action=action, content=content), [])
    with connect_to(create_server(Settings()), mode=mode, elicitation_callback=callback) as client:
        reply = client.failure("create_issue", title="A")
    assert ("workbench approve" in reply, "user declined" in reply) == (is_kept, not is_kept)
    with closing(sqlite3.connect(home / "state/workbench.sqlite")) as database:
        [(status,)] = database.execute("SELECT status FROM approvals")
    assert (status, github.seen) == ("waiting" if is_kept else "rejected", [])


@pytest.mark.slow
def test_a_draft_that_the_host_declined_can_be_approved(github):
    callback = answering(ElicitResult(action="decline"), [])
    with connect_to(create_server(Settings()), elicitation_callback=callback) as client:
        assert workbench("approve", draft(client), "--yes").returncode == 0
    assert [seen.body["title"] for seen in github.writes] == ["A"]


def test_an_answer_counts_once_and_only_for_its_own_question(github):
    with connect_to(create_server(Settings()), elicitation_callback=answering(YES, [])) as client:

        def send(title, **more):
            call = partial(
                client.sdk.session.call_tool,
                "create_issue",
                {"title": title},
                allow_input_required=True,
                **more,
            )
            return client.portal.call(call)

        question = send("A")
        answers = dict.fromkeys(question.input_requests, YES)
        assert send("A", input_responses=answers).input_requests
        for title, state in (("B", question.request_state), ("A", "forged")):
            with pytest.raises(MCPError):
                send(title, input_responses=answers, request_state=state)
        assert github.writes == []
        first, replay = (
            send("A", input_responses=answers, request_state=question.request_state)
            for _ in range(2)
        )
    assert (first.is_error, "already been used" in replay.content[0].text, len(github.writes)) == (
        False,
        True,
        1,
    )


@pytest.mark.slow
def test_a_draft_waits_for_the_user_at_a_terminal(client, github, monkeypatch):
    github.add_issue()
    arguments = {"number": 1, "body": "[red]Thanks\u200b\x1b]0;x\x07"}
    approval = draft(client, "comment_on_issue", **arguments)
    assert draft(client, "comment_on_issue", **arguments) == approval
    assert "no argument" in client.failure("comment_on_issue", approval_id=approval, **arguments)
    other = draft(client)
    assert [line.split()[0] for line in workbench("approvals").stdout.splitlines()[::2]] == [
        approval,
        other,
    ]
    assert [workbench("approve", approval, input=text).returncode for text in ("", "n\n")] == [3, 1]
    assert workbench("reject", other).returncode == 0
    assert "rejected" in workbench("approve", other, "--yes").stderr
    assert github.writes == []
    monkeypatch.setenv("GITHUB_DEFAULT_REPO", "")
    run = workbench("approve", approval, input="y\n")
    assert "[red]Thanks<U+200B><U+001B>]0;x<U+0007>" in run.stderr
    assert [seen.body for seen in github.writes] == [{"body": arguments["body"]}]
    assert "with `workbench approve`)  posted, not undoable" in workbench("changes").stdout


@pytest.mark.slow
def test_words_that_blank_lines_push_off_the_screen_are_pointed_out(client, github):
    github.add_issue()
    approval = draft(client, "comment_on_issue", number=1, body="Secret" + "\n" * 60 + "Thanks")
    last_lines = workbench("approve", approval, input="n\n").stderr.splitlines()[-5:]
    assert "End of 72 characters on 61 lines" in "".join(last_lines)


@pytest.mark.slow
def test_racing_approvals_post_once(client, github):
    command = [*WORKBENCH, "approve", draft(client), "--yes"]
    racers = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for _ in range(4)
    ]
    assert (sorted(racer.wait() for racer in racers), len(github.writes)) == ([0, 1, 1, 1], 1)


@pytest.mark.slow
def test_an_approval_expires_and_never_takes_another_servers_token(
    client, github, home, monkeypatch, capsys
):
    approval = draft(client)
    with monkeypatch.context() as patch:
        patch.setenv("GITHUB_API_URL", f"{github.url}/other")
        assert "this token is for" in workbench("approve", approval, "--yes").stderr
        # The default is the real GitHub, so this runs here, where nothing can connect.
        patch.setenv("GITHUB_API_URL", "")
        for way_out in ("socket.getaddrinfo", "socket.socket.connect"):
            patch.setattr(way_out, lambda *_, **__: pytest.fail("It tried to connect."))
        refused = run_here(patch, capsys, "approve", approval, "--yes")
        assert "is for https://api.github.com" in refused.err
    with closing(sqlite3.connect(home / "state/workbench.sqlite")) as database, database:
        database.execute("UPDATE approvals SET time = time - 25 * 3600")
    assert "24 hours old" in workbench("approve", approval, "--yes").stderr
    assert (github.seen, draft(client) != approval) == ([], True)


@pytest.mark.slow
def test_a_refused_post_keeps_its_text_under_a_new_approval(client, github):
    approval = draft(client)
    github.canned = [(401, {}, {"message": "Bad credentials"})]
    assert "Nothing was posted" in workbench("approve", approval, "--yes").stderr
    assert (draft(client) != approval, client.fields("list_changes")["changes"]) == (True, [])


def test_writes_off_unlists_the_tools(connect):
    names = {tool.name for tool in connect(github={"writes": "off"}).request("list_tools").tools}
    assert {name for name in names if "issue" in name} == {
        "list_issues",
        "get_issue",
        "search_issues",
    }


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("create_issue", {"title": "A", "repo": "acme/private"}, "may write to"),
        ("create_issue", {"title": "A\nLabels: none"}, "one line"),
        ("create_issue", {"title": "A", "body": "x" * 65_537}, "limit is 65,536"),
        ("comment_on_issue", {"number": 1, "body": " "}, "empty"),
        ("update_issue", {"number": 1}, "nothing to change"),
        ("update_issue", {"number": 1, "title": " "}, "one line"),
        ("update_issue", {"number": 1, "state": "open", "state_reason": "duplicate"}, "is open"),
        ("update_issue", {"number": 1, "remove_labels": ["."]}, "names of 1 to 100"),
    ],
)
def test_a_draft_that_cannot_be_posted_is_refused_at_once(allowed, github, tool, arguments, cause):
    assert cause in allowed.failure(tool, **arguments)
    assert github.seen == []


@pytest.mark.parametrize("answer", [(502, {}, {}), "hang up", "stall"])
def test_a_write_without_a_clear_answer_is_sent_once_and_called_unknown(connect, github, answer):
    allowed = connect(github={"writes": "allow", "timeout_seconds": 1})
    github.canned = [answer]
    failure = allowed.failure("create_issue", title="A")
    assert ("outcome is unknown" in failure, "list_issues" in failure, len(github.seen)) == (
        True,
        True,
        1,
    )
    assert allowed.fields("list_changes")["changes"][0]["outcome"] == "unknown"


@pytest.mark.parametrize("status", [301, 307])
def test_a_write_is_never_redirected_or_turned_into_a_read(allowed, github, status):
    github.canned = [(status, {"Location": f"{github.url}/repositories/2/issues"}, {})]
    failure = allowed.failure("create_issue", title="A")
    assert ("Nothing was posted" in failure, "renamed" in failure, len(github.seen)) == (
        True,
        True,
        1,
    )


def test_what_github_drops_is_named(allowed, github):
    github.may_push = False
    note = allowed.fields("create_issue", title="A", labels=["bug"])["note"]
    assert note.startswith("Created, but these labels were not applied: bug.")
    assert (
        "not applied: octo-bot"
        in allowed.fields("update_issue", number=1, add_assignees=["octo-bot"])["note"]
    )


def test_an_update_touches_only_the_named_labels_and_reports_a_partial_result(allowed, github):
    github.add_issue(labels=["a/b ?", "theirs"])
    reply = allowed.fields(
        "update_issue",
        number=1,
        state="closed",
        add_labels=["new"],
        remove_labels=["a/b ?", "absent"],
    )
    assert (reply["issue"]["labels"], reply["issue"]["state"]) == (["theirs", "new"], "closed")
    github.canned_writes = [(200, {}, []), (403, {}, {"message": "No"})]
    failure = allowed.failure("update_issue", number=1, state="open", add_labels=["x"])
    assert ("This much was done: adding labels" in failure, "Nothing was posted" in failure) == (
        True,
        False,
    )


@pytest.mark.slow
@pytest.mark.parametrize("answer", [(201, {}, {}), (200, {}, []), (303, {}, {})])
def test_an_unreadable_success_is_unknown_and_leaves_no_draft(client, github, answer):
    github.add_issue()
    for approval in (draft(client), draft(client, "comment_on_issue", number=1, body="B")):
        github.canned = [answer]
        assert "outcome is unknown" in workbench("approve", approval, "--yes").stderr
    assert (workbench("approvals").stdout, len(github.writes)) == ("Nothing is waiting.\n", 2)


@pytest.mark.slow
def test_a_post_that_the_journal_cannot_confirm_is_not_offered_again(client, github, home):
    approval = draft(client)
    with closing(sqlite3.connect(home / "state/workbench.sqlite")) as database, database:
        database.execute(
            "CREATE TRIGGER full BEFORE UPDATE OF details ON changes "
            "BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
        )
    assert workbench("approve", approval, "--yes").returncode == 0
    assert (workbench("approvals").stdout, len(github.writes)) == ("Nothing is waiting.\n", 1)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"api_url": "http://127.0.0.1:port"}, "GITHUB_API_URL"), ({"token": "a b "}, "GITHUB_TOKEN")],
)
def test_a_setting_that_cannot_work_is_named_and_journals_no_post(connect, github, setting, cause):
    client = connect(github={"writes": "allow", **setting})
    assert cause in client.failure("create_issue", title="A")
    assert (github.seen, client.fields("list_changes")["changes"]) == ([], [])


def test_half_a_surrogate_pair_is_refused(allowed, github):
    assert "surrogate" in allowed.failure("create_issue", title="A", body="\ud83d")
    assert github.seen == []


def test_a_joiner_is_shown_wherever_it_is_not_spelling(github):
    asked, spelt = (
        [],
        "👩\u200d💻 🏳\ufe0f\u200d🌈 \u0645\u06cc\u200c\u062e \u0915\u094d\u200d\u0937",
    )
    callback = answering(ElicitResult(action="decline"), asked)
    with connect_to(create_server(Settings()), elicitation_callback=callback) as client:
        client.failure("create_issue", title="A", body=f"{spelt} 日\u200c本\ufe0f語 ж\u200dж")
    assert asked[0].message.endswith(f"{spelt} 日<U+200C>本<U+FE0F>語 ж<U+200D>ж")


def test_the_issue_that_an_update_returns_is_marked_untrusted(allowed, github):
    github.add_issue()
    assert "other people's" in allowed.fields("update_issue", number=1, state="closed")["untrusted"]
    (change,) = allowed.fields("list_changes")["changes"]
    assert allowed.call("list_changes", change_id=change["id"]).meta["workbench/untrusted"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_over_http_a_yes_posts_once_and_a_client_that_cannot_ask_gets_a_draft(github, mode):
    asked = []
    with http_server() as url:
        with connect_to(f"{url}/mcp", mode=mode) as client:
            approval = draft(client)
        assert github.seen == []
        callback = answering(YES, asked)
        with connect_to(f"{url}/mcp", mode=mode, elicitation_callback=callback) as client:
            client.fields("create_issue", title="A")
    assert "already been used" in workbench("approve", approval, "--yes").stderr
    assert (len(asked), len(github.writes)) == (1, 1)


def test_a_label_with_an_invisible_character_is_removed_and_added_as_it_is_seen(allowed, github):
    github.add_issue(labels=["\ufe0fbug", "\u200bold"])
    reply = allowed.fields(
        "update_issue", number=1, remove_labels=["bug", "\u200bold"], add_labels=["\ufe0fnew"]
    )
    assert (reply["issue"]["labels"], "note" in reply) == (["new"], False)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("meanwhile", "cause", "posts"),
    [
        (["reject"], "been rejected", 0),
        (["approve", "--yes"], "been used", 1),
        ([], "hours old", 0),
    ],
)
@pytest.mark.slow
def test_a_yes_is_void_if_the_draft_was_settled_or_expired_while_it_was_asked(
    either_state, github, mode, meanwhile, cause, posts
):
    async def slow_yes(context, params):
        ((approval,),) = execute("SELECT id FROM approvals")
        if meanwhile:
            assert workbench(*meanwhile, approval).returncode == 0
        else:
            execute("UPDATE approvals SET time = time - 25 * 3600")
        return YES

    with connect_to(create_server(Settings()), mode=mode, elicitation_callback=slow_yes) as client:
        assert cause in client.failure("create_issue", title="A")
    assert len(github.writes) == posts


def question(tool, **arguments):
    asked = []
    callback = answering(ElicitResult(action="decline"), asked)
    with connect_to(create_server(Settings()), elicitation_callback=callback) as client:
        client.failure(tool, **arguments)
    return asked[0].message


def test_the_question_names_the_title_and_kind_and_shows_an_edit_as_a_diff(github):
    github.add_issue("Crash\u202e", body="One\r\nTwo\r\nThree")
    github.add_pull("Mend it")
    asked = question("update_issue", number=1, title="Crash", body="One\n2\nThree")
    assert asked.startswith('Change acme/app#1, the issue "Crash<U+202E>" (')
    assert asked.endswith(
        "Title:\n-Crash<U+202E>\n+Crash\nBody:\n@@ -1,3 +1,3 @@\n One\n-Two\n+2\n Three"
    )
    assert 'the pull request "Mend it"' in question("comment_on_issue", number=2, body="B")
    long = "word " * 5_000 + "last"
    assert long in question("update_issue", number=1, body=long)


def test_a_post_to_an_issue_that_is_not_there_is_not_drafted(client):
    failure = client.failure("comment_on_issue", number=7, body="B")
    assert ("does not exist" in failure, "workbench approve" in failure) == (True, False)


def test_an_update_edits_unassigns_and_closes_as_not_planned(allowed, github):
    github.add_issue(assignees=[github.user("a"), github.user("b")])
    change = {"title": "New", "body": "", "state_reason": "not_planned"}
    issue = allowed.fields("update_issue", number=1, remove_assignees=["a"], **change)["issue"]
    assert issue.items() >= (change | {"state": "closed", "assignees": ["b"]}).items()
    github.may_push = False
    again = allowed.fields(
        "update_issue", number=1, remove_assignees=["b"], state_reason="completed"
    )
    assert "not applied: removing b" in again["note"]
    assert "reason was not applied" in again["note"]


def test_an_update_that_github_would_pass_over_is_never_a_plain_success(allowed, github):
    github.add_issue(assignees=[github.user("a"), github.user("bo-w")])
    reply = allowed.fields("update_issue", number=1, remove_assignees=["@a", "bo"])
    assert (reply["issue"]["assignees"], reply["note"][-16:]) == (["bo-w"], "not removed: bo.")
    assert "only in a search" in allowed.failure("update_issue", number=1, add_assignees=["@me"])
    github.add_pull(merged=True)
    assert "is merged" in allowed.failure("update_issue", number=2, state="open")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_edit_is_not_sent_if_the_text_has_changed_since(github, mode):
    issue = github.add_issue()

    async def slow_yes(context, params):
        issue["body"] = "Theirs"
        return YES

    with connect_to(create_server(Settings()), mode=mode, elicitation_callback=slow_yes) as client:
        failure = client.failure("update_issue", number=1, body="Mine", state="closed")
    assert ("Nothing was posted" in failure, github.writes) == (True, [])
    assert ("has changed" in failure, "workbench approve" in failure) == (True, False)


@pytest.mark.slow
def test_one_yes_covers_several_drafts_in_order_and_a_failure_stops_the_rest(client, github):
    ids = [draft(client, title=title) for title in "ABC"]
    assert (workbench("approve", ids[0], "wrong", "--yes").returncode, github.writes) == (1, [])
    github.canned_writes = [(201, {}, github.add_issue()), (403, {}, {})]
    run = workbench("approve", *ids, ids[0], input="y\n")
    assert [f"Title: {title}" in run.stderr for title in "ABC"] == [True] * 3
    assert [seen.body["title"] for seen in github.writes] == ["A", "B"]
    assert (run.returncode, len(run.stdout.splitlines())) == (1, 1)
    assert f"Still waiting: {ids[2]}" in run.stderr
