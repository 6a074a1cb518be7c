"""Where a conversation's state is kept between the nodes of the graph.

LangGraph's own savers keep every checkpoint, each with every message, which takes quadratic time
and space. They also let two processes carry on from one checkpoint, and so make a call twice.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings import Settings
from workbench_mcp.state.conversations import Conversations, Overtaken, Saved
from workbench_mcp.state.database import StateDatabase

T = TypeVar("T")

_CONVERSATIONS_IN_MEMORY = 16


class Checkpoints(BaseCheckpointSaver[int]):
    """Keeps the newest checkpoint of each conversation. `adelete_thread(id)` deletes one."""

    def __init__(self, conversations: Conversations) -> None:
        # With no modules allowed, loading a checkpoint cannot run code.
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
        self._conversations = conversations
        # By conversation and id. A message never changes, so these cannot go stale.
        self._decoded: dict[str, dict[str, AnyMessage]] = {}

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        key = config["configurable"]["thread_id"]
        if (saved := await _in_thread(self._conversations.load, key)) is None:
            return None
        messages = self._decoded.get(key, {})
        if not all(each in messages for each in saved.message_ids):
            messages = await _in_thread(self._read_messages, key, saved.message_ids)
            self._remember(key, messages)
        checkpoint, metadata = self._decode(saved.checkpoint)
        checkpoint["channel_values"]["messages"] = [messages[each] for each in saved.message_ids]
        return CheckpointTuple(_address(key, saved.version), checkpoint, metadata, None, [])

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        key = config["configurable"]["thread_id"]
        values = dict(checkpoint["channel_values"])
        messages = {message.id: message for message in values.pop("messages", ())}
        rest = self._encode([{**checkpoint, "channel_values": values}, metadata])
        await _in_thread(
            self._conversations.save,
            key,
            Saved(checkpoint["id"], rest, list(messages)),
            self._parent(config, metadata),
            lambda each: self._encode(messages[each]),
        )
        self._remember(key, messages)
        return _address(key, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Not kept: a checkpoint follows each node, and only reads ever run side by side."""

    async def adelete_thread(self, thread_id: str) -> None:
        self._decoded.pop(thread_id, None)
        await _in_thread(self._conversations.delete, thread_id)

    def _parent(self, config: RunnableConfig, metadata: CheckpointMetadata) -> str | None:
        # A new conversation starts from an empty checkpoint, which is never saved.
        return None if metadata["step"] == -1 else config["configurable"]["checkpoint_id"]

    def _read_messages(self, key: str, ids: Sequence[str]) -> dict[str, AnyMessage]:
        stored = self._conversations.messages(key)
        if not all(each in stored for each in ids):
            raise Overtaken
        return {each: self._decode(stored[each]) for each in ids}

    def _remember(self, key: str, messages: dict[str, AnyMessage]) -> None:
        self._decoded.pop(key, None)
        self._decoded[key] = messages
        if len(self._decoded) > _CONVERSATIONS_IN_MEMORY:
            del self._decoded[next(iter(self._decoded))]

    def _encode(self, value: object) -> bytes:
        return self.serde.dumps_typed(value)[1]

    def _decode(self, data: bytes) -> Any:
        return self.serde.loads_typed(("msgpack", data))


@asynccontextmanager
async def open_checkpoints(settings: Settings) -> AsyncIterator[Checkpoints]:
    """One store for all the conversations of a process, in the state database."""
    yield Checkpoints(Conversations(StateDatabase.of(settings)))


def _address(key: str, version: str) -> RunnableConfig:
    return {"configurable": {"thread_id": key, "checkpoint_ns": "", "checkpoint_id": version}}


async def _in_thread(work: Callable[..., T], *values: Any) -> T:
    running = asyncio.ensure_future(asyncio.to_thread(work, *values))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        # A write that landed after the next turn had begun would look like another process's.
        await asyncio.wait([running])
        raise
    except ToolFailure as failure:
        raise AgentFailure(str(failure)) from failure
