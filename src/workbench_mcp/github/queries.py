"""Keeps a search to the issues of one repository."""

import re

from workbench_mcp.errors import ToolFailure

SEARCH_CHARACTERS = 256

_TERM = re.compile(r'(?:"[^"]*"|\S)+')
_WIDENING = r"(?<![\w-])(repo|org|user|owner):"
_PHRASE = re.compile(f'({_WIDENING}"[^"]*")|"[^"]*"')
_SCOPE = re.compile(rf'{_WIDENING}"?([^\s")]*)')
_PULL_REQUESTS = {"is:pr", "type:pr", "is:pull-request", "type:pull-request"}


class Query:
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
        if _PULL_REQUESTS.intersection(bare):
            raise ToolFailure("This tool searches issues, not pull requests.", "Leave out is:pr.")
        self._scopes: set[tuple[str, str]] = set(_SCOPE.findall(" ".join(bare)))
        self.repo = min((value for kind, value in self._scopes if kind == "repo"), default=None)

    def within(self, repo: str) -> str:
        if self._scopes - {("repo", repo.lower())}:
            raise ToolFailure(
                f"repo:, org: and user: in a query would widen the search beyond {repo}.",
                hint="Search one repository at a time, and name it with the repo argument. To "
                "look for such words, put them in quotes.",
            )
        ours = [f"repo:{repo}", "is:issue"]
        repeats = {*map(str.lower, ours)}
        return " ".join(ours + [term for term in self._terms if term.lower() not in repeats])
