"""Sends an approved draft to GitHub, and reports what really took effect."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.outbox import MaybePosted
from workbench_mcp.control.plans import Post, Stale
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import (
    LISTED_BODY,
    UNTRUSTED,
    GitHubClient,
    label_names,
    outcome_unknown,
    trimmed_comment,
    trimmed_issue,
)
from workbench_mcp.github.proposals import issue_in_place, require_token, version_of
from workbench_mcp.settings.sections import GitHubSettings
from workbench_mcp.text import stripped

Payload = Mapping[str, Any]
_Step = tuple[str, str, str, Fields | None]
"""Its name for a person, the method, the end of the path, and the body."""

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
    call = Call("update_issue", "workbench")
    read = partial(issue_in_place, call, client, payload["repo"], payload["number"])
    before = read()
    for key, version in payload.get("replaces", {}).items():
        if version_of(before, key) != version:
            raise Stale(
                f"The {key} has changed on GitHub since this edit was drafted.",
                hint="Read it again with get_issue, and redo the edit on what is there now.",
                user_hint="Ask for the edit again, so that it keeps what was written since.",
            )
    # First, to leave the least time for another edit: GitHub has no conditional write.
    texts = payload.get("texts")
    steps: list[_Step] = [("the text", "PATCH", "", texts)] if texts else []
    unwanted = set(map(_as_seen, payload["remove_labels"]))
    steps += [
        (f"removing {stripped(name)!r}", "DELETE", f"/labels/{quote(name, safe='')}", None)
        for name in label_names(before)
        if _as_seen(name) in unwanted
    ]
    if leaving := payload.get("remove_assignees", []):
        steps.append(("removing assignees", "DELETE", "/assignees", {"assignees": leaving}))
    for what, key in (("labels", "add_labels"), ("assignees", "add_assignees")):
        steps += (
            [(f"adding {what}", "POST", f"/{what}", {what: payload[key]})] if payload[key] else []
        )
    state = {key: payload[key] for key in ("state", "state_reason") if payload.get(key)}
    steps += [("the state", "PATCH", "", state)] if state else []
    done: list[str] = []
    try:
        for name, method, tail, body in steps:
            client.send(method, path + tail, body, "look at it with get_issue")
            done.append(name)
        issue = trimmed_issue(read())
    except ToolFailure as failure:
        if not done:
            raise
        message = f"This much was done: {', '.join(done)}. Then: {failure}"
        raise MaybePosted(message, failure.hint, user_hint=failure.user_hint) from None
    assigned = set(map(_as_seen, issue["assignees"]))
    missing = (
        _absent(payload["add_labels"], issue["labels"]),
        _absent(payload["add_assignees"], issue["assignees"]),
        *(f"removing {name}" for name in leaving if _as_seen(name) in assigned),
    )
    notes = []
    if dropped := ", ".join(filter(None, missing)):
        notes.append(f"Updated, but these were not applied: {dropped}. {_DROPPED}")
    strangers = (
        _absent(payload["remove_labels"], label_names(before)),
        _absent(leaving, trimmed_issue(before)["assignees"]),
    )
    if never_there := ", ".join(filter(None, strangers)):
        notes.append(f"These were not on it, so they were not removed: {never_there}.")
    if state.get("state_reason") not in {None, issue.get("state_reason")}:
        notes.append("The reason was not applied. GitHub takes one only as it closes an issue.")
    return {"untrusted": UNTRUSTED, "issue": issue, **({"note": " ".join(notes)} if notes else {})}


def _absent(wanted: Iterable[str], found: Iterable[str]) -> str:
    present = set(map(_as_seen, found))
    return ", ".join(name for name in wanted if _as_seen(name) not in present)


def _as_seen(name: str) -> str:
    """Replies show a label without its invisible characters, so it is asked for like that."""
    return stripped(name).lower()
