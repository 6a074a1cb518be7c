"""Which calls may run, and when. Decided here, in code, whatever the model says."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import product
from pathlib import PurePath
from typing import Any

from mcp_types import CallToolResult, Tool

from workbench_mcp.agent.catalogue import spelt_out
from workbench_mcp.agent.events import (
    ApprovalLapsed,
    Asked,
    Decision,
    OutsideTools,
    Question,
    Terms,
    ToolRequest,
    declined,
    failed,
)
from workbench_mcp.agent.github_reads import chosen_by_model, goes_to_github
from workbench_mcp.agent.state import Context, Ruling, State, waiting_requests
from workbench_mcp.calls import ASKS_KEY, EFFECT_KEY, PREVIEW_KEY, QUESTION_KEY, STEPS_KEY, Effect
from workbench_mcp.control.rules import judge_tool
from workbench_mcp.errors import ToolFailure, no_such_tool

_READS_AT_ONCE = 8
_SOURCES_NAMED = 5
_WORDS_NAMED = 20
_NAMING = frozenset({"path", "source", "destination", "to", "event_id", "change_id"})


async def review(state: State, run: Context) -> dict[str, Ruling]:
    """Rules on all of the step's calls before any runs, so that they share one question."""
    step = _Review(state, run)
    for request in waiting_requests(state["messages"]):
        await step.add(request)
    rulings = step.rulings
    if step.asks:
        return rulings
    return rulings | {key: {**rulings[key], "due": True} for key in _next_to_run(rulings)}


class _Review:
    def __init__(self, state: State, run: Context) -> None:
        self.rulings: dict[str, Ruling] = {}
        self.asks = False
        self._state, self._run = state, run
        self._marked = bool(state.get("untrusted"))
        self._standing_yes = not self._marked and (run.accept_changes or state.get("always", False))
        self._ahead: list[ToolRequest] = []
        """The calls so far that change something."""
        self._has_lapsed = False

    async def add(self, request: ToolRequest) -> None:
        ruling: Ruling | None = self._state["rulings"].get(request.id)
        if ruling is None or self._is_outdated(ruling):
            ruling = await self._rule_on(request)
        elif not self._ahead and not ruling.get("needs_yes"):
            ruling = await self._checked_again(request, ruling)
        self.rulings[request.id] = ruling
        self.asks |= ruling.get("needs_yes", False)
        if not ruling.get("reads_only"):
            self._ahead.append(request)

    def _is_outdated(self, ruling: Ruling) -> bool:
        return bool(
            (self._marked and ruling.get("while_unmarked"))
            or (not self._ahead and ruling.get("provisional"))
            or (self._has_lapsed and ruling.get("builds_on_earlier"))
        )

    async def _rule_on(self, request: ToolRequest) -> Ruling:
        if owner := self._run.owner(request.name):
            return await self._rule_on_outside(request, owner)
        if (tool := self._run.server.tools.get(request.name)) is None:
            return _instead(unknown_tool(request, self._run))
        meta = tool.meta or {}
        effect = meta.get(EFFECT_KEY)
        if effect == Effect.CHANGE:
            return await self._rule_on_change(request)
        if effect == Effect.PUBLISH or meta.get(ASKS_KEY):
            result = await self._preview(request)
            if not (question := _question_in(result)):
                return _instead(result)
            return Ruling(
                needs_yes=True,
                question=question,
                reads_only=effect == Effect.READ,
                follows_change=bool(self._ahead),
            )
        is_allowed = judge_tool(self._run.rules, request.name).action == "allow"
        if effect != Effect.READ:
            return Ruling(needs_yes=not is_allowed)
        return Ruling(reads_only=True) if is_allowed else self._rule_on_read(request, tool)

    def _rule_on_read(self, request: ToolRequest, tool: Tool) -> Ruling:
        chosen = goes_to_github(tool) and chosen_by_model(request, self._state, self._run)
        if not chosen:
            return Ruling(reads_only=True)
        named = " ".join(chosen[:_WORDS_NAMED]) + (" …" if chosen[_WORDS_NAMED:] else "")
        question = (
            f"Send this to GitHub, for {request.name}?\n{spelt_out(request.arguments)}\n"
            "The model has read your data, and these words came from neither you nor GitHub: "
            f"{spelt_out(named)}"
        )
        return Ruling(needs_yes=True, reads_only=True, question=question)

    async def _rule_on_change(self, request: ToolRequest) -> Ruling:
        """One that builds on an earlier change has no true diff yet. If there is a question
        anyway it joins that, by its arguments. Otherwise it is ruled on when its turn comes."""
        joins = Ruling(needs_yes=True, builds_on_earlier=True, cautions=self._cautions_so_far())
        at_its_turn = Ruling(provisional=True, while_unmarked=not self._marked)
        mine = set(_names(request.arguments))
        earlier = {name for each in self._ahead for name in _names(each.arguments)}
        is_repeat = bool(mine & earlier)
        result = await self._preview(request)
        fields = result.structured_content or {}
        if result.is_error and self._ahead:
            is_related = any(map(_overlap, product(mine, earlier)))
            return joins if is_related and self.asks else at_its_turn
        if not fields.get("preview"):  # It fails, or is only a dry run.
            return at_its_turn if self._ahead else _instead(result)
        if question := _question_in(result):
            asked = Ruling(needs_yes=True, question=question, follows_change=True)
            return at_its_turn if is_repeat else asked
        cautions = fields.get("cautions", [])
        if fields.get("allowed") or (self._standing_yes and not cautions):
            return at_its_turn
        if is_repeat:
            return {**joins, "cautions": joins["cautions"] + cautions} if self.asks else at_its_turn
        return Ruling(
            needs_yes=True,
            diff=fields["diff"],
            steps=(result.meta or {}).get(STEPS_KEY, ""),
            version=fields["version"],
            cautions=cautions,
            follows_change=bool(self._ahead),
        )

    async def _rule_on_outside(self, request: ToolRequest, owner: OutsideTools) -> Ruling:
        verdict = judge_tool(self._run.rules, request.name)
        try:
            verdict.require_not_denied()
        except ToolFailure as denial:
            return _instead(failed(str(denial), denial.hint))
        terms = await owner.terms(request, marked=self._marked or verdict.action is not None)
        if not isinstance(terms, Terms):
            return _instead(terms)
        ruling = Ruling(outside=True, reads_only=terms.reads_only)
        if terms.question is not None:
            return {**ruling, "needs_yes": verdict.action != "allow", "question": terms.question}
        if verdict.action == "ask":
            question = f"{verdict.why}\n{spelt_out(request.arguments)}"
            return {**ruling, "needs_yes": True, "question": question}
        if self._marked or (terms.reads_only and await owner.terms(request, marked=True) == terms):
            return ruling
        return {**ruling, "while_unmarked": True}

    async def _checked_again(self, request: ToolRequest, ruling: Ruling) -> Ruling:
        """Just before it runs: a yes holds only while the call would do what was shown."""
        is_change = "diff" in ruling or ruling.get("builds_on_earlier")
        if not is_change and not ruling.get("follows_change"):
            return ruling
        result = await self._preview(request)
        fields = result.structured_content or {}
        if not fields.get("preview"):
            return _instead(result)
        holds = _question_in(result) == ruling.get("question")
        holds &= set(fields.get("cautions", ())) <= set(ruling.get("cautions", ()))
        if holds and "diff" in ruling:
            if fields["version"] != ruling["version"] and not ruling["follows_change"]:
                return ruling  # Someone else changed it: the server refuses, and the model rereads.
            # Not by the version alone. The first of many moves makes their folder, and so changes
            # it. And all absent files have one, though a resumed conversation has another root.
            holds = ruling["diff"] in {fields["diff"], fields.get("outline")}
            holds &= (result.meta or {}).get(STEPS_KEY, "") == ruling.get("steps", "")
        if holds:
            return {**ruling, "version": fields["version"]} if is_change else ruling
        self._run.watch(ApprovalLapsed(request))
        self._has_lapsed = True
        anew = await self._rule_on(request)
        return (
            {**anew, "diff": fields["outline"]} if "diff" in anew and "outline" in fields else anew
        )

    def _cautions_so_far(self) -> list[str]:
        asked = (ruling for ruling in self.rulings.values() if ruling.get("needs_yes"))
        return [*dict.fromkeys(each for ruling in asked for each in ruling.get("cautions", ()))]

    async def _preview(self, request: ToolRequest) -> CallToolResult:
        return await self._run.server.call(request.name, request.arguments, {PREVIEW_KEY: True})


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
    calls = [
        _asked(request, ruling) for request, ruling in _ruled(state) if ruling.get("needs_yes")
    ]
    if not calls:
        return None
    sources = state.get("untrusted", [])
    has_change = any(each.is_change for each in calls)
    had_yes = has_change and (accept_changes or state.get("always", False))
    return Question(
        f"{state['step']}.{state.get('decisions', 0)}",
        calls,
        allows_always=not sources and all(each.is_change and not each.cautions for each in calls),
        warning=_warning(sources, had_yes) if sources else None,
    )


def decided(state: State, question: Question, decision: Decision) -> dict[str, Ruling]:
    keys = (each.request.id for each in question.calls)
    return {key: _decided(state["rulings"][key], decision.on(key)) for key in keys}


def _decided(ruling: Ruling, decision: Decision) -> Ruling:
    if "follow_up" in ruling:
        return {**ruling, "needs_yes": False, "answer": asdict(decision)}
    if decision.allow:
        return {**ruling, "needs_yes": False}
    return _instead(
        declined(
            f"The user declined this call, so it did not run.{decision.quoted}",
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


def _asked(request: ToolRequest, ruling: Ruling) -> Asked:
    return Asked(
        request,
        ruling.get("diff"),
        ruling.get("question"),
        ruling.get("cautions", ()),
        ruling.get("builds_on_earlier", False),
        ruling.get("steps", ""),
    )


def _ruled(state: State) -> list[tuple[ToolRequest, Ruling]]:
    waiting = waiting_requests(state.get("messages", []))
    return [(request, state["rulings"].get(request.id, {})) for request in waiting]


def _warning(sources: Sequence[str], had_yes: bool) -> str:
    named = ", ".join(sources[:_SOURCES_NAMED]) + (", …" if sources[_SOURCES_NAMED:] else "")
    why = f"conversation has taken in untrusted text (from {named}), which may steer the model."
    return f"Your yes to all changes has lapsed: this {why}" if had_yes else f"This {why}"


def _instead(result: CallToolResult) -> Ruling:
    fields = result.model_dump(mode="json", by_alias=True, exclude_none=True)
    return Ruling(result=fields, reads_only=True)


def _question_in(preview: CallToolResult) -> str | None:
    return (preview.meta or {}).get(QUESTION_KEY)


def _names(arguments: Mapping[str, Any]) -> Iterator[str]:
    """What a call seems to act on. A miss costs a second question, never a wrong change."""
    steps = arguments.get("steps")
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, Mapping) and not step.get("pattern"):
            yield from _names(step)
    for key in arguments.keys() & _NAMING:
        if isinstance(arguments[key], str):
            yield os.path.normpath(arguments[key])


def _overlap(pair: tuple[str, str]) -> bool:
    one, other = map(PurePath, pair)
    return one.is_relative_to(other) or other.is_relative_to(one)
