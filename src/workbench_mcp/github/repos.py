"""Which repository is meant, whether it may be used, and keeping a search within it."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import GitHubSettings

_NAME = re.compile(r"[\w-]{1,100}/(?!\.\.?$)[\w.-]{1,100}", re.ASCII)
_ADDRESS = re.compile(
    r"(?:\w+://)?(?:[^@/]+@)?([\w.-]+\.\w+|localhost)(?::\d+(?=/))?[:/]([^/]+/[^/?#]+).*"
)
_LONGEST_ADDRESS = 2_000
_IN_API_URL = re.compile(r"/repos/([^/]+/[^/?#]+)")

SEARCH_CHARACTERS = 256

_TERM = re.compile(r'(?:"[^"]*"|\S)+')
_WIDENING = r"(?<![\w-])(repo|org|user|owner):"
_PHRASE = re.compile(f'({_WIDENING}"[^"]*")|"[^"]*"')
_SCOPE = re.compile(rf'{_WIDENING}"?([^\s")]*)')
_PULL_REQUESTS = {"is:pr", "type:pr", "is:pull-request", "type:pull-request"}
_ISSUES = {"is:issue", "type:issue"}
_OF_PULLS = re.compile(
    r"(is|type):(pr|pull-request)$|-?is:(merged|unmerged|draft|queued)$"
    r"|-?(draft|merged|head|base|review|reviewed-by|((user|team)-)?review-requested):"
)


class Repos:
    def __init__(self, settings: GitHubSettings) -> None:
        self._settings = settings
        self._host = str(urlsplit(settings.api_url).hostname).removeprefix("api.")

    def parse(self, text: str) -> str:
        """`owner/name`, from that or from a web or clone address on the configured GitHub."""
        name = text.strip().rstrip("/")
        if len(name) < _LONGEST_ADDRESS and (address := _ADDRESS.fullmatch(name)):
            if address[1].lower().removeprefix("www.") != self._host:
                raise ToolFailure(
                    f"That address is on {address[1]}, but Workbench is set up for {self._host}.",
                    hint="Give owner/name of one there. GITHUB_API_URL chooses the server.",
                )
            name = address[2].removesuffix(".git")
        if not _NAME.fullmatch(name):
            # A clone address may have a token before its @.
            raise ToolFailure(
                f"{text.rpartition('@')[2]!r} is not a repository.",
                "Give owner/name, or its GitHub URL.",
            )
        return name

    def named(self, given: str | None) -> str | None:
        text = given or self._settings.default_repo
        return self.parse(text) if text else None

    def for_reading(self, given: str | None) -> str:
        self.require_readable(repo := self._required(given))
        return repo

    def for_writing(self, given: str | None) -> str:
        repo = self._required(given)
        writable = self.configured()
        if repo.lower() not in map(str.lower, writable):
            names = f"Writable: {', '.join(writable) or 'none'}."
            how = "GITHUB_DEFAULT_REPO or `repos` under [github]."
            raise ToolFailure(
                f"Nothing was posted: {repo} is not a repository that Workbench may write to.",
                hint=f"{names} Only the user can add one, with {how}",
                user_hint=f"{names} To add one, use {how}",
            )
        return repo

    def configured(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.named(None), *self._listed()])))

    @property
    def are_limited(self) -> bool:
        return bool(self._settings.repos)

    def require_readable(self, repo: str) -> None:
        if self.are_limited and repo.lower() not in map(str.lower, self._listed()):
            raise ToolFailure(
                f"{repo} is not on the list of repositories.",
                hint=f"Use one of: {', '.join(self._listed())}. If one was renamed or moved, the "
                "user has to update `repos` under [github].",
                user_hint="Add it to `repos` under [github].",
            )

    def _listed(self) -> list[str]:
        return list(map(self.parse, self._settings.repos))

    def _required(self, given: str | None) -> str:
        if repo := self.named(given):
            return repo
        listed = f" Listed: {', '.join(self._listed())}." if self.are_limited else ""
        raise ToolFailure(
            "No repository is named, and GITHUB_DEFAULT_REPO is not set.",
            hint=f"Give repo as owner/name. If you do not know which, ask the user.{listed}",
            user_hint=f"Give repo as owner/name.{listed}",
        )


def home_of(raw: Mapping[str, object]) -> str | None:
    """The repository that an issue, a pull request, a comment or a review says it is in."""
    url = raw.get("repository_url") or raw.get("issue_url") or raw.get("pull_request_url")
    found = _IN_API_URL.search(str(url))
    return found[1] if found else None


class IssueQuery:
    """Keeps a search to the issues, or the pull requests, of one repository."""

    def __init__(self, text: str) -> None:
        self._terms: list[str] = _TERM.findall(text[: 8 * SEARCH_CHARACTERS])
        # What is in quotes is only words, as in label:"owner: ops", unless it is a scope's value.
        bare = [_PHRASE.sub(r"\1", term.lower()) for term in self._terms]
        words = " ".join(
            term for term, rest in zip(self._terms, bare, strict=True) if ":" not in rest
        )
        if len(words) > SEARCH_CHARACTERS or len(text) > 8 * SEARCH_CHARACTERS:
            raise ToolFailure(
                f"GitHub searches for {SEARCH_CHARACTERS} characters at most.", "Use fewer words."
            )
        self.is_for_pulls = any(map(_OF_PULLS.match, bare))
        if self.is_for_pulls and _ISSUES.intersection(bare):
            raise ToolFailure(
                "The query asks for issues, and for what only pull requests have.",
                hint="Search for one kind at a time: with is:pr, or without.",
            )
        self._scopes: set[tuple[str, str]] = set(_SCOPE.findall(" ".join(bare)))
        self.repo = min((value for kind, value in self._scopes if kind == "repo"), default=None)

    def within(self, repo: str, now_called: str) -> str:
        if self._scopes - {("repo", repo.lower())}:
            raise ToolFailure(
                f"repo:, org: and user: in a query would widen the search beyond {repo}.",
                hint="Search one repository at a time, and name it with the repo argument. To "
                "look for such words, put them in quotes.",
            )
        ours = [f"repo:{now_called}", "is:pr" if self.is_for_pulls else "is:issue"]
        repeats = {f"repo:{repo.lower()}", f'repo:"{repo.lower()}"', *_ISSUES, *_PULL_REQUESTS}
        return " ".join(ours + [term for term in self._terms if term.lower() not in repeats])
