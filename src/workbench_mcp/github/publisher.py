"""Sends an approved draft to GitHub, and reports what really took effect."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.outbox import MaybePosted
from workbench_mcp.control.plans import Post
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import (
    LISTED_BODY,
    UNTRUSTED,
    GitHubClient,
    checked_issue,
    label_names,
    outcome_unknown,
    trimmed_comment,
    trimmed_issue,
)
from workbench_mcp.github.proposals import require_token
from workbench_mcp.github.repos import repo_in
from workbench_mcp.settings.sections import GitHubSettings
from workbench_mcp.text import stripped

Payload = Mapping[str, Any]

_DROPPED = "GitHub drops them when the token's user has no push access."


class GitHubPublisher:
    def __init__(self, settings: GitHubSettings) -> None:
        self._settings = settings
        self.needs_yes = settings.writes != "allow"

    def prepare(self, proposal: Post) -> Callable[[], Fields]:
        settings, payload = self._settings, proposal.payload
        require_token(settings)
        if settings.writes == "off":
            raise ToolFailure(
                'Nothing was posted: [github] has writes = "off".', "Change that first."
            )
        # A terminal that names no server holds a token for github.com, not for the draft's.
        if settings.api_url.rstrip("/") != payload["api_url"]:
            raise ToolFailure(
                f"Nothing was posted: the draft is for {payload['api_url']}, but this token is "
                f"for {settings.api_url}.",
                hint="Set GITHUB_API_URL and GITHUB_TOKEN as the server has them.",
            )
        actions = {"create": _create, "comment": _comment, "update": _update}
        return partial(actions[payload["action"]], GitHubClient(settings), payload)


def _create(client: GitHubClient, payload: Payload) -> Fields:
    body = {name: payload[name] for name in ("title", "body", "labels") if payload[name]}
    check = "look for its title with list_issues"
    raw = client.send("POST", f"/repos/{payload['repo']}/issues", body, check)
    with _accepted(check):
        issue = trimmed_issue(raw)
    missing = _absent(payload["labels"], issue["labels"])
    note = f"Created, but these labels were not applied: {missing}. {_DROPPED}"
    return {"issue": issue, **({"note": note} if missing else {})}


def _comment(client: GitHubClient, payload: Payload) -> Fields:
    path = f"/repos/{payload['repo']}/issues/{payload['number']}/comments"
    check = "look for it with get_issue"
    raw = client.send("POST", path, {"body": payload["body"]}, check)
    with _accepted(check):
        return {"comment": trimmed_comment(raw, LISTED_BODY)}


@contextmanager
def _accepted(how_to_check: str) -> Iterator[None]:
    """Once a write has been answered with success, no failure may say that nothing was posted."""
    try:
        yield
    except ToolFailure as failure:
        raise outcome_unknown(failure, how_to_check) from None


def _update(client: GitHubClient, payload: Payload) -> Fields:
    """Labels are added and removed by name, never set as a list, which could undo others' work."""
    path = f"/repos/{payload['repo']}/issues/{payload['number']}"
    read = partial(client.get, Call("update_issue", "workbench"), client.url(path))
    before = checked_issue(read().data)
    if (home := repo_in(before.get("repository_url"))) and home.lower() != payload["repo"].lower():
        raise ToolFailure(
            f"The issue was renamed or moved to {home}.",
            user_hint="To change it there, name that repository in GITHUB_DEFAULT_REPO or `repos`.",
        )
    unwanted = set(map(_as_seen, payload["remove_labels"]))
    steps: list[tuple[str, str, str, Fields | None]] = [
        (f"removing {stripped(name)!r}", "DELETE", f"/labels/{quote(name, safe='')}", None)
        for name in label_names(before)
        if _as_seen(name) in unwanted
    ]
    for what, key in (("labels", "add_labels"), ("assignees", "add_assignees")):
        steps += (
            [(f"adding {what}", "POST", f"/{what}", {what: payload[key]})] if payload[key] else []
        )
    steps += [("the state", "PATCH", "", {"state": payload["state"]})] if payload["state"] else []
    done: list[str] = []
    try:
        for name, method, tail, body in steps:
            client.send(method, path + tail, body, "look at it with get_issue")
            done.append(name)
        issue = trimmed_issue(read().data)
    except ToolFailure as failure:
        if not done:
            raise
        message = f"This much was done: {', '.join(done)}. Then: {failure}"
        raise MaybePosted(message, failure.hint, user_hint=failure.user_hint) from None
    missing = (
        _absent(payload["add_labels"], issue["labels"]),
        _absent(payload["add_assignees"], issue["assignees"]),
    )
    note = f"Updated, but these were not applied: {', '.join(filter(None, missing))}. {_DROPPED}"
    return {
        "untrusted": UNTRUSTED,
        "issue": issue,
        **({"note": note} if any(missing) else {}),
    }


def _absent(wanted: Iterable[str], found: Iterable[str]) -> str:
    present = set(map(_as_seen, found))
    return ", ".join(name for name in wanted if _as_seen(name) not in present)


def _as_seen(name: str) -> str:
    """Replies show a label without its invisible characters, so it is asked for like that."""
    return stripped(name).lower()
