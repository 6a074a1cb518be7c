"""`workbench ask`: one question, one answer, and an exit status."""

import json
import sys
import threading
from dataclasses import dataclass, field
from typing import Any, NoReturn

from workbench_mcp.agent import events
from workbench_mcp.agent.events import AgentFailure
from workbench_mcp.cli.attachments import attachments_in
from workbench_mcp.cli.forms import Forms
from workbench_mcp.cli.keyboard import INPUT_LIMIT, Keyboard, NobodyToAsk, piped_text
from workbench_mcp.cli.options import AgentOptions
from workbench_mcp.cli.questions import question_view
from workbench_mcp.cli.remembered import reach_of
from workbench_mcp.cli.screen import CUT_SHORT, Screen, recap_warnings
from workbench_mcp.cli.session import SHORT_ID, Session, open_session
from workbench_mcp.cli.terminal import print_error, print_result
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings

_SECONDS_BEFORE_SAYING_SO = 3


@dataclass
class _Record:
    """What --json reports. A call that never ran is there too, as not ok."""

    answer: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    usage: events.Usage = field(default_factory=events.Usage)
    _step: dict[str, dict[str, Any]] = field(default_factory=dict)

    def watch(self, event: events.Event) -> None:
        if isinstance(event, events.ReplyFinished | events.SummaryFinished):
            self.usage += event.usage
        if isinstance(event, events.ReplyFinished):
            self.answer = "" if event.requests else event.text
            self._step = {}
            for request in event.requests:
                self.entry(request)
        elif isinstance(event, events.CallFinished):
            self.entry(event.request)["ok"] = not event.result.is_error

    def entry(self, request: events.ToolRequest) -> dict[str, Any]:
        """A resumed turn has calls that were asked for before we watched."""
        if request.id not in self._step:
            self.calls.append({"name": request.name, "arguments": request.arguments, "ok": False})
            self._step[request.id] = self.calls[-1]
        return self._step[request.id]

    def as_json(self, error: str | None, conversation_id: str | None) -> str:
        usage = {
            "input_tokens": self.usage.input_tokens,
            "output_tokens": self.usage.output_tokens,
            "total_tokens": self.usage.input_tokens + self.usage.output_tokens,
        }
        usage |= {"cached_tokens": self.usage.cached_tokens} if self.usage.cached_tokens else {}
        report: dict[str, Any] = {"ok": True} if error is None else {"ok": False, "error": error}
        report |= {"answer": self.answer, "tool_calls": self.calls, "usage": usage}
        return json.dumps(report | {"conversation_id": conversation_id})


def run_ask(options: AgentOptions, settings: Settings, text: str, *, as_json: bool) -> int:
    screen = Screen(shows_answers=not as_json)
    keyboard = Keyboard(screen)
    record = _Record()

    def watch(event: events.Event) -> None:
        record.watch(event)
        screen.watch(event)

    def nobody(question: events.Question) -> NoReturn:
        for each in question.calls:
            record.entry(each.request)
        screen.show(question_view(question))
        raise NobodyToAsk(question)

    decide = keyboard.decide if keyboard.is_terminal else nobody
    confirm = keyboard.confirm if keyboard.is_terminal else None
    fill = Forms(screen, keyboard).fill if keyboard.is_terminal else None
    with open_session(options, settings, confirm, fill) as session:
        piped = _piped_input(screen)
        message = "\n\n".join(part for part in (text, piped) if part.strip())
        status, error = 0, None
        try:
            with screen.turn("Starting"):
                waiting = _resume(session, screen) if session.conversation_id else None
                if message:
                    if waiting:
                        screen.note(f"Dropped the {waiting.request.name} that awaited approval.")
                    untrusted = "piped input" if piped.strip() else None
                    attached = attachments_in(text, session, screen)
                    answer = session.turn(
                        message,
                        watch,
                        decide,
                        untrusted=untrusted,
                        typed=text,
                        attachments=attached,
                    )
                elif waiting:
                    answer = session.finish(waiting, watch, decide)
                else:
                    raise SettingsError('There is no question. Give one: workbench ask "TEXT".')
                if not answer.complete:
                    raise AgentFailure(CUT_SHORT)
        except AgentFailure as failure:
            print_error(str(failure))
            status, error = 1, str(failure)
        except NobodyToAsk as failure:
            resume = f"--resume {str(session.conversation_id)[:SHORT_ID]}"
            way_on = f"It still waits. Give {resume} in place of the question"
            way_on += (
                f", or run: workbench approve {session.approval_id}" if session.approval_id else "."
            )
            print_error(str(failure), way_on)
            status, error = 3, str(failure)
        except KeyboardInterrupt:
            screen.note("Cancelled.")
            status, error = 130, "Cancelled."
        if as_json:
            print_result(record.as_json(error, session.resumable_id))
    return status


def _resume(session: Session, screen: Screen) -> events.Question | None:
    if session.options.server_url() is None or session.has_remembered_options:
        screen.note(reach_of(session.options, session.settings))
    for warning in recap_warnings(session.wait(session.conversation().recap())):
        screen.warn(warning)
    return session.wait(session.conversation().pending())


def _piped_input(screen: Screen) -> str:
    if sys.stdin.isatty():
        return ""
    # A pipe that is left open looks just like a slow program, whose output must not be lost.
    waiting = "Waiting for piped input to end. If there is none, close stdin."
    reminder = threading.Timer(_SECONDS_BEFORE_SAYING_SO, screen.note, [waiting])
    reminder.start()
    try:
        return piped_text(sys.stdin.buffer.read(INPUT_LIMIT + 1))
    finally:
        reminder.cancel()
