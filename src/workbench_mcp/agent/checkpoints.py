"""Where a conversation's state is kept between the nodes of the graph.

LangGraph's own savers keep every checkpoint, each with every message, which takes quadratic time
and space. They also let two processes carry on from one checkpoint, and so make a call twice.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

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
from workbench_mcp.state.conversations import Conversations, Overtaken, Update

T = TypeVar("T")

_CONVERSATIONS_IN_MEMORY = 16


class _Messages(NamedTuple):
    version: str | None
    messages: list[AnyMessage]


_NONE = _Messages(None, [])


class Checkpoints(BaseCheckpointSaver[int]):
    """Keeps the newest checkpoint of each conversation."""

    def __init__(self, conversations: Conversations) -> None:
        # With no modules allowed, loading a checkpoint cannot run code.
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
        self._conversations = conversations
        self._decoded: dict[str, _Messages] = {}

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        key = config["configurable"]["thread_id"]
        known = self._decoded.get(key, _NONE)
        if (saved := await _in_thread(self._conversations.load, key, known.version)) is None:
            return None
        if saved.messages is not None:
            decoded = await _in_thread(self._decode_all, saved.messages)
            self._remember(key, known := _Messages(saved.version, decoded))
        checkpoint, metadata = self._decode(saved.checkpoint)
        checkpoint["channel_values"]["messages"] = list(known.messages)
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
        messages = list(values.pop("messages", ()))
        # A new conversation starts from an empty checkpoint, which is never saved.
        parent = _NONE if metadata["step"] == -1 else await self._messages_at(config)
        added, dropped = _difference(parent.messages, messages)
        update = Update(
            parent.version,
            checkpoint["id"],
            self._encode([{**checkpoint, "channel_values": values}, metadata]),
            {str(message.id): self._encode(message) for message in added},
            dropped,
        )
        await _in_thread(self._conversations.save, key, update)
        self._remember(key, _Messages(checkpoint["id"], messages))
        return _address(key, checkpoint["id"])

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Not kept: a checkpoint follows each node, and only reads ever run side by side."""

    async def _messages_at(self, config: RunnableConfig) -> _Messages:
        version = config["configurable"]["checkpoint_id"]
        known = self._decoded.get(config["configurable"]["thread_id"], _NONE)
        if known.version == version:
            return known
        saved = await self.aget_tuple(config)
        if saved is None or saved.checkpoint["id"] != version:
            raise AgentFailure(str(Overtaken()))
        return _Messages(version, saved.checkpoint["channel_values"]["messages"])

    def _remember(self, key: str, messages: _Messages) -> None:
        self._decoded.pop(key, None)
        self._decoded[key] = messages
        if len(self._decoded) > _CONVERSATIONS_IN_MEMORY:
            del self._decoded[next(iter(self._decoded))]

    def _encode(self, value: object) -> bytes:
        return self.serde.dumps_typed(value)[1]

    def _decode_all(self, stored: Sequence[bytes]) -> list[AnyMessage]:
        return [self._decode(each) for each in stored]

    def _decode(self, data: bytes) -> Any:
        return self.serde.loads_typed(("msgpack", data))


def _difference(old: list[AnyMessage], new: list[AnyMessage]) -> tuple[list[AnyMessage], list[str]]:
    """The messages added, and the ids dropped. A message never changes, or changes its place."""
    if new[: len(old)] == old:  # Quick, as they are the same objects.
        return new[len(old) :], []
    before, now = ({str(message.id) for message in each} for each in (old, new))
    return [message for message in new if message.id not in before], list(before - now)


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
