"""The same steps as middleware of LangChain's `create_agent`.

Its tool node is handed all of a step's calls at once. A call that is not yet due is passed over,
and the loop comes back to it by way of `ReviewMiddleware`.
"""

from typing import Any, cast

from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
    hook_config,
)
from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.runtime import Runtime
from langgraph.types import Command

from workbench_mcp.agent import steps
from workbench_mcp.agent.approval import due_requests, open_question
from workbench_mcp.agent.graph import Graph
from workbench_mcp.agent.state import Context, State, waiting_requests

Middleware = AgentMiddleware[AgentState[Any], Context]


def build_prebuilt(checkpointer: BaseCheckpointSaver[Any] | None) -> Graph:
    return create_agent(
        cast("BaseChatModel", None),  # The model and the tools come with each run's context.
        middleware=[ReviewMiddleware(), ApprovalMiddleware(), CallsMiddleware()],
        state_schema=cast("type[AgentState[Any]]", State),
        context_schema=Context,
        checkpointer=checkpointer,
    )


class ReviewMiddleware(Middleware):
    @hook_config(can_jump_to=["tools", "end"])
    async def abefore_model(self, state: Any, runtime: Runtime[Context]) -> dict[str, Any] | None:
        if not waiting_requests(state["messages"]):
            return None if state["steps_left"] > 0 else {"jump_to": "end"}
        update = await steps.review(state, runtime.context)
        is_due = any(ruling and ruling.get("due") for ruling in update["rulings"].values())
        return {**update, "jump_to": "tools" if is_due else None}


class ApprovalMiddleware(Middleware):
    @hook_config(can_jump_to=["model"])  # Which means the first hook before it: `ReviewMiddleware`.
    async def abefore_model(self, state: Any, runtime: Runtime[Context]) -> dict[str, Any] | None:
        return {**steps.wait_for_user(state), "jump_to": "model"} if open_question(state) else None


class CallsMiddleware(Middleware):
    """The stock calls are not used: they would close cut-off arguments, and run the result."""

    async def awrap_model_call(
        self, request: ModelRequest[Context], handler: object
    ) -> ExtendedModelResponse[Any]:
        update = await steps.reply(cast("State", request.state), request.runtime.context)
        response: ModelResponse[Any] = ModelResponse([*update.pop("messages")])
        return ExtendedModelResponse(response, Command(update=update))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: object) -> Command[Any]:
        run = cast("Context", request.runtime.context)
        for due in due_requests(request.state):
            if due.id == request.tool_call["id"]:
                return Command(update=await steps.call(due, request.state, run))
        return Command(update={"rulings": {}})
