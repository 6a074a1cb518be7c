"""Which calls may run, and when. Decided here, in code, whatever the model says."""

from collections.abc import Sequence
from dataclasses import asdict

from mcp_types import CallToolResult

from workbench_mcp.agent.connection import Connection
from workbench_mcp.agent.events import Decision, OutsideTools, Question, Terms, ToolRequest, failed
from workbench_mcp.agent.state import Context, Ruling, State, waiting_requests
from workbench_mcp.calls import EFFECT_KEY, PREVIEW_KEY, QUESTION_KEY, Effect
from workbench_mcp.errors import no_such_tool

_READS_AT_ONCE = 8
_SOURCES_NAMED = 5


async def review(state: State, run: Context) -> dict[str, Ruling]:
    """Rules on the step's calls before any runs, as far as the first that needs a yes."""
    marked = bool(state.get("untrusted"))
    standing_yes = not marked and (run.accept_changes or state.get("always", False))
    rulings: dict[str, Ruling] = {}
    ahead: list[ToolRequest] = []
    for request in waiting_requests(state["messages"]):
        ruling: Ruling | None = state["rulings"].get(request.id)
        if ruling is None or (marked and ruling.get("while_unmarked")):
            if owner := run.owner(request.name):
                ruling = await _rule_on_outside(request, owner, marked=marked)
            else:
                ruling = await _rule_on(request, run, ahead=ahead, standing_yes=standing_yes)
        if ruling is None:
            break
        rulings[request.id] = ruling
        if ruling.get("needs_yes"):
            return rulings
        if not ruling.get("reads_only"):
            ahead.append(request)
    return rulings | {key: {**rulings[key], "due": True} for key in _next_to_run(rulings)}


def _next_to_run(rulings: dict[str, Ruling]) -> list[str]:
    """The first call, and if it only reads, the reads that follow it."""
    keys: list[str] = []
    for key, ruling in list(rulings.items())[:_READS_AT_ONCE]:
        # One that the mark would stop has to see whether the calls before it set the mark.
        if keys and (not ruling.get("reads_only") or ruling.get("while_unmarked")):
            break
        keys.append(key)
        if not ruling.get("reads_only"):
            break
    return keys


def due_requests(state: State) -> list[ToolRequest]:
    return [request for request, ruling in _ruled(state) if ruling.get("due")]


def open_question(state: State, *, accept_changes: bool = False) -> Question | None:
    for request, ruling in _ruled(state):
        if ruling.get("needs_yes"):
            sources = state.get("untrusted", [])
            is_change = "diff" in ruling
            had_yes = is_change and (accept_changes or state.get("always", False))
            return Question(
                f"{state['step']}.{state.get('decisions', 0)}",
                request,
                ruling.get("diff"),
                ruling.get("question"),
                allows_always=is_change and not sources,
                warning=_warning(sources, had_yes) if sources else None,
            )
    return None


def decided(ruling: Ruling, decision: Decision) -> Ruling:
    if "follow_up" in ruling:
        return {**ruling, "needs_yes": False, "answer": asdict(decision)}
    if decision.allow:
        return {**ruling, "needs_yes": False}
    reason = f" They said: {decision.reason}" if decision.reason else ""
    return _instead(
        failed(
            f"The user declined this call, so it did not run.{reason}",
            hint="Do not try it again, or reach the same end another way, unless they ask.",
        )
    )


def malformed(why: str) -> Ruling:
    return _instead(
        failed(
            f"The arguments are not a usable JSON object ({why}), so nothing ran.",
            hint="Send the call again. If it was cut off, send less at a time.",
        )
    )


def unknown_tool(request: ToolRequest, run: Context) -> CallToolResult:
    unknown = no_such_tool(request.name, run.tools)
    return failed(str(unknown), unknown.hint)


async def has_lapsed(request: ToolRequest, ruling: Ruling, server: Connection) -> bool:
    """Whether the change is no longer the one that was shown, and has to be shown again."""
    if "diff" not in ruling:
        return False
    fields = (await _preview(request, server)).structured_content or {}
    if fields.get("version") != ruling["version"]:
        # Unless the step's own changes did this, the server refuses, and the model reads anew.
        return ruling["follows_change"]
    # All absent files have one version, and a resumed conversation may have another first root.
    return bool(fields["diff"] != ruling["diff"])


async def _rule_on(
    request: ToolRequest, run: Context, *, ahead: Sequence[ToolRequest], standing_yes: bool
) -> Ruling | None:
    """None if the call cannot be shown truthfully until the changes `ahead` have been made."""
    if (tool := run.server.tools.get(request.name)) is None:
        return _instead(unknown_tool(request, run))
    effect = (tool.meta or {}).get(EFFECT_KEY)
    if effect == Effect.READ:
        return Ruling(reads_only=True)
    if effect == Effect.PUBLISH:
        result = await _preview(request, run.server)
        question = (result.meta or {}).get(QUESTION_KEY)
        return Ruling(needs_yes=True, question=question) if question else _instead(result)
    if effect != Effect.CHANGE:
        return Ruling(needs_yes=True)
    if any(_names(request) & _names(earlier) for earlier in ahead):
        return None
    result = await _preview(request, run.server)
    fields = result.structured_content or {}
    if not fields.get("preview"):
        return None if ahead and result.is_error else _instead(result)
    if question := (result.meta or {}).get(QUESTION_KEY):
        return None if ahead else Ruling(needs_yes=True, question=question)
    if fields.get("allowed"):
        return None if ahead else Ruling()
    if standing_yes:
        return Ruling(while_unmarked=True)
    return Ruling(
        needs_yes=True, diff=fields["diff"], version=fields["version"], follows_change=bool(ahead)
    )


async def _rule_on_outside(request: ToolRequest, owner: OutsideTools, *, marked: bool) -> Ruling:
    terms = await owner.terms(request, marked=marked)
    if not isinstance(terms, Terms):
        return _instead(terms)
    ruling = Ruling(outside=True, reads_only=terms.reads_only)
    if terms.question is not None:
        return {**ruling, "needs_yes": True, "question": terms.question}
    if marked or (terms.reads_only and await owner.terms(request, marked=True) == terms):
        return ruling
    return {**ruling, "while_unmarked": True}


def _ruled(state: State) -> list[tuple[ToolRequest, Ruling]]:
    waiting = waiting_requests(state.get("messages", []))
    return [(request, state["rulings"].get(request.id, {})) for request in waiting]


def _warning(sources: Sequence[str], had_yes: bool) -> str:
    named = ", ".join(sources[:_SOURCES_NAMED]) + (", …" if sources[_SOURCES_NAMED:] else "")
    why = f"conversation has taken in untrusted text (from {named}), which may steer the model."
    return f"The standing yes to changes has lapsed: this {why}" if had_yes else f"This {why}"


def _instead(result: CallToolResult) -> Ruling:
    fields = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return Ruling(result=fields, reads_only=True)


async def _preview(request: ToolRequest, server: Connection) -> CallToolResult:
    return await server.call(request.name, request.arguments, {PREVIEW_KEY: True})


def _names(request: ToolRequest) -> set[str]:
    """What the call seems to act on. A miss costs a second question, never a wrong change."""
    arguments = request.arguments.items()
    return {value for key, value in arguments if isinstance(value, str) and key != "content"}
