"""The chat's commands that look back: at conversations, and at the changes that were made."""

from datetime import datetime
from typing import Any

from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.cli.chat import trace
from workbench_mcp.cli.chat.screen import Screen
from workbench_mcp.cli.chat.session import SHORT_ID, Session
from workbench_mcp.cli.terminal import print_error
from workbench_mcp.errors import SettingsError

_LISTED = 20


class SavedCommands:
    def __init__(self, session: Session, screen: Screen) -> None:
        self._session = session
        self._screen = screen

    def conversations(self, limit: int = _LISTED) -> list[tuple[str, str]]:
        rows = []
        for each in self._session.saved.listed(limit):
            when = datetime.fromtimestamp(each.updated, self._session.settings.zone)
            this = "  (this one)" if each.id == self._session.conversation_id else ""
            rows.append((each.id[:SHORT_ID], f"{when:%Y-%m-%d %H:%M}  {each.title}{this}"))
        return rows

    def history(self, count: str) -> None:
        if count and not (count.isdecimal() and len(count) < 7 and int(count)):
            raise SettingsError("Write it as: /history [HOW MANY]")
        limit = int(count or _LISTED)
        rows = self.conversations(limit + 1)
        self._screen.rows(rows[:limit])
        if rows[limit:]:
            self._screen.note(f"There are older ones: /history {limit + _LISTED}")

    def forget(self, prefix: str) -> None:
        found = self._session.saved.find(prefix)
        self._session.saved.delete(found.id)
        if found.id == self._session.conversation_id:
            self._session.switch_to(None)
        self._screen.note(f"Deleted: {found.title}")

    def changes(self, _: str) -> None:
        page = self._call("list_changes", limit=_LISTED)
        self._screen.rows((change["id"], _described(change)) for change in page["changes"])
        if page["truncated"]:
            self._screen.note("There are older ones; `workbench changes --limit N` lists them.")

    def undo(self, change_id: str) -> None:
        session = self._session
        conversation = session.saved_conversation() if session.conversation_id else None
        made = session.wait(conversation.recap()).changes if conversation else {}
        if not (wanted := [change_id] if change_id else list(reversed(made))):
            raise SettingsError(
                "The last turn has no changes to undo. /undo ID takes back any that /changes lists."
            )
        undone = []
        try:
            for each in wanted:
                try:
                    reply = self._call("undo_change", change_id=each)
                except AgentFailure as failure:
                    print_error(f"{each} was not undone. {failure}")
                else:
                    undone.append(each)
                    again = f"/undo {reply['change_id']} makes it again"
                    self._screen.note(f"Undid {each}: {reply['target']} ({again}).")
        finally:
            if conversation and undone:
                session.wait(conversation.note_undone(undone))

    def _call(self, tool: str, **arguments: Any) -> dict[str, Any]:
        if tool not in self._session.server.tools:
            raise SettingsError(f"This server does not offer {tool}.")
        with self._screen.busy("Running"):
            result = self._session.wait(self._session.server.call(tool, arguments))
        if result.is_error:
            raise AgentFailure(trace.error_of(result))
        return dict(result.structured_content or {})


def _described(change: dict[str, Any]) -> str:
    state = "  (undone)" if change["undone"] else "" if change["undoable"] else "  (not undoable)"
    return f"{change['time'][:16].replace('T', ' ')}  {change['tool']}  {change['target']}{state}"
