"""Joins the agent to a terminal, for `chat` and `ask`."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from mcp import Client
from mcp_types import Tool

from workbench_mcp.agent.connection import Command, Connection, Endpoint, all_offered
from workbench_mcp.agent.events import (
    Answer,
    Attachment,
    Confirm,
    Decision,
    Event,
    Fill,
    OutsideTools,
    Question,
    ReplyFinished,
    Watcher,
)
from workbench_mcp.agent.storage import Conversations, Pins
from workbench_mcp.agent.waiting import WaitingQuestions
from workbench_mcp.cli.options import AgentOptions
from workbench_mcp.cli.remembered import to_remember, with_remembered
from workbench_mcp.errors import SettingsError
from workbench_mcp.settings import Settings
from workbench_mcp.settings.sections import Provider
from workbench_mcp.state.database import StateDatabase

if TYPE_CHECKING:
    from workbench_mcp.agent.conversation import Conversation, SavedConversation
    from workbench_mcp.agent.model import Model
    from workbench_mcp.agent.servers import ServerClient

T = TypeVar("T")

_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1  # On Windows, Ctrl-C does not interrupt a wait.

Decider = Callable[[Question], Decision]

SHORT_ID = 8
"""Characters of a conversation's id that are shown. Any that tell it apart will do."""


# An event loop that goes on running while the commands, which are sequential, wait for the user. A
# cancellation reaches a server by way of the connection's own tasks, some time after the cancelled
# work has ended. Servers also ping and log between turns.


def wait_for(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    """Ctrl-C cancels the work, lets it tidy up, and then raises KeyboardInterrupt."""
    started: list[asyncio.Task[T]] = []
    ended: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
    cancelled: SimpleQueue[object] = SimpleQueue()

    def start() -> None:
        started.append(loop.create_task(work))
        started[0].add_done_callback(ended.put)

    def cancel() -> None:
        all_of_it = asyncio.gather(*started, return_exceptions=True)
        all_of_it.add_done_callback(cancelled.put)
        all_of_it.cancel()

    try:
        loop.call_soon_threadsafe(start)
        return _next(ended).result()
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(cancel)
        _next(cancelled)
        raise


@contextmanager
def background_loop() -> Iterator[asyncio.AbstractEventLoop]:
    running: SimpleQueue[asyncio.AbstractEventLoop] = SimpleQueue()
    stop = asyncio.Event()

    async def run() -> None:
        running.put(asyncio.get_running_loop())
        await stop.wait()

    thread = threading.Thread(target=asyncio.run, args=[run()], name="agent", daemon=True)
    thread.start()
    loop = _next(running)
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


def _next(queue: "SimpleQueue[T]") -> T:
    while True:
        with suppress(Empty):
            return queue.get(timeout=_SECONDS_BETWEEN_SIGNAL_CHECKS)


def outside_tools(
    settings: Settings, confirm: Confirm | None, fill: Fill | None
) -> list[OutsideTools]:
    """Everything that the model may call besides Workbench's own tools."""
    outside: list[OutsideTools] = []
    if settings.servers:
        from workbench_mcp.agent.servers import OtherServers

        outside.append(OtherServers(settings, confirm, fill))
    if settings.peers:
        from workbench_mcp.a2a.delegation import Delegation

        outside.append(Delegation(settings))
    return outside


class Session:
    """The commands are plain sequential code. They hand work to the event loop with `wait`."""

    def __init__(
        self,
        options: AgentOptions,
        settings: Settings,
        loop: asyncio.AbstractEventLoop,
        confirm: Confirm | None,
        fill: Fill | None,
    ) -> None:
        self.options = self._typed = options
        """With what the conversation remembers, once one is resumed."""
        self.settings = settings
        self._confirm, self._fill = confirm, fill
        self.server = Connection(_target(options, settings))
        self.outside = outside_tools(settings, confirm, fill)
        self._database = StateDatabase.of(settings)
        self.saved = Conversations(self._database)
        self.saved.expire()
        self.questions = WaitingQuestions(self._database)
        self.approval_id: str | None = None
        """Of the question that was last left waiting."""
        self.conversation_id: str | None = None
        """None until a new conversation's first message."""
        self._loop = loop
        self._model: Model | None = None
        self._conversation: Conversation | None = None
        self._remembered: dict[str, Any] = {}
        """What is saved of the conversation's options."""

    @property
    def tools(self) -> dict[str, Tool]:
        return all_offered(self.server, self.outside)

    @property
    def roots(self) -> list[Path]:
        """None for a server that we have joined, whose folders may be on another machine."""
        files, offered = self.settings.files, self.settings.toolsets or ["files"]
        is_ours = self.options.server_url() is None and "files" in offered
        return [*files.roots, *files.read_only_roots] if is_ours else []

    @property
    def has_remembered_options(self) -> bool:
        return self.options != self._typed

    @property
    def other_servers(self) -> Mapping[str, "ServerClient"]:
        return next((each.clients for each in self.outside if hasattr(each, "clients")), {})

    def request(self, server: str | None, send: Callable[[Client], Awaitable[T]]) -> T:
        """To one of the other servers, or else to Workbench's."""
        return self.wait((self.other_servers[server] if server else self.server).request(send))

    def place_of_resource(self, name: str) -> tuple[str | None, str]:
        """The server and the URI in `SERVER:URI`, or None and the name as it is."""
        server, _, uri = name.partition(":")
        is_other = server in self.other_servers and uri and not uri.startswith("//")
        return (server, uri) if is_other else (None, name)

    @property
    def resumable_id(self) -> str | None:
        """None if nothing was saved, as when the first message never got to a server."""
        key = self.conversation_id
        return key if key and self.saved.listed(1, key) else None

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels the work, and then raises KeyboardInterrupt."""
        return wait_for(work, self._loop)

    def model(self) -> "Model":
        """Looks again until there is one, as Ollama may have been started meanwhile."""
        from workbench_mcp.agent.providers import choose_model

        self._model = self._model or self.wait(choose_model(self.settings.agent))
        return self._model

    def switch_to(self, conversation_id: str | None) -> None:
        """A saved conversation brings its options back. A new one keeps those in force."""
        remembered = self.saved.options_of(conversation_id) if conversation_id else {}
        if conversation_id:
            self._adopt(with_remembered(self._typed, remembered))
        self.conversation_id, self._conversation = conversation_id, None
        self._remembered = remembered

    def switch_model(self, provider: Provider | None, name: str) -> None:
        """Keeps the present one if the other cannot be had. No `name` is the provider's default."""
        from workbench_mcp.agent.providers import choose_model

        options = replace(self.options, provider=provider or self.options.provider, model=name)
        settings = options.agent_settings()
        self._model, self._conversation = self.wait(choose_model(settings.agent)), None
        self.options, self.settings = options, settings
        self._typed = replace(self._typed, provider=options.provider, model=name)

    def saved_conversation(self) -> "SavedConversation":
        """The one that has been begun or resumed. This needs no model."""
        from workbench_mcp.agent.conversation import Checkpoints, SavedConversation

        return self._conversation or SavedConversation(
            Checkpoints(self.saved),
            str(self.conversation_id),
            accept_changes=self.options.accept_changes,
        )

    def conversation(self) -> "Conversation":
        from workbench_mcp.agent.conversation import Checkpoints, Conversation
        from workbench_mcp.agent.instructions import InstructionsWithRoots

        self._conversation = self._conversation or Conversation(
            self.model(),
            self.server,
            self.settings,
            Checkpoints(self.saved),
            id=self.conversation_id,
            outside=self.outside,
            standing=InstructionsWithRoots(
                self.settings, self.roots, Pins(self._database), self._confirm
            ),
            accept_changes=self.options.accept_changes,
        )
        return self._conversation

    def turn(
        self,
        text: str,
        watch: Watcher,
        decide: Decider,
        *,
        untrusted: str | None = None,
        typed: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> Answer:
        conversation = self.conversation()
        if self.conversation_id is None:
            self.saved.begin_listed(conversation.id, text)
            self.conversation_id, self._remembered = conversation.id, {}
        self.withdraw_question()
        with self._remembering(watch) as watch:
            outcome = self.wait(
                conversation.send(
                    text, watch, untrusted=untrusted, typed=typed, attachments=attachments
                )
            )
        return self.finish(outcome, watch, decide)

    def retry(self, watch: Watcher, decide: Decider) -> Answer:
        self.withdraw_question()
        with self._remembering(watch) as watch:
            outcome = self.wait(self.conversation().retry(watch))
        return self.finish(outcome, watch, decide)

    def finish(self, outcome: Answer | Question, watch: Watcher, decide: Decider) -> Answer:
        conversation = self.conversation()  # Without a model, the answer would be asked in vain.
        while isinstance(outcome, Question):
            decision = self._decision(outcome, decide)
            outcome = self.wait(conversation.decide(decision, watch, question_id=outcome.id))
        return outcome

    def withdraw_question(self) -> None:
        """From `workbench approvals`."""
        self.questions.withdraw(str(self.conversation_id))

    def has_standing_yes(self) -> bool:
        if not self.resumable_id:
            return self.options.accept_changes
        recap = self.wait(self.saved_conversation().recap())
        return (self.options.accept_changes or recap.always) and not recap.untrusted

    def withdraw_always(self) -> None:
        self.options, self._conversation = replace(self.options, accept_changes=False), None
        self._typed = replace(self._typed, accept_changes=False)
        saved = self.saved_conversation()
        if self.resumable_id and self.wait(saved.recap()).always:
            self.withdraw_question()
            self.wait(saved.withdraw_always())

    def _decision(self, question: Question, decide: Decider) -> Decision:
        """A question that gets no answer here is listed in `workbench approvals`."""
        key = str(self.conversation_id)
        decision = self.questions.answer(key, question)
        if not decision and self.options.accept_changes and question.allows_always:
            decision = Decision(allow=True)  # The question is from a run that lacked the flag.
        try:
            decision = decision or decide(question)
        except BaseException:
            self.approval_id = self.questions.leave(key, question, self.options.flags())
            raise
        self.withdraw_question()
        return decision

    @contextmanager
    def _remembering(self, watch: Watcher) -> Iterator[Watcher]:
        """A model's name is saved only once it has replied, so that a wrong one does not stick."""
        options = to_remember(self.options)
        is_proven = options.get("model") == self._remembered.get("model")

        def watching(event: Event) -> None:
            nonlocal is_proven
            is_proven = is_proven or isinstance(event, ReplyFinished)
            watch(event)

        def save() -> None:
            known = {name: value for name, value in options.items() if is_proven or name != "model"}
            if known != self._remembered:
                self.saved.remember(str(self.conversation_id), known)
                self._remembered = known

        save()
        try:
            yield watching
        finally:
            save()

    def _adopt(self, options: AgentOptions) -> None:
        if options == self.options:
            return
        settings = options.agent_settings()
        server = Connection(_target(options, settings))
        outside = outside_tools(settings, self._confirm, self._fill)
        self.wait(self._disconnect())
        self.options, self.settings, self._model = options, settings, None
        self.server, self.outside = server, outside

    async def close(self) -> None:
        try:
            await self._disconnect()
        finally:
            self._database.close()

    async def _disconnect(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.server.close)
            for source in self.outside:
                stack.push_async_callback(source.close)

    def asked_for(self) -> str | None:
        if self.options.resume is not None:
            if self.options.continue_:
                raise SettingsError("Give either --continue or --resume.")
            return self.saved.find(self.options.resume).id
        if not self.options.continue_:
            return None
        if not (newest := self.saved.listed(1)):
            raise SettingsError("There is no conversation to continue.")
        return newest[0].id


@contextmanager
def open_session(
    options: AgentOptions, settings: Settings, confirm: Confirm | None, fill: Fill | None = None
) -> Iterator[Session]:
    # The libraries log, with tracebacks, the very failures that we report in one line.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.captureWarnings(True)
    with background_loop() as loop:
        session = Session(options, settings, loop, confirm, fill)
        try:
            session.switch_to(session.asked_for())
            yield session
        finally:
            session.wait(session.close())


def _target(options: AgentOptions, settings: Settings) -> Command | Endpoint:
    if (url := options.server_url()) is not None:
        return Endpoint(url, settings.token.get_secret_value() if settings.token else None)
    # FORCE_COLOR would otherwise put escapes into the message that we may have to pass on.
    environment = {**os.environ, "TTY_COMPATIBLE": "0"}
    # The server needs no keys, and must not judge a provider that a flag has overruled.
    keys = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")
    environment |= dict.fromkeys(("LLM_PROVIDER", *keys), "")
    return Command(options.serve_command(), environment)
