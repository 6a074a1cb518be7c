"""One `.gitignore` file, as a set of regular expressions that is matched in one linear pass.

A rule speaks of a path itself, never of what lies below it: the walk prunes folders. (pathspec
matches below too, so that `!src/` would bring back a `*.log` that an outer file ignores.)
"""

import re
from contextlib import suppress
from functools import lru_cache

import re2

_TOKEN = re.compile(
    r"(?:^|(?<=/))\*\*+(?:/|$)|\*+|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|\\.|.", re.DOTALL
)
_FOLDER_MARK = "\n"  # No name is shown with one.


class IgnoreFile:
    def __init__(self, text: str) -> None:
        options = re2.Options()
        options.log_errors = False
        options.max_mem = 64 * 2**20
        self._set = re2.Set.FullMatchSet(options)
        self.ignoring: list[bool] = []
        for line in text.replace("\r\n", "\n").split("\n"):
            rule = line.rstrip(" ")
            rule += " " if rule.endswith("\\") and rule != line else ""
            if rule and not rule.startswith("#"):
                with suppress(re2.error):  # Git, too, passes over a rule that it cannot parse.
                    self._set.Add(_expression(rule.removeprefix("!")))
                    self.ignoring.append(not rule.startswith("!"))
        self._set.Compile()

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last rule that matches ignores the path; None if none matches."""
        matching = self._set.Match(path + _FOLDER_MARK if is_folder else path)
        return self.ignoring[max(matching)] if matching else None


@lru_cache(maxsize=256)
def parse_ignore_file(text: str) -> IgnoreFile | None:
    try:
        file = IgnoreFile(text)
    except re2.error:
        return None  # Too large to compile. Showing too much is the safer error.
    return file if file.ignoring else None


def _expression(rule: str) -> str:
    pattern = rule.removesuffix("/")
    start = "" if "/" in pattern else "(?:.*/)?"
    if pattern.endswith("/**"):
        pattern += "/*"
    middle = "".join(map(_translate, _TOKEN.findall(pattern.removeprefix("/"))))
    return start + middle + (r"\n" if rule.endswith("/") else r"\n?")


def _translate(token: str) -> str:
    if token.startswith("*"):
        return "(?:.*/)?" if token.endswith("/") else r"[^/\n]*"
    if token == "?":
        return r"[^/\n]"
    if token.startswith(("[!", "[^")):
        return rf"[^{token[2:-1]}/\n]"
    return token if token.startswith("[") or token == "\\" else str(re2.escape(token[-1]))
