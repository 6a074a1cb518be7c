"""The caller that a request is served for, and which scope it needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from workbench_mcp.calls import LOCAL_OWNER
from workbench_mcp.errors import ToolFailure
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
    passes_on_yes: bool = False
    """It is our own agent, which says yes only to the text that an approver has said yes to."""
    expires: float | None = None
    """When its token runs out, in seconds since 1970."""

    @property
    def may_say_yes(self) -> bool:
        return self.passes_on_yes or self.rights.may_approve


LOCAL_USER = Caller(LOCAL_OWNER, None, EVERY_RIGHT)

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


@dataclass(frozen=True)
class Guard:
    """Which scope a tool, resource or prompt needs."""

    toolsets: Sequence[str]
    """A right to any one of them is enough."""
    writes: bool = False
    also_reads: str = ""
    """A further toolset, which it has to be allowed to read."""

    def admits(self) -> bool:
        rights = current_caller().rights
        if self.also_reads and not rights.may_read(self.also_reads):
            return False
        return any(map(rights.may_write if self.writes else rights.may_read, self.toolsets))

    def refusal(self, name: str) -> ToolFailure:
        scopes = " or ".join(
            f"{each}:{'write' if self.writes else 'read'}" for each in self.toolsets
        )
        scopes += f" together with {self.also_reads}:read" if self.also_reads else ""
        return ToolFailure(
            f"{name} needs the scope {scopes}, which this token does not have.",
            hint="Only the server's operator can grant it.",
        )
