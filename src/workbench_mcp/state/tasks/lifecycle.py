"""Every way in which a task moves on. Each is one transaction, and adds an event."""

import hashlib
import json
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.tasks.lookup import find_task, task_of_message
from workbench_mcp.state.tasks.records import (
    ACTIVE,
    UNFINISHED,
    Account,
    Asked,
    Order,
    State,
    Status,
    Task,
    Verdict,
    events,
    tasks,
    webhooks,
    whole_tasks,
)
from workbench_mcp.wording import encodable

UNFINISHED_LIMIT = 1_000
"""For each caller."""


class Refused(ToolFailure):
    """The task is in no state for this, or a limit has been reached."""


@dataclass(frozen=True)
class Received:
    """A caller's message."""

    account: Account
    id: str
    content: dict[str, Any]

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.account.owner, self.id]).encode()).hexdigest()


class TaskLifecycle:
    def __init__(self, database: StateDatabase, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock

    def submit(self, order: Order, message: Received, status: Status) -> Task:
        """A message that has been here before gets its task again."""
        with self._database.writing() as connection:
            if earlier := task_of_message(connection, order, message.key):
                return earlier
            owned = order.its_tasks
            unfinished = sa.select(sa.func.count()).where(owned, tasks.c.state.in_(UNFINISHED))
            if connection.execute(unfinished).scalar_one() >= UNFINISHED_LIMIT:
                raise Refused(f"A caller may have {UNFINISHED_LIMIT:,} unfinished tasks.")
            in_context = owned & (tasks.c.context == order.context)
            waiting = find_task(connection, in_context, tasks.c.state == State.INPUT_REQUIRED)
            if waiting and status.state is State.SUBMITTED:
                why = "Its caller went on to another task instead of answering."
                self._add(connection, waiting, Status(State.CANCELED, why))
            # Never made from the context's id: changes are keyed by it, and outlast it.
            conversation = connection.scalar(sa.select(tasks.c.conversation).where(in_context))
            task_id = str(uuid.uuid4())
            row = {
                **vars(order),
                "id": task_id,
                "number": (connection.scalar(sa.select(sa.func.max(tasks.c.number))) or 0) + 1,
                "conversation": conversation or uuid.uuid4().hex,
                "state": status.state,
                "queued": False,
                **dict.fromkeys(("updated", "last_event", "run", "starts"), 0),
            }
            connection.execute(tasks.insert(), row)
            return self._write(connection, task_id, 1, status, message)

    def answer(
        self,
        task_id: str,
        approval_id: str | None,
        outcome: Verdict | Status,
        message: Received | None = None,
    ) -> Task:
        """A verdict sends the task back to work. A status leaves its question open."""
        with self._database.writing() as connection:
            if message and (earlier := task_of_message(connection, message.account, message.key)):
                return earlier
            task = find_task(connection, tasks.c.id == task_id)
            if task is None or task.state is not State.INPUT_REQUIRED:
                now = task.state if task else "gone"
                raise Refused(f"Task {task_id} is {now}, and waits for no answer.")
            if task.question is None or task.question.approval_id != approval_id:
                raise Refused(f"Task {task_id} now asks another question.")
            if isinstance(outcome, Status):
                return self._add(connection, task, outcome, message)
            status = Status(State.WORKING, "Approved." if outcome.allow else "Declined.")
            anew = {"run": task.run + 1, "queued": False, "starts": 0}
            return self._add(connection, task, status, message, decision=vars(outcome), **anew)

    def claim(self, task_id: str, run: int) -> Task | None:
        """Takes the task from whoever had it. None if that run is over."""
        with self._database.writing() as connection:
            task = find_task(connection, tasks.c.id == task_id, tasks.c.run == run)
            if task is None or task.state not in ACTIVE:
                return None
            return self._add(connection, task, Status(State.WORKING), starts=task.starts + 1)

    def advance(self, claimed: Task, status: Status) -> bool:
        """False, and nothing is written, if the task was cancelled or taken over meanwhile."""
        with self._database.writing() as connection:
            if task := _still_held(connection, claimed):
                self._add(connection, task, status)
            return task is not None

    def ask(self, claimed: Task, question: Asked, status: Status) -> bool:
        with self._database.writing() as connection:
            if task := _still_held(connection, claimed):
                asked = {"approval_id": question.approval_id, "question": vars(question)}
                self._add(connection, task, status, None, decision=None, **asked)
            return task is not None

    def is_held(self, claimed: Task) -> bool:
        with self._database.reading() as connection:
            return _still_held(connection, claimed) is not None

    def end(self, task_id: str, status: Status, *, if_last_event: int | None = None) -> Task | None:
        """From outside its run. None if it had ended, or has moved on from that event."""
        with self._database.writing() as connection:
            task = find_task(connection, tasks.c.id == task_id, tasks.c.state.in_(UNFINISHED))
            if task is None or if_last_event not in {None, task.last.number}:
                return None
            return self._add(connection, task, status)

    def _add(
        self,
        connection: sa.Connection,
        task: Task,
        status: Status,
        message: Received | None = None,
        **changes: Any,
    ) -> Task:
        idle = (webhooks.c.task == task.id) & webhooks.c.not_before.is_(None)
        connection.execute(webhooks.update().where(idle).values(not_before=0))
        return self._write(connection, task.id, task.last.number + 1, status, message, **changes)

    def _write(
        self,
        connection: sa.Connection,
        task_id: str,
        number: int,
        status: Status,
        message: Received | None,
        **changes: Any,
    ) -> Task:
        now = int(self._clock() * 1e6)
        event = {
            **vars(status),
            "text": encodable(status.text),
            "task": task_id,
            "number": number,
            "time": now,
            "message_key": message and message.key,
            "message": message and message.content,
        }
        connection.execute(events.insert(), event)
        changes |= {"state": status.state, "updated": now, "last_event": number}
        this = tasks.c.id == task_id
        connection.execute(tasks.update().where(this).values(changes))
        return Task.of(connection.execute(whole_tasks.where(this)).one())


def _still_held(connection: sa.Connection, claimed: Task) -> Task | None:
    same = (tasks.c.run == claimed.run) & (tasks.c.starts == claimed.starts)
    return find_task(connection, tasks.c.id == claimed.id, same, tasks.c.state == State.WORKING)
