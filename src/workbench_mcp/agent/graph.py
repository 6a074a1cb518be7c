"""The loop: the model replies, its calls are reviewed, the user is asked, the calls run."""

import asyncio
from typing import Any, Literal

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command

from workbench_mcp.agent import steps
from workbench_mcp.agent.approval import due_requests, open_question
from workbench_mcp.agent.state import Context, State, waiting_requests

Graph = CompiledStateGraph[Any, Context, Any, Any]


def build_graph(
    checkpointer: BaseCheckpointSaver[Any] | None = None, *, prebuilt: bool = False
) -> Graph:
    if prebuilt:
        from workbench_mcp.agent.prebuilt import build_prebuilt

        return build_prebuilt(checkpointer)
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
