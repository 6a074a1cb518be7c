"""Failures that are meant to be read by a model or a person."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any


class ToolFailure(Exception):
    """The call did not succeed. `hint` says what to try next; `fields` join the reply."""

    def __init__(self, message: str, hint: str = "", **fields: Any) -> None:
        super().__init__(message)
        self.hint = hint
        self.fields = fields


class SettingsError(Exception):
    """Wrong usage or settings. The command stops with exit status 2."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str | None:
    """The choice spelt most like `word`, ignoring case, if any is at least `cutoff` alike."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:200].casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.0) -> str:
    """A sentence to add to a message, with its leading space. Empty if nothing is near."""
    meant = nearest(word, choices, cutoff)
    return f" Did you mean {meant!r}?" if meant else ""


def no_such_tool(name: str, tools: Collection[str]) -> ToolFailure:
    return ToolFailure(
        f"There is no tool {name!r}.{suggestion(name, tools, cutoff=0.6)}",
        hint=f"The tools are: {', '.join(tools)}.",
    )
