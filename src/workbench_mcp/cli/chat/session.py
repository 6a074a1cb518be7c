"""Joins the agent to a terminal, for both commands."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from workbench_mcp.agent.connection import Command, Connection, Endpoint
from workbench_mcp.agent.events import Answer, Decision, Question, Watcher
from workbench_mcp.cli.chat.options import AgentOptions
from workbench_mcp.settings import Settings

if TYPE_CHECKING:  # These take seconds to import, which is done once a spinner is turning.
    from workbench_mcp.agent.conversation import Conversation
    from workbench_mcp.agent.model import Model

T = TypeVar("T")

Decider = Callable[[Question], Decision]

_SECONDS_TO_SEND_CANCELLATION = 0.1


class Session:
    """The commands are plain sequential code. The event loop runs only inside `wait`."""

    def __init__(self, options: AgentOptions, settings: Settings, runner: asyncio.Runner) -> None:
        self.options = options
        self.server = Connection(_target(options, settings))
        self.conversation: Conversation | None = None
        self._settings = settings
        self._runner = runner
        self._model: Model | None = None

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels the work, and then raises KeyboardInterrupt."""
        try:
            return self._runner.run(work)
        except KeyboardInterrupt:
            # Other tasks carry the news to the server, and they need the loop to do it.
            self._runner.run(asyncio.sleep(_SECONDS_TO_SEND_CANCELLATION))
            raise

    def model(self) -> "Model":
        """Looks again until there is one, as Ollama may have been started meanwhile."""
        from workbench_mcp.agent.models import choose_model

        self._model = self._model or self.wait(choose_model(self._settings.agent))
        return self._model

    def turn(self, text: str, watch: Watcher, decide: Decider) -> Answer:
        from workbench_mcp.agent.conversation import Conversation

        self.conversation = self.conversation or Conversation(
            self.model(), self.server, self._settings, accept_changes=self.options.accept_changes
        )
        outcome = self.wait(self.conversation.send(text, watch))
        while isinstance(outcome, Question):
            outcome = self.wait(self.conversation.decide(decide(outcome), watch))
        return outcome


@contextmanager
def open_session(options: AgentOptions, settings: Settings) -> Iterator[Session]:
    # The libraries log, with tracebacks, the very failures that we report in one line.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    with asyncio.Runner() as runner:
        session = Session(options, settings, runner)
        try:
            yield session
        finally:
            runner.run(session.server.close())


def _target(options: AgentOptions, settings: Settings) -> Command | Endpoint:
    if (url := options.server_url()) is not None:
        return Endpoint(url, settings.token.get_secret_value() if settings.token else None)
    # FORCE_COLOR would otherwise put escapes into the message that we may have to pass on.
    environment = {**os.environ, "TTY_COMPATIBLE": "0"}
    # The server needs no keys, and must not judge a provider that a flag has overruled.
    environment |= dict.fromkeys(("LLM_PROVIDER", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "")
    return Command(options.serve_command(), environment)
