"""What the agent adds to a step, early and late in a conversation, and the command's start-up.

The model answers at once, in this process, so a provider's client and its network are left out.
Everything else counts: the graph, approval, checkpoints on disk, and the call to a real server.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest import mock

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGenerationChunk

from benchmarks.harness import COMMAND, SCALE, Figure, isolated, side_by_side
from workbench_mcp import Settings
from workbench_mcp.agent.connection import Command, Connection
from workbench_mcp.agent.conversation import Checkpoints, Conversation
from workbench_mcp.agent.events import Answer
from workbench_mcp.agent.model import Model
from workbench_mcp.agent.storage import Conversations
from workbench_mcp.state.database import StateDatabase

TURNS = 200 * SCALE

_STEPS_A_TURN = 2
_TURNS_TIMED = 20
_NOTE = "A line of the note that each turn reads.\n" * 10


class _InstantModel(BaseChatModel):
    """Reads a file, and then answers with what it read."""

    _llm_type = "instant"

    def bind_tools(self, tools: Any, **_: Any) -> Any:
        return self

    def _generate(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        if isinstance(messages[-1], HumanMessage):
            call = {"id": None, "index": 0, "name": "read_file", "args": '{"path": "note.txt"}'}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[call]))
        else:
            yield ChatGenerationChunk(message=AIMessageChunk(messages[-1].content))


def measure(scratch: Path) -> Iterator[Figure]:
    (root := scratch / "root").mkdir()
    (root / "note.txt").write_text(_NOTE, newline="")
    with mock.patch.dict(os.environ, isolated(scratch / "home")):
        for label, prebuilt in [("An agent step", False), ("The same with --prebuilt", True)]:
            early, late = asyncio.run(_step_milliseconds(root, prebuilt))
            yield Figure(f"{label}, in the first turns", early, 50, "budget", "ms", 1)
            yield Figure(f"{label}, after {TURNS} turns", late, 50, "budget", "ms", 1)
            yield Figure(f"{label}, after {TURNS} turns", late, early, "the first turns", "ms", 1.5)
        ours, bare = side_by_side(
            lambda: subprocess.run([*COMMAND, "--help"], check=True, capture_output=True),
            lambda: subprocess.run([sys.executable, "-c", "import typer, rich"], check=True),
        )
    yield Figure("workbench --help", 1000 * ours, 1000 * bare, "importing typer and rich", "ms", 5)


async def _step_milliseconds(root: Path, prebuilt: bool) -> list[float]:
    """A new conversation and a long one take turns. The long one is never summarised."""
    settings = Settings(agent={"summarise_at_tokens": 1_000_000 * SCALE, "prebuilt": prebuilt})
    model = Model("Benchmark", "instant", _InstantModel(), if_refused="", if_unreachable="")
    server = Connection(Command([*COMMAND, "serve", str(root)], os.environ))
    try:
        with closing(StateDatabase.of(settings)) as database:
            checkpoints = Checkpoints(Conversations(database))
            new, long = (Conversation(model, server, settings, checkpoints) for _ in range(2))
            for _ in range(TURNS):
                await _turn(long)
            rounds = [(await _turn(new), await _turn(long)) for _ in range(_TURNS_TIMED)]
    finally:
        await server.close()
    return [1000 * statistics.median(times) / _STEPS_A_TURN for times in zip(*rounds, strict=True)]


async def _turn(conversation: Conversation) -> float:
    start = time.perf_counter()
    answer = await conversation.send("What does the note say?", lambda _: None)
    taken = time.perf_counter() - start
    if not (isinstance(answer, Answer) and _NOTE in answer.text):
        raise AssertionError(f"The turn did not read the note: {answer}")
    return taken
