"""`list_agents` and `delegate`, as the model sees them."""

import asyncio
from collections.abc import Mapping
from typing import Any

from a2a.types import AgentCard
from mcp_types import CallToolResult, TextContent, Tool

from workbench_mcp.a2a.peers.cards import Cards, outline
from workbench_mcp.a2a.peers.errands import TASK_LIMIT, Done, Errand, Errands, Undone
from workbench_mcp.a2a.peers.peer import configured_peers
from workbench_mcp.agent.events import ToolRequest
from workbench_mcp.agent.outside import Attempt, FollowUp, Terms
from workbench_mcp.agent.results import failed
from workbench_mcp.calls import PAGE_LIMIT, UNTRUSTED_KEY, compact_json
from workbench_mcp.errors import suggestion
from workbench_mcp.invisible import stripped
from workbench_mcp.settings import Settings

_LIST_AGENTS = Tool(
    name="list_agents",
    description="List the other agents that can take a task, with their skills.",
    input_schema={"type": "object", "properties": {}, "additionalProperties": False},
)
_ARGUMENTS = {
    "task": "What to do, in full. The agent sees nothing else of this conversation.",
    "skill": "A skill's id, from list_agents. The first agent that has it gets the task.",
    "agent": "An agent's name, to choose it yourself.",
}


class Delegation:
    """An `OutsideTools`. It holds no connection between calls.

    `depth` is the number of delegations that led to this conversation. `handover` is set before a
    call is cancelled only so that another process can carry it on.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        depth: int = 0,
        cards: Cards | None = None,
        handover: asyncio.Event | None = None,
    ) -> None:
        self._peers = configured_peers(settings)
        self._cards = cards or Cards()
        self._errands = Errands(self._peers, self._cards, depth=depth, handover=handover)
        self._depth, self._max_depth = depth, settings.a2a.max_depth
        # Nothing from a card goes in here, where the model would read it without the mark.
        delegate = Tool(
            name="delegate",
            description=(
                "Hand a task to another agent, which has tools and data of its own, and wait for "
                f"its answer. The agents are: {', '.join(self._peers)}."
            ),
            input_schema={
                "type": "object",
                "properties": {
                    name: {"type": "string", "description": text}
                    for name, text in _ARGUMENTS.items()
                },
                "required": ["task"],
                "additionalProperties": False,
            },
        )
        self._tools = {tool.name: tool for tool in (_LIST_AGENTS, delegate) if self._peers}

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self._tools

    async def open(self) -> list[str]:
        return []

    async def close(self) -> None:
        pass

    async def terms(self, request: ToolRequest, *, marked: bool) -> Terms | CallToolResult:
        if request.name == _LIST_AGENTS.name:
            return Terms(None, reads_only=True)
        try:
            return Terms(await self._errands.question(self._errand(request), marked=marked))
        except Undone as undone:
            return _failure(undone)

    async def call(self, request: ToolRequest, attempt: Attempt) -> CallToolResult | FollowUp:
        if request.name == _LIST_AGENTS.name:
            return await self._list_agents()
        try:
            outcome = await self._errands.run(self._errand(request), attempt)
        except Undone as undone:
            return _failure(undone)
        return _success(outcome) if isinstance(outcome, Done) else outcome

    async def _list_agents(self) -> CallToolResult:
        share = PAGE_LIMIT // len(self._peers)
        agents = []
        for peer, found in (await self._cards.of(self._peers.values())).items():
            agent: dict[str, Any] = {"name": peer.name, "available": isinstance(found, AgentCard)}
            agent |= outline(peer, found) if isinstance(found, AgentCard) else {"error": str(found)}
            while agent.get("skills") and len(compact_json(agent)) > share:
                agent["skills"].pop()
                agent["more_skills"] = agent.get("more_skills", 0) + 1
            agents.append(agent)
        untrusted = not all(peer.settings.trusted for peer in self._peers.values())
        return _reply({"agents": agents}, untrusted)

    def _errand(self, request: ToolRequest) -> Errand:
        if self._depth >= self._max_depth:
            raise Undone(
                f"This task has already been delegated {self._depth} deep, and the limit is "
                f"{self._max_depth}, so nothing was sent.",
                "Do it with your own tools, or say what you cannot do.",
            )
        given = {key: value for key, value in request.arguments.items() if value not in (None, "")}
        again = "Nothing was sent. Mend the call, and send it again."
        for key, value in given.items():
            if key not in _ARGUMENTS:
                guess = suggestion(key, _ARGUMENTS)
                raise Undone(f"There is no argument {key[:200]!r}.{guess}", again)
            if not isinstance(value, str):
                raise Undone(f"`{key}` must be text.", again)
        if not 0 < len(given.get("task", "").strip()) <= TASK_LIMIT:
            raise Undone(f"`task` must have from 1 to {TASK_LIMIT:,} characters.", again)
        return Errand(**given)


def _success(done: Done) -> CallToolResult:
    fields = {"agent": done.peer.name, "answer": _fitted(done.answer)}
    task_id = {"task_id": done.peer.quoted(done.task_id)} if done.task_id else {}
    return _reply(fields | task_id, done.untrusted)


def _failure(undone: Undone) -> CallToolResult:
    result = failed(_fitted(str(undone)), undone.hint)
    return result.model_copy(update={"meta": _meta(undone.untrusted)})


def _reply(fields: Mapping[str, Any], untrusted: bool) -> CallToolResult:
    whole = {"ok": True, **fields}
    content = TextContent(text=compact_json(whole))
    return CallToolResult(content=[content], structured_content=whole, _meta=_meta(untrusted))


def _meta(untrusted: bool) -> dict[str, Any] | None:
    return {UNTRUSTED_KEY: True} if untrusted else None


def _fitted(text: str) -> str:
    """Escapes count against the limit too."""
    kept = min(len(text), PAGE_LIMIT)
    while (size := len(compact_json(text[:kept]))) > PAGE_LIMIT:
        kept = kept * PAGE_LIMIT // size
    note = f"\n[Cut after {kept:,} of {len(text):,} characters. Ask the agent for less.]"
    return stripped(text[:kept]) + (note if text[kept:] else "")
