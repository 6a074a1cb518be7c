"""Runs a task from its checkpoint, as far as a question or its end."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import anyio
from a2a.types import Message
from google.protobuf.json_format import ParseDict
from mcp_types import CallToolResult

from workbench_mcp.a2a.attachments import Attachments, attachments_in, is_accepted
from workbench_mcp.a2a.delegation import Delegation
from workbench_mcp.a2a.notifier import Notifier
from workbench_mcp.a2a.peers import CardCache
from workbench_mcp.a2a.protocol import asking, text_of
from workbench_mcp.a2a.tasks import (
    APPROVAL_PREFIX,
    StoredQuestion,
    StoredState,
    StoredStatus,
    Submission,
    Task,
    TaskLifecycle,
    TaskLookup,
)
from workbench_mcp.agent import events
from workbench_mcp.agent.connection import Connection, InProcess
from workbench_mcp.agent.conversation import Checkpoints, Conversation
from workbench_mcp.agent.events import (
    AgentFailure,
    Answer,
    Decision,
    OutsideTools,
    Question,
    ToolRequest,
    Watcher,
    quote,
)
from workbench_mcp.agent.model import Model
from workbench_mcp.agent.providers import choose_model
from workbench_mcp.agent.servers import OtherServers
from workbench_mcp.agent.storage import Conversations
from workbench_mcp.calls import UNTRUSTED_KEY
from workbench_mcp.control.call_log import CallLog
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import TOOLSETS, Rights
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.requests import using_threads
from workbench_mcp.settings import Settings
from workbench_mcp.web.authenticator import Authenticator
from workbench_mcp.web.callers import Caller, acting_for

_SECONDS_BETWEEN_DETAILS = 1
_THREADS_A_TASK = 8

_INSTRUCTIONS = """\
The user is another agent, which has sent you a task. Put every figure and name that it needs in \
your last reply. Query rows, charts and exported files are sent along with that reply if it can \
take them. It sees no other tool result."""

MOST_STARTS = 10
"""So that a task that brings its replica down cannot do so for ever."""

_CUT_SHORT = "\n\n[The model ran into its limit on output, so this answer is incomplete.]"
_CHANGES_STAND = "Changes that it made stand, and the operator can undo them."


@asynccontextmanager
async def reporting(
    report: Callable[[str], Awaitable[object]], warn: Callable[[str], None]
) -> AsyncIterator[events.Watcher]:
    """What a caller is told while its task works. Never an argument or a result."""
    lines: asyncio.Queue[str] = asyncio.Queue()
    next_detail = 0.0

    def watch(event: events.Event) -> None:
        nonlocal next_detail
        match event:
            case events.CallStarted(request) if not event.is_declined:
                next_detail = time.monotonic() + _SECONDS_BETWEEN_DETAILS
                lines.put_nowait(f"Calling {request.name}")
            case events.CallFinished(request, result) if events.was_declined(result):
                lines.put_nowait(f"{request.name} was declined")
            case events.CallFinished(request, result) if result.is_error:
                lines.put_nowait(f"{request.name} failed")
            case events.CallProgress(text) if time.monotonic() > next_detail:
                next_detail = time.monotonic() + _SECONDS_BETWEEN_DETAILS
                lines.put_nowait(text)
            case events.Waiting():
                lines.put_nowait(event.text)
            case events.Note(text):
                warn(quote(text, ()))

    async def write() -> None:
        while True:
            line = await lines.get()
            with suppress(ToolFailure):
                await report(quote(line, ()))
            lines.task_done()

    writer = asyncio.create_task(write())
    try:
        yield watch
        await lines.join()
    finally:
        writer.cancel()


# A task's turn in its conversation, on the same graph as the chat's, with its caller's rights.


@dataclass(frozen=True)
class Agent:
    """What all tasks of one server share."""

    settings: Settings
    model: Model
    server: WorkbenchServer
    checkpoints: Checkpoints
    other_servers: OtherServers
    cards: CardCache
    accept_changes: bool

    @asynccontextmanager
    async def conversation(
        self,
        task: Task,
        before_call: Callable[[], Awaitable[None]],
        after_call: Callable[[ToolRequest, CallToolResult], Awaitable[None]],
        handover: asyncio.Event,
    ) -> AsyncIterator[Conversation]:
        approver = task.decision.by if task.decision else None
        caller = replace(sender_of(task.submission), approver=approver, passes_on_yes=True)
        async with AsyncExitStack() as stack:
            stack.enter_context(acting_for(caller))
            stack.enter_context(using_threads(anyio.CapacityLimiter(_THREADS_A_TASK)))
            connection = Connection(InProcess(self.server))
            stack.push_async_callback(connection.close)
            outside: list[OutsideTools] = []
            # Peers and other servers act with the operator's rights, which no scope could narrow.
            if all(map(caller.rights.may_write, TOOLSETS)):
                outside.append(self.other_servers)
                if self.settings.peers:
                    peers = Delegation(
                        self.settings,
                        depth=task.submission.depth,
                        cards=self.cards,
                        handover=handover,
                        passes_files_on=True,
                    )
                    stack.push_async_callback(peers.close)
                    outside.append(peers)
            yield Conversation(
                self.model,
                connection,
                self.settings,
                self.checkpoints,
                id=task.conversation,
                outside=outside,
                accept_changes=self.accept_changes,
                before_call=before_call,
                after_call=after_call,
                instructions=_INSTRUCTIONS,
            )


@asynccontextmanager
async def open_agent(server: WorkbenchServer, *, accept_changes: bool) -> AsyncIterator[Agent]:
    settings = server.workspace.settings
    model = await choose_model(settings.agent)
    model.patience = settings.a2a.max_run_seconds
    checkpoints = Checkpoints(Conversations(server.workspace.database))
    others = OtherServers(settings)
    try:
        yield Agent(settings, model, server, checkpoints, others, CardCache(), accept_changes)
    finally:
        await others.close()


def sender_of(submission: Submission) -> Caller:
    return Caller(submission.owner, submission.caller, Rights(frozenset(submission.scopes)))


class _NoLongerHeld(Exception):
    """The task has been cancelled, or taken over."""


@dataclass
class Runner:
    agent: Agent
    lookup: TaskLookup
    lifecycle: TaskLifecycle
    attachments: Attachments
    authenticator: Authenticator
    notifier: Notifier
    log: CallLog
    is_stopping: Callable[[], bool]

    async def run(self, task_id: str, run: int) -> None:
        """Raises `ToolFailure` if the state has failed, and the queue then tries again."""
        try:
            if task := await asyncio.to_thread(self.lifecycle.claim, task_id, run):
                await self._while_held(task)
        except _NoLongerHeld:
            pass
        except ToolFailure as failure:
            self.log.warn(f"task={task_id} will be tried again. {failure}")
            raise

    async def time_out(self, task_id: str, run: int) -> None:
        """The queue has stopped that run at its limit."""
        why = f"It was stopped after {self.agent.settings.a2a.max_run_seconds:g} s."
        status = StoredStatus(StoredState.FAILED, f"{why} {_CHANGES_STAND}")

        def is_that_run(task: Task) -> bool:
            return task.run == run and task.state is StoredState.WORKING

        if task := await asyncio.to_thread(self.lifecycle.end, task_id, status, is_that_run):
            self.log.task(task.id, task.submission.caller, task.state)

    async def _while_held(self, task: Task) -> None:
        handover = asyncio.Event()
        turn = asyncio.create_task(self._outcome(task, handover))
        guard = asyncio.create_task(self._guard(task))
        try:
            done, _ = await asyncio.wait([turn, guard], return_when=asyncio.FIRST_COMPLETED)
        finally:
            was_cancelled = guard.done() and not guard.exception() and guard.result()
            if self.is_stopping() or (guard.done() and not was_cancelled):
                handover.set()
            turn.cancel()
            guard.cancel()
            await asyncio.gather(turn, guard, return_exceptions=True)
        if turn in done:
            await self._record(task, turn.result())
        else:
            guard.result()

    async def _record(self, task: Task, outcome: StoredQuestion | StoredStatus) -> None:
        if isinstance(outcome, StoredStatus):
            status, question, logged = outcome, None, str(outcome.state)
        else:
            status, question = asking(outcome, task.submission), outcome
            logged = f"waits approval={outcome.approval_id}"
        if await asyncio.to_thread(self.lifecycle.advance, task, status, question):
            self.log.task(task.id, task.submission.caller, logged)

    async def _outcome(self, task: Task, handover: asyncio.Event) -> StoredQuestion | StoredStatus:
        if task.starts > MOST_STARTS:
            return StoredStatus(
                StoredState.FAILED, f"It was interrupted {MOST_STARTS} times. {_CHANGES_STAND}"
            )
        admit, keep = partial(self._admit, task), partial(self._keep, task)
        try:
            async with (
                self.agent.conversation(task, admit, keep, handover) as conversation,
                reporting(partial(self._report, task), self.log.warn) as watch,
            ):
                await self._admit(task)
                outcome = await self._converse(task, conversation, watch)
                await self._admit(task)  # Or the outcome would go to a revoked token's webhooks.
                untrusted = bool(await conversation.untrusted_sources())
        except AgentFailure as failure:
            if isinstance(failure.__cause__, ToolFailure):  # The state's fault, not the task's.
                raise failure.__cause__ from None
            return StoredStatus(StoredState.FAILED, str(failure))
        except (_NoLongerHeld, ToolFailure):
            raise
        except Exception as error:
            self.log.crash(error)
            return StoredStatus(
                StoredState.FAILED, f"The agent failed unexpectedly ({type(error).__name__})."
            )
        if isinstance(outcome, Question):
            return StoredQuestion(
                outcome.id, APPROVAL_PREFIX + secrets.token_hex(5), outcome.text, untrusted
            )
        text = outcome.text + ("" if outcome.complete else _CUT_SHORT)
        text += await asyncio.to_thread(self.attachments.note_on_those_left_out, task.id)
        return StoredStatus(StoredState.COMPLETED, text, {UNTRUSTED_KEY: untrusted})

    async def _converse(
        self, task: Task, conversation: Conversation, watch: Watcher
    ) -> Answer | Question:
        """Either call carries on from the checkpoint, if it has been made before."""
        if task.question and task.decision:
            decision = Decision(task.decision.allow, reason=task.decision.reason)
            return await conversation.decide(decision, watch, question_id=task.question.id)
        [first] = await asyncio.to_thread(self.lookup.events, task.id, after=0, limit=1)
        text = text_of(ParseDict(first.message or {}, Message()))
        return await conversation.send(text, watch, message_id=task.id)

    async def _admit(self, task: Task) -> None:
        if not await asyncio.to_thread(self.lifecycle.is_held, task):
            raise _NoLongerHeld
        if await self.authenticator.is_revoked(sender_of(task.submission)):
            raise AgentFailure("The token that sent this task has been revoked.")

    async def _keep(self, task: Task, request: ToolRequest, result: CallToolResult) -> None:
        def keep() -> None:
            for each in attachments_in(request, result, self.agent.server.workspace):
                if is_accepted(each.media_type, task.submission.accepts):
                    self.attachments.keep(task, each)

        if not result.is_error:
            await asyncio.to_thread(keep)

    async def _guard(self, task: Task) -> bool:
        """Waits until the task is no longer ours, and says whether it was cancelled."""
        seen: int | None = task.last.number
        while seen and (seen := await self.notifier.beyond(task.id, seen)):
            if not await asyncio.to_thread(self.lifecycle.is_held, task):
                break
        now = await asyncio.to_thread(self.lookup.get, task.id)
        return now is None or now.state is StoredState.CANCELED

    async def _report(self, task: Task, text: str) -> bool:
        status = StoredStatus(StoredState.WORKING, text)
        return await asyncio.to_thread(self.lifecycle.advance, task, status)
