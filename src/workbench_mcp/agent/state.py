"""A conversation's messages and the rest of its state, as the graph's nodes see them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.graph import add_messages
from mcp_types import CallToolResult, Tool

from workbench_mcp.agent.connection import Connection, all_offered
from workbench_mcp.agent.events import OutsideTools, ToolRequest, Watcher, result_text
from workbench_mcp.agent.history import Transcript, images_of
from workbench_mcp.agent.model import Model
from workbench_mcp.settings.sections import Rule

# Calls and their results, as the messages of a conversation hold them.


def requests_of(message: AIMessage) -> list[ToolRequest]:
    return [ToolRequest(str(call["id"]), call["name"], call["args"]) for call in message.tool_calls]


def waiting_requests(messages: Sequence[AnyMessage]) -> list[ToolRequest]:
    """The calls of the newest step that have no result yet, in the order given."""
    answered = set()
    for message in reversed(messages):
        if isinstance(message, AIMessage):
            return [request for request in requests_of(message) if request.id not in answered]
        if not isinstance(message, ToolMessage):
            break
        answered.add(message.tool_call_id)
    return []


def result_message(request: ToolRequest, result: CallToolResult) -> ToolMessage:
    status = "error" if result.is_error else "success"
    return ToolMessage(
        result_text(result), tool_call_id=request.id, status=status, artifact=images_of(result)
    )


# What a conversation keeps in its checkpoint, and what a run of the graph is lent.


class Ruling(TypedDict, total=False):
    """What is to become of one call. Plain data, as it is kept in checkpoints."""

    needs_yes: bool
    due: bool
    """It runs in the very next node. Found in a checkpoint, it may have begun."""
    reads_only: bool
    outside: bool
    while_unmarked: bool
    """It was let through only because the conversation had taken in no untrusted text."""
    provisional: bool
    """A change that has needed no yes so far. It is ruled on again once it is the next."""
    builds_on_earlier: bool
    """A change that is shown by its arguments, as it has no diff yet."""
    cautions: list[str]
    """Those that the user is shown. A yes does not cover any other."""
    diff: str
    steps: str
    """All those of a job, of which `diff` has only some."""
    question: str
    """What the user is asked about a publish or an outside call. A yes answers this text only."""
    version: str
    """What was previewed. The server applies the change to nothing else."""
    follows_change: bool
    """Another change runs between this one's preview and its turn."""
    follow_up: dict[str, Any]
    """The state of an outside call that is under way, and has come back with `question`."""
    answer: dict[str, Any]
    """The user's decision on that."""
    result: dict[str, Any]
    """The call does not run, and the model gets this instead."""


def _merge(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """None removes a key."""
    return {key: value for key, value in (old | new).items() if value is not None}


def _union(old: list[str], new: list[str]) -> list[str]:
    return list(dict.fromkeys(old + new))


class State(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    summary: str
    """Of the messages that have been dropped."""
    untrusted: Annotated[list[str], _union]
    """The mark: where untrusted text has come from. Nothing ever takes a source off it."""
    always: bool
    """The user has said yes to every undoable change, for as long as there is no mark."""
    typed: str
    """The end of what the user has typed."""
    has_data: bool
    """A message has brought in something that the user did not type."""
    step: int
    """Model replies so far, in the whole conversation."""
    decisions: int
    tokens: int
    """The size of the newest request and its reply."""

    message_id: str | None
    """The caller's name for the message that began the newest turn."""
    prebuilt: bool
    """Which graph began that turn. Only it can carry the turn on."""
    steps_left: int
    """Model replies that the turn may still have."""
    changes: Annotated[dict[str, Any], _merge]
    """The tools of the turn's undoable changes, by change id, oldest first."""
    earlier_changes: list[list[str]]
    """The ids of those of each turn before it."""
    rulings: Annotated[dict[str, Any], _merge]
    """A `Ruling` for calls of the newest step, by their ids."""


@dataclass(frozen=True)
class Context:
    """What a run needs that does not belong in a checkpoint."""

    conversation_id: str
    model: Model
    transcript: Transcript
    server: Connection
    outside: Sequence[OutsideTools]
    system_prompt: Callable[[], str]
    summarise_at_tokens: int | None
    accept_changes: bool
    before_call: Callable[[], Awaitable[None]] | None
    after_call: Callable[[ToolRequest, CallToolResult], Awaitable[None]] | None
    watch: Watcher
    rules: Sequence[Rule] = ()
    repos: Sequence[str] = ()
    """Those that the user has configured."""
    maybe_begun: set[str] = field(default_factory=set)
    """Keys of the calls that were due in the checkpoint from which this run recovers."""

    @property
    def tools(self) -> dict[str, Tool]:
        return all_offered(self.server, self.outside)

    def owner(self, name: str) -> OutsideTools | None:
        """None unless it is an outside tool. None of those can take a name of Workbench's."""
        owners = (source for source in self.outside if name in source.tools)
        return None if name in self.server.tools else next(owners, None)

    def key(self, state: State, call_id: str) -> str:
        """Call ids alone repeat."""
        return f"{self.conversation_id}:{state['step']}:{call_id}"
