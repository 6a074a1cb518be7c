"""The one place from which anything is published, so that every post is in the journal."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Protocol, TypeVar

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.approvals import Approval, Approvals, Waiting
from workbench_mcp.control.journal import Journal
from workbench_mcp.control.plans import CALL, CHANGE, QUESTION, Plan, Post, Stale
from workbench_mcp.control.resuming import carry_on
from workbench_mcp.control.rules import judge_tool
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import Rule
from workbench_mcp.state.database import StateDatabase

T = TypeVar("T")


class MaybePosted(ToolFailure):
    """Something was or may have been published. Any other failure means that nothing was."""


class Publisher(Protocol):
    needs_yes: bool
    """False where the user has left the asking to their host."""

    def prepare(self, proposal: Post) -> Callable[[], Mapping[str, Any]]:
        """Refuses what cannot be sent from here. What it returns sends it, once."""


class Outbox:
    """A call that repeats one that was posted is given that one's reply, by every method."""

    prefix = ""

    def __init__(
        self,
        database: StateDatabase,
        journal: Journal,
        publishers: Mapping[str, Callable[[], Publisher]],
        rules: Sequence[Rule],
        make_change: Callable[[Approval, str, Call | None], Fields],
    ) -> None:
        self._rules = rules
        self._make_change = make_change
        self.approvals = Approvals(database)
        self._database = database
        self._journal = journal
        self._replies = journal.replies
        self._publishers = publishers

    def draft(self, call: Call, proposal: Post) -> Approval | Mapping[str, Any]:
        if proposal.domain == CALL and self.approvals.take_grant(proposal):
            return {}
        must_ask = not proposal.is_post or judge_tool(self._rules, call.tool).action == "ask"
        if not must_ask and not self._publishers[proposal.domain]().needs_yes:
            return self._send_unasked(call, proposal)
        return self._once(call, proposal, lambda: self._open(call, proposal, call.keys))

    def waiting(self) -> list[Waiting]:
        return list(map(_waiting, self.approvals.waiting()))

    def question(self, approval_id: str) -> Waiting:
        return _waiting(self.approvals.find(approval_id))

    def decide(self, approval_id: str, approver: str, *, allow: bool) -> Fields:
        approval = self.approvals.find(approval_id)
        if allow:
            return dict(self.release(approval, approver))
        self.approvals.reject(approval.id)
        return {}

    def answered(
        self, call: Call, proposal: Post, approval_id: str
    ) -> Approval | Mapping[str, Any]:
        """The draft that an answer is to."""

        def find() -> Approval:
            if (asked := self.approvals.find(approval_id)).proposal != proposal:
                raise ToolFailure(
                    f"That answer was to another draft, or its subject has changed since. "
                    f"{proposal.nothing_happened}.",
                    "Look at it again before you call again.",
                )
            return asked

        return self._once(call, proposal, find)

    def release(
        self, approval: Approval, approver: str, asked_in: Call | None = None
    ) -> Mapping[str, Any]:
        call, proposal = Call(approval.tool, approval.caller), approval.proposal
        if proposal.domain == CHANGE:
            return self._make_change(approval, approver, asked_in)
        if proposal.domain == CALL and asked_in:
            self.approvals.use(approval)
            return {}
        if not proposal.is_post:
            self.approvals.grant(approval.id)
            if proposal.domain == QUESTION:
                return carry_on(proposal)
            return {"note": "The same call will now run, once. Ask the host to repeat it."}
        judge_tool(self._rules, approval.tool).require_not_denied()

        def post() -> Mapping[str, Any]:
            send = self._publishers[proposal.domain]().prepare(proposal)
            keys = [*self._replies.keys_of_draft(approval.id), *(asked_in or call).keys]
            self.approvals.use(approval)
            try:
                return self._send(call, proposal, send, approver, keys)
            except (MaybePosted, Stale):
                raise
            except ToolFailure as failure:
                # The yes is spent, but the text need not be lost.
                again = self._open(call, proposal, keys).id
                mended = "To send the same text once that is mended,"
                raise ToolFailure(
                    str(failure),
                    f"{failure.hint} {mended} the user can run: workbench approve {again}",
                    user_hint=f"{failure.user_hint} {mended} run: workbench approve {again}",
                    approval_id=again,
                ) from None

        with self._turn(asked_in or call, proposal):
            return self._first_reply(asked_in or call) or post()

    def _send_unasked(self, call: Call, proposal: Post) -> Mapping[str, Any]:
        def post() -> Mapping[str, Any]:
            send = self._publishers[proposal.domain]().prepare(proposal)
            return self._send(call, proposal, send, 'the host (writes = "allow")', call.keys)

        return self._once(call, proposal, post)

    def _once(self, call: Call, proposal: Post, work: Callable[[], T]) -> T | Mapping[str, Any]:
        if not call.idempotency_key:
            return work()
        with self._turn(call, proposal):
            return self._first_reply(call) or work()

    def _turn(self, call: Call, proposal: Post) -> AbstractContextManager[object]:
        """So that a repeat waits for a post that is on its way, even from a terminal."""
        digest = hashlib.sha256(ascii(proposal.text).encode()).hexdigest()[:16]
        return self._database.lock(f"post-{digest}", call.check, forget=True)

    def _first_reply(self, call: Call) -> Mapping[str, Any] | None:
        kept = self._replies.find(call.idempotency_key) if call.idempotency_key else None
        if kept and not kept.reply:
            raise MaybePosted(
                f"This was sent before, as change {kept.change_id}, and it is not known whether "
                "it was posted. It was not sent again.",
                hint="Do not repeat it. Look whether it is there, and tell the user.",
                user_hint="Look whether it is there before you send it again.",
                change_id=kept.change_id,
            )
        return kept.reply if kept else None

    def _open(self, call: Call, proposal: Post, keys: Sequence[str]) -> Approval:
        approval = self.approvals.open(call, proposal)
        self._replies.tie_to_draft(keys, approval.id)
        return approval

    def _send(
        self,
        call: Call,
        proposal: Post,
        send: Callable[[], Mapping[str, Any]],
        approver: str,
        keys: Sequence[str],
    ) -> Mapping[str, Any]:
        # Written first: if this process dies while sending, the entry says that nobody knows.
        details, text = {"approved_by": approver, "outcome": "unknown"}, proposal.text
        plan = Plan(proposal.domain, proposal.target, text, size=len(text), details=details)
        record = self._journal.record_post(call, plan, keys)
        try:
            reply = send()
        except MaybePosted:
            raise
        except ToolFailure as failure:
            self._journal.entries.drop(record.entry)
            failure.args = (f"Nothing was posted. {failure}",)
            raise
        # The post stands even if the journal cannot say so. A failure would invite a second one.
        with suppress(ToolFailure):
            self._replies.store(call, keys, reply)
            record.amend(outcome="posted", link=link_in(reply))
        return reply


def link_in(reply: Mapping[str, Any]) -> str | None:
    """A publisher's reply holds the thing that it made, with its `url`."""
    made = (value for value in reply.values() if isinstance(value, Mapping))
    return next((each["url"] for each in made if each.get("url")), None)


def _waiting(draft: Approval) -> Waiting:
    post = draft.proposal
    origin = f"{draft.tool}  {post.target}  (from {draft.caller})"
    gist, diff = post.text.partition("\n")[2], "" if post.is_post else post.payload.get("diff", "")
    facts = (draft.id, draft.time, origin, gist, post.text, post.is_post, diff)
    kind = "post" if post.is_post else post.domain
    return Waiting(*facts, kind, draft.caller, post.target, post.payload.get("shown"))
