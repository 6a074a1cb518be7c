"""Which calls may run. Decided here, in code, whatever the model says."""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

from mcp_types import CallToolResult, Tool

from workbench_mcp.agent.connection import Connection
from workbench_mcp.agent.events import Decision, ToolRequest
from workbench_mcp.agent.results import failed
from workbench_mcp.calls import EFFECT_KEY, PREVIEW_KEY, QUESTION_KEY, Effect
from workbench_mcp.errors import no_such_tool


class Ruling(TypedDict):
    """What is to become of one call. Plain data, as it is kept in checkpoints."""

    needs_yes: NotRequired[bool]
    diff: NotRequired[str]
    question: NotRequired[str]
    """What the server will ask about a publish. The user's yes answers this text only."""
    version: NotRequired[str]
    """What was previewed. The server applies the change to nothing else."""
    follows_change: NotRequired[bool]
    """Another change runs between this one's preview and its turn."""
    result: NotRequired[dict[str, Any]]
    """The call does not run, and the model gets this instead."""


async def rule_on(
    request: ToolRequest, server: Connection, *, ahead: Sequence[ToolRequest], standing_yes: bool
) -> Ruling | None:
    """None if the call cannot be shown truthfully until the changes `ahead` have been made."""
    if request.name not in server.tools:
        unknown = no_such_tool(request.name, server.tools)
        return instead(failed(str(unknown), unknown.hint))
    effect = _effect(server.tools[request.name])
    if effect == Effect.READ or (effect == Effect.CHANGE and standing_yes):
        return Ruling()
    if effect == Effect.PUBLISH:
        result = await _preview(request, server)
        question = (result.meta or {}).get(QUESTION_KEY)
        return Ruling(needs_yes=True, question=question) if question else instead(result)
    if effect != Effect.CHANGE:
        return Ruling(needs_yes=True)
    if any(_names(request) & _names(earlier) for earlier in ahead):
        return None
    result = await _preview(request, server)
    fields = result.structured_content or {}
    if not fields.get("preview"):
        return None if ahead and result.is_error else instead(result)
    return Ruling(
        needs_yes=True, diff=fields["diff"], version=fields["version"], follows_change=bool(ahead)
    )


def will_change(request: ToolRequest, ruling: Ruling, server: Connection) -> bool:
    tool = server.tools.get(request.name)
    return "result" not in ruling and tool is not None and _effect(tool) != Effect.READ


async def has_lapsed(request: ToolRequest, ruling: Ruling, server: Connection) -> bool:
    """Whether the step's earlier changes reached this one's target in a way we did not foresee."""
    if not ruling.get("follows_change"):
        return False
    fields = (await _preview(request, server)).structured_content or {}
    return fields.get("version") != ruling["version"]


def decided(ruling: Ruling, decision: Decision) -> Ruling:
    if decision.allow:
        return {**ruling, "needs_yes": False}
    reason = f" They said: {decision.reason}" if decision.reason else ""
    return instead(
        failed(
            f"The user declined this call, so it did not run.{reason}",
            hint="Do not try it again, or reach the same end another way, unless they ask.",
        )
    )


def malformed(why: str) -> Ruling:
    return instead(
        failed(
            f"The arguments are not a usable JSON object ({why}), so nothing ran.",
            hint="Send the call again. If it was cut off, send less at a time.",
        )
    )


def instead(result: CallToolResult) -> Ruling:
    return Ruling(result=result.model_dump(mode="json", by_alias=True, exclude_none=True))


def _effect(tool: Tool) -> object:
    return (tool.meta or {}).get(EFFECT_KEY)


async def _preview(request: ToolRequest, server: Connection) -> CallToolResult:
    return await server.call(request.name, request.arguments, {PREVIEW_KEY: True})


def _names(request: ToolRequest) -> set[str]:
    """What the call seems to act on. A miss costs a second question, never a wrong change."""
    arguments = request.arguments.items()
    return {value for key, value in arguments if isinstance(value, str) and key != "content"}
