"""The one place from which anything is published, so that every post is in the journal."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from workbench_mcp.calls import Call, Proposal
from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.approvals import Approval, Approvals
from workbench_mcp.state.journal import Draft, Journal


class MaybePosted(ToolFailure):
    """Something was or may have been published. Any other failure means that nothing was."""


class Publisher(Protocol):
    def prepare(self, proposal: Proposal) -> Callable[[], Mapping[str, Any]]:
        """Refuses what cannot be sent from here. What it returns sends it, once."""


class Outbox:
    def __init__(
        self, approvals: Approvals, journal: Journal, publishers: Mapping[str, Publisher]
    ) -> None:
        self.approvals = approvals
        self._journal = journal
        self._publishers = publishers

    def release(self, approval: Approval, approver: str) -> Mapping[str, Any]:
        call, proposal = Call(approval.tool, approval.caller), approval.proposal
        send = self._publishers[proposal.domain].prepare(proposal)
        self.approvals.use(approval)
        try:
            return self._send(call, proposal, send, approver)
        except MaybePosted:
            raise
        except ToolFailure as failure:
            # The yes is spent, but the text need not be lost.
            again = self.approvals.open(call, proposal).id
            hint = (
                f"{failure.hint} To send the same text once that is mended, the user can run: "
                f"workbench approve {again}"
            )
            raise ToolFailure(str(failure), hint, approval_id=again) from None

    def send_unasked(self, call: Call, proposal: Proposal) -> Mapping[str, Any]:
        send = self._publishers[proposal.domain].prepare(proposal)
        return self._send(call, proposal, send, 'the host (writes = "allow")')

    def _send(
        self, call: Call, proposal: Proposal, send: Callable[[], Mapping[str, Any]], approver: str
    ) -> Mapping[str, Any]:
        # Written first: if this process dies while sending, the entry says that nobody knows.
        plan = {"approved_by": approver, "outcome": "unknown"}
        draft = Draft(proposal.domain, proposal.target, len(proposal.text), proposal.text, "", plan)
        entry = self._journal.record_post(call, draft)
        try:
            reply = send()
        except MaybePosted:
            raise
        except ToolFailure as failure:
            self._journal.entries.drop(entry)
            raise ToolFailure(f"Nothing was posted. {failure}", failure.hint) from None
        # The post stands even if the journal cannot say so. A failure would invite a second one.
        with suppress(ToolFailure):
            self._journal.entries.amend(replace(entry, plan=plan | {"outcome": "posted"}))
        return reply
