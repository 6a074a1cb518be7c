"""`list_issues`, `search_issues` and `get_issue`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from workbench_mcp.calls import PAGE_LIMIT, Call, Fields, compact_json
from workbench_mcp.github import fixtures, shapes
from workbench_mcp.github.client import PER_PAGE
from workbench_mcp.github.paging import Api, Place, Walk
from workbench_mcp.github.queries import Query
from workbench_mcp.github.repos import Repos, repo_in
from workbench_mcp.github.shapes import Raw

_TEXT_ROOM = 24_000
_SAMPLE = "Made-up sample issues. For real ones, name a repo or set GITHUB_DEFAULT_REPO."


class Issues:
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
        parsed = Query(query)
        api, name = self._choose(repo or parsed.repo)
        url = api.url("/search/issues", q=parsed.within(name), per_page=PER_PAGE)
        return self._issues(call, api, name, url, limit, cursor)

    def thread(self, call: Call, number: int, repo: str | None, cursor: str | None) -> Fields:
        """The body, then the comments, oldest first. A long text goes on where it was cut."""
        api, name = self._choose(repo)
        raw = shapes.checked_issue(api.get(call, api.url(f"/repos/{name}/issues/{number}")).data)
        self._admit(api, raw)
        subject = f"{name.lower()}#{number}"
        # The issue may have been moved, and have another number there.
        home = f"/repos/{repo_in(raw.get('repository_url')) or name}/issues/{raw['number']}"
        first = Place(subject, api.url(f"{home}/comments", per_page=PER_PAGE), index=-1)
        place = first.resumed(cursor, api)
        comments: list[Fields] = []
        following = None
        if place.index < 0:
            issue = _fitted(partial(shapes.issue, raw, start=place.characters), _TEXT_ROOM)
            if issue.get("body_truncated"):
                following = replace(place, characters=place.characters + len(issue["body"]))
        else:
            issue = shapes.issue(raw)
        if not following:
            room = PAGE_LIMIT - len(compact_json(issue))
            following = self._comments(Walk(call, api, place), api, comments, room)
        kind = {"is_pull_request": True} if shapes.is_pull_request(raw) else {}
        return self._heading(api, name, [raw]) | {
            "issue": issue | kind,
            "comments": comments,
            "next_cursor": following.cursor() if following else None,
        }

    def _comments(self, walk: Walk, api: Api, comments: list[Fields], room: int) -> Place | None:
        for place, raw in walk:
            self._admit(api, raw)
            fields = _fitted(partial(shapes.comment, raw, start=place.characters), _TEXT_ROOM)
            if (room := room - len(compact_json(fields)) - 1) < 0:
                return place
            comments.append(fields)
            if fields.get("body_truncated"):
                return replace(place, characters=place.characters + len(fields["body"]))
        return walk.unread

    def _issues(
        self, call: Call, api: Api, name: str, url: str, limit: int, cursor: str | None
    ) -> Fields:
        walk = Walk(call, api, Place(name.lower(), url).resumed(cursor, api))
        is_search, strayed = "/search/issues?" in url, False
        found: list[Raw] = []
        issues: list[Fields] = []
        room, following = PAGE_LIMIT, None
        for place, raw in walk:
            # Search has more ways to widen its scope than a query can be checked for.
            if is_search and (repo_in(raw.get("repository_url")) or name).lower() != name.lower():
                strayed = True
                continue
            if shapes.is_pull_request(raw):
                continue
            self._admit(api, raw)
            fields = shapes.issue(raw)
            room -= len(compact_json(fields)) + 1
            if issues and (room < 0 or len(issues) == limit):
                following = place
                break
            found.append(raw)
            issues.append(fields)
        following = following or walk.unread
        total = None if strayed else walk.total
        notes = {
            "The list goes on beyond what one call reads. Follow next_cursor.": walk.unread,
            f"The query reached beyond {name}. Those results are left out.": strayed,
            "GitHub's search timed out, so these results are incomplete.": walk.incomplete,
            "GitHub gives only the first 1,000 results of a search.": (total or 0) > 1_000,
        }
        optional = {
            "total": total,
            "incomplete_results": walk.incomplete or None,
            "notes": [note for note, applies in notes.items() if applies] or None,
        }
        return self._heading(api, name, found) | {
            "issues": issues,
            "next_cursor": following.cursor() if following else None,
            **{key: value for key, value in optional.items() if value is not None},
        }

    def _choose(self, given: str | None) -> tuple[Api, str]:
        is_unset = not (self._has_token or self._repos.named(given) or self._repos.are_limited)
        if is_unset or (given == fixtures.REPO and not self._has_token):
            return fixtures.SampleApi(), fixtures.REPO
        return self._client, self._repos.for_reading(given)

    def _admit(self, api: Api, raw: Raw) -> None:
        """Judges where an item says it is from, since redirects and cursors go by numeric id."""
        if api is self._client:
            origin = repo_in(raw.get("repository_url") or raw.get("issue_url"))
            self._repos.require_readable(origin or "The repository that answered")

    def _heading(self, api: Api, name: str, found: list[Raw]) -> Fields:
        if api is not self._client:
            return {"mode": "fixture", "sample": _SAMPLE, "untrusted": shapes.UNTRUSTED}
        actual = next((repo_in(raw.get("repository_url")) for raw in found), None) or name
        moved = (
            {}
            if actual.lower() == name.lower()
            else {"moved": f"{name} was renamed or moved to {actual}."}
        )
        return {"mode": "live", "repo": actual, **moved, "untrusted": shapes.UNTRUSTED}


def _fitted(shape: Callable[[int], Fields], room: int) -> Fields:
    """JSON spells some characters with six."""
    limit = room
    while len(compact_json(fields := shape(limit))) > room + 2_000 and limit > 1_000:
        limit //= 2
    return fields
