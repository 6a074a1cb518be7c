"""What a turn tells whoever is watching it, and the two ways in which it comes to rest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_types import CallToolResult


@dataclass(frozen=True)
class ToolRequest:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class ReplyStarted:
    """The model has been asked."""


@dataclass(frozen=True)
class ReplyText:
    """A piece of the model's own words. Never a tool's."""

    text: str


@dataclass(frozen=True)
class ReplyFinished:
    text: str
    requests: list[ToolRequest]
    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class CallStarted:
    request: ToolRequest


@dataclass(frozen=True)
class CallProgress:
    message: str


@dataclass(frozen=True)
class CallFinished:
    request: ToolRequest
    result: CallToolResult


@dataclass(frozen=True)
class ApprovalLapsed:
    """An earlier call of the step altered what this one was approved for."""

    request: ToolRequest


Event = (
    ReplyStarted
    | ReplyText
    | ReplyFinished
    | CallStarted
    | CallProgress
    | CallFinished
    | ApprovalLapsed
)
Watcher = Callable[[Event], None]


@dataclass(frozen=True)
class Answer:
    text: str
    complete: bool
    """False if the model ran into its limit on output."""


@dataclass(frozen=True)
class Question:
    """The turn waits for a `Decision` on this call."""

    request: ToolRequest
    diff: str | None
    """What an undoable change would do. None for any other call, which "always" never covers."""
    message: str | None = None
    """The server's own question about a publish."""


@dataclass(frozen=True)
class Decision:
    allow: bool
    always: bool = False
    reason: str = ""
