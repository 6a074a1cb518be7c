"""What can be done with a conversation without a model: looking at it, and adding a note."""

import sys
from collections.abc import Iterable
from typing import Any, cast

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START
from langgraph.types import Command
from langsmith import tracing_context

from workbench_mcp.agent.approval import due_requests, open_question
from workbench_mcp.agent.assembly import was_cut
from workbench_mcp.agent.checkpoints import Checkpoints
from workbench_mcp.agent.events import Answer, Question, Recap
from workbench_mcp.agent.graph import Graph, build_graph
from workbench_mcp.agent.state import Context, State


class SavedConversation:
    def __init__(
        self,
        checkpoints: Checkpoints,
        id: str,
        *,
        accept_changes: bool = False,
        prebuilt: bool = False,
    ) -> None:
        self.id = id
        self._checkpoints = checkpoints
        self._accept_changes = accept_changes
        self._prebuilt = prebuilt
        self._graphs: dict[bool, Graph] = {}
        self._config: RunnableConfig = {
            "configurable": {"thread_id": self.id},
            # `steps_left` is the limit. LangGraph's own counts nodes, and ends in an error.
            "recursion_limit": sys.maxsize,
        }

    async def pending(self) -> Question | None:
        return self._question(await self._state())

    async def untrusted_sources(self) -> list[str]:
        return (await self._state()).get("untrusted", [])

    async def recap(self) -> Recap:
        state = await self._state()
        answer = answer_of(state)
        return Recap(
            answer.text if answer else None,
            cut_off=[
                request
                for request in due_requests(state)
                if not state["rulings"][request.id].get("reads_only")
            ],
            changes=state.get("changes", {}),
            always=state.get("always", False),
            untrusted=state.get("untrusted", []),
        )

    async def note_undone(self, change_ids: Iterable[str]) -> None:
        """Tells the model, which would otherwise take these changes to be in force."""
        undone = dict.fromkeys(change_ids)
        note = HumanMessage(f"[I have undone these changes: {', '.join(undone)}.]")
        start = State(messages=[note], prebuilt=self._prebuilt, steps_left=0, changes=undone)
        await self._invoke(start, self._prebuilt, None)

    async def _state(self) -> State:
        saved = await self._checkpoints.aget_tuple(self._config)
        values = saved.checkpoint["channel_values"] if saved else {}
        if begun := values.get(START):  # A message is saved one checkpoint before it is added.
            sources = [*values.get("untrusted", ()), *begun.get("untrusted", ())]
            values = {**values, **begun, "untrusted": list(dict.fromkeys(sources))}
            values["changes"] = {}
        return cast("State", values)

    async def _invoke(
        self, start: State | Command[Any] | None, prebuilt: bool, context: Context | None
    ) -> State:
        """`context` may be None for a run that has no steps left."""
        if prebuilt not in self._graphs:
            self._graphs[prebuilt] = build_graph(self._checkpoints, prebuilt=prebuilt)
        # LANGSMITH_TRACING may be set for other work, and would upload the user's data.
        with tracing_context(enabled=False):
            state = await self._graphs[prebuilt].ainvoke(
                start, self._config, context=cast("Context", context), durability="sync"
            )
        return cast("State", state)

    def _question(self, state: State) -> Question | None:
        return open_question(state, accept_changes=self._accept_changes)


def answer_of(state: State) -> Answer | None:
    last = state["messages"][-1] if state.get("messages") else None
    if not isinstance(last, AIMessage) or last.tool_calls:
        return None
    return Answer(str(last.text), complete=not was_cut(last))
