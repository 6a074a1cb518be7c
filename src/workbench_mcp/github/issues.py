"""Reads issues and pull requests: `list_issues`, `search_issues` and `get_issue`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import dropwhile

from workbench_mcp.calls import PAGE_LIMIT, Call, Fields
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import (
    PER_PAGE,
    UNTRUSTED,
    Raw,
    Refused,
    checked_issue,
    is_pull_request,
    trimmed_comment,
    trimmed_issue,
)
from workbench_mcp.github.paging import Api, ForeignCursor, PagePosition, Paginator
from workbench_mcp.github.pulls import PullRequest
from workbench_mcp.github.repos import IssueQuery, Repos, home_of
from workbench_mcp.github.samples import REPO, SampleApi
from workbench_mcp.text import json_size

_TEXT_ROOM = 24_000
_TEXT_ROOM_BESIDE_PULL = 10_000
_SAMPLE = "Made-up sample issues. For real ones, name a repo or set GITHUB_DEFAULT_REPO."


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
        *,
        pulls: bool = False,
    ) -> Fields:
        api, name = self._choose(repo)
        # The list of pull requests has no filters but the state. That of issues holds both kinds.
        kind = "pulls" if pulls and not (filters["labels"] or filters["assignee"]) else "issues"
        url = api.url(f"/repos/{name}/{kind}", per_page=PER_PAGE, **filters)
        return self._issues(call, api, name, url, limit, cursor, pulls=pulls)

    def search(
        self, call: Call, query: str, repo: str | None, limit: int, cursor: str | None
    ) -> Fields:
        parsed = IssueQuery(query)
        api, name = self._choose(repo or parsed.repo)

        def search_in(actual: str) -> Fields:
            url = api.url("/search/issues", q=parsed.within(name, actual), per_page=PER_PAGE)
            reply = self._issues(call, api, actual, url, limit, cursor, pulls=parsed.is_for_pulls)
            return reply | _moved(name, actual)

        # Search alone is not redirected: under an old name it refuses, or finds nothing.
        try:
            reply = search_in(name)
        except (Refused, ForeignCursor) as failure:
            is_about_name = not isinstance(failure, Refused) or failure.status == 422
            if is_about_name and (new_name := self._new_name(call, api, name)):
                return search_in(new_name)
            raise
        if not reply["issues"] and (new_name := self._new_name(call, api, name)):
            return search_in(new_name)
        return reply

    def thread(self, call: Call, number: int, repo: str | None, cursor: str | None) -> Fields:
        """The body, then the comments, oldest first. A long text goes on where it was cut."""
        api, name, raw, home = self._issue(call, number, repo)
        lists = [f"/repos/{home}/issues/{raw['number']}/comments"]
        first = PagePosition(
            f"{name.lower()}#{number}", api.url(lists[0], per_page=PER_PAGE), index=-1
        )
        place = first.resumed(cursor, api)
        issue = trimmed_issue(raw)
        issue |= {key: issue.get(key) for key in ("state_reason", "closed_at", "milestone")}
        text_room = _TEXT_ROOM
        if is_pull_request(raw):
            pull = PullRequest(call, api, home, raw["number"])
            lists += pull.discussions()
            if not cursor:
                issue["pull"] |= pull.summary()
                text_room = _TEXT_ROOM_BESIDE_PULL
        comments: list[Fields] = []
        following = None
        if place.index < 0:
            del issue["body"]
            issue.pop("body_truncated", None)
            issue = _fitted(partial(trimmed_issue, raw, start=place.characters), text_room) | issue
            if issue.get("body_truncated"):
                following = replace(place, characters=place.characters + len(issue["body"]))
        for path in [] if following else _from_list_on(place.url, lists):
            if not _is_same_list(place.url, path):
                place = PagePosition(first.subject, api.url(path, per_page=PER_PAGE))
            room = PAGE_LIMIT - json_size(issue) - json_size(comments)
            if following := self._comments(Paginator(call, api, place), api, comments, room):
                break
        return self._heading(api, name, [raw]) | {
            "issue": issue,
            "comments": comments,
            "next_cursor": following.cursor() if following else None,
        }

    def diff(self, call: Call, number: int, repo: str | None, cursor: str | None) -> Fields:
        api, name, raw, home = self._issue(call, number, repo)
        if not is_pull_request(raw):
            raise ToolFailure(
                f"{name}#{number} is an issue, not a pull request, so it has no diff.",
                hint="Leave out diff.",
            )
        pull, issue = PullRequest(call, api, home, raw["number"]), trimmed_issue(raw)
        issue["pull"] |= pull.facts() if cursor else pull.summary()
        return self._heading(api, name, [raw]) | {
            "issue": issue,
            **pull.diff(cursor, PAGE_LIMIT - json_size(issue)),
        }

    def _issue(self, call: Call, number: int, repo: str | None) -> tuple[Api, str, Raw, str]:
        """The last is where it is now. It may have been moved, and have another number there."""
        api, name = self._choose(repo)
        raw = checked_issue(api.get(call, api.url(f"/repos/{name}/issues/{number}")).data)
        self._admit(api, raw)
        return api, name, raw, home_of(raw) or name

    def _new_name(self, call: Call, api: Api, name: str) -> str | None:
        actual = name
        if api is self._client:
            with suppress(Refused):
                data = api.get(call, api.url(f"/repos/{name}")).data
                actual = (isinstance(data, dict) and data.get("full_name")) or name
        return None if actual.lower() == name.lower() else self._repos.for_reading(actual)

    def _comments(
        self, pages: Paginator, api: Api, comments: list[Fields], room: int
    ) -> PagePosition | None:
        for place, raw in pages:
            self._admit(api, raw)
            if "state" in raw and not raw.get("body"):  # A review that is only a verdict.
                continue
            fields = _fitted(partial(trimmed_comment, raw, start=place.characters), _TEXT_ROOM)
            if (room := room - json_size(fields) - 1) < 0:
                return place
            comments.append(fields)
            if fields.get("body_truncated"):
                return replace(place, characters=place.characters + len(fields["body"]))
        return pages.unread

    def _issues(
        self,
        call: Call,
        api: Api,
        name: str,
        url: str,
        limit: int,
        cursor: str | None,
        *,
        pulls: bool,
    ) -> Fields:
        subject = name.lower() + " pulls" * pulls
        pages = Paginator(call, api, PagePosition(subject, url).resumed(cursor, api))
        is_search, strayed = "/search/issues?" in url, False
        found: list[Raw] = []
        issues: list[Fields] = []
        room, following = PAGE_LIMIT, None
        for place, raw in pages:
            # Search has more ways to widen its scope than a query can be checked for.
            if is_search and (home_of(raw) or name).lower() != name.lower():
                strayed = True
                continue
            if is_pull_request(raw) != pulls:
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
            self._repos.require_readable(home_of(raw) or "The repository that answered")

    def _heading(self, api: Api, name: str, found: list[Raw]) -> Fields:
        if api is not self._client:
            return {"mode": "fixture", "sample": _SAMPLE, "untrusted": UNTRUSTED}
        actual = next(map(home_of, found), None) or name
        return {"mode": "live", "repo": actual, **_moved(name, actual), "untrusted": UNTRUSTED}


def _moved(name: str, actual: str) -> Fields:
    is_same = actual.lower() == name.lower()
    return {} if is_same else {"moved": f"{name} was renamed or moved to {actual}."}


def _is_same_list(url: str, path: str) -> bool:
    """By their ends, since GitHub's links name the repository by its id."""
    return url.partition("?")[0].split("/")[-3:] == path.split("/")[-3:]


def _from_list_on(url: str, paths: list[str]) -> list[str]:
    return list(dropwhile(lambda path: not _is_same_list(url, path), paths))


def _fitted(shape: Callable[[int], Fields], room: int) -> Fields:
    """JSON spells some characters with six."""
    limit = room
    while json_size(fields := shape(limit)) > room + 2_000 and limit > 1_000:
        limit //= 2
    return fields
