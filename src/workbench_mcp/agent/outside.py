"""Tools that are not Workbench's own: another MCP server's, or those that reach other agents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from mcp_types import CallToolResult, Tool

from workbench_mcp.agent.events import Decision, ToolRequest


@dataclass(frozen=True)
class Terms:
    """On what terms one call may run."""

    question: str | None
    """All that the user is to say yes to, this once. None if the call runs freely."""
    reads_only: bool = False
    """It changes nothing, so it may run beside other reads."""


@dataclass(frozen=True)
class FollowUp:
    """A call that is under way needs the user's word. The model is never shown this."""

    question: str
    state: dict[str, Any]
    """Plain data that is kept in the checkpoint, and comes back in `Attempt.answered`."""


@dataclass(frozen=True)
class Attempt:
    key: str
    """Made of conversation, step and call id: the same if this is run again after a crash."""
    marked: bool
    """The conversation has taken in untrusted text."""
    on_progress: Callable[[str], None]
    answered: tuple[FollowUp, Decision] | None = None
    repeated: bool = False
    """An earlier process may have begun this very attempt, and died before it had a result."""
    approved: str | None = None
    """The `Terms.question` that the user said yes to, which may have been long ago."""


class OutsideTools(Protocol):
    """Results that hold untrusted text, failures too, say so in `_meta`, as Workbench's do."""

    @property
    def tools(self) -> Mapping[str, Tool]:
        """By the names that the model sees."""

    async def open(self) -> list[str]:
        """Runs before each turn. Returns what the user should be told, such as a dead server."""

    async def close(self) -> None: ...

    async def terms(self, request: ToolRequest, *, marked: bool) -> Terms | CallToolResult:
        """Sends nothing of the request anywhere. A result is what the model gets instead."""

    async def call(self, request: ToolRequest, attempt: Attempt) -> CallToolResult | FollowUp: ...
