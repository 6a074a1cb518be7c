"""Runs a task from its checkpoint, as far as a question or its end."""

import asyncio
import secrets
from functools import partial

from a2a.types import Message
from google.protobuf.json_format import ParseDict

from workbench_mcp.a2a.server import messages, questions
from workbench_mcp.a2a.server.bell import Bell
from workbench_mcp.a2a.server.progress import reporting
from workbench_mcp.a2a.server.turns import Agent, sender_of
from workbench_mcp.a2a.server.watch import Watch
from workbench_mcp.a2a.wire import UNTRUSTED_KEY
from workbench_mcp.agent.conversation import Conversation
from workbench_mcp.agent.events import Answer, Decision, Question, Watcher
from workbench_mcp.agent.failures import AgentFailure
from workbench_mcp.auth.authenticator import Authenticator
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server.call_log import CallLog
from workbench_mcp.state.tasks.lifecycle import TaskLifecycle
from workbench_mcp.state.tasks.lookup import TaskLookup
from workbench_mcp.state.tasks.records import APPROVAL_PREFIX, Asked, State, Status, Task

MOST_STARTS = 10
"""So that a task that brings its replica down cannot do so for ever."""

_CUT_SHORT = "\n\n[The model ran into its limit on output, so this answer is incomplete.]"
_CHANGES_STAND = "Changes that it made stand, and the operator can undo them."


class _Ousted(Exception):
    """The task has been cancelled, or taken over."""


class Runner:
    def __init__(
        self,
        agent: Agent,
        lookup: TaskLookup,
        lifecycle: TaskLifecycle,
        authenticator: Authenticator,
        watch: Watch,
        bell: Bell,
        log: CallLog,
    ) -> None:
        self._agent = agent
        self._lookup = lookup
        self._lifecycle = lifecycle
        self._authenticator = authenticator
        self._watch = watch
        self._bell = bell
        self._log = log

    async def run(self, task_id: str, run: int) -> None:
        """If this ends with the task still working, the task is queued again."""
        try:
            if task := await asyncio.to_thread(self._lifecycle.claim, task_id, run):
                await self._while_held(task)
        except _Ousted:
            pass
        except ToolFailure as failure:
            self._log.warn(f"task={task_id} will be tried again. {failure}")
        finally:
            self._bell.ring()

    async def _while_held(self, task: Task) -> None:
        handover = asyncio.Event()
        turn = asyncio.create_task(self._outcome(task, handover))
        guard = asyncio.create_task(self._guard(task))
        try:
            done, _ = await asyncio.wait([turn, guard], return_when=asyncio.FIRST_COMPLETED)
        finally:
            was_cancelled = guard.done() and not guard.exception() and guard.result()
            if not was_cancelled:
                handover.set()
            turn.cancel()
            guard.cancel()
            await asyncio.gather(turn, guard, return_exceptions=True)
        if turn in done:
            await self._record(task, turn.result())
        else:
            guard.result()

    async def _record(self, task: Task, outcome: Asked | Status) -> None:
        if isinstance(outcome, Status):
            if await self._advance(task, outcome):
                self._log.task(task.id, task.order.caller, outcome.state)
            return
        status = questions.asking(outcome, task.order)
        if await asyncio.to_thread(self._lifecycle.ask, task, outcome, status):
            self._log.task(task.id, task.order.caller, f"waits approval={outcome.approval_id}")

    async def _outcome(self, task: Task, handover: asyncio.Event) -> Asked | Status:
        if task.starts > MOST_STARTS:
            return Status(State.FAILED, f"It was interrupted {MOST_STARTS} times. {_CHANGES_STAND}")
        seconds = self._agent.settings.a2a.max_run_seconds
        admit = partial(self._admit, task)
        try:
            async with (
                asyncio.timeout(seconds) as deadline,
                self._agent.conversation(task, admit, handover) as conversation,
                reporting(partial(self._report, task), self._log.warn) as watch,
            ):
                await self._admit(task)
                outcome = await self._converse(task, conversation, watch)
                await self._admit(task)  # Or the outcome would go to a revoked token's webhooks.
                untrusted = bool(await conversation.untrusted_sources())
        except AgentFailure as failure:
            if isinstance(failure.__cause__, ToolFailure):  # The state's fault, not the task's.
                raise failure.__cause__ from None
            return Status(State.FAILED, str(failure))
        except (_Ousted, ToolFailure):
            raise
        except Exception as error:
            if deadline.expired():
                return Status(State.FAILED, f"It was stopped after {seconds:g} s. {_CHANGES_STAND}")
            self._log.crash(error)
            return Status(State.FAILED, f"The agent failed unexpectedly ({type(error).__name__}).")
        if isinstance(outcome, Question):
            return Asked(
                outcome.id, APPROVAL_PREFIX + secrets.token_hex(5), outcome.text, untrusted
            )
        text = outcome.text + ("" if outcome.complete else _CUT_SHORT)
        return Status(State.COMPLETED, text, {UNTRUSTED_KEY: untrusted})

    async def _converse(
        self, task: Task, conversation: Conversation, watch: Watcher
    ) -> Answer | Question:
        """Either call carries on from the checkpoint, if it has been made before."""
        if task.question and task.decision:
            decision = Decision(task.decision.allow, reason=task.decision.reason)
            return await conversation.decide(decision, watch, question_id=task.question.id)
        [first] = await asyncio.to_thread(self._lookup.events, task.id, after=0, limit=1)
        text = messages.text_of(ParseDict(first.message or {}, Message()))
        return await conversation.send(text, watch, message_id=task.id)

    async def _admit(self, task: Task) -> None:
        if not await asyncio.to_thread(self._lifecycle.is_held, task):
            raise _Ousted
        if await self._authenticator.is_revoked(sender_of(task.order)):
            raise AgentFailure("The token that sent this task has been revoked.")

    async def _guard(self, task: Task) -> bool:
        """Waits until the task is no longer ours, and says whether it was cancelled."""
        seen: int | None = task.last.number
        while seen and (seen := await self._watch.beyond(task.id, seen)):
            if not await asyncio.to_thread(self._lifecycle.is_held, task):
                break
        now = await asyncio.to_thread(self._lookup.get, task.id)
        return now is None or now.state is State.CANCELED

    async def _report(self, task: Task, text: str) -> bool:
        return await self._advance(task, Status(State.WORKING, text))

    async def _advance(self, task: Task, status: Status) -> bool:
        is_written = await asyncio.to_thread(self._lifecycle.advance, task, status)
        self._bell.ring()
        return is_written
