"""What a pull request has beyond an issue: branches, checks, reviews, files and a diff."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from workbench_mcp.calls import Call, Fields
from workbench_mcp.github.client import (
    LISTED_BODY,
    PER_PAGE,
    Raw,
    Refused,
    checked_issue,
    login_of,
    trimmed_body,
)
from workbench_mcp.github.paging import Api, PagePosition, whole_list
from workbench_mcp.text import fill_page, fitting_start, json_size, revealed, shorten, stripped

_LIST_ROOM = 6_000
_NO_ACCESS = (403, 404)
_FINE = ("success", "neutral", "skipped")
_FAILED = ("failure", "error", "timed_out", "action_required")
_COUNTS = ("commits", "additions", "deletions", "changed_files")


class PullRequest:
    def __init__(self, call: Call, api: Api, repo: str, number: int) -> None:
        self._call, self._api = call, api
        self._repo = f"/repos/{repo}"
        self._path = f"{self._repo}/pulls/{number}"

    def facts(self) -> Fields:
        raw = self._raw
        facts = {
            "merged": bool(raw.get("merged")),
            "draft": bool(raw.get("draft")),
            "base": _name(raw["base"]["ref"]),
            "head": _name(raw["head"]["ref"]),
            "head_sha": raw["head"]["sha"],
            **{name: raw.get(name) for name in _COUNTS},
        }
        if raw["state"] == "open":
            asked = [each["login"] for each in raw.get("requested_reviewers") or () if each]
            asked += (_name(each["slug"]) for each in raw.get("requested_teams") or () if each)
            facts |= {"mergeable": raw.get("mergeable"), "review_requested": asked}
        return facts

    def summary(self) -> Fields:
        """A token may lack the right to a part. That part is then named, and never called empty."""
        summary: Fields = {}
        notes: list[str] = []

        def add(what: str, permission: str, read: Callable[[], Fields]) -> bool:
            try:
                summary.update(read())
            except Refused as refusal:
                if refusal.status not in _NO_ACCESS:
                    raise
                notes.append(f"Its {what} are unknown: the token needs to read {permission}.")
                return False
            return True

        if add("branches, checks, reviews and files", "Pull requests", self.facts):
            checks: list[Fields] = []
            add("check runs", "Checks", lambda: self._checks(checks, self._runs()))
            add("statuses", "Commit statuses", lambda: self._checks(checks, self._statuses()))
            if notes and not checks:
                summary |= {"checks": None, "check_counts": None}
            add("reviews", "Pull requests", self._reviews)
            add("files", "Pull requests", self._files)
        return summary | ({"notes": notes} if notes else {})

    def discussions(self) -> list[str]:
        """The lists that go on from its comments: those on lines, and the reviews' own words."""
        with suppress(Refused):  # The summary says so.
            on_lines = [f"{self._path}/comments"] if self._raw.get("review_comments") else []
            return [*on_lines, f"{self._path}/reviews"]
        return []

    def diff(self, cursor: str | None, room: int) -> Fields:
        """From the list of files, since GitHub refuses to give a large diff in one piece."""
        # The subject has the commit, so that pages from before and after a push are never joined.
        first = PagePosition(
            f"{self._path} {self._raw['head']['sha']}", self._api.url(f"{self._path}/files")
        )
        start = first.resumed(cursor, self._api).characters
        text, passed = "", 0
        for part in self._patches():
            text += part[max(0, start - passed) :]
            passed += len(part)
            if len(text) > room:
                break
        page = fitting_start(text, room, json_size)
        if page == text:
            return {"diff": page, "next_cursor": None}
        page = page[: page.rfind("\n") + 1] or page
        return {"diff": page, "next_cursor": replace(first, characters=start + len(page)).cursor()}

    @cached_property
    def _raw(self) -> Raw:
        return checked_issue(self._api.get(self._call, self._api.url(self._path)).data)

    def _list(self, path: str, key: str | None = None) -> Iterator[Raw]:
        return whole_list(self._call, self._api, self._api.url(path, per_page=PER_PAGE), key)

    def _runs(self) -> list[Fields]:
        path = f"{self._repo}/commits/{self._raw['head']['sha']}/check-runs"
        return [
            _check(run["name"], run.get("conclusion") or run["status"], run.get("html_url"))
            for run in self._list(path, "check_runs")
        ]

    def _statuses(self) -> list[Fields]:
        """The older kind of check, which many services still use."""
        path = f"{self._repo}/commits/{self._raw['head']['sha']}/status"
        return [
            _check(status["context"], status["state"], status.get("target_url"))
            for status in self._list(path, "statuses")
        ]

    def _checks(self, checks: list[Fields], more: list[Fields]) -> Fields:
        checks += more
        checks.sort(key=lambda each: (each["result"] in _FINE, each["result"] not in _FAILED))
        counts = Counter(each["result"] for each in checks)
        return _listed("checks", iter(checks)) | {"check_counts": dict(counts)}

    def _reviews(self) -> Fields:
        """Each person's standing verdict. A later comment does not lift an earlier one."""
        standing: dict[str | None, Raw] = {}
        for raw in self._list(f"{self._path}/reviews"):
            earlier = standing.get(login_of(raw), raw)
            is_verdict = raw["state"] != "COMMENTED" or earlier["state"] == "COMMENTED"
            if raw["state"] != "PENDING" and is_verdict:
                standing[login_of(raw)] = raw
        reviews = (
            {
                "author": author,
                "state": raw["state"].lower(),
                "submitted_at": raw.get("submitted_at"),
                "is_of_head": raw.get("commit_id") == self._raw["head"]["sha"],
                **trimmed_body(raw, LISTED_BODY),
            }
            for author, raw in standing.items()
        )
        return _listed("reviews", reviews)

    def _files(self) -> Fields:
        files = (
            {
                "path": _name(raw["filename"]),
                **{name: raw.get(name) for name in ("status", "additions", "deletions")},
                **({"from": _name(old)} if (old := raw.get("previous_filename")) else {}),
            }
            for raw in self._list(f"{self._path}/files")
        )
        return _listed("files", files)

    def _patches(self) -> Iterator[str]:
        count = 0
        for raw in self._list(f"{self._path}/files"):
            count += 1
            yield _patch(raw)
        if (missing := (self._raw.get("changed_files") or 0) - count) > 0:
            yield f"[GitHub lists only {count:,} files. {missing:,} more are changed.]\n"


def _check(name: str, result: str, url: str | None) -> Fields:
    where = {"url": _name(url)} if url and result not in _FINE else {}
    return {"name": _name(name), "result": result, **where}


def _listed(name: str, rows: Iterator[Fields]) -> Fields:
    page, more = fill_page(rows, _LIST_ROOM)
    return {name: page, **({f"{name}_truncated": True} if more else {})}


def _name(text: str) -> str:
    return shorten(stripped(text), 300)


def _patch(raw: Raw) -> str:
    """Invisible characters are spelt out and not dropped: in code, a reviewer has to see them."""
    new, old = (
        name.replace("\n", "\\n")
        for name in (raw["filename"], raw.get("previous_filename") or raw["filename"])
    )
    lines = [
        f"diff --git a/{old} b/{new}",
        "--- /dev/null" if raw.get("status") == "added" else f"--- a/{old}",
        "+++ /dev/null" if raw.get("status") == "removed" else f"+++ b/{new}",
        raw.get("patch")
        or "[GitHub shows no lines: it is binary, empty, too large or only renamed. "
        f"+{raw.get('additions')} -{raw.get('deletions')}]",
    ]
    return revealed("\n".join(lines)) + "\n"
