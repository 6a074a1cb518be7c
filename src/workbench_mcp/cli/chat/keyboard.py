"""Reads what the user says: from a terminal with editing, or else line by line."""

import sys

from prompt_toolkit import PromptSession
from prompt_toolkit.input import Input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.output import create_output
from rich.text import Text

from workbench_mcp.agent.events import Decision, Question
from workbench_mcp.cli.chat import trace
from workbench_mcp.cli.chat.screen import Screen
from workbench_mcp.cli.terminal import inert
from workbench_mcp.errors import SettingsError

INPUT_LIMIT = 1_000_000
"""Bytes of piped text in one message."""

_PROMPT_STYLE = "bold ansicyan"


class NobodyToAsk(Exception):
    def __init__(self, question: Question) -> None:
        wanted = trace.call_text(question.request).plain
        way_on = "Run this in a terminal"
        way_on += "." if question.diff is None else ", or give --accept-changes."
        super().__init__(f"Not done, as nobody is here to approve it: {wanted}. {way_on}")


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self.is_terminal = sys.stdin.isatty() and sys.stderr.isatty()
        self._screen = screen
        self._editor: PromptSession[str] | None = None
        self._typed_ahead: list[KeyPress] = []
        if self.is_terminal:
            self._editor = PromptSession(output=create_output(sys.stderr))

    def message(self) -> str:
        """Raises EOFError at the end of input, and KeyboardInterrupt on Ctrl-C."""
        if not self._editor:
            return self._piped_line("> ")
        store_typeahead(self._editor.input, self._typed_ahead)
        self._typed_ahead = []
        return self._editor.prompt([(_PROMPT_STYLE, "> ")])

    def decide(self, question: Question) -> Decision:
        more = "" if question.diff is None else ", [a]lways, [s]how all"
        prompt = f"Allow? [y]es, [n]o and why{more}: "
        if self._editor:
            self._set_aside_typed_keys(self._editor.input)
        self._screen.show(trace.question_view(question))
        while (line := self._answer(prompt, question)).casefold() in {"s", "show", "show all"}:
            self._screen.show(trace.whole_call(question.request))
        return read_decision(line)

    def _answer(self, prompt: str, question: Question) -> str:
        if not self._editor:
            try:
                return self._piped_line(prompt).strip()
            except EOFError:
                raise NobodyToAsk(question) from None
        # An editor of its own, so that answers stay out of the history of messages.
        editor: PromptSession[str] = PromptSession(
            [(_PROMPT_STYLE, prompt)], output=self._editor.output, eof_exception=KeyboardInterrupt
        )
        while not (line := editor.prompt().strip()):
            pass
        return line

    def _set_aside_typed_keys(self, keys: Input) -> None:
        """What was typed before a question was shown is no answer to it, but the next message."""
        self._typed_ahead += get_typeahead(keys)
        with keys.raw_mode():
            while pressed := keys.read_keys():
                self._typed_ahead += pressed

    def _piped_line(self, prompt: str) -> str:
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
