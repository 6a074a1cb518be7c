"""What a check finds, how checks are run, and the settings that the report may show."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, SecretStr

from workbench_mcp.agent.events import AgentFailure
from workbench_mcp.calls import Call
from workbench_mcp.errors import SettingsError, ToolFailure, not_installed
from workbench_mcp.settings import Settings
from workbench_mcp.settings.model import Key
from workbench_mcp.text import HIDDEN, counted, redacted_address, shorten

Status = Literal["ok", "off", "warn", "fail"]

_NAMES_SHOWN = 8

_SECONDS_TO_STOP = 6  # A server that ignores the end of its input is given four by the SDK.


@dataclass(frozen=True)
class Finding:
    status: Status
    """`off` is for what is not set up, and `warn` for what may or may not work."""
    detail: str
    fix: str = ""


@dataclass(frozen=True)
class Check:
    subject: str
    run: Callable[[], Finding | Coroutine[Any, Any, Finding]]
    fix: str = ""
    """For a failure that brings no hint of its own."""


def known(subject: str, finding: Finding) -> Check:
    return Check(subject, lambda: finding)


def new_call() -> Call:
    return Call("doctor", "doctor")


def listed(names: list[str], noun: str) -> str:
    shown = ", ".join(shorten(name, 64) for name in names[:_NAMES_SHOWN])
    ending = ", …" if names[_NAMES_SHOWN:] else "."
    return f"{counted(len(names), noun)}{f': {shown}' if names else ''}{ending}"


# Runs all checks at once, within one deadline.


def run_checks(checks: Sequence[Check], seconds: float) -> Iterator[tuple[str, Finding]]:
    """In the order given, each as soon as it and those before it are done."""
    deadline = time.monotonic() + seconds
    futures: list[Future[Finding]] = [Future() for _ in checks]
    stopping: list[threading.Thread] = []

    def work(check: Check, future: Future[Finding]) -> None:
        try:
            found = check.run()
            if not isinstance(found, Finding):
                stopping.append(threading.current_thread())
                found = asyncio.run(asyncio.wait_for(found, deadline - time.monotonic()))
        except Exception as error:
            found = _failure(check, error, seconds)
        future.set_result(found)

    for pair in zip(checks, futures, strict=True):
        # As daemons, so that one that is stuck on a dead mount cannot hold up the exit.
        threading.Thread(target=work, args=pair, daemon=True).start()
    for check, future in zip(checks, futures, strict=True):
        try:
            yield check.subject, future.result(max(0, deadline - time.monotonic()))
        except TimeoutError as error:
            yield check.subject, _failure(check, error, seconds)
    for thread in stopping:
        thread.join(_SECONDS_TO_STOP)


def _failure(check: Check, error: Exception, seconds: float) -> Finding:
    if isinstance(error, TimeoutError):
        fix = f"{check.fix} If it is only slow, raise --timeout."
        return Finding("fail", f"No answer within {seconds:g} s.", fix.strip())
    error = not_installed(error) if isinstance(error, ImportError) else error
    if isinstance(error, ToolFailure | SettingsError | AgentFailure):
        fix = error.user_hint if isinstance(error, ToolFailure) else ""
        return Finding("fail", str(error).strip(), fix or check.fix)
    # The text of an error that nobody foresaw may quote a secret.
    cause = error.strerror if isinstance(error, OSError) else None
    return Finding("fail", f"It failed: {cause or type(error).__name__}.", check.fix)


@dataclass(frozen=True)
class GivenSetting:
    key: str
    value: str
    origin: str


def given_values(settings: Settings) -> list[GivenSetting]:
    """The settings that were given, as they may be shown."""
    return [
        GivenSetting(".".join(key), _shown(key, value), _origin(settings, key))
        for key, value in _leaves(settings, ())
    ]


def secrets_in(settings: Settings) -> list[str]:
    leaves = _leaves(settings, ())
    return [value.get_secret_value() for _, value in leaves if isinstance(value, SecretStr)]


def _leaves(value: Any, key: Key) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, BaseModel):
        value = {name: inner for name, inner in value if name in value.model_fields_set}
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, (*key, name))
    else:
        yield key, value


def _origin(settings: Settings, key: Key) -> str:
    return settings.origins.get(key[:2]) or settings.origins[key[:1]]


def _shown(key: Key, value: Any) -> str:
    # Other programs take their keys as arguments, or as a part of their URL's path.
    is_foreign = key[0] in {"servers", "peers", "calendar"}
    if isinstance(value, SecretStr) or (is_foreign and key[-1] == "args"):
        return HIDDEN
    if isinstance(value, str):
        return redacted_address(value, keep_path=not is_foreign)
    return ", ".join(map(str, value)) if isinstance(value, list) else json.dumps(value)
