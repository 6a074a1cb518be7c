import pytest

from tests.github.test_reading import pages
from tests.support.github import WHEN


@pytest.fixture
def toolsets():
    return ["github"]


def states(reply):
    return [(each["number"], each["state"], each["pull"]["draft"]) for each in reply["issues"]]


def test_pull_requests_are_listed_and_searched_apart_from_issues(client, github):
    github.add_pull(merged=True)
    github.add_issue()
    github.add_pull(draft=True)
    github.add_pull(state="closed")
    every = [(4, "closed", False), (3, "open", True), (1, "merged", False)]
    for filters in ({}, {"labels": ["bug"]}):
        found = pages(client, "list_issues", kind="pull", state="all", limit=2, **filters)
        assert [row for page in found for row in states(page)] == every
    assert "does not belong" in client.failure("list_issues", cursor=found[0]["next_cursor"])
    for query, sent in (("x type:pr", "x"), ("is:merged", "is:merged")):
        assert states(client.fields("search_issues", query=query)) == every[::-1]
        assert github.seen[-1].query["q"] == f"repo:acme/app is:pr {sent}"
    assert "one kind at a time" in client.failure("search_issues", query="is:issue is:pr")


def test_a_pull_request_shows_its_checks_reviews_files_and_whole_discussion(client, github):
    pull = github.add_pull(merged=True)
    pull.check_runs += (
        {"name": f"job {n}", "status": "completed", "conclusion": "success"} for n in range(250)
    )
    pull.check_runs.append({"name": "slow", "status": "in_progress", "conclusion": None})
    pull.statuses.append({"context": "lint", "state": "failure", "target_url": "https://ci.test"})
    github.add_review(pull, "a", "CHANGES_REQUESTED", long := "Why? " * 6_000)
    github.add_review(pull, "b", "CHANGES_REQUESTED")
    github.add_review(pull, "a", "COMMENTED")
    github.add_review(pull, "b", "APPROVED")
    github.add_review(pull, "c", "PENDING")
    github.add_file(pull, "new.py", status="renamed", previous_filename="old.py")
    github.add_comment(pull.issue, "Thanks")
    github.add_line_comment(pull, "Off by one", "new.py", 7)

    found = pages(client, "get_issue", number=1)

    issue, shown = found[0]["issue"], found[0]["issue"]["pull"]
    assert (issue["state"], issue["closed_at"]) == ("merged", WHEN)
    assert [shown[key] for key in ("merged", "draft", "base", "head")] == [
        *(True, False, "main", "fix")
    ]
    assert shown["checks"][:2] == [
        {"name": "lint", "result": "failure", "url": "https://ci.test"},
        {"name": "slow", "result": "in_progress"},
    ]
    assert shown["check_counts"] == {"failure": 1, "in_progress": 1, "success": 250}
    assert shown["checks_truncated"]
    verdicts = {each["author"]: each["state"] for each in shown["reviews"]}
    assert verdicts == {"a": "changes_requested", "b": "approved"}
    assert [(each["from"], each["path"]) for each in shown["files"]] == [("old.py", "new.py")]
    plain, on_line, *review = (each for page in found for each in page["comments"])
    assert (plain["body"], on_line["path"], on_line["line"]) == ("Thanks", "new.py", 7)
    assert "".join(each["body"] for each in review) == long


def test_what_the_token_cannot_read_is_never_called_empty(client, github):
    github.add_pull(merged=True)
    github.forbidden = ("/check-runs",)
    shown = client.fields("get_issue", number=1)["issue"]["pull"]
    assert (shown["checks"], shown["files"], "Checks" in shown["notes"][0]) == (None, [], True)
    github.forbidden = ("/pulls/1",)
    shown = client.fields("get_issue", number=1)["issue"]["pull"]
    assert (shown["merged"], "files" in shown) == (True, False)
    assert "Pull requests" in shown["notes"][0]


def test_a_diff_is_paged_to_its_last_line_and_never_joined_across_a_push(client, github):
    pull, expected = github.add_pull(), ""
    for n in range(130):
        patch = "@@ -0,0 +1 @@\n+" + 'é"' * (20_000 if n == 110 else 100)
        github.add_file(pull, f"{n}.py", patch, "added")
        expected += f"diff --git a/{n}.py b/{n}.py\n--- /dev/null\n+++ b/{n}.py\n{patch}\n"
    github.add_file(pull, "logo.png")
    github.add_file(pull, "z.py", "@@ -1 +1 @@\n-a\n+\u202ea")

    found = pages(client, "get_issue", number=1, diff=True)

    text = "".join(page["diff"] for page in found)
    assert text.startswith(expected)
    assert "+++ b/logo.png\n[GitHub shows no lines" in text
    assert text.endswith("+<U+202E>a\n")
    pull.own["head"]["sha"] = "pushed"
    cursor = found[0]["next_cursor"]
    assert "has changed" in client.failure("get_issue", number=1, diff=True, cursor=cursor)
    github.add_issue()
    assert "has no diff" in client.failure("get_issue", number=2, diff=True)
