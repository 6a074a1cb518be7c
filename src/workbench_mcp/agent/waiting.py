"""A conversation's open question, among all else that waits for the user's yes."""

from collections.abc import Sequence
from contextlib import suppress

from workbench_mcp.agent.events import Decision, Question
from workbench_mcp.calls import Call
from workbench_mcp.control.approvals import Approvals
from workbench_mcp.control.plans import QUESTION, Post
from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import counted, revealed

_CALLER = "workbench-conversation"


class WaitingQuestions:
    def __init__(self, database: StateDatabase) -> None:
        self._approvals = Approvals(database)

    def leave(self, conversation_id: str, question: Question, flags: Sequence[str]) -> str | None:
        """Lists it, and returns its id there. `ask` carries the conversation on with `flags`."""
        self.withdraw(conversation_id)
        first, more = question.request.name, len(question.calls) - 1
        calls = f"{first} and {counted(more, 'more call')}" if more else first
        text = revealed(f"Allow {calls}?\n{question.text}")
        payload = {"conversation": conversation_id, "question": question.id, "flags": list(flags)}
        post = Post(QUESTION, f"conversation {conversation_id[:8]}", text, payload)
        with suppress(ToolFailure):  # It still waits in its conversation.
            return self._approvals.open(Call("ask", _CALLER), post).id
        return None

    def answer(self, conversation_id: str, question: Question) -> Decision | None:
        """What the user has said to it elsewhere."""
        for approval in self._approvals.of_caller(_CALLER):
            payload = approval.proposal.payload
            is_it = (payload["conversation"], payload["question"]) == (conversation_id, question.id)
            if is_it and not approval.is_waiting:
                return Decision(allow=approval.is_granted)
        return None

    def withdraw(self, conversation_id: str) -> None:
        for approval in self._approvals.of_caller(_CALLER):
            if approval.proposal.payload["conversation"] == conversation_id:
                self._approvals.drop(approval.id)
