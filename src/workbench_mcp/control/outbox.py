"""The one place from which anything is published, so that every post is in the journal."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from workbench_mcp.calls import Call, Proposal
from workbench_mcp.control.approvals import Approval, Approvals
from workbench_mcp.control.journal import Draft, Journal
from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase

T = TypeVar("T")

_LOCKS = 16  # Not one a draft, as each is a file.


class MaybePosted(ToolFailure):
    """Something was or may have been published. Any other failure means that nothing was."""


class Publisher(Protocol):
    def prepare(self, proposal: Proposal) -> Callable[[], Mapping[str, Any]]:
        """Refuses what cannot be sent from here. What it returns sends it, once."""


class Outbox:
    """A call that repeats one that was posted is given that one's reply, by every method."""

    def __init__(
        self, database: StateDatabase, journal: Journal, publishers: Mapping[str, Publisher]
    ) -> None:
        self.approvals = Approvals(database)
        self._database = database
        self._journal = journal
        self._replies = journal.replies
        self._publishers = publishers

    def draft(self, call: Call, proposal: Proposal) -> Approval | Mapping[str, Any]:
        return self._once(call, proposal, lambda: self._open(call, proposal, call.keys))

    def answered(
        self, call: Call, proposal: Proposal, approval_id: str
    ) -> Approval | Mapping[str, Any]:
        """The draft that an answer is to."""

        def find() -> Approval:
            if (asked := self.approvals.find(approval_id)).proposal != proposal:
                raise ToolFailure(
                    "That answer was to another draft. Nothing was posted.", "Call again."
                )
            return asked

        return self._once(call, proposal, find)

    def release(
        self, approval: Approval, approver: str, asked_in: Call | None = None
    ) -> Mapping[str, Any]:
        call, proposal = Call(approval.tool, approval.caller), approval.proposal

        def post() -> Mapping[str, Any]:
            send = self._publishers[proposal.domain].prepare(proposal)
            keys = [*self._replies.keys_of_draft(approval.id), *(asked_in or call).keys]
            self.approvals.use(approval)
            try:
                return self._send(call, proposal, send, approver, keys)
            except MaybePosted:
                raise
            except ToolFailure as failure:
                # The yes is spent, but the text need not be lost.
                again = self._open(call, proposal, keys).id
                hint = (
                    f"{failure.hint} To send the same text once that is mended, the user can "
                    f"run: workbench approve {again}"
                )
                raise ToolFailure(str(failure), hint, approval_id=again) from None

        with self._turn(asked_in or call, proposal):
            return self._first_reply(asked_in or call) or post()

    def send_unasked(self, call: Call, proposal: Proposal) -> Mapping[str, Any]:
        def post() -> Mapping[str, Any]:
            send = self._publishers[proposal.domain].prepare(proposal)
            return self._send(call, proposal, send, 'the host (writes = "allow")', call.keys)

        return self._once(call, proposal, post)

    def _once(self, call: Call, proposal: Proposal, work: Callable[[], T]) -> T | Mapping[str, Any]:
        if not call.idempotency_key:
            return work()
        with self._turn(call, proposal):
            return self._first_reply(call) or work()

    def _turn(self, call: Call, proposal: Proposal) -> AbstractContextManager[None]:
        """So that a repeat waits for a post that is on its way, even from a terminal."""
        number = zlib.crc32(ascii(proposal.text).encode()) % _LOCKS
        return self._database.lock(f"post-{number}", call.check)

    def _first_reply(self, call: Call) -> Mapping[str, Any] | None:
        kept = self._replies.find(call.idempotency_key) if call.idempotency_key else None
        if kept and not kept.reply:
            raise MaybePosted(
                f"This was sent before, as change {kept.change_id}, and it is not known whether "
                "it was posted. It was not sent again.",
                hint="Do not repeat it. Look whether it is there, and tell the user.",
                change_id=kept.change_id,
            )
        return kept.reply if kept else None

    def _open(self, call: Call, proposal: Proposal, keys: Sequence[str]) -> Approval:
        approval = self.approvals.open(call, proposal)
        self._replies.tie_to_draft(keys, approval.id)
        return approval

    def _send(
        self,
        call: Call,
        proposal: Proposal,
        send: Callable[[], Mapping[str, Any]],
        approver: str,
        keys: Sequence[str],
    ) -> Mapping[str, Any]:
        # Written first: if this process dies while sending, the entry says that nobody knows.
        plan = {"approved_by": approver, "outcome": "unknown"}
        draft = Draft(proposal.domain, proposal.target, len(proposal.text), proposal.text, "", plan)
        entry = self._journal.record_post(call, draft, keys)
        try:
            reply = send()
        except MaybePosted:
            raise
        except ToolFailure as failure:
            self._journal.entries.drop(entry)
            raise ToolFailure(f"Nothing was posted. {failure}", failure.hint) from None
        # The post stands even if the journal cannot say so. A failure would invite a second one.
        with suppress(ToolFailure):
            self._replies.store(call, keys, reply)
            self._journal.entries.amend(replace(entry, plan=plan | {"outcome": "posted"}))
        return reply
