"""What a conversation keeps in its checkpoint, and what a run of the graph is lent."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AnyMessage
from langgraph.graph import add_messages
from mcp_types import Tool

from workbench_mcp.agent.connection import Connection
from workbench_mcp.agent.events import Watcher
from workbench_mcp.agent.model import Model
from workbench_mcp.agent.outside import OutsideTools
from workbench_mcp.agent.transcript import Transcript


class Ruling(TypedDict, total=False):
    """What is to become of one call. Plain data, as it is kept in checkpoints."""

    needs_yes: bool
    due: bool
    """It runs in the very next node. Found in a checkpoint, it may have begun."""
    reads_only: bool
    outside: bool
    while_unmarked: bool
    """It was let through only because the conversation had taken in no untrusted text."""
    diff: str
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
    summarise_at_tokens: int
    accept_changes: bool
    before_call: Callable[[], Awaitable[None]] | None
    watch: Watcher
    maybe_begun: set[str] = field(default_factory=set)
    """Keys of the calls that were due in the checkpoint from which this run recovers."""

    @property
    def tools(self) -> dict[str, Tool]:
        tools = dict(self.server.tools)
        for source in self.outside:
            for name, tool in source.tools.items():
                tools.setdefault(name, tool.model_copy(update={"name": name}))
        return tools

    def owner(self, name: str) -> OutsideTools | None:
        """None unless it is an outside tool. None of those can take a name of Workbench's."""
        owners = (source for source in self.outside if name in source.tools)
        return None if name in self.server.tools else next(owners, None)

    def key(self, state: State, call_id: str) -> str:
        """Call ids alone repeat."""
        return f"{self.conversation_id}:{state['step']}:{call_id}"
