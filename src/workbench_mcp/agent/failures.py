"""Why a turn ended early, in one line for a person."""

from collections.abc import Iterable

_QUOTE_LIMIT = 300


class AgentFailure(Exception):
    """The turn cannot go on, but the conversation can. The text names the cause and the way on."""


def quote(text: str, secrets: Iterable[str]) -> str:
    """Another program's words, on one line. Some servers echo the key that they were sent."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    line = " ".join(text.split()).rstrip(".")
    return line if len(line) <= _QUOTE_LIMIT else f"{line[:_QUOTE_LIMIT]}…"
