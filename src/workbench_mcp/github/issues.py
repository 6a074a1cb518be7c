"""Reads issues: `list_issues`, `search_issues` and `get_issue`."""

import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Protocol
from urllib.parse import parse_qs, parse_qsl, urlencode, urlsplit

from workbench_mcp.calls import PAGE_LIMIT, Call, Fields
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import (
    PER_PAGE,
    UNTRUSTED,
    ApiPage,
    Raw,
    checked_issue,
    is_pull_request,
    not_from_github,
    trimmed_comment,
    trimmed_issue,
)
from workbench_mcp.github.repos import IssueQuery, Repos, repo_in
from workbench_mcp.text import json_size

PAGES_AT_ONCE = 10

_LISTS = re.compile(
    r"/(search/issues|(repos/[\w-]+/(?!\.\.?/)[\w.-]+|repositories/\d+)/issues(/\d+/comments)?)(\?[!-~]*)?"
)

REPO = "workbench-sample/export-job"

_ISSUES: tuple[tuple[int, str, str, list[str], str], ...] = (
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

_TEXT_ROOM = 24_000
_SAMPLE = "Made-up sample issues. For real ones, name a repo or set GITHUB_DEFAULT_REPO."


class Api(Protocol):
    api_url: str

    def url(self, path: str, **query: str | int | None) -> str: ...
    def get(self, call: Call, url: str) -> ApiPage: ...


@dataclass(frozen=True)
class PagePosition:
    subject: str
    """What is being listed, so that a cursor cannot be taken for another list's."""
    url: str
    """The page, as GitHub gave its address."""
    index: int = 0
    """On that page. A thread starts at -1, which is the issue's own body."""
    item_id: int = 0
    """Finds the item again even if newer ones have pushed it down the page."""
    characters: int = 0
    """How much of a long text has been shown."""
    rank: int = 0
    """Finds where the item was, if it has been closed or deleted. A search has none."""

    def cursor(self) -> str:
        return urlsafe_b64encode(json.dumps(astuple(self), separators=(",", ":")).encode()).decode()

    def resumed(self, cursor: str | None, api: Api) -> "PagePosition":
        """A model could forge a cursor, so it may lead only to the kind of list that this is."""
        if not cursor:
            return self
        try:
            subject, url, *numbers = json.loads(urlsafe_b64decode(cursor))
            place = PagePosition(subject, url, *map(int, numbers))
            if (
                url.startswith(api.api_url)
                and _LISTS.fullmatch(url.removeprefix(api.api_url))
                and (subject, _kind(url)) == (self.subject, _kind(self.url))
                and min(place.index + 1, place.characters) >= 0
            ):
                return place
        except (ValueError, TypeError, AttributeError, OverflowError):
            pass
        raise ToolFailure(
            "That cursor does not belong to this request.",
            hint="Pass next_cursor unchanged, with the same other arguments, or leave it out.",
        )


class Paginator:
    """Walks GitHub's pages, and marks a place in them with a cursor."""

    def __init__(self, call: Call, api: Api, start: PagePosition) -> None:
        self._call, self._api, self._start = call, api, start
        self.unread: PagePosition | None = None
        """Where to go on, if it stopped at its limit of pages."""
        self.incomplete = False
        self.total: int | None = None

    def __iter__(self) -> Iterator[tuple[PagePosition, Raw]]:
        """Each item once, with the place from which it would come first."""
        start = self._start
        url, page, items = self._first_page()
        is_found = not start.item_id
        seen: set[int] = set()
        for pages_read in range(PAGES_AT_ONCE + 1):
            first = 0 if is_found else self._position(items)
            for index, item in enumerate(items[first:], first):
                is_found = True
                characters = start.characters if item["id"] == start.item_id else 0
                place = PagePosition(
                    start.subject, url, index, item["id"], characters, _rank(url, item)
                )
                if pages_read == PAGES_AT_ONCE:
                    self.unread = place
                    return
                if item["id"] not in seen:
                    seen.add(item["id"])
                    yield place, item
            if not page.next_url:
                return
            is_found = is_found or not start.rank
            url, page, items = self._read(page.next_url)
        self.unread = PagePosition(start.subject, url) if is_found else replace(start, url=url)

    def _first_page(self) -> tuple[str, ApiPage, list[Raw]]:
        """Where pages go by number, closing issues moves the later ones to earlier pages."""
        url, page, items = self._read(self._start.url)
        for _ in range(PAGES_AT_ONCE if self._start.rank else 0):
            is_here = any(item["id"] == self._start.item_id for item in items)
            if is_here or self._position(items) or not page.previous_url:
                break
            url, page, items = self._read(page.previous_url)
        return url, page, items

    def _position(self, items: list[Raw]) -> int:
        start, ids = self._start, [item["id"] for item in items]
        if start.item_id in ids:
            return ids.index(start.item_id)
        if not start.rank:
            return max(0, start.index)
        return sum(_rank(start.url, item) < start.rank for item in items)

    def _read(self, url: str) -> tuple[str, ApiPage, list[Raw]]:
        page = self._api.get(self._call, url)
        items = page.data
        if isinstance(items, dict):
            self.incomplete |= bool(items.get("incomplete_results"))
            self.total, items = items.get("total_count"), items.get("items")
        if not isinstance(items, list):
            raise not_from_github()
        items = [item for item in items if item is not None]
        if not all(isinstance(item, dict) and isinstance(item.get("id"), int) for item in items):
            raise not_from_github()
        return url, page, items


def _kind(url: str) -> tuple[bool, list[str] | None]:
    """Whether it lists comments, and what it searches for."""
    address = urlsplit(url)
    return address.path.endswith("/comments"), parse_qs(address.query).get("q")


def _rank(url: str, item: Raw) -> int:
    """Rises along a list: comments come oldest first, and issues newest first."""
    lists_comments, search = _kind(url)
    if search:
        return 0
    created = int(re.sub(r"\D", "", str(item.get("created_at")))[:14] or 0)
    age_order: int = created * 10**15 + item.get("number", item["id"])
    return age_order if lists_comments else -age_order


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
        issues = [_issue(*row) for row in _ISSUES]
        if address.path == "/search/issues":
            found = [each for each in issues if _matches(each, query.get("q", "").lower().split())]
            return ApiPage({"total_count": len(found), "items": found})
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


class Issues:
    """`list_issues`, `search_issues` and `get_issue`."""

    def __init__(self, client: Api, repos: Repos, *, has_token: bool) -> None:
        self._client = client
        self._repos = repos
        self._has_token = has_token

    def listing(
        self,
        call: Call,
        repo: str | None,
        filters: dict[str, str | None],
        limit: int,
        cursor: str | None,
    ) -> Fields:
        api, name = self._choose(repo)
        url = api.url(f"/repos/{name}/issues", per_page=PER_PAGE, **filters)
        return self._issues(call, api, name, url, limit, cursor)

    def search(
        self, call: Call, query: str, repo: str | None, limit: int, cursor: str | None
    ) -> Fields:
        parsed = IssueQuery(query)
        api, name = self._choose(repo or parsed.repo)
        url = api.url("/search/issues", q=parsed.within(name), per_page=PER_PAGE)
        return self._issues(call, api, name, url, limit, cursor)

    def thread(self, call: Call, number: int, repo: str | None, cursor: str | None) -> Fields:
        """The body, then the comments, oldest first. A long text goes on where it was cut."""
        api, name = self._choose(repo)
        raw = checked_issue(api.get(call, api.url(f"/repos/{name}/issues/{number}")).data)
        self._admit(api, raw)
        subject = f"{name.lower()}#{number}"
        # The issue may have been moved, and have another number there.
        home = f"/repos/{repo_in(raw.get('repository_url')) or name}/issues/{raw['number']}"
        first = PagePosition(subject, api.url(f"{home}/comments", per_page=PER_PAGE), index=-1)
        place = first.resumed(cursor, api)
        comments: list[Fields] = []
        following = None
        if place.index < 0:
            issue = _fitted(partial(trimmed_issue, raw, start=place.characters), _TEXT_ROOM)
            if issue.get("body_truncated"):
                following = replace(place, characters=place.characters + len(issue["body"]))
        else:
            issue = trimmed_issue(raw)
        if not following:
            room = PAGE_LIMIT - json_size(issue)
            following = self._comments(Paginator(call, api, place), api, comments, room)
        kind = {"is_pull_request": True} if is_pull_request(raw) else {}
        return self._heading(api, name, [raw]) | {
            "issue": issue | kind,
            "comments": comments,
            "next_cursor": following.cursor() if following else None,
        }

    def _comments(
        self, pages: Paginator, api: Api, comments: list[Fields], room: int
    ) -> PagePosition | None:
        for place, raw in pages:
            self._admit(api, raw)
            fields = _fitted(partial(trimmed_comment, raw, start=place.characters), _TEXT_ROOM)
            if (room := room - json_size(fields) - 1) < 0:
                return place
            comments.append(fields)
            if fields.get("body_truncated"):
                return replace(place, characters=place.characters + len(fields["body"]))
        return pages.unread

    def _issues(
        self, call: Call, api: Api, name: str, url: str, limit: int, cursor: str | None
    ) -> Fields:
        pages = Paginator(call, api, PagePosition(name.lower(), url).resumed(cursor, api))
        is_search, strayed = "/search/issues?" in url, False
        found: list[Raw] = []
        issues: list[Fields] = []
        room, following = PAGE_LIMIT, None
        for place, raw in pages:
            # Search has more ways to widen its scope than a query can be checked for.
            if is_search and (repo_in(raw.get("repository_url")) or name).lower() != name.lower():
                strayed = True
                continue
            if is_pull_request(raw):
                continue
            self._admit(api, raw)
            fields = trimmed_issue(raw)
            room -= json_size(fields) + 1
            if issues and (room < 0 or len(issues) == limit):
                following = place
                break
            found.append(raw)
            issues.append(fields)
        following = following or pages.unread
        total = None if strayed else pages.total
        notes = {
            "The list goes on beyond what one call reads. Follow next_cursor.": pages.unread,
            f"The query reached beyond {name}. Those results are left out.": strayed,
            "GitHub's search timed out, so these results are incomplete.": pages.incomplete,
            "GitHub gives only the first 1,000 results of a search.": (total or 0) > 1_000,
        }
        optional = {
            "total": total,
            "incomplete_results": pages.incomplete or None,
            "notes": [note for note, applies in notes.items() if applies] or None,
        }
        return self._heading(api, name, found) | {
            "issues": issues,
            "next_cursor": following.cursor() if following else None,
            **{key: value for key, value in optional.items() if value is not None},
        }

    def _choose(self, given: str | None) -> tuple[Api, str]:
        is_unset = not (self._has_token or self._repos.named(given) or self._repos.are_limited)
        if is_unset or (given == REPO and not self._has_token):
            return SampleApi(), REPO
        return self._client, self._repos.for_reading(given)

    def _admit(self, api: Api, raw: Raw) -> None:
        """Judges where an item says it is from, since redirects and cursors go by numeric id."""
        if api is self._client:
            origin = repo_in(raw.get("repository_url") or raw.get("issue_url"))
            self._repos.require_readable(origin or "The repository that answered")

    def _heading(self, api: Api, name: str, found: list[Raw]) -> Fields:
        if api is not self._client:
            return {"mode": "fixture", "sample": _SAMPLE, "untrusted": UNTRUSTED}
        actual = next((repo_in(raw.get("repository_url")) for raw in found), None) or name
        moved = (
            {}
            if actual.lower() == name.lower()
            else {"moved": f"{name} was renamed or moved to {actual}."}
        )
        return {"mode": "live", "repo": actual, **moved, "untrusted": UNTRUSTED}


def _fitted(shape: Callable[[int], Fields], room: int) -> Fields:
    """JSON spells some characters with six."""
    limit = room
    while json_size(fields := shape(limit)) > room + 2_000 and limit > 1_000:
        limit //= 2
    return fields
