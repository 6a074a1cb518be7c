"""What a check is and finds."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Literal

from workbench_mcp.calls import Call
from workbench_mcp.cli.options import CALLER
from workbench_mcp.wording import counted

Status = Literal["ok", "off", "warn", "fail"]

_NAMES_SHOWN = 8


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


def listed(names: list[str], noun: str) -> str:
    shown = ", ".join(f"{name!s:.64}" for name in names[:_NAMES_SHOWN])
    ending = ", …" if names[_NAMES_SHOWN:] else "."
    return f"{counted(len(names), noun)}{f': {shown}' if names else ''}{ending}"
