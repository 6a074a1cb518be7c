"""The chat's turns: a new one, one that was left waiting, or a call that the user makes."""

import uuid
from typing import Any

from mcp_types import CallToolResult

from workbench_mcp.agent.events import Answer, Question, ToolRequest
from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.agent.outside import Attempt, FollowUp, OutsideTools, Terms
from workbench_mcp.cli.chat import trace
from workbench_mcp.cli.chat.keyboard import Keyboard
from workbench_mcp.cli.chat.screen import CUT_SHORT, Screen
from workbench_mcp.cli.chat.session import SHORT_ID, Session

_RECAP_LIMIT = 600


class Turns:
    def __init__(self, session: Session, screen: Screen, keyboard: Keyboard) -> None:
        self._session = session
        self._screen = screen
        self._keyboard = keyboard

    def say(self, text: str, untrusted: str | None = None) -> None:
        with self._screen.turn("Thinking"):
            watch, decide = self._screen.watch, self._keyboard.decide
            _require_whole(self._session.turn(text, watch, decide, untrusted=untrusted))

    def resume(self) -> None:
        """Asks a question that was left open. A turn that was cut off is not carried on."""
        session = self._session
        found = session.saved.find(str(session.conversation_id))
        self._screen.note(f"Carrying on {found.id[:SHORT_ID]}: {found.title}")
        saved = session.saved_conversation()
        recap = session.wait(saved.recap())
        if answer := recap.answer:
            more = "…" if answer[_RECAP_LIMIT:] else ""
            self._screen.note(f"The last answer was: {answer[:_RECAP_LIMIT]}{more}")
        for warning in trace.recap_warnings(recap):
            self._screen.warn(warning)
        if question := session.wait(saved.pending()):
            with self._screen.turn("Thinking"):
                _require_whole(session.finish(question, self._screen.watch, self._keyboard.decide))

    def open_outside(self) -> None:
        for source in self._session.outside:
            with self._screen.busy("Starting"):
                notes = self._session.wait(source.open())
            for note in notes:
                self._screen.warn(note)

    def call_outside(
        self, owner: OutsideTools, name: str, arguments: dict[str, Any]
    ) -> CallToolResult:
        """Typing the call is the yes to it. Whatever it goes on to ask is asked."""
        request = ToolRequest(uuid.uuid4().hex, name, arguments)
        with self._screen.busy("Running"):
            terms = self._session.wait(owner.terms(request, marked=False))
            if not isinstance(terms, Terms):
                return terms
            answered = None
            while True:
                attempt = Attempt(
                    request.id, False, lambda _: None, answered, approved=terms.question
                )
                result = self._session.wait(owner.call(request, attempt))
                if not isinstance(result, FollowUp):
                    return result
                question = Question(request.id, request, None, result.question)
                answered = result, self._keyboard.decide(question)


def _require_whole(answer: Answer) -> None:
    if not answer.complete:
        raise AgentFailure(CUT_SHORT)
