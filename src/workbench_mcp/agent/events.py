"""What the agent and its callers tell each other: events, results, failures and outside tools."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from mcp_types import (
    CallToolResult,
    ContentBlock,
    ElicitRequestParams,
    ElicitResult,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
    Tool,
)

from workbench_mcp.diff import DIFF_LIMIT
from workbench_mcp.text import byte_size, compact_json, hide_secrets, one_line, shorten

_QUOTE_LIMIT = 300
_SHORT_VALUE = 200
_DECLINED_KEY = "workbench/declined"


class AgentFailure(Exception):
    """The turn cannot go on, but the conversation can. The text names the cause and the way on."""


def quote(text: str, secrets: Iterable[str]) -> str:
    """Another program's words, on one line. Some servers echo the key that they were sent."""
    return shorten(one_line(hide_secrets(text, secrets)).rstrip("."), _QUOTE_LIMIT)


# Tool results as the model gets them.


def failed(error: str, hint: str) -> CallToolResult:
    """A failure of the agent's own making, in the shape that the server's have."""
    text = compact_json({"ok": False, "error": error, "hint": hint})
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def declined(error: str, hint: str) -> CallToolResult:
    return failed(error, hint).model_copy(update={"meta": {_DECLINED_KEY: True}})


def was_declined(result: CallToolResult) -> bool:
    return bool((result.meta or {}).get(_DECLINED_KEY))


def result_text(result: CallToolResult) -> str:
    """Text only, and never empty, which is the one form that every provider accepts."""
    text = "\n".join(map(block_text, result.content))
    if not text and result.structured_content is not None:
        return compact_json(result.structured_content)
    return text if text.strip() else "[The tool returned nothing.]"


def block_text(block: ContentBlock) -> str:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, ResourceLink):
        return f"[A link to {block.uri}]"
    if not isinstance(block, EmbeddedResource):
        return f"[The result includes {block.mime_type} data, unseen by you unless attached.]"
    if isinstance(block.resource, TextResourceContents):
        return block.resource.text
    return f"[The result includes {block.resource.uri}, which is not text.]"


# What a turn tells whoever is watching it, and the two ways in which it comes to rest.


@dataclass(frozen=True)
class ToolRequest:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Attachment:
    """A file or resource that the user has named, as its server read it."""

    name: str
    result: CallToolResult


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
class Waiting:
    """The provider is busy, and will be asked again."""

    provider: str
    seconds: float

    @property
    def text(self) -> str:
        seconds = math.ceil(self.seconds)
        return f"{self.provider} is limiting requests. Waiting {seconds:,} s to try again."


@dataclass(frozen=True)
class ContextUsed:
    """How full the model's window is, in tokens."""

    tokens: int
    window: int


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
    is_declined: bool = False
    """It does not run, and its result only says so."""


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
    | Waiting
    | ContextUsed
    | ReplyText
    | ReplyFinished
    | CallStarted
    | CallProgress
    | CallPaused
    | CallFinished
    | ApprovalLapsed
)
Watcher = Callable[[Event], None]
Confirm = Callable[[str], bool]
"""Shows a text, and asks yes or no."""
Fill = Callable[[str, ElicitRequestParams], ElicitResult]
"""Puts the named server's question to the user."""


@dataclass(frozen=True)
class Answer:
    text: str
    complete: bool
    """False if the model ran into its limit on output."""


@dataclass(frozen=True)
class Asked:
    """One call in a question."""

    request: ToolRequest
    diff: str | None = None
    """What an undoable change would do."""
    message: str | None = None
    """All that there is to say about a post, an outside call, or a change that always asks."""
    cautions: Sequence[str] = ()
    """Why no standing yes covers this change."""
    builds_on_earlier: bool = False
    """An undoable change that has no diff until an earlier one has been made."""
    steps: str = ""
    """All those of a job, a line each, where `diff` has only some."""

    @property
    def is_change(self) -> bool:
        return self.diff is not None or self.builds_on_earlier

    @property
    def text(self) -> str:
        """A long argument follows the diff as lines of text, unless the diff has all of it."""
        arguments, diff = self.request.arguments, self.diff or ""
        long = {
            key: value
            for key, value in arguments.items()
            if diff and isinstance(value, str) and len(value) > _SHORT_VALUE
        }
        short = {key: value for key, value in arguments.items() if key not in long}
        may_be_cut = byte_size(diff) > DIFF_LIMIT // 2
        parts = [self.message or f"{self.request.name} {compact_json(short)}", diff]
        parts += (
            f"All of its {key}:\n{value}"
            for key, value in long.items()
            if may_be_cut or any(line not in diff for line in value.splitlines())
        )
        return "\n\n".join(filter(None, [*parts, self.steps and f"All of it:\n{self.steps}"]))


@dataclass(frozen=True)
class Question:
    """The turn waits for a `Decision` on these calls, which are all of one reply."""

    id: str
    """Unique in the conversation, and the same after a restart."""
    calls: Sequence[Asked]
    allows_always: bool = False
    """Only for undoable changes with no caution, and only while the conversation is unmarked."""
    warning: str | None = None
    """Names the untrusted text taken in, and says if a standing yes has lapsed because of it."""

    @property
    def request(self) -> ToolRequest:
        """The first."""
        return self.calls[0].request

    @property
    def cautions(self) -> list[str]:
        reasons = dict.fromkeys(reason for each in self.calls for reason in each.cautions)
        return [f"This always asks: {reason}" for reason in reasons]

    @property
    def text(self) -> str:
        """All of it, as plain text. It holds other people's words, controls included."""
        parts = [*(each.text for each in self.calls), *self.cautions, self.warning]
        return "\n\n".join(filter(None, parts))


@dataclass(frozen=True)
class Decision:
    allow: bool
    always: bool = False
    reason: str = ""
    declined: dict[str, str] = field(default_factory=dict)
    """The calls that a yes leaves out, by their ids, each with a reason or none."""

    @property
    def quoted(self) -> str:
        """The reason, to follow a sentence for the model."""
        return f" They said: {self.reason}" if self.reason else ""

    def on(self, call_id: str) -> "Decision":
        if call_id in self.declined:
            return Decision(allow=False, reason=self.declined[call_id])
        return Decision(self.allow, reason=self.reason)


@dataclass(frozen=True)
class Recap:
    """Where a conversation stands."""

    answer: str | None
    """Of the newest turn, if it got that far."""
    cut_off: list[ToolRequest]
    """Calls other than reads that may have been sent, and have no result."""
    changes: list[list[str]]
    """The ids of each turn's undoable changes, oldest first."""
    always: bool
    untrusted: list[str]


# Tools that are not Workbench's own: another MCP server's, or those that reach other agents.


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
