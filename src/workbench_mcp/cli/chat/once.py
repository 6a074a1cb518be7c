"""`workbench ask`: one question, one answer, and an exit status."""

import json
import sys
import threading
from dataclasses import dataclass, field
from typing import Any, NoReturn

from workbench_mcp.agent import events
from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.cli.chat import trace
from workbench_mcp.cli.chat.keyboard import INPUT_LIMIT, Keyboard, NobodyToAsk, piped_text
from workbench_mcp.cli.chat.options import AgentOptions
from workbench_mcp.cli.chat.screen import CUT_SHORT, Screen
from workbench_mcp.cli.chat.session import open_session
from workbench_mcp.cli.terminal import print_error, print_result
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings

_SECONDS_BEFORE_SAYING_SO = 3


@dataclass
class _Record:
    """What --json reports. A call that never ran is there too, as not ok."""

    answer: str = ""
    calls: list[dict[str, Any]] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    _finished: int = 0

    def watch(self, event: events.Event) -> None:
        if isinstance(event, events.ReplyFinished):
            self.answer = "" if event.requests else event.text
            self.input_tokens += event.input_tokens
            self.output_tokens += event.output_tokens
            for request in event.requests:
                self.calls.append(
                    {"name": request.name, "arguments": request.arguments, "ok": False}
                )
        elif isinstance(event, events.CallFinished):
            self.calls[self._finished]["ok"] = not event.result.is_error
            self._finished += 1

    def as_json(self, ok: bool, conversation_id: str | None) -> str:
        usage = {
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
        }
        report = {"ok": ok, "answer": self.answer, "tool_calls": self.calls, "usage": usage}
        return json.dumps(report | {"conversation_id": conversation_id})


def run_ask(options: AgentOptions, settings: Settings, text: str, *, as_json: bool) -> int:
    screen = Screen(shows_answers=not as_json)
    keyboard = Keyboard(screen)
    record = _Record()

    def watch(event: events.Event) -> None:
        record.watch(event)
        screen.watch(event)

    def nobody(question: events.Question) -> NoReturn:
        screen.show(trace.question_view(question))
        raise NobodyToAsk(question)

    with open_session(options, settings) as session:
        question = _with_piped_input(text, screen)
        status = 0
        try:
            with screen.busy("Starting"):
                answer = session.turn(
                    question, watch, keyboard.decide if keyboard.is_terminal else nobody
                )
            if not answer.complete:
                raise AgentFailure(CUT_SHORT)
        except (AgentFailure, NobodyToAsk) as failure:
            print_error(str(failure))
            status = 3 if isinstance(failure, NobodyToAsk) else 1
        except KeyboardInterrupt:
            screen.note("Cancelled.")
            status = 130
        if as_json:
            conversation = session.conversation
            print_result(record.as_json(status == 0, conversation.id if conversation else None))
    return status


def _with_piped_input(text: str, screen: Screen) -> str:
    piped = ""
    if not sys.stdin.isatty():
        # A pipe that is left open looks just like a slow program, whose output must not be lost.
        waiting = "Waiting for piped input to end. If there is none, close stdin."
        reminder = threading.Timer(_SECONDS_BEFORE_SAYING_SO, screen.note, [waiting])
        reminder.start()
        try:
            piped = piped_text(sys.stdin.buffer.read(INPUT_LIMIT + 1))
        finally:
            reminder.cancel()
    if not (question := "\n\n".join(part for part in (text, piped) if part.strip())):
        raise SettingsError('There is no question. Give one: workbench ask "TEXT".')
    return question
