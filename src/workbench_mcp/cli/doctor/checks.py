"""What a check is and finds, and how all of them are run at once."""

import asyncio
import re
import threading
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.calls import Call
from workbench_mcp.cli.options import CALLER
from workbench_mcp.errors import SettingsError, ToolFailure

Status = Literal["ok", "off", "warn", "fail"]

_NAMES_SHOWN = 8
_SECONDS_TO_STOP = 6  # A server that ignores the end of its input is given four by the SDK.
_TO_A_MODEL = re.compile(
    r"(?:The user (?:should|must|has to|needs to|can)|Try again later, or ask the user to) (\w)"
)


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
    return Call("doctor", CALLER)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: list[str], noun: str) -> str:
    shown = ", ".join(f"{name!s:.64}" for name in names[:_NAMES_SHOWN])
    ending = ", …" if names[_NAMES_SHOWN:] else "."
    return f"{counted(len(names), noun)}{f': {shown}' if names else ''}{ending}"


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
    if isinstance(error, ToolFailure | SettingsError | AgentFailure):
        hint = getattr(error, "hint", "")
        is_empty = hint in {"", "Tell the user.", "Try again later."}
        fix = check.fix if is_empty else _TO_A_MODEL.sub(lambda found: found[1].upper(), hint)
        return Finding("fail", str(error).strip(), fix)
    # The text of an error that nobody foresaw may quote a secret.
    cause = error.strerror if isinstance(error, OSError) else None
    return Finding("fail", f"It failed: {cause or type(error).__name__}.", check.fix)
