"""A model's Markdown, drawn while it arrives."""

from collections.abc import Iterable
from itertools import pairwise
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.table import Table
from rich.text import Text

from workbench_mcp.cli.terminal import inert


class MarkdownStream:
    """Splits off each block once it is finished, to be printed for good.

    A terminal can redraw only what is on the screen, so only the open block is ever redrawn.
    As a renderable, this is the end of that block.
    """

    def __init__(self) -> None:
        self._open = ""
        self._has_printed = False

    def add(self, text: str) -> "Block | None":
        self._open += text
        if "\n" not in text:
            return None
        # Half a line can look like a new block, and turn out to be the next item of a list.
        *lines, rest = self._open.replace("\r\n", "\n").split("\n")
        tokens = _parse("\n".join(lines))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
        if len(starts) < 2:
            return None
        self._open = "\n".join([*lines[starts[-1] :], rest])
        return self._finished("\n".join(lines[: starts[-1]]))

    def finish(self) -> "Block | None":
        text, self._open = self._open, ""
        return self._finished(text) if text.strip() else None

    def _finished(self, text: str) -> "Block":
        block = Block(text, spaced=self._has_printed)
        self._has_printed = True
        return block

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = Block(self._open, spaced=self._has_printed).lines(console, options)
        yield from lines[-max(1, console.height - 2) :]


class Block:
    def __init__(self, text: str, *, spaced: bool) -> None:
        self._text = text
        self._spaced = spaced

    def lines(self, console: Console, options: ConsoleOptions) -> list[Text]:
        lines: list[Text] = []
        tokens = _parse(self._text)
        _make_inert(tokens)
        starts = [index for index, token in enumerate(tokens) if token.level == 0 and token.map]
        # One at a time, so that the spacing does not depend on how the text was split.
        for start, end in pairwise([*starts, len(tokens)]):
            lines += [Text()] if lines or self._spaced else []
            lines += _unpadded(_Markdown(tokens[start:end]), console, options)
        return lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from self.lines(console, options)


class _WholeTable(TableElement):
    """In a narrow window Rich would cut a figure short. This wraps it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "table_open": _WholeTable
    }

    def __init__(self, tokens: list[Token]) -> None:
        # A hyperlink would hide where it leads, so the address is printed instead.
        super().__init__("", code_theme="ansi_dark", hyperlinks=False)
        self.parsed = tokens


def _unpadded(markdown: Markdown, console: Console, options: ConsoleOptions) -> list[Text]:
    """Rich pads to the full width, and those spaces would wrap if the window were narrowed."""
    lines = [
        Text.assemble(*((part.text, part.style or "") for part in line), no_wrap=True)
        for line in console.render_lines(markdown, options.update(height=None))
    ]
    for line in lines:
        line.rstrip()
    filled = [number for number, line in enumerate(lines) if line.plain]
    return lines[filled[0] : filled[-1] + 1] if filled else []


def _parse(text: str) -> list[Token]:
    # Rich would drop <tags>, the definitions of links, and the addresses of images.
    parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
    return parser.disable(["reference", "image"]).parse(inert(text))


def _make_inert(tokens: Iterable[Token]) -> None:
    """Again after parsing, which turns `&#x202e;` and `%1b` into what they stand for."""
    for token in tokens:
        token.content = inert(token.content)
        if token.type == "softbreak":
            token.type = "hardbreak"  # Models mean their line ends.
        _make_inert(token.children or ())
