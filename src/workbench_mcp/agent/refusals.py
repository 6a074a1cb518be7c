"""What a provider's error means for the next try: send less, wait, send it plainer, or stop."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from pydantic import ValidationError

from workbench_mcp.agent.events import AgentFailure

FIRST_PAUSE = 1.0
"""Seconds. Each further one is twice as long."""

_LONGEST_PAUSE = 60
_SECONDS_WATCHED = 600
_PAUSES_TOLD = 9
_PAUSES_UNTOLD = 6  # Just over a minute, which is what most limits are counted by.
_TRIES_AFTER_A_FAULT = 2

_TOO_LONG_CODES = {"context_length_exceeded", "exceed_context_size_error", "request_too_large"}
# Most servers have no code for it, so their words are all that there is to go by.
_TOO_LONG_WORDS = re.compile(
    r"context[ _](?:length|size|window|limit)|maximum (?:model|prompt) length|request too large"
    r"|(?:prompt|input) (?:is )?too long|input token count.* exceeds",
    re.IGNORECASE,
)
_WINDOW = re.compile(r"(?:context length is|context length of only|context size \() ?(\d{3,8})")
_BUSY_CODES = {"overloaded_error", "rate_limit_error", "rate_limit_exceeded"}


class TooLong(AgentFailure):
    """The request does not fit the model's window."""


class ModelRefused(AgentFailure):
    """The provider would not take the request, for a reason that we cannot tell."""


class Transient(AgentFailure):
    """A fault on the way, which a second try may not meet."""


class ServerFault(Transient, ModelRefused):
    """HTTP 5xx, which local servers also give for a request that they cannot render."""


class Busy(AgentFailure):
    """A rate limit or an overload. `seconds` is how long the provider says that it lasts."""

    def __init__(self, text: str, seconds: float | None) -> None:
        super().__init__(text)
        self.seconds = seconds


class Pauses:
    """How long to wait before each further try at one request."""

    def __init__(self, patience: float | None) -> None:
        """`patience` is for work that nobody watches: the seconds that it may wait in all."""
        self._patience = patience
        self._faults = self._tries = 0
        self._waited = 0.0

    def after(self, failure: AgentFailure) -> float | None:
        """None if it is time to give up."""
        if isinstance(failure, Transient) and self._faults < _TRIES_AFTER_A_FAULT:
            self._faults += 1
            return FIRST_PAUSE * self._faults / 2
        if not isinstance(failure, Busy):
            return None
        seconds: float = min(FIRST_PAUSE * 2 ** min(self._tries, 16), _LONGEST_PAUSE)
        self._tries += 1
        if self._tries <= (_PAUSES_UNTOLD if failure.seconds is None else _PAUSES_TOLD):
            seconds = seconds if failure.seconds is None else failure.seconds
        elif self._patience:
            seconds = max(seconds, failure.seconds or 0)
        else:
            return None
        self._waited += seconds
        return seconds if self._waited <= (self._patience or _SECONDS_WATCHED) else None


def is_too_long(error: Exception) -> bool:
    return (
        isinstance(error, ContextOverflowError)
        or getattr(error, "status_code", None) == 413
        or bool(_codes(error) & _TOO_LONG_CODES or _TOO_LONG_WORDS.search(own_words(error)))
    )


def window_named(error: Exception) -> int | None:
    if isinstance(size := _fields(error).get("n_ctx"), int):
        return size
    found = _WINDOW.search(own_words(error))
    return int(found[1]) if found else None


def is_busy(error: Exception) -> bool:
    """An error in the middle of a stream has a code, but no status of its own."""
    codes = _codes(error)
    is_limit = getattr(error, "status_code", None) in {429, 503, 529} or codes & _BUSY_CODES
    return bool(is_limit) and "insufficient_quota" not in codes  # No wait adds credit.


def is_wrong_key(error: Exception) -> bool:
    return getattr(error, "status_code", None) == 401 or "API_KEY_INVALID" in _codes(error)


def retry_after(error: Exception) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", {})
    given = [
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1),
        *((str(each.get("retryDelay")).removesuffix("s"), 1) for each in _details(error)),
    ]
    for text, unit in given:
        if text and re.fullmatch(r"\d{1,9}(\.\d+)?", text):
            return float(text) * unit
    with suppress(ValueError):
        return max(
            0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time()
        )
    return None


def own_words(error: Exception) -> str:
    """The provider's message, without the JSON that the client prints round it."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    fields = _fields(error)
    return str(fields.get("message") or fields.get("error") or fields or error)


def _fields(error: Exception) -> Mapping[str, Any]:
    body = getattr(error, "body", None) or getattr(error, "error", None) or {}
    body = body[0] if isinstance(body, list) else body  # As Google sends it.
    while isinstance(body, Mapping) and isinstance(body.get("error"), Mapping):
        body = body["error"]
    return body if isinstance(body, Mapping) else {"message": body}


def _details(error: Exception) -> list[Mapping[str, Any]]:
    details = _fields(error).get("details")
    return (
        [each for each in details if isinstance(each, Mapping)] if isinstance(details, list) else []
    )


def _codes(error: Exception) -> set[str]:
    fields = _fields(error)
    reasons = (each.get("reason") for each in _details(error))
    return set(map(str, [fields.get("code"), fields.get("type"), *reasons]))
