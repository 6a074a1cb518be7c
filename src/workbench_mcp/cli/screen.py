"""Shows a turn as it happens. Answers go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from mcp_types import CallToolResult, ImageContent, TextContent
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.padding import Padding
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from workbench_mcp.agent import events
from workbench_mcp.agent.events import Recap, ToolRequest, Usage, result_text
from workbench_mcp.cli.results import rows_table, save_image
from workbench_mcp.cli.terminal import console, inert, print_result
from workbench_mcp.text import compact_json, shorten

_VALUE_LIMIT = 400  # Enough for most queries to be read whole.
_CONTENT_LIMIT = 60
_RESULT_LINES = 4
_RESULT_ROWS = 5
_FIELD_LIMIT = 80

CUT_SHORT = "The model was stopped before it finished, so this answer is incomplete."

_LOG_WIDTH = 1_000  # A line in a log should not be wrapped for a window that is not there.


# A model's Markdown, drawn while it arrives.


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


# How a tool call and its result look.


def call_line(request: ToolRequest, mark: str = "●", *, whole: bool = False) -> RenderableType:
    line = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 1, 0, 0))
    line.add_row(Text(mark, "cyan"), call_text(request, whole=whole))
    return line


def call_text(request: ToolRequest, *, whole: bool = False) -> Text:
    line = Text.assemble((_inline(request.name), "bold"))
    for key, value in request.arguments.items():
        shown = _inline(_spelt(value))
        limit = _CONTENT_LIMIT if key in {"content", "edits", "steps"} else _VALUE_LIMIT
        line.append(f" {_inline(key)}=", "dim").append(shown if whole else shorten(shown, limit))
    return line


def result_summary(result: CallToolResult) -> RenderableType:
    fields = result.structured_content
    if result.is_error:
        summary: RenderableType = Text(inert(error_of(result)), "red")
    elif not isinstance(fields, Mapping):
        summary = _first_lines(result_text(result))
    else:
        summary = _first_rows(result, fields) or Text(_inline(_outline(fields)), "dim")
    return Padding(summary, (0, 0, 0, 2), expand=False)


def usage_text(usage: Usage) -> str:
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    return f"Tokens: {usage.input_tokens:,} in{cached}, {usage.output_tokens:,} out"


def recap_warnings(recap: Recap) -> list[str]:
    """What someone who comes back to a conversation has to know."""
    warnings = [
        f"This call was cut off, and may or may not have taken effect: {call_text(request).plain}. "
        "It is not sent again."
        for request in recap.cut_off
    ]
    if recap.untrusted:
        sources = ", ".join(recap.untrusted)
        warnings.append(f"It has taken in untrusted text (from {sources}), so every change asks.")
    elif recap.always:
        warnings.append('You said "always" in it, so changes do not ask. /always off ends that.')
    return warnings


def _first_rows(result: CallToolResult, fields: Mapping[str, Any]) -> RenderableType | None:
    if (table := rows_table(result, _RESULT_ROWS)) is None:
        return None
    table.caption = None  # It would wrap at the width of the table, which may be one digit.
    rows = len(fields["rows"])
    count = f"{rows:,}{'+' if fields.get('truncated') else ''} row{'' if rows == 1 else 's'}"
    count = f"first {_RESULT_ROWS} of {count}" if rows > _RESULT_ROWS else count
    return Group(table, Text(count, "dim"))


def _first_lines(text: str) -> Text:
    lines = inert(text).rstrip("\n").split("\n")
    if len(lines) > _RESULT_LINES + 1:
        lines[_RESULT_LINES:] = [f"… {len(lines) - _RESULT_LINES:,} more lines"]
    shown = "\n".join(shorten(line, _VALUE_LIMIT) for line in lines)
    return Text(shown, "dim", no_wrap=True, overflow="ellipsis")


def _outline(fields: Mapping[str, Any]) -> str:
    if fields.keys() >= {"summary", "folders", "change_id"}:  # A job, told in a sentence.
        fields = {key: value for key, value in fields.items() if key not in {"count", "folders"}}
    parts = [
        f"{key}={shorten(_spelt(_named(value)), _FIELD_LIMIT)}"
        for key, value in fields.items()
        if key not in {"ok", "diff", "version", "encoding", "sample", "untrusted"}
    ]
    return " ".join(parts) or "done"


def _named(value: Any) -> Any:
    """A list of named things, such as tables, reads best as its names."""
    if isinstance(value, list):
        return [item.get("name", item) if isinstance(item, Mapping) else item for item in value]
    return value


def error_of(result: CallToolResult) -> str:
    text = result_text(result)
    try:
        return shorten(str(json.loads(text)["error"]), _VALUE_LIMIT)
    except (ValueError, KeyError, TypeError):
        return shorten(text, _VALUE_LIMIT)


def _spelt(value: object) -> str:
    if not isinstance(value, str):
        return compact_json(value)
    return value if value.split() == [value] else f'"{value}"'


def _inline(text: str) -> str:
    return inert(text).replace("\n", "↵").replace("\t", " ")


class Screen:
    def __init__(self, *, shows_answers: bool = True) -> None:
        self.out = console()
        self.err = console(stderr=True)
        if not self.err.is_terminal:
            self.err.width = _LOG_WIDTH
        self._shows_answers = shows_answers
        # A pipe gets the answer alone, and only the end of a reply tells whether it is one.
        self._streams = shows_answers and sys.stdout.isatty()
        self._live: Live | None = None
        self._stream: MarkdownStream | None = None
        self._calls: dict[str, tuple[events.ToolRequest, CallToolResult | None]] = {}
        """Those under way. Only the first has been shown, so each result follows its own call."""
        self._usage = events.Usage()
        self._context: events.ContextUsed | None = None

    def watch(self, event: events.Event) -> None:
        match event:
            case events.Note(text):
                self.warn(text)
            case events.SummaryStarted():
                self._spin("Summarising")
            case events.SummaryFinished(messages, usage):
                self._usage += usage
                self.note(f"Summarised {messages:,} earlier messages, to make room.")
            case events.ReplyStarted():
                self._spin("Thinking")
            case events.Waiting():
                self.warn(event.text)
                self._spin("Waiting")
            case events.ContextUsed():
                self._context = event
            case events.ReplyText(text) if self._streams:
                self._add_text(text)
            case events.ReplyFinished(text, requests, usage):
                self._usage += usage
                self.settle()
                if not self._streams and requests and text.strip():
                    self.note(text.strip())
                elif not self._streams and not requests and self._shows_answers:
                    print_result(text)
                    sys.stdout.flush()
            case events.CallStarted(request):
                self._calls[request.id] = request, None
                if len(self._calls) == 1:
                    self._show_running(request)
            case events.CallProgress(message) if self._is_delegating():
                self.note(f"  {message}")  # A peer's steps stay in the trace, as our own do.
                self._spin("Waiting")
            case events.CallProgress(message) if self._live:
                self._live.update(_spinner(message))
            case events.CallFinished(request, result):
                self._end_call(request, result)
            case events.CallPaused(request):
                self._end_call(request, CallToolResult(content=[TextContent(text="It asks you.")]))
            case events.ApprovalLapsed(request):
                self.note(f"What {request.name} would do has changed since it was shown.")

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        """However the work ends, what was streamed stays and the cursor comes back."""
        self._spin(doing)
        try:
            yield
        finally:
            self.settle()

    @contextmanager
    def turn(self, doing: str) -> Iterator[None]:
        """Ends with the tokens that the turn took, if it ends well."""
        self._calls, self._usage, self._context = {}, events.Usage(), None
        with self.busy(doing):
            yield
        facts = [usage_text(self._usage)] if self._usage.input_tokens else []
        if used := self._context:
            facts.append(f"Context: {used.tokens / used.window:.0%} of {used.window:,}")
        if facts:
            self.note(" · ".join(facts))

    def show(self, renderable: RenderableType) -> None:
        self.settle()
        self.err.print(renderable)

    def note(self, text: str) -> None:
        self.show(Text(inert(text), "dim"))

    def warn(self, text: str) -> None:
        self.show(Text(inert(text), "yellow"))

    def rows(self, rows: Iterable[tuple[str, str]]) -> None:
        table = Table(box=None, pad_edge=False, show_header=False)
        table.add_column(style="cyan", overflow="fold")
        table.add_column(overflow="fold")
        for name, description in rows:
            table.add_row(inert(name), inert(description))
        self.out.print(table if table.rows else "There are none.")

    def settle(self) -> None:
        """Ends whatever is moving."""
        live, stream, self._live, self._stream = self._live, self._stream, None, None
        rest = stream.finish() if stream else None
        if live:
            live.stop()
        if rest:
            self.out.print(rest)
            self.out.print()

    def _is_delegating(self) -> bool:
        return any(request.name == "delegate" for request, _ in self._calls.values())

    def _show_running(self, request: events.ToolRequest) -> None:
        self.show(call_line(request))
        self._spin("Running")

    def _end_call(self, request: events.ToolRequest, result: CallToolResult) -> None:
        self._calls[request.id] = request, result
        while self._calls and (first := next(iter(self._calls.values())))[1] is not None:
            del self._calls[first[0].id]
            self.show(result_summary(first[1]))
            for block in first[1].content:
                if isinstance(block, ImageContent):
                    self._save(block)
            if self._calls:
                self._show_running(next(iter(self._calls.values()))[0])

    def _save(self, image: ImageContent) -> None:
        try:
            self.note(f"  Image saved: {save_image(image)}")
        except (ValueError, OSError) as error:  # It is not base64, or the disk is full.
            self.warn(f"  An image could not be saved: {error}")

    def _spin(self, doing: str) -> None:
        self._animate(_spinner(doing), self.err)

    def _add_text(self, text: str) -> None:
        if self._stream is None:
            stream = MarkdownStream()
            self._animate(stream, self.out)
            self.out.print()
            self._stream = stream
        if finished := self._stream.add(text):
            if self._live:
                self._live.refresh()
            self.out.print(finished)

    def _animate(self, renderable: RenderableType, target: Console) -> None:
        self.settle()
        if target.is_interactive:
            self._live = Live(
                renderable,
                console=target,
                transient=True,
                refresh_per_second=10,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start(refresh=True)


def _spinner(doing: str) -> Spinner:
    return Spinner("dots", Text(inert(doing), "dim"), style="cyan")
