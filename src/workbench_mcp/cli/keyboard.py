"""Reads what the user says: from a terminal with editing, or else line by line."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import History
from prompt_toolkit.input import Input
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPress
from prompt_toolkit.output import create_output
from rich.console import RenderableType
from rich.text import Text

from workbench_mcp.agent.events import Decision, Question
from workbench_mcp.agent.storage import Conversations
from workbench_mcp.cli.questions import put_question, question_view
from workbench_mcp.cli.screen import Screen, call_text
from workbench_mcp.cli.terminal import draft_panel, inert
from workbench_mcp.errors import SettingsError

Choices = Callable[[Sequence[str]], Iterable[tuple[str, str]]]
"""Given the words so far, what may come next, each with a description."""

INPUT_LIMIT = 1_000_000
"""Bytes of piped text in one message."""

# "/etc/hosts, what is it?" is a question.
COMMAND = re.compile(r"/(\w*)(?:\s+(.*))?", re.DOTALL)

_PROMPT_STYLE = "bold ansicyan"


class CommandCompleter(Completer):
    """What Tab offers in the chat: commands, their arguments, and paths after an @."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        *before, begun = document.text_before_cursor.split(" ")
        if not document.text.startswith("/"):
            if not begun.startswith("@"):
                return
            before = ["@", begun]
        for word, description in self._choices([each for each in before if each]):
            if word.replace('"', "").startswith(begun):
                about = inert(description).partition("\n")[0]
                yield Completion(inert(word), -len(begun), display_meta=about)


class NobodyToAsk(Exception):
    def __init__(self, question: Question) -> None:
        wanted = call_text(question.request).plain
        wanted += f", and {more:,} more" if (more := len(question.calls) - 1) else ""
        way_on = "Run this in a terminal"
        way_on += ", or give --accept-changes." if question.allows_always else "."
        super().__init__(f"Not done, as nobody is here to approve it: {wanted}. {way_on}")


class CommandTyped(Exception):
    """The user typed this slash command at a question, which is no answer to it."""


class _TypedLines(History):
    def __init__(self, saved: Conversations) -> None:
        super().__init__()
        self._saved = saved

    def load_history_strings(self) -> Iterable[str]:
        return self._saved.typed_lines()

    def store_string(self, string: str) -> None:
        self._saved.add_typed_line(string)


class Keyboard:
    def __init__(self, screen: Screen) -> None:
        self.is_terminal = sys.stdin.isatty() and sys.stderr.isatty()
        self._screen = screen
        self._editor: PromptSession[str] | None = None
        self._typed_ahead: list[KeyPress] = []
        self._takes_commands = False
        if self.is_terminal:
            self._editor = PromptSession(output=create_output(sys.stderr))

    def set_up_editing(self, saved: Conversations, choices: Choices) -> None:
        self._takes_commands = True
        if self._editor:
            keys = KeyBindings()
            keys.add("escape", "enter")(lambda event: event.current_buffer.newline(False))
            self._editor = PromptSession(
                output=self._editor.output,
                history=_TypedLines(saved),
                completer=CommandCompleter(choices),
                complete_while_typing=False,
                key_bindings=keys,
            )

    def message(self) -> str:
        """Raises EOFError at the end of input, and KeyboardInterrupt on Ctrl-C."""
        if not self._editor:
            return self._piped_line("> ")
        store_typeahead(self._editor.input, self._typed_ahead)
        self._typed_ahead = []
        return self._editor.prompt([(_PROMPT_STYLE, "> ")])

    def decide(self, question: Question) -> Decision:
        def read(prompt: str) -> str:
            while COMMAND.fullmatch(line := self._answer(prompt)):
                if self._takes_commands:
                    raise CommandTyped(line)
                self._screen.note("Commands are for the chat. This still waits for an answer.")
            return line

        self.put(question_view(question))
        try:
            return put_question(question, self.put, read)
        except EOFError:
            raise NobodyToAsk(question) from None

    def confirm(self, text: str) -> bool:
        """For a terminal only. Ctrl-C is a no."""
        self.put(draft_panel(text))
        try:
            return self._answer("Accept? [y]es, [n]o: ", in_loop=True).casefold() in {"y", "yes"}
        except KeyboardInterrupt:
            return False

    def line(self, prompt: str) -> str:
        """For code on the event loop. It may be empty."""
        if not self._editor:
            return self._piped_line(prompt).strip()
        editor: PromptSession[str] = PromptSession(output=self._editor.output)
        return editor.prompt([(_PROMPT_STYLE, prompt)], in_thread=True).strip()

    def put(self, question: RenderableType) -> None:
        if self._editor:
            self._set_aside_typed_keys(self._editor.input)
        self._screen.show(question)

    def _answer(self, prompt: str, *, in_loop: bool = False) -> str:
        if not self._editor:
            return self._piped_line(prompt).strip()
        # An editor of its own, so that answers stay out of the history of messages.
        editor: PromptSession[str] = PromptSession(
            [(_PROMPT_STYLE, prompt)], output=self._editor.output, eof_exception=KeyboardInterrupt
        )
        # It runs an event loop of its own, which needs another thread if ours is running.
        while not (line := editor.prompt(in_thread=in_loop).strip()):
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
