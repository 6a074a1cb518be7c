"""Gets the user's yes to a post or a change: by the client's own question, or else later."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mcp import MCPError
from mcp.server.mcpserver import Context
from mcp_types import (
    CallToolResult,
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
)
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from workbench_mcp.calls import APPROVE_FIELD, PREVIEW_KEY, QUESTION_KEY, Call
from workbench_mcp.control.plans import Post
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server.requests import Request, request_of, run_in_thread, success_result
from workbench_mcp.web.callers import current_caller

if TYPE_CHECKING:
    from workbench_mcp.control.approvals import Approval
    from workbench_mcp.control.outbox import Outbox

ASKING_SECONDS = 45
"""Some hosts declare questions and never show them, and give up on a call after 60 s."""

_ANSWER_KEY = "approval"
_OPEN_SECONDS = 3600
_UNANSWERED = object()


class Consent:
    def __init__(self, outbox: Callable[[], "Outbox"]) -> None:
        self._outbox = outbox
        self._left_open: set[asyncio.Task[None]] = set()  # The event loop keeps no task alive.

    async def publish(
        self, tool: str, proposal: Post, sdk: Context[Any, Any]
    ) -> Mapping[str, Any] | CallToolResult | InputRequiredResult:
        request = request_of(sdk)
        if request and (request.meta or {}).get(PREVIEW_KEY):
            return _whole_preview(proposal)

        def begin(call: Call) -> "Approval | Mapping[str, Any]":
            call.tool = tool
            if sdk.request_state is None:
                return self._outbox().draft(call, proposal)
            # An answer, or the replay of one. The SDK has sealed the id, so it is ours.
            return self._outbox().answered(call, proposal, sdk.request_state)

        approval = await run_in_thread(begin, request)
        if isinstance(approval, Mapping):
            return approval
        answer: object = None
        if not current_caller().may_say_yes:
            pass  # Its yes would not count, so it is not asked.
        elif sdk.request_state is not None:
            answer = (sdk.input_responses or {}).get(_ANSWER_KEY)
        elif request and _can_ask(sdk):
            if sdk.protocol_version in MODERN_PROTOCOL_VERSIONS:
                schema = _form(proposal)
                form = ElicitRequestFormParams(message=proposal.text, requested_schema=schema)
                question = {_ANSWER_KEY: ElicitRequest(params=form)}
                return InputRequiredResult(input_requests={**question}, request_state=approval.id)
            answer = await self._ask(request, approval)
        return await run_in_thread(self._conclude, request, approval, answer)

    async def _ask(self, request: Request, approval: "Approval") -> object:
        """The call does not wait long. The question stays open, for a user who is still reading."""

        async def ask() -> ElicitResult | None:
            text, schema = approval.proposal.text, _form(approval.proposal)
            with suppress(MCPError, ValueError, TimeoutError):  # It could not ask after all.
                async with asyncio.timeout(_OPEN_SECONDS):
                    return await request.session.elicit_form(text, schema, request.request_id)
            return None

        async def take_late_answer() -> None:
            with suppress(ToolFailure):  # Nobody is left to tell. What still waits is listed.
                await run_in_thread(self._conclude, request, approval, await question)

        question = asyncio.create_task(ask())
        try:
            await asyncio.wait([question], timeout=ASKING_SECONDS)
        except asyncio.CancelledError:
            question.cancel()
            raise
        if question.done():
            return question.result()
        self._left_open.add(late := asyncio.create_task(take_late_answer()))
        late.add_done_callback(self._left_open.discard)
        return _UNANSWERED

    def _conclude(self, call: Call, approval: "Approval", answer: object) -> Mapping[str, Any]:
        # Only a submitted form is the user's word: some hosts decline by themselves, unseen.
        ticked = None
        if isinstance(answer, ElicitResult) and answer.action == "accept":
            ticked = (answer.content or {}).get(APPROVE_FIELD)
        if ticked is True:
            approver = current_caller().approver or f"the user, asked by {call.caller}"
            return self._outbox().release(approval, approver, call)
        nothing = approval.proposal.nothing_happened
        if ticked is False:
            self._outbox().approvals.reject(approval.id)
            raise ToolFailure(
                f"The user declined, so {nothing.lower()}.", "Do not try again unless they ask."
            )
        closed = " The host closed the question without a yes or no, perhaps unseen."
        if answer is _UNANSWERED:
            self._outbox().approvals.find(approval.id)  # It may have been decided elsewhere.
            closed = " The host's question has no answer yet. If it is shown, a yes still counts."
        wanted, does = ("posted", "posts") if approval.proposal.is_post else ("done", "allows")
        raise ToolFailure(
            f"{nothing}: it needs the user's approval, and is kept as a draft."
            + (closed if answer else ""),
            hint=f"If the user wants it {wanted}, they run this in their own terminal: workbench "
            f"approve {approval.id} (it shows the text, then {does} it), or `workbench ui` for "
            "a page of all that waits. Tell them so. Do not run these yourself, and do not "
            "call this tool again for it.",
            approval_id=approval.id,
        )


def _form(proposal: Post) -> dict[str, Any]:
    """A field to tick, since some clients accept an empty form without showing it."""
    box = {"type": "boolean", "title": "Publish this" if proposal.is_post else "Allow this"}
    return {"type": "object", "properties": {APPROVE_FIELD: box}, "required": [APPROVE_FIELD]}


def _whole_preview(proposal: Post) -> CallToolResult:
    """The question goes in `_meta`, beyond the cap on replies: a yes needs all of the text."""
    result = success_result({"preview": True, "target": proposal.target})
    return result.model_copy(update={"meta": {QUESTION_KEY: proposal.text}})


def _can_ask(sdk: Context[Any, Any]) -> bool:
    asking = sdk.client_capabilities.elicitation if sdk.client_capabilities else None
    # A client that names no mode means forms.
    return asking is not None and (asking.form is not None or asking.url is None)
