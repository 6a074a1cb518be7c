"""Shows a turn as it happens. Answers go to stdout, and everything else to stderr."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from mcp_types import CallToolResult, ImageContent, TextContent
from rich.console import Console, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from workbench_mcp.agent import events
from workbench_mcp.cli.chat import trace
from workbench_mcp.cli.chat.markdown import MarkdownStream
from workbench_mcp.cli.results import save_image
from workbench_mcp.cli.terminal import console, inert, print_result

CUT_SHORT = "The model was stopped before it finished, so this answer is incomplete."

_LOG_WIDTH = 1_000  # A line in a log should not be wrapped for a window that is not there.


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
        self._calls, self._usage = {}, events.Usage()
        with self.busy(doing):
            yield
        if self._usage.input_tokens:
            self.note(trace.usage_text(self._usage))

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
        self.show(trace.call_line(request))
        self._spin("Running")

    def _end_call(self, request: events.ToolRequest, result: CallToolResult) -> None:
        self._calls[request.id] = request, result
        while self._calls and (first := next(iter(self._calls.values())))[1] is not None:
            del self._calls[first[0].id]
            self.show(trace.result_summary(first[1]))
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
