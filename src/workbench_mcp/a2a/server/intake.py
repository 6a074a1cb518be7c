"""A caller's message becomes a new task, or the answer to a task's question."""

import uuid

from a2a.types import Message
from a2a.utils.errors import InvalidParamsError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict

from workbench_mcp.a2a.server import messages, questions
from workbench_mcp.auth.callers import Caller
from workbench_mcp.state.tasks.lifecycle import Received, Refused, TaskLifecycle
from workbench_mcp.state.tasks.lookup import TaskLookup
from workbench_mcp.state.tasks.records import Account, Order, State, Status, Task

_HISTORY_LIMIT = 200
_NAMELESS = "workbench-a2a"


class Intake:
    def __init__(
        self, lookup: TaskLookup, lifecycle: TaskLifecycle, *, agent: str, url: str, max_depth: int
    ) -> None:
        self._lookup = lookup
        self._lifecycle = lifecycle
        self._agent = agent
        self._url = url
        self._max_depth = max_depth

    def account(self, caller: Caller) -> Account:
        return Account(caller.id, self._agent, self._url)

    def own_task(self, task_id: str, caller: Caller) -> Task:
        """Another caller's task is as absent as one that never was."""
        if (task := self._lookup.get(task_id, self.account(caller))) is None:
            raise TaskNotFoundError
        return task

    def take(self, message: Message, caller: Caller) -> Task:
        messages.check(message)
        order = Order(
            caller.id,
            self._agent,
            self._url,
            caller.name or _NAMELESS,
            sorted(caller.rights.scopes),
            message.context_id or str(uuid.uuid4()),
            messages.depth_of(message),
        )
        received = Received(order, message.message_id, MessageToDict(message))
        if earlier := self._lookup.of_message(order, received.key):
            return earlier
        if message.task_id:
            return self._answer(self.own_task(message.task_id, caller), message, received, order)
        if order.depth > self._max_depth:
            why = f"Delegation may go {self._max_depth} agents deep. This may be a cycle."
            return self._lifecycle.submit(order, received, Status(State.REJECTED, why))
        return self._lifecycle.submit(order, received, Status(State.SUBMITTED))

    def _answer(self, task: Task, message: Message, received: Received, order: Order) -> Task:
        if message.context_id not in {"", task.order.context}:
            raise InvalidParamsError(f"Task {task.id} belongs to another context.")
        if task.question is None:
            raise Refused(f"Task {task.id} is {task.state}, and waits for no answer.")
        named = messages.approval_named(message)
        approval_id = named or task.question.approval_id
        verdict = messages.verdict_of(message, f"{order.caller}, over A2A")
        exchanges = self._lookup.exchanges([task.id])[task.id]
        if verdict is None:
            why = questions.NOT_PLAIN
        elif verdict.allow and not questions.may_approve(order):
            why = questions.DOES_NOT_COUNT
        elif verdict.allow and not named and questions.was_overtaken(exchanges):
            why = questions.OVERTAKEN
        else:
            return self._lifecycle.answer(task.id, approval_id, verdict, received)
        if len(exchanges) >= _HISTORY_LIMIT:
            raise Refused(f"A task's history may hold {_HISTORY_LIMIT} exchanges.")
        again = questions.asking(task.question, order, why)
        return self._lifecycle.answer(task.id, approval_id, again, received)
