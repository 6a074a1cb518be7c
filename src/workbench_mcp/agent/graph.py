"""The loop: the model replies, its calls are reviewed, the user is asked, the calls run."""

import asyncio
import sys
from typing import Any, Literal, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.graph import Edge
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command
from langsmith import tracing_context

from workbench_mcp.agent import steps
from workbench_mcp.agent.approval import due_requests, open_question
from workbench_mcp.agent.state import Context, State, waiting_requests
from workbench_mcp.settings.sections import AgentSettings

Graph = CompiledStateGraph[Any, Context, Any, Any]


class Loop:
    """Runs turns. Nothing outside it knows that there are two graphs, this one and `prebuilt`."""

    def __init__(
        self, checkpointer: BaseCheckpointSaver[Any] | None, settings: AgentSettings | None = None
    ) -> None:
        self._checkpointer = checkpointer
        self._prebuilt = bool(settings and settings.prebuilt)
        self._graphs: dict[bool, Graph] = {}

    async def begin(self, thread: str, start: State, context: Context | None) -> State:
        """`context` may be None for a turn that has no steps left."""
        start = {**start, "prebuilt": self._prebuilt}
        return await _invoke(self._graph(self._prebuilt), thread, start, context)

    async def resume(self, thread: str, saved: State, context: Context, answer: Any) -> State:
        """`answer` is to the open question, or None. Only a turn's own graph can carry it on."""
        command: Command[Any] | None = None if answer is None else Command(resume=answer)
        return await _invoke(self._graph(saved["prebuilt"]), thread, command, context)

    def edges(self) -> list[Edge]:
        return self._graph(self._prebuilt).get_graph().edges

    def _graph(self, prebuilt: bool) -> Graph:
        if prebuilt not in self._graphs:
            if prebuilt:
                from workbench_mcp.agent.prebuilt import build_prebuilt as build
            else:
                build = _build
            self._graphs[prebuilt] = build(self._checkpointer)
        return self._graphs[prebuilt]


async def _invoke(
    graph: Graph, thread: str, start: State | Command[Any] | None, context: Context | None
) -> State:
    # `steps_left` is the limit. LangGraph's own counts nodes, and ends in an error.
    config = RunnableConfig(configurable={"thread_id": thread}, recursion_limit=sys.maxsize)
    # LANGSMITH_TRACING may be set for other work, and would upload the user's data.
    with tracing_context(enabled=False):
        state = await graph.ainvoke(
            start, config, context=cast("Context", context), durability="sync"
        )
    return cast("State", state)


def _build(checkpointer: BaseCheckpointSaver[Any] | None) -> Graph:
    graph = StateGraph(State, Context)
    graph.add_node("agent", agent)
    graph.add_node("review", review)
    graph.add_node("approval", approval)
    graph.add_node("tools", tools)
    graph.add_conditional_edges(START, after_start)
    graph.add_conditional_edges("agent", after_agent)
    graph.add_conditional_edges("review", after_review)
    graph.add_edge("approval", "review")
    graph.add_conditional_edges("tools", after_tools)
    return graph.compile(checkpointer)


async def agent(state: State, runtime: Runtime[Context]) -> State:
    return await steps.reply(state, runtime.context)


async def review(state: State, runtime: Runtime[Context]) -> State:
    return await steps.review(state, runtime.context)


async def approval(state: State) -> State:
    return steps.wait_for_user(state)


async def tools(state: State, runtime: Runtime[Context]) -> list[Command[Any]]:
    """Runs some reads, or one other call, whose result is saved before the next one starts."""
    calls = [
        asyncio.create_task(steps.call(request, state, runtime.context))
        for request in due_requests(state)
    ]
    try:
        return [Command(update=update) for update in await asyncio.gather(*calls)]
    finally:  # A task group would do this, but wraps the failure that the caller has to see.
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)


async def after_start(state: State) -> Literal["agent", "__end__"]:
    return "agent" if state["steps_left"] > 0 else "__end__"


async def after_agent(state: State) -> Literal["review", "__end__"]:
    return "review" if waiting_requests(state["messages"]) else "__end__"


async def after_review(state: State) -> Literal["approval", "tools"]:
    return "approval" if open_question(state) else "tools"


async def after_tools(state: State) -> Literal["review", "agent", "__end__"]:
    return "review" if waiting_requests(state["messages"]) else await after_start(state)
