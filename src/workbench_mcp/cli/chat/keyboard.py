"""Reads what the user says: from a terminal with editing, or else line by line."""

import sys
from typing import TYPE_CHECKING

from rich.text import Text

from workbench_mcp.agent.events import Decision, Question
from workbench_mcp.cli.chat import trace
from workbench_mcp.cli.chat.screen import Screen
from workbench_mcp.cli.terminal import inert
from workbench_mcp.errors import SettingsError

if TYPE_CHECKING:
    from prompt_toolkit import PromptSession

INPUT_LIMIT = 1_000_000
"""Bytes of piped text in one message."""


class NobodyToAsk(Exception):
    def __init__(self, question: Question) -> None:
        wanted = trace.call_line(question.request, mark="").plain.strip()
        way_on = "Run this in a terminal"
        way_on += "." if question.diff is None else ", or give --accept-changes."
        super().__init__(f"Not done, as nobody is here to approve it: {wanted}. {way_on}")


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self.is_terminal = sys.stdin.isatty() and sys.stderr.isatty()
        self._screen = screen
        self._messages = _editor() if self.is_terminal else None

    def message(self) -> str:
        """Raises EOFError at the end of input, and KeyboardInterrupt on Ctrl-C."""
        return self._read(self._messages, "> ")

    def decide(self, question: Question) -> Decision:
        self._screen.show(trace.question_view(question))
        choices = "[y]es, [n]o and why" + ("" if question.diff is None else ", [a]lways")
        editor = _editor() if self.is_terminal else None
        try:
            while not (line := self._read(editor, f"Allow? {choices}: ").strip()) and editor:
                pass
        except EOFError:
            if editor:
                raise KeyboardInterrupt from None
            raise NobodyToAsk(question) from None
        return read_decision(line)

    def _read(self, editor: "PromptSession[str] | None", prompt: str) -> str:
        if editor:
            return editor.prompt([("bold ansicyan", prompt)])
        if not (data := sys.stdin.buffer.readline(INPUT_LIMIT + 1)):
            raise EOFError
        line = piped_text(data).rstrip("\r\n")
        self._screen.show(Text.assemble((prompt, "bold cyan"), inert(line)))
        return line


def read_decision(line: str) -> Decision:
    """Only a plain yes is one. "Yes, but call it b.txt" is a no, and goes to the model."""
    word = line.casefold().rstrip(".!")
    if word in {"y", "yes", "a", "always"}:
        return Decision(allow=True, always=word.startswith("a"))
    return Decision(allow=False, reason="" if word in {"n", "no"} else line.removeprefix("n "))


def piped_text(data: bytes) -> str:
    if len(data) > INPUT_LIMIT:
        raise SettingsError(
            f"Piped input is limited to {INPUT_LIMIT:,} bytes. "
            "Give the file's folder with --root, and name the file in the question."
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError("Piped input must be UTF-8 text.") from None


def _editor() -> "PromptSession[str]":
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    return PromptSession(output=create_output(sys.stderr))
