"""What the three writing tools propose. Nothing here writes to GitHub."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from workbench_mcp import diff
from workbench_mcp.calls import Call
from workbench_mcp.control.plans import Plan, Post
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.client import GitHubClient, Raw, checked_issue, is_pull_request
from workbench_mcp.github.repos import Repos, home_of
from workbench_mcp.settings.sections import GitHubSettings
from workbench_mcp.text import revealed, size_if_long

DOMAIN = "github"
BODY_LIMIT = 65_536
TITLE_LIMIT = 256
NAMES_LIMIT = 20


class Proposals:
    def __init__(self, call: Call, settings: GitHubSettings) -> None:
        self._call = call
        self._settings = settings

    def create(self, repo: str | None, title: str, body: str, labels: list[str] | None) -> Plan:
        name = self._writable(repo)
        fields = {"title": _title(title), "body": _body(body), "labels": _names("labels", labels)}
        lines = [f"Title: {title}", *_listed("Labels", fields["labels"]), *_framed("Body", body)]
        return self._proposal("create", name, f"Open a new issue in {name}", fields, lines)

    def comment(self, repo: str | None, number: int, body: str) -> Plan:
        name = self._writable(repo)
        if not body.strip():
            raise _refusal("the comment is empty")
        fields = {"number": number, "body": _body(body)}
        question = f"Comment on {_subject(name, self._current(name, number))}"
        return self._proposal("comment", name, question, fields, _framed("Comment", body))

    def update(
        self,
        repo: str | None,
        number: int,
        state: str | None,
        reason: str | None,
        title: str | None,
        body: str | None,
        lists: Mapping[str, list[str] | None],
    ) -> Plan:
        name = self._writable(repo)
        names = {key: _names(key, given) for key, given in lists.items()}
        names |= {key: list(map(_login, names[key])) for key in names if key.endswith("assignees")}
        texts = {} if title is None else {"title": _title(title)}
        texts |= {} if body is None else {"body": _body(body)}
        if reason and state == "open":
            raise _refusal("state_reason says why an issue is closed, but state is open")
        state = "closed" if reason else state
        why = f", as {reason.replace('_', ' ')}" if reason else ""
        lines = [f"State: {state}{why}"] if state else []
        for key, given in names.items():
            lines += _listed(key.replace("_", " ").capitalize(), given)
        if not lines and not texts:
            choices = f"Give one of: title, body, state, {', '.join(lists)}."
            raise _refusal("there is nothing to change", choices)
        for kind in ("labels", "assignees"):
            added, removed = ({*map(str.lower, names[f"{v}_{kind}"])} for v in ("add", "remove"))
            if both := added & removed:
                raise _refusal(f"{min(both)!r} is both added and removed")
        current = self._current(name, number)
        if reason and is_pull_request(current):
            raise _refusal("a pull request is closed without a reason", "Give only state.")
        if state and (current.get("pull_request") or {}).get("merged_at"):
            raise _refusal(
                "the pull request is merged, so it cannot be closed or opened", "Leave out state."
            )
        for key, text in texts.items():
            lines += _edit(key, current.get(key) or "", text)
        changes: dict[str, Any] = {
            "number": number,
            "state": state,
            "state_reason": reason,
            **names,
        }
        changes |= {"texts": texts, "replaces": {key: version_of(current, key) for key in texts}}
        return self._proposal("update", name, f"Change {_subject(name, current)}", changes, lines)

    def _current(self, repo: str, number: int) -> Raw:
        client = self._call.workspace.shared(GitHubClient, self._settings)
        try:
            return issue_in_place(self._call, client, repo, number)
        except ToolFailure as failure:
            raise failure.reworded(f"Nothing was posted. {failure}") from None

    def _writable(self, repo: str | None) -> str:
        require_token(self._settings)
        return Repos(self._settings).for_writing(repo)

    def _proposal(
        self, action: str, repo: str, question: str, fields: dict[str, Any], lines: list[str]
    ) -> Plan:
        if re.search("[\ud800-\udfff]", "".join(lines)):
            raise _refusal("the text has half of a surrogate pair, which is not a character")
        api_url = self._settings.api_url.rstrip("/")
        heading = f"{question} (through {api_url})? Others will see it, and it cannot be undone."
        post = Post(
            domain=DOMAIN,
            target=f"{repo}#{fields['number']}" if "number" in fields else f"{repo} (new issue)",
            text=revealed("\n".join([heading, "", *lines])),
            payload={"action": action, "api_url": api_url, "repo": repo, **fields},
        )
        return Plan.publishing(post)


def require_token(settings: GitHubSettings) -> None:
    if not settings.token:
        raise ToolFailure(
            "Nothing was posted: GITHUB_TOKEN is not set.",
            user_hint="Set it to a token with Issues read and write, in Workbench's .env file. "
            "`workbench doctor` says where that is.",
        )


def issue_in_place(call: Call, client: GitHubClient, repo: str, number: int) -> Raw:
    """As it is now. A read follows a move, but a post has to go where the user allowed it."""
    raw = checked_issue(client.get(call, client.url(f"/repos/{repo}/issues/{number}")).data)
    if (home := home_of(raw)) and home.lower() != repo.lower():
        raise ToolFailure(
            f"The issue was renamed or moved to {home}.",
            user_hint="To post there, name that repository in GITHUB_DEFAULT_REPO or `repos`.",
        )
    return raw


def version_of(issue: Raw, key: str) -> str:
    return hashlib.sha256(ascii(issue.get(key) or "").encode()).hexdigest()


def _subject(repo: str, issue: Raw) -> str:
    kind = "pull request" if is_pull_request(issue) else "issue"
    title = json.dumps(issue["title"], ensure_ascii=False)
    return f"{repo}#{issue['number']}, the {kind} {title}"


def _edit(key: str, old: str, new: str) -> list[str]:
    # GitHub's own editor ends lines with CRLF, which would make every line differ.
    before, after = (text.replace("\r\n", "\n") + "\n" * bool(text) for text in (old, new))
    if before == after:
        return [f"{key.capitalize()}: as it is"]
    lines = diff.unified(key, key, before, after).split("\n")[2:-1]
    shown = _framed(key.capitalize(), "\n".join(lines[key == "title" :]))
    # A diff cuts what is long, but a yes has to cover every word that would be published.
    added = Counter(after.split("\n")) - Counter(before.split("\n"))
    is_whole = added <= Counter(line[1:] for line in lines if line.startswith("+"))
    return shown if is_whole else shown + _framed(f"The whole new {key}", new)


def _title(text: str) -> str:
    if not text.strip() or len(text) > TITLE_LIMIT or len(text.splitlines()) > 1:
        raise _refusal(f"the title must be one line of 1 to {TITLE_LIMIT} characters")
    return text


def _body(text: str) -> str:
    if len(text) > BODY_LIMIT:
        raise _refusal(
            f"the body has {len(text):,} characters, and GitHub's limit is {BODY_LIMIT:,}"
        )
    return text


def _framed(label: str, text: str) -> list[str]:
    if not (size := size_if_long(text)):
        return [f"{label}:", text]
    return [f"{label} ({size}):", text, f"(End of {size}. Scroll to read them all.)"]


def _names(what: str, names: list[str] | None) -> list[str]:
    unique = list(dict.fromkeys(names or ()))
    # A name of dots would change the meaning of the address that it is put in.
    if len(unique) > NAMES_LIMIT or any(not name.strip(". ") or len(name) > 100 for name in unique):
        raise _refusal(f"{what} takes up to {NAMES_LIMIT} names of 1 to 100 characters")
    return unique


def _login(name: str) -> str:
    """GitHub passes over a name that it does not know, such as a mention with its @."""
    if name.strip().lower() == "@me":
        raise _refusal("@me works only in a search", "Ask the user for their login.")
    return name.strip().removeprefix("@")


def _listed(label: str, names: Any) -> list[str]:
    return [f"{label}: {json.dumps(names, ensure_ascii=False)[1:-1]}"] if names else []


def _refusal(cause: str, hint: str = "Mend that, and call again.") -> ToolFailure:
    return ToolFailure(f"Nothing was posted: {cause}.", hint)
