"""The chat's `/undo`: the last turn that changed something, and then the one before."""

import json
from collections.abc import Sequence

from mcp_types import CallToolResult

from workbench_mcp.agent.events import AgentFailure, Asked, Question, ToolRequest, result_text
from workbench_mcp.calls import PREVIEW_KEY, QUESTION_KEY
from workbench_mcp.cli.keyboard import Keyboard
from workbench_mcp.cli.screen import Screen, error_of
from workbench_mcp.cli.session import Session
from workbench_mcp.cli.terminal import print_error
from workbench_mcp.errors import SettingsError

_TOOL = "undo_change"


class Undoing:
    def __init__(self, session: Session, screen: Screen, keyboard: Keyboard) -> None:
        self._session = session
        self._screen = screen
        self._keyboard = keyboard

    def undo(self, change_id: str) -> None:
        session = self._session
        if _TOOL not in session.server.tools:
            raise SettingsError(f"This server does not offer {_TOOL}.")
        conversation = session.saved_conversation() if session.conversation_id else None
        turns = session.wait(conversation.recap()).changes if conversation else []
        wanted = [change_id] if change_id else self._newest_in_force(turns)
        undone: list[str] = []
        answers: dict[str, bool] = {}
        try:
            for number, each in enumerate(wanted):
                question = self._question(each)
                if question and question not in answers:
                    answers |= self._ask(wanted[number:])
                if question and not answers.get(question):
                    self._screen.note(f"{each} was not undone.")
                elif (result := self._call(_TOOL, each, approved=question)).is_error:
                    print_error(f"{each} was not undone. {error_of(result)}")
                else:
                    undone.append(each)
                    reply = result.structured_content or {}
                    again = f"/undo {reply['change_id']} makes it again"
                    self._screen.note(f"Undid {each}: {reply['target']} ({again}).")
        finally:
            if conversation and undone:
                session.withdraw_question()
                session.wait(conversation.note_undone(undone))

    def _newest_in_force(self, turns: Sequence[Sequence[str]]) -> list[str]:
        """Passes over what has expired, or was undone in some other way."""
        for turn in reversed(turns):
            if standing := [each for each in reversed(turn) if self._is_in_force(each)]:
                return standing
        raise SettingsError(
            "This conversation has no changes to undo. /undo ID takes back any that /changes lists."
        )

    def _is_in_force(self, change_id: str) -> bool:
        result = self._call("list_changes", change_id)
        if result.is_error and not _is_not_found(result):  # Or an earlier turn would be undone.
            raise AgentFailure(f"Nothing was undone. {error_of(result)}")
        fields = result.structured_content
        return bool(fields and fields["changes"][0]["undoable"])

    def _question(self, change_id: str) -> str | None:
        """The server's, if a rule asks about this undo or others will see it."""
        return (self._call(_TOOL, change_id, preview=True).meta or {}).get(QUESTION_KEY)

    def _ask(self, change_ids: Sequence[str]) -> dict[str, bool]:
        calls = [
            Asked(ToolRequest(each, _TOOL, {"change_id": each}), message=question)
            for each in change_ids
            if (question := self._question(each))
        ]
        if not calls:
            return {}
        decision = self._keyboard.decide(Question("undo", calls))
        return {str(each.message): decision.on(each.request.id).allow for each in calls}

    def _call(
        self, tool: str, change_id: str, *, preview: bool = False, approved: str | None = None
    ) -> CallToolResult:
        meta = {PREVIEW_KEY: True} if preview else None
        with self._screen.busy("Running"):
            call = self._session.server.call(
                tool, {"change_id": change_id}, meta, approved=approved
            )
            return self._session.wait(call)


def _is_not_found(failure: CallToolResult) -> bool:
    try:
        return bool(json.loads(result_text(failure))["not_found"])
    except (ValueError, KeyError, TypeError):
        return False
