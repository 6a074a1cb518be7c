import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode

import pytest
from mcp_types import PromptReference

from tests.support.github import TOKEN, fake_github


@pytest.fixture
def toolsets():
    return ["github"]


def pages(client, tool, **arguments):
    found = [client.fields(tool, **arguments)]
    while cursor := found[-1]["next_cursor"]:
        found.append(client.fields(tool, cursor=cursor, **arguments))
    return found


def test_issues_are_trimmed_marked_untrusted_and_asked_for_as_github_wants(client, github):
    github.add_issue(body=None, user=None, labels=["bug"])
    github.add_issue("Vec<String> & [b]", body="`Vec<String>`\r\n" + "x" * 600)
    result = client.call("list_issues", labels=["a b", "c"], state="all")
    newest, oldest = result.structured_content["issues"]
    assert (oldest["body"], oldest["author"], oldest["labels"], len(oldest)) == (
        "",
        None,
        ["bug"],
        11,
    )
    assert (newest["title"], newest["body"][:15], newest["body_truncated"]) == (
        "Vec<String> & [b]",
        "`Vec<String>`\r\n",
        True,
    )
    assert (result.meta["workbench/untrusted"], result.structured_content["mode"]) == (True, "live")
    (seen,) = github.seen
    assert seen.query == {"per_page": "100", "state": "all", "labels": "a b,c"}
    assert (seen.headers["Authorization"], seen.headers["X-GitHub-Api-Version"]) == (
        f"Bearer {TOKEN}",
        "2022-11-28",
    )


def test_hidden_characters_go_and_nothing_else_changes(client, github):
    kept = "👩\u200d💻 ❤\ufe0f 1\ufe0f\u20e3 \u0645\u06cc\u200c\u062e <!-- é --> \x1b[0m"
    github.add_issue(
        "a\u202eb\u200d", body=f"ig\u200bno\u200dre\U000e0041\ufe01 é\u200d\u200dé {kept}"
    )
    issue = client.fields("get_issue", number=1)["issue"]
    assert (issue["title"], issue["body"]) == ("ab", f"ignore éé {kept}")


def test_among_pull_requests_pages_are_full_and_miss_and_repeat_nothing(client, github):
    for n in range(500):
        github.add_issue(is_pull=bool(n % 9))
    first = client.fields("list_issues", limit=7)
    github.add_issue("Opened meanwhile")
    rest = [client.fields("list_issues", limit=7, cursor=first["next_cursor"])]
    while cursor := rest[-1]["next_cursor"]:
        rest.append(client.fields("list_issues", limit=7, cursor=cursor))
    assert [[each["number"] for each in page["issues"]] for page in [first, *rest]] == [
        list(range(496 - 63 * page, 496 - 63 * (page + 1), -9)) for page in range(8)
    ]


def test_a_long_thread_is_paged_to_its_last_character(client, github):
    issue = github.add_issue(body='"\\' * 32_000)
    texts = [f"{n} " + "é" * (60_000 if n == 120 else 300) for n in range(250)]
    for text in texts:
        github.add_comment(issue, text)
    found = pages(client, "get_issue", number=1)
    parts = [
        page["issue"]["body"]
        for page in found
        if page is found[0] or page["issue"].get("body_continued")
    ]
    assert "".join(parts) == issue["body"]
    assert "".join(each["body"] for page in found for each in page["comments"]) == "".join(texts)


def test_a_search_is_kept_to_issues_of_one_repository(client, github):
    github.add_issue()
    github.incomplete = True
    reply = client.fields("search_issues", query="crash label:bug")
    assert github.seen[0].query["q"] == "repo:acme/app is:issue crash label:bug"
    assert (reply["incomplete_results"], len(reply["issues"])) == (True, 1)
    for query in (
        "x org:acme",
        "x (USER:acme)",
        'label:"a" ORG:"acme"',
        "repo:acme/app repo:acme/private",
    ):
        assert "widen" in client.failure("search_issues", query=query)
    assert "widen" in client.failure("search_issues", query="repo:acme/private", repo="acme/app")
    assert "256" in client.failure("search_issues", query="x" * 300)
    assert len(github.seen) == 1


@pytest.mark.parametrize(
    "repo", ["acme/app", "https://127.0.0.1/acme/app/issues/3", "git@127.0.0.1:acme/app.git"]
)
def test_a_repository_may_be_given_as_its_address(client, repo):
    assert client.fields("list_issues", repo=repo)["repo"] == "acme/app"


@pytest.mark.parametrize(
    "repo",
    ["app", "acme/..", "acme/app/../private", "acme/app?x", "https://other.invalid/acme/app"],
)
def test_a_doubtful_repository_is_never_asked_for(client, github, repo):
    client.failure("list_issues", repo=repo)
    assert github.seen == []


def test_samples_come_only_with_no_token_and_no_repository(connect, github, monkeypatch):
    monkeypatch.setenv("GITHUB_DEFAULT_REPO", "")
    assert "No repository is named" in connect().failure("list_issues")
    monkeypatch.setenv("GITHUB_TOKEN", "")
    client = connect()
    listed = client.fields("list_issues", labels=["bug"])
    assert (listed["mode"], [each["number"] for each in listed["issues"]]) == ("fixture", [4])
    assert len(client.fields("get_issue", number=4)["comments"]) == 2
    assert [
        len(page["issues"]) for page in pages(client, "search_issues", query="export", limit=1)
    ] == [1, 1]
    assert "Nothing was posted" in client.failure("create_issue", title="A", repo="acme/app")
    assert github.seen == []
    assert client.fields("list_issues", repo="acme/app")["mode"] == "live"
    assert "Authorization" not in github.seen[0].headers


def test_the_allow_list_holds_for_qualifiers_redirects_and_forged_cursors(connect, github):
    client = connect(github={"repos": ["Acme/App"]})
    github.add_issue("SECRET", "acme/private")
    github.add_issue()
    github.add_issue()
    place = json.loads(urlsafe_b64decode(client.fields("list_issues", limit=1)["next_cursor"]))

    def forged(path):
        return urlsafe_b64encode(json.dumps([place[0], github.url + path]).encode()).decode()

    assert "cursor" in client.failure("list_issues", cursor=forged("/user/emails"))
    refusals = [
        client.failure("list_issues", repo="acme/private"),
        client.failure("search_issues", query="repo:acme/private"),
        client.failure("list_issues", cursor=forged("/repositories/2/issues")),
    ]
    github.canned = [(301, {"Location": f"{github.url}/repositories/2/issues/1"}, {})]
    refusals.append(client.failure("get_issue", number=1))
    assert all("not on the list" in each and "SECRET" not in each for each in refusals)


def test_a_renamed_repository_is_followed_but_never_to_another_origin(client, github):
    github.add_issue()
    github.canned = [(301, {"Location": f"{github.url}/repositories/1/issues"}, {})]
    assert (
        client.fields("list_issues", repo="acme/old")["moved"]
        == "acme/old was renamed or moved to acme/app."
    )
    with fake_github() as other:
        github.canned = [(301, {"Location": f"{other.url}/repositories/1/issues"}, {})]
        assert "another server" in client.failure("list_issues")
        github.canned = [(200, {"Link": f'<{other.url}/repositories/1/issues>; rel="next"'}, [])]
        assert "another server" in client.failure("list_issues")
        assert other.seen == []


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([(401, {}, {"message": "Bad credentials"})], "token is wrong"),
        ([(404, {}, {"message": "Not Found"})], "the token cannot see it"),
        ([(410, {}, {"message": "Issues are disabled"})], "issues switched off"),
        (
            [
                (
                    422,
                    {},
                    {"message": "Failed", "errors": [{"field": "assignee", "code": "invalid"}]},
                )
            ],
            "assignee is invalid",
        ),
        ([(403, {}, {"message": "Resource not accessible"})], "not permitted"),
        ([(429, {"Retry-After": "900"}, {})], "lifts in 900 seconds, at 20"),
        (
            [(403, {}, {"message": "You have exceeded a secondary rate limit"})],
            "lifts in 60 seconds",
        ),
        (
            [(403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4102444800"}, {})],
            "at 2100-01-01T00:00",
        ),
        ([(502, {}, "Bad gateway")] * 3, "HTTP 502"),
        (["hang up"], "did not answer"),
    ],
)
def test_each_failure_names_its_cause_after_a_bounded_number_of_tries(
    client, github, answers, cause
):
    github.canned = list(answers)
    failure = client.failure("list_issues")
    assert (cause in failure, TOKEN in failure, len(github.seen)) == (True, False, len(answers))


def test_a_passing_fault_and_a_short_limit_are_waited_out(client, github):
    github.canned = [(502, {}, {}), (403, {"Retry-After": "1"}, {})]
    began = time.monotonic()
    assert client.fields("list_issues")["issues"] == []
    assert time.monotonic() - began >= 1


def test_the_same_read_twice_sends_an_etag(client, github):
    github.add_issue()
    assert client.fields("list_issues") == client.fields("list_issues")
    assert [bool(seen.headers["If-None-Match"]) for seen in github.seen] == [False, True]


def numbers_after(client, first, **arguments):
    numbers, cursor = [], first["next_cursor"]
    while cursor:
        page = client.fields("list_issues", cursor=cursor, **arguments)
        numbers += (each["number"] for each in page["issues"])
        cursor = page["next_cursor"]
    return numbers


@pytest.mark.parametrize("numbers_pages", [False, True])
def test_new_issues_that_push_the_place_off_its_page_repeat_nothing(client, github, numbers_pages):
    github.numbers_pages = numbers_pages
    for _ in range(130):
        github.add_issue()
    first = client.fields("list_issues", limit=95)
    for _ in range(120):
        github.add_issue()
    assert numbers_after(client, first) == list(range(35, 0, -1))


@pytest.mark.parametrize(("numbers_pages", "read"), [(False, 20), (True, 20), (True, 110)])
def test_closing_issues_between_pages_hides_none_of_the_rest(client, github, numbers_pages, read):
    github.numbers_pages = numbers_pages
    issues = [github.add_issue() for _ in range(250)]
    first = client.fields("list_issues", limit=read)
    for issue in issues[-read - 1 :]:
        issue["state"] = "closed"
    assert numbers_after(client, first, limit=100) == list(range(249 - read, 0, -1))


def test_an_issue_behind_more_pull_requests_than_one_call_reads_is_reached(client, github):
    for n in range(1_150):
        github.add_issue(is_pull=n > 0)
    first = client.fields("list_issues")
    assert (first["issues"], "next_cursor" in first["notes"][0]) == ([], True)
    assert numbers_after(client, first) == [1]


def test_a_comment_after_a_full_last_page_is_not_hidden_by_the_cache(client, github):
    issue = github.add_issue()
    for n in range(100):
        github.add_comment(issue, str(n))
    client.fields("get_issue", number=1)
    github.add_comment(issue, "Newest")
    assert client.fields("get_issue", number=1)["comments"][-1]["body"] == "Newest"


def test_a_cursor_works_however_the_api_address_is_spelt(connect, github):
    github.add_issue()
    github.add_issue()
    client = connect(github={"api_url": github.url.replace("/api/", "/./api/") + "/"})
    assert len(pages(client, "list_issues", limit=1)) == 2


def test_a_cursor_serves_only_its_own_search(client, github):
    github.add_issue()
    github.add_issue()
    cursor = client.fields("search_issues", query="a", limit=1)["next_cursor"]
    assert "does not belong" in client.failure("search_issues", query="b", cursor=cursor)
    assert "does not belong" in client.failure("list_issues", cursor=cursor)


@pytest.mark.parametrize(
    ("query", "sent"),
    [
        ('"invalid user: root" "repo:acme/private"', '"invalid user: root" "repo:acme/private"'),
        ('"repo:acme/app" "a  is:issue b"', '"repo:acme/app" "a  is:issue b"'),
        ('label:"owner: ops" -label:"repo:docs"', 'label:"owner: ops" -label:"repo:docs"'),
        ('is:issue label:"good first" repo:Acme/App x', 'label:"good first" x'),
    ],
)
def test_words_in_quotes_are_not_taken_for_qualifiers(client, github, query, sent):
    client.fields("search_issues", query=query)
    assert github.seen[0].query["q"] == f"repo:acme/app is:issue {sent}"


def test_what_a_search_finds_in_other_repositories_is_left_out(client, github):
    items = [github.add_issue("SECRET", "acme/private"), github.add_issue("Ours", id=1)]
    github.canned = [(200, {}, {"total_count": 2, "items": items})]
    reply = client.fields("search_issues", query="a OR b")
    assert ([each["title"] for each in reply["issues"]], reply["repo"]) == (["Ours"], "acme/app")
    assert ("total" in reply, "left out" in reply["notes"][0]) == (False, True)


@pytest.mark.parametrize("data", [{}, {"status": "ok"}, ["a"], [{"id": 1}], "<html>"])
def test_an_answer_of_another_shape_points_at_the_address(client, github, data):
    github.canned = [(200, {}, data)] * 2
    assert "GITHUB_API_URL" in client.failure("list_issues")
    assert "GITHUB_API_URL" in client.failure("get_issue", number=1)


def test_nulls_in_a_list_are_passed_over(client, github):
    issue = github.add_issue(pull_request=None) | {"labels": [None]}
    github.canned = [(200, {}, [None, issue])]
    assert [each["labels"] for each in client.fields("list_issues")["issues"]] == [[]]


def test_a_token_that_an_answer_quotes_is_not_shown(client, github):
    github.canned = [(400, {}, {"message": f"Bad header: Bearer {TOKEN}"})]
    assert "Bearer [hidden]" in client.failure("list_issues")


@pytest.mark.parametrize("status", [401, 403])
def test_a_token_is_not_blamed_when_there_is_none(connect, github, monkeypatch, status):
    monkeypatch.setenv("GITHUB_TOKEN", "")
    github.canned = [(status, {}, {"message": "Must authenticate"})]
    assert "Set GITHUB_TOKEN" in connect().failure("list_issues")


def test_a_token_in_a_clone_address_is_never_shown(connect):
    client = connect(github={"default_repo": f"https://x:{TOKEN}@127.0.0.1/acme/app.git"})
    prompt = client.request("get_prompt", "triage_issues").messages[0].content.text
    assert prompt.startswith('Triage the open issues of "acme/app".')
    reference = PromptReference(type="ref/prompt", name="triage_issues")
    offered = client.request("complete", reference, {"name": "repo", "value": ""})
    assert offered.completion.values == ["acme/app"]
    client = connect(github={"default_repo": f"https://x:{TOKEN}@127.0.0.1/acme"})
    assert "'127.0.0.1/acme' is not a repository" in client.failure("list_issues")


def test_a_link_that_is_no_address_is_a_clear_failure(client, github):
    github.canned = [(200, {"Link": '<http://127.0.0.1:port/>; rel="next"'}, [])]
    assert "not from GitHub" in client.failure("list_issues")


def test_an_issue_says_why_and_when_it_was_closed(client, github):
    facts = {"state_reason": "not_planned", "closed_at": "2027-02-01T00:00:00Z"}
    github.add_issue(state="closed", milestone={"title": "2.0"}, **facts)
    (listed,) = client.fields("list_issues", state="closed")["issues"]
    for issue in (listed, client.fields("get_issue", number=1)["issue"]):
        assert issue.items() >= (facts | {"milestone": "2.0"}).items()


def test_a_search_follows_a_renamed_repository_if_the_new_name_is_allowed(connect, github):
    github.add_issue()
    github.add_issue()
    github.renamed = {"acme/old": "acme/app"}
    found = pages(connect(), "search_issues", query="repo:acme/old x", limit=1)
    assert [(page["repo"], page["issues"][0]["number"], "moved" in page) for page in found] == [
        *(("acme/app", 1, True), ("acme/app", 2, True))
    ]
    limited = connect(github={"repos": ["acme/old", "acme/gone"]})
    assert "not on the list" in limited.failure("search_issues", query="x", repo="acme/old")
    assert "HTTP 422" in limited.failure("search_issues", query="x", repo="acme/gone")
