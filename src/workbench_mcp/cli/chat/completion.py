"""What Tab offers in the chat: commands, and the names and arguments that they take."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from workbench_mcp.cli.terminal import inert

Choices = Callable[[Sequence[str]], Iterable[tuple[str, str]]]
"""Given the words so far, what may come next, each with a description."""


class CommandCompleter(Completer):
    def __init__(self, choices: Choices) -> None:
        self._choices = choices

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        if not document.text.startswith("/"):
            return
        *before, begun = document.text_before_cursor.split(" ")
        for word, description in self._choices([each for each in before if each]):
            if word.startswith(begun):
                about = inert(description).partition("\n")[0]
                yield Completion(inert(word), -len(begun), display_meta=about)
