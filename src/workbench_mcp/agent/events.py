"""What a turn tells whoever is watching it, and the two ways in which it comes to rest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_types import CallToolResult

from workbench_mcp.calls import compact_json


@dataclass(frozen=True)
class ToolRequest:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that the provider read from its cache."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
        )


@dataclass(frozen=True)
class Note:
    """Something that the user should know, such as that another server is down."""

    text: str


@dataclass(frozen=True)
class SummaryStarted:
    """The model has been asked to summarise the older messages."""


@dataclass(frozen=True)
class SummaryFinished:
    messages: int
    usage: Usage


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
    usage: Usage


@dataclass(frozen=True)
class CallStarted:
    """Several reads may be under way at once, and finish in any order."""

    request: ToolRequest


@dataclass(frozen=True)
class CallProgress:
    message: str


@dataclass(frozen=True)
class CallPaused:
    """It needs the user's word, and starts again once it has that."""

    request: ToolRequest


@dataclass(frozen=True)
class CallFinished:
    request: ToolRequest
    result: CallToolResult


@dataclass(frozen=True)
class ApprovalLapsed:
    """The change would now do something other than what was approved."""

    request: ToolRequest


Event = (
    Note
    | SummaryStarted
    | SummaryFinished
    | ReplyStarted
    | ReplyText
    | ReplyFinished
    | CallStarted
    | CallProgress
    | CallPaused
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

    id: str
    """Unique in the conversation, and the same after a restart."""
    request: ToolRequest
    diff: str | None
    """What an undoable change would do. None for any other call."""
    message: str | None = None
    """The whole question about a publish or an outside call."""
    allows_always: bool = False
    """Only for an undoable change, and only while the conversation is unmarked."""
    warning: str | None = None
    """Names the untrusted text taken in, and says if a standing yes has lapsed because of it."""

    @property
    def text(self) -> str:
        """All of it, as plain text. It holds other people's words, controls included."""
        call = f"{self.request.name} {compact_json(self.request.arguments)}"
        return "\n\n".join(filter(None, [self.message or call, self.diff, self.warning]))


@dataclass(frozen=True)
class Decision:
    allow: bool
    always: bool = False
    reason: str = ""


@dataclass(frozen=True)
class Recap:
    """Where a conversation stands."""

    answer: str | None
    """Of the newest turn, if it got that far."""
    cut_off: list[ToolRequest]
    """Calls other than reads that may have been sent, and have no result."""
    changes: dict[str, str]
    """The tools of the newest turn's undoable changes, by change id, oldest first."""
    always: bool
    untrusted: list[str]
