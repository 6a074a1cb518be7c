"""Where a conversation's state is kept between the nodes of the graph."""

from collections.abc import Sequence

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer


class MemoryCheckpoints(InMemorySaver):
    def __init__(self) -> None:
        # With no modules allowed, loading a checkpoint cannot run code.
        super().__init__(serde=JsonPlusSerializer(allowed_msgpack_modules=None))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Each checkpoint holds every message, so keeping them all takes quadratic memory."""
        for thread_id in thread_ids:
            thread: RunnableConfig = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
            latest = self.get_tuple(thread)
            self.delete_thread(thread_id)
            if latest and strategy == "keep_latest":
                versions = latest.checkpoint["channel_versions"]
                self.put(thread, latest.checkpoint, latest.metadata, versions)
