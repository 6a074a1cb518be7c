"""What the three writing tools propose. Nothing here reaches the network."""

import json
import re
from typing import Any

from workbench_mcp.control.plans import Plan, Post
from workbench_mcp.errors import ToolFailure
from workbench_mcp.github.repos import Repos
from workbench_mcp.settings.sections import GitHubSettings
from workbench_mcp.text import revealed, size_if_long

DOMAIN = "github"
BODY_LIMIT = 65_536
TITLE_LIMIT = 256
NAMES_LIMIT = 20


class Proposals:
    def __init__(self, settings: GitHubSettings) -> None:
        self._settings = settings

    def create(self, repo: str | None, title: str, body: str, labels: list[str] | None) -> Plan:
        name = self._writable(repo)
        if not title.strip() or len(title) > TITLE_LIMIT or len(title.splitlines()) > 1:
            raise _refusal(f"the title must be one line of 1 to {TITLE_LIMIT} characters")
        fields = {"title": title, "body": _body(body), "labels": _names("labels", labels)}
        lines = [f"Title: {title}", *_listed("Labels", fields["labels"]), *_framed("Body", body)]
        return self._proposal("create", name, f"Open a new issue in {name}", fields, lines)

    def comment(self, repo: str | None, number: int, body: str) -> Plan:
        name = self._writable(repo)
        if not body.strip():
            raise _refusal("the comment is empty")
        fields = {"number": number, "body": _body(body)}
        return self._proposal(
            "comment", name, f"Comment on {name}#{number}", fields, _framed("Comment", body)
        )

    def update(
        self, repo: str | None, number: int, state: str | None, **lists: list[str] | None
    ) -> Plan:
        name = self._writable(repo)
        fields = {key: _names(key, names) for key, names in lists.items()}
        lines = [f"State: {state}"] if state else []
        lines += (
            line
            for key, names in fields.items()
            for line in _listed(key.replace("_", " ").capitalize(), names)
        )
        if not lines:
            raise _refusal("there is nothing to change", f"Give one of: state, {', '.join(lists)}.")
        if {*map(str.lower, fields["add_labels"])} & {*map(str.lower, fields["remove_labels"])}:
            raise _refusal("a label is both added and removed")
        changes = {"number": number, "state": state, **fields}
        return self._proposal("update", name, f"Change {name}#{number}", changes, lines)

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
            user_hint="Set it to a token with Issues read and write.",
        )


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


def _listed(label: str, names: Any) -> list[str]:
    return [f"{label}: {json.dumps(names, ensure_ascii=False)[1:-1]}"] if names else []


def _refusal(cause: str, hint: str = "Mend that, and call again.") -> ToolFailure:
    return ToolFailure(f"Nothing was posted: {cause}.", hint)
