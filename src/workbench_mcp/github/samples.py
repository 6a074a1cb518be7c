"""What the reading tools show until a token or a repository is set."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from workbench_mcp.calls import Call, Fields
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import ApiPage

REPO = "workbench-sample/export-job"

ISSUES: tuple[tuple[int, str, str, list[str], str], ...] = (
    (
        4,
        "open",
        "Export times out on large accounts",
        ["bug"],
        "It stops after 30 s. See export.log.",
    ),
    (3, "open", "Add a CSV option to the export", ["enhancement"], "Only JSON is offered today."),
    (2, "open", "The retry count is ignored", [], "With retries = 2 a failed account runs once."),
    (1, "closed", "Document batch_size", ["documentation"], "The setting is not in the README."),
)
_COMMENTS = {4: ["It happens above about 15,000 orders.", "A timeout of 90 s gets it through."]}
_AUTHOR = {"user": {"login": "sample"}, "created_at": "2026-01-12T09:00:00Z"}


class SampleApi:
    """Made-up issues, answered in the API's own shapes so that the real code reads them."""

    api_url = "sample:"

    def url(self, path: str, **query: str | int | None) -> str:
        return (
            f"{self.api_url}{path}?{urlencode({k: v for k, v in query.items() if v is not None})}"
        )

    def get(self, call: Call, url: str) -> ApiPage:
        address = urlsplit(url)
        query = dict(parse_qsl(address.query))
        issues = [_issue(*row) for row in ISSUES]
        if address.path == "/search/issues":
            found = [each for each in issues if _matches(each, query.get("q", "").lower().split())]
            return ApiPage({"total_count": len(found), "items": found})
        if address.path.endswith("/pulls"):
            return ApiPage([])
        number, _, rest = address.path.partition("/issues")[2].lstrip("/").partition("/")
        if not number:
            terms = [f"label:{name}" for name in query.get("labels", "").split(",") if name]
            terms += [f"state:{query['state']}"] if query.get("state", "all") != "all" else []
            unassigned = query.get("assignee", "none") == "none"
            return ApiPage([each for each in issues if unassigned and _matches(each, terms)])
        if not (issue := next((each for each in issues if each["number"] == int(number)), None)):
            raise ToolFailure(f"The samples have no issue {number}.", "list_issues shows them.")
        texts = _COMMENTS.get(issue["number"], [])
        comments = [{"id": n, "body": text, **_AUTHOR} for n, text in enumerate(texts, 1)]
        return ApiPage(comments if rest else issue)


def _issue(number: int, state: str, title: str, labels: list[str], body: str) -> Fields:
    facts = {"id": number, "number": number, "state": state, "title": title, "labels": labels}
    count = len(_COMMENTS.get(number, ()))
    return {
        **facts,
        **_AUTHOR,
        "body": body,
        "comments": count,
        "updated_at": _AUTHOR["created_at"],
    }


def _matches(issue: Fields, terms: list[str]) -> bool:
    true = {f"repo:{REPO}", "is:issue", f"is:{issue['state']}", f"state:{issue['state']}"}
    true |= {f"label:{name}" for name in issue["labels"]}
    text = f"{issue['title']} {issue['body']}".lower()
    return all(term.lower() in true or term.strip('"') in text for term in terms)
