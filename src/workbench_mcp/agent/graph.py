"""The loop: the model replies, its calls are reviewed, the user is asked, the calls run."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, TypedDict

from langchain_core.messages import AnyMessage, SystemMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from mcp_types import CallToolResult

from workbench_mcp.agent import approval as rules
from workbench_mcp.agent import events, history
from workbench_mcp.agent.connection import Connection
from workbench_mcp.agent.model import Model
from workbench_mcp.calls import IF_VERSION_KEY


class State(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    steps_left: int
    """Model replies that this turn may still have."""
    rulings: dict[str, rules.Ruling]
    """On the calls of the newest step, by their ids."""
    always: bool
    """The user has said yes to every undoable change of this conversation."""


@dataclass(frozen=True)
class Context:
    """What a run needs that does not belong in a checkpoint."""

    model: Model
    server: Connection
    system_prompt: Callable[[], str]
    accept_changes: bool
    watch: events.Watcher


Graph = CompiledStateGraph[State, Context, State, State]


def build_graph(checkpointer: BaseCheckpointSaver[Any] | None = None) -> Graph:
    graph = StateGraph(State, Context)
    graph.add_node("agent", agent)
    graph.add_node("review", review)
    graph.add_node("approval", approval)
    graph.add_node("tools", tools)
    graph.add_edge(START, "agent")
    graph.add_conditional_edges("agent", after_agent)
    graph.add_conditional_edges("review", after_review)
    graph.add_edge("approval", "review")
    graph.add_conditional_edges("tools", after_tools)
    return graph.compile(checkpointer)


async def agent(state: State, runtime: Runtime[Context]) -> State:
    """One reply from the model."""
    run = runtime.context
    run.watch(events.ReplyStarted())
    reply = await run.model.reply(
        [SystemMessage(run.system_prompt()), *history.with_every_call_answered(state["messages"])],
        run.server.tools.values(),
        on_text=lambda text: run.watch(events.ReplyText(text)),
    )
    usage = reply.message.usage_metadata
    tokens = (usage["input_tokens"], usage["output_tokens"]) if usage else (0, 0)
    requests = history.requests_of(reply.message)
    run.watch(events.ReplyFinished(str(reply.message.text), requests, *tokens))
    return {
        "messages": [reply.message],
        "steps_left": state["steps_left"] - 1,
        "rulings": {key: rules.malformed(why) for key, why in reply.malformed.items()},
    }


async def review(state: State, runtime: Runtime[Context]) -> State:
    """Rules on the step's calls before any runs, as far as the first that needs a yes."""
    run = runtime.context
    standing_yes = run.accept_changes or state.get("always", False)
    rulings = dict(state["rulings"])
    ahead: list[events.ToolRequest] = []
    for request in history.waiting_requests(state["messages"]):
        ruling = rulings.get(request.id)
        if ruling is None:
            ruling = await rules.rule_on(
                request, run.server, ahead=ahead, standing_yes=standing_yes
            )
        if ruling is None:
            break
        rulings[request.id] = ruling
        if ruling.get("needs_yes"):
            break
        if rules.will_change(request, ruling, run.server):
            ahead.append(request)
    return {"rulings": rulings}


async def approval(state: State) -> State:
    """Waits for the user. A resumed node starts over, so this one does nothing else."""
    request = _needing_yes(state)
    assert request
    ruling = state["rulings"][request.id]
    question = events.Question(request, ruling.get("diff"), ruling.get("question"))
    decision = events.Decision(**interrupt(asdict(question)))
    always = decision.allow and decision.always and question.diff is not None
    return {
        "rulings": state["rulings"] | {request.id: rules.decided(ruling, decision)},
        "always": always or state.get("always", False),
    }


async def tools(state: State, runtime: Runtime[Context]) -> State:
    """Runs one call, so that each result is saved before the next call starts."""
    run = runtime.context
    request = history.waiting_requests(state["messages"])[0]
    ruling = state["rulings"][request.id]
    if await rules.has_lapsed(request, ruling, run.server):
        run.watch(events.ApprovalLapsed(request))
        return {"rulings": {key: old for key, old in state["rulings"].items() if key != request.id}}
    run.watch(events.CallStarted(request))
    if "result" in ruling:
        result = CallToolResult.model_validate(ruling["result"])
    else:
        result = await run.server.call(
            request.name,
            request.arguments,
            meta={IF_VERSION_KEY: ruling["version"]} if "version" in ruling else None,
            approved=ruling.get("question"),
            on_progress=lambda message: run.watch(events.CallProgress(message)),
        )
    run.watch(events.CallFinished(request, result))
    return {"messages": [history.result_message(request, result)]}


async def after_agent(state: State) -> Literal["review", "__end__"]:
    return "review" if history.waiting_requests(state["messages"]) else "__end__"


async def after_review(state: State) -> Literal["approval", "tools"]:
    return "approval" if _needing_yes(state) else "tools"


async def after_tools(state: State) -> Literal["tools", "review", "agent", "__end__"]:
    if waiting := history.waiting_requests(state["messages"]):
        return "tools" if waiting[0].id in state["rulings"] else "review"
    return "agent" if state["steps_left"] > 0 else "__end__"


def _needing_yes(state: State) -> events.ToolRequest | None:
    waiting = history.waiting_requests(state["messages"])
    rulings = state["rulings"]
    return next((each for each in waiting if rulings.get(each.id, {}).get("needs_yes")), None)
