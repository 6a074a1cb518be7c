"""Runs all checks at once, within one deadline."""

import asyncio
import re
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.cli.doctor.checks import Check, Finding
from workbench_mcp.errors import SettingsError, ToolFailure

_SECONDS_TO_STOP = 6  # A server that ignores the end of its input is given four by the SDK.
_TO_A_MODEL = re.compile(
    r"(?:The user (?:should|must|has to|needs to|can)|Try again later, or ask the user to) (\w)"
)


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
