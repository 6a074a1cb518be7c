"""The work of a step, as both graphs do it. Each function returns an update of the state."""

from typing import Any

from langgraph.types import interrupt
from mcp_types import CallToolResult

from workbench_mcp.agent import approval, events, memory
from workbench_mcp.agent.events import Attempt, FollowUp
from workbench_mcp.agent.github_reads import with_typed
from workbench_mcp.agent.state import Context, Ruling, State, requests_of, result_message
from workbench_mcp.calls import IDEMPOTENCY_KEY, IF_VERSION_KEY, UNTRUSTED_KEY
from workbench_mcp.remote_images import without_remote_images


async def reply(state: State, run: Context) -> State:
    answer, update = await memory.reply(state, run)
    requests = requests_of(answer.message)
    text = without_remote_images(str(answer.message.text))
    run.watch(events.ReplyFinished(text, requests, answer.usage))
    malformed = {key: approval.malformed(why) for key, why in answer.malformed.items()}
    return {
        **update,
        "step": state.get("step", 0) + 1,
        "steps_left": state["steps_left"] - 1,
        "rulings": dict.fromkeys(state.get("rulings", ())) | malformed,
    }


async def review(state: State, run: Context) -> State:
    return {"rulings": dict.fromkeys(state["rulings"]) | await approval.review(state, run)}


def wait_for_user(state: State) -> State:
    """A resumed node starts over, so the node that calls this must do nothing else."""
    question = approval.open_question(state)
    assert question
    resumed: dict[str, Any] = interrupt(question.id)
    if resumed["question_id"] != question.id:  # Another process has got further meanwhile.
        return {}
    decision = events.Decision(**resumed["decision"])
    always = decision.allow and decision.always and question.allows_always
    return {
        "rulings": approval.decided(state, question, decision),
        "typed": with_typed(state, " ".join([decision.reason, *decision.declined.values()])),
        "always": always or state.get("always", False),
        "decisions": state.get("decisions", 0) + 1,
    }


async def call(request: events.ToolRequest, state: State, run: Context) -> State:
    """Runs a call that is due."""
    ruling: Ruling = state["rulings"][request.id]
    key = run.key(state, request.id)
    repeated = key in run.maybe_begun
    run.maybe_begun.discard(key)
    if run.before_call:
        await run.before_call()
    instead = CallToolResult.model_validate(ruling["result"]) if "result" in ruling else None
    run.watch(events.CallStarted(request, bool(instead and events.was_declined(instead))))
    attempt = Attempt(
        key,
        marked=bool(state.get("untrusted")),
        on_progress=lambda message: run.watch(events.CallProgress(message)),
        answered=_answered(ruling),
        repeated=repeated,
        approved=None if "follow_up" in ruling else ruling.get("question"),
    )
    result = instead or await _send(request, ruling, attempt, run)
    if isinstance(result, FollowUp):
        run.watch(events.CallPaused(request))
        asks = Ruling(
            outside=True, needs_yes=True, question=result.question, follow_up=result.state
        )
        return {"rulings": {request.id: asks}}
    if run.after_call:
        await run.after_call(request, result)
    run.watch(events.CallFinished(request, result))
    update: State = {"messages": [result_message(request, result)]}
    if (result.meta or {}).get(UNTRUSTED_KEY):
        update["untrusted"] = [request.name]
    fields = result.structured_content
    is_own_change = not (ruling.get("outside") or ruling.get("reads_only"))
    if is_own_change and isinstance(fields, dict) and fields.get("change_id"):
        made = fields.get("change_ids") or [fields["change_id"]]
        update["changes"] = dict.fromkeys(map(str, made), request.name)
    return update


async def _send(
    request: events.ToolRequest, ruling: Ruling, attempt: Attempt, run: Context
) -> CallToolResult | FollowUp:
    if ruling.get("outside"):
        owner = run.owner(request.name)  # It may have gone while the question waited.
        return await owner.call(request, attempt) if owner else approval.unknown_tool(request, run)
    meta = {} if ruling.get("reads_only") else {IDEMPOTENCY_KEY: attempt.key}
    meta |= {IF_VERSION_KEY: ruling["version"]} if "version" in ruling else {}
    return await run.server.call(
        request.name,
        request.arguments,
        meta=meta or None,
        approved=ruling.get("question"),
        on_progress=attempt.on_progress,
    )


def _answered(ruling: Ruling) -> tuple[FollowUp, events.Decision] | None:
    if "answer" not in ruling:
        return None
    return FollowUp(ruling["question"], ruling["follow_up"]), events.Decision(**ruling["answer"])
