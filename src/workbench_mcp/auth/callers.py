"""The caller that a request is served for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from workbench_mcp.rights import EVERY_RIGHT, Rights


@dataclass(frozen=True)
class Caller:
    id: str
    """What its sessions and tasks belong to."""
    name: str | None
    """For the journal. Without one, the name that the client gives itself is used."""
    rights: Rights
    approver: str | None = None
    """Who gave the yes that this caller passes on, if not its own user."""


LOCAL_USER = Caller("local", None, EVERY_RIGHT)

# The SDK runs each request in the context of whoever sent it, on every transport.
_current: ContextVar[Caller] = ContextVar("caller", default=LOCAL_USER)


def current_caller() -> Caller:
    return _current.get()


@contextmanager
def acting_for(caller: Caller) -> Iterator[None]:
    previous = _current.set(caller)
    try:
        yield
    finally:
        _current.reset(previous)


class BadToken(Exception):
    """The text says why, and may be sent to whoever presented it."""
