"""Failures that are meant to be read by a model or a person."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

ERROR_LABEL = "Error"
"""Marks a command's failure on stderr. The agent finds its server's refusal to start by it."""

_ACCENT = re.compile("[\u0300-\u036f]")
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+|\d+|[^\w\s./-]")


class ToolFailure(Exception):
    """The call did not succeed. `fields` join the reply.

    `hint` tells a model what to try next, and `user_hint` a person at the command line. Give both
    where `hint` names a tool or speaks of "the user". What only a person can mend needs just a
    `user_hint`, which a model is told to pass on.
    """

    def __init__(
        self, message: str, hint: str = "", *, user_hint: str | None = None, **fields: Any
    ) -> None:
        super().__init__(message)
        self.hint = hint or (f"Tell the user: {user_hint}" if user_hint else "")
        self.user_hint = hint if user_hint is None else user_hint
        self.fields = fields

    def reworded(self, message: str) -> "ToolFailure":
        """With the same hints."""
        return ToolFailure(message, self.hint, user_hint=self.user_hint)


class SettingsError(Exception):
    """Wrong usage or settings. The command stops with exit status 2."""


def not_installed(error: ImportError) -> ToolFailure:
    """Some packages have no build for Windows on ARM, and are left out there."""
    cause = str(error).partition("\n")[0].rstrip(".")
    return ToolFailure(
        f"This needs a package that is missing from this installation: {cause}.",
        user_hint="Install Workbench again. On Windows on ARM, use an x64 Python and the `x64` "
        "extra.",
    )


def correction(typed: str, choices: Iterable[str]) -> str | None:
    """The one choice that `typed` is a misspelling of.

    A model takes any suggestion, so a name that is only similar is never offered: `remove_labels`
    for `remove_assignees` would do the wrong thing, and succeed. A misspelling differs in case,
    accents and separators, and by at most one slip of the keys in one word.
    """
    letters = "".join(_words(typed))
    spelt = {choice: _words(choice) for choice in choices}
    found = [choice for choice, words in spelt.items() if "".join(words) == letters]
    found = found or [choice for choice, words in spelt.items() if _has_one_slip(letters, words)]
    return found[0] if letters and len(found) == 1 else None


def suggestion(typed: str, choices: Iterable[str]) -> str:
    """A sentence to add to a message, with its leading space. Empty unless it is a misspelling."""
    meant = correction(typed, choices)
    return f" Did you mean {meant!r}?" if meant else ""


def _words(name: str) -> list[str]:
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", name))
    return _WORD.findall(_CAMEL_HUMP.sub(" ", plain).casefold())


def _has_one_slip(letters: str, words: list[str]) -> bool:
    for index, word in enumerate(words):
        before, after = "".join(words[:index]), "".join(words[index + 1 :])
        if not letters.startswith(before):
            break
        if letters.endswith(after) and _is_slip(letters[len(before) : -len(after) or None], word):
            return True
    return False


def _is_slip(typed: str, word: str) -> bool:
    """Two letters swapped, or one left out, added or wrong. Another number is another thing."""
    if not (typed.isalpha() and word.isalpha()) or abs(len(typed) - len(word)) > 1:
        return False
    same = next((at for at, letter in enumerate(word) if typed[at : at + 1] != letter), len(word))
    one, other = typed[same:], word[same:]
    if len(word) >= 3 and len(other) >= 2 and one == other[1] + other[0] + other[2:]:
        return True
    # A short word, or one with another first letter, is most often another word: get, set.
    is_long = max(len(typed), len(word)) >= 4
    return is_long and same > 0 and (one[1:] in (other, other[1:]) or one == other[1:])


def no_such_tool(name: str, tools: Collection[str]) -> ToolFailure:
    return ToolFailure(
        f"There is no tool {name!r}.{suggestion(name, tools)}",
        hint=f"The tools are: {', '.join(tools)}.",
    )
