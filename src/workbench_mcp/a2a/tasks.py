"""A2A tasks as plain rows, so that a terminal can release one without loading the protocol."""

import hashlib
import json
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import encodable

APPROVAL_PREFIX = "task-"
"""Tells the id of a task's question from a draft's."""


_JSON = sa.JSON(none_as_null=True)

tasks = sa.table(
    "tasks",
    *map(sa.column, ("id", "number", "owner", "context", "conversation", "agent", "url", "caller")),
    *map(sa.column, ("depth", "state", "updated", "last_event", "run", "starts", "approval_id")),
    sa.column("question", _JSON),
    sa.column("queued", sa.Boolean),
    sa.column("scopes", _JSON),
    sa.column("decision", _JSON),
)
events = sa.table(
    "task_events",
    *map(sa.column, ("task", "number", "time", "state", "text", "message_key")),
    sa.column("metadata", _JSON),
    sa.column("message", _JSON),
)
webhooks = sa.table(
    "task_webhooks",
    *map(sa.column, ("task", "id", "protocol", "delivered", "failures", "not_before")),
    sa.column("config", _JSON),
)

whole_tasks = sa.select(
    *(column for column in tasks.c if column.name not in events.c), events
).join_from(tasks, events, (events.c.task == tasks.c.id) & (events.c.number == tasks.c.last_event))

UNFINISHED_LIMIT = 1_000
"""For each caller."""

WEBHOOK_LIMIT = 10
"""For each task."""


# A task is a row, and a numbered list of events. The last event is its status.


class StoredState(StrEnum):
    SUBMITTED = "submitted"
    WORKING = "working"
    INPUT_REQUIRED = "input_required"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"
    REJECTED = "rejected"


ACTIVE = (StoredState.SUBMITTED, StoredState.WORKING)
UNFINISHED = (*ACTIVE, StoredState.INPUT_REQUIRED)


@dataclass(frozen=True)
class StoredStatus:
    state: StoredState
    text: str = ""
    """Progress, a question, the answer, or why there is none."""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TaskEvent:
    number: int
    time: int
    """Microseconds since 1970."""
    status: StoredStatus
    message: dict[str, Any] | None
    """The caller's message that brought this about, in A2A's JSON."""

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        status = StoredStatus(StoredState(row.state), row.text, row.metadata)
        return cls(row.number, row.time, status, row.message)


@dataclass(frozen=True)
class Tenant:
    """One caller at one server. Other servers may use the same state."""

    owner: str
    agent: str
    """Stands for the server's folders, databases and permissions. No other may run the task."""
    url: str
    """By this, a server that comes back with other settings knows its tasks."""

    @property
    def its_tasks(self) -> sa.ColumnElement[bool]:
        here = (tasks.c.agent == self.agent) | (tasks.c.url == self.url)
        return (tasks.c.owner == self.owner) & here


@dataclass(frozen=True)
class Submission(Tenant):
    """Who wants a task, and of whom."""

    caller: str
    """The owner's name, for people."""
    scopes: list[str]
    context: str
    depth: int


@dataclass(frozen=True)
class StoredQuestion:
    id: str
    """The conversation's name for the question."""
    approval_id: str
    text: str
    untrusted: bool


@dataclass(frozen=True)
class ApprovalAnswer:
    allow: bool
    by: str
    reason: str = ""


@dataclass(frozen=True)
class Task:
    id: str
    submission: Submission
    conversation: str
    last: TaskEvent
    run: int
    """Each stretch of work, up to a question or the end, is queued under a new number."""
    starts: int
    """How often it was taken up since its caller last spoke. Only the last taker may go on."""
    question: StoredQuestion | None
    """The newest, whether or not it has had its `decision`."""
    decision: ApprovalAnswer | None

    @property
    def state(self) -> StoredState:
        return self.last.status.state

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        submission = Submission(
            **{each.name: getattr(row, each.name) for each in fields(Submission)}
        )
        return cls(
            row.id,
            submission,
            row.conversation,
            TaskEvent.of(row),
            row.run,
            row.starts,
            StoredQuestion(**row.question) if row.question else None,
            ApprovalAnswer(**row.decision) if row.decision else None,
        )


class TaskLookup:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def get(self, task_id: str, tenant: Tenant | None = None) -> Task | None:
        with self._database.reading() as connection:
            whose = tenant.its_tasks if tenant else sa.true()
            return find_task(connection, tasks.c.id == task_id, whose)

    def of_message(self, tenant: Tenant, key: str) -> Task | None:
        with self._database.reading() as connection:
            return task_of_message(connection, tenant, key)

    def waiting(self, approval_id: str | None = None) -> list[Task]:
        query = whole_tasks.where(tasks.c.state == StoredState.INPUT_REQUIRED.value)
        if approval_id is not None:
            query = query.where(tasks.c.approval_id == encodable(approval_id))
        return self._tasks(query.order_by(tasks.c.updated))

    def page(
        self,
        tenant: Tenant,
        size: int,
        *,
        context: str | None,
        state: str | None,
        since: int | None,
        after: tuple[int, str] | None,
    ) -> tuple[list[Task], int]:
        """The latest to change first, and the number on all pages."""
        wanted = [tenant.its_tasks]
        wanted += [tasks.c.context == context] if context else []
        wanted += [tasks.c.state == state] if state else []
        wanted += [tasks.c.updated >= since] if since else []
        query = whole_tasks.where(*wanted).order_by(tasks.c.updated.desc(), tasks.c.id.desc())
        if after:
            query = query.where(sa.tuple_(tasks.c.updated, tasks.c.id) < after)
        with self._database.reading() as connection:
            total = connection.execute(sa.select(sa.func.count()).where(*wanted)).scalar_one()
        return self._tasks(query.limit(size)), total

    def events(self, task_id: str, after: int, limit: int | None = None) -> list[TaskEvent]:
        query = events.select().where(events.c.task == task_id, events.c.number > after)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(events.c.number).limit(limit))
            return [*map(TaskEvent.of, rows)]

    def exchanges(self, task_ids: Collection[str]) -> dict[str, list[TaskEvent]]:
        """For each task, the events that hold a message from its caller or a question for it."""
        spoken = events.c.message.is_not(None) | (
            events.c.state == StoredState.INPUT_REQUIRED.value
        )
        query = events.select().where(events.c.task.in_(task_ids), spoken)
        found = defaultdict(list)
        with self._database.reading() as connection:
            for row in connection.execute(query.order_by(events.c.number)):
                found[row.task].append(TaskEvent.of(row))
        return found

    def last_events(self, task_ids: Collection[str]) -> dict[str, int]:
        query = sa.select(tasks.c.id, tasks.c.last_event).where(tasks.c.id.in_(task_ids))
        with self._database.reading() as connection:
            return {row.id: row.last_event for row in connection.execute(query)}

    def _tasks(self, query: sa.Select[*tuple[object, ...]]) -> list[Task]:
        with self._database.reading() as connection:
            return [*map(Task.of, connection.execute(query))]


def find_task(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Task | None:
    row = connection.execute(whole_tasks.where(*conditions)).first()
    return Task.of(row) if row else None


def task_of_message(connection: sa.Connection, tenant: Tenant, key: str) -> Task | None:
    found = [*connection.scalars(sa.select(events.c.task).where(events.c.message_key == key))]
    return find_task(connection, tasks.c.id.in_(found), tenant.its_tasks) if found else None


class TaskRefused(ToolFailure):
    """The task is in no state for this, or a limit has been reached."""


@dataclass(frozen=True)
class ReceivedMessage:
    """A caller's message."""

    tenant: Tenant
    id: str
    content: dict[str, Any]

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.tenant.owner, self.id]).encode()).hexdigest()


class TaskLifecycle:
    """Every way in which a task moves on. Each is one transaction, and adds an event."""

    def __init__(self, database: StateDatabase, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock

    def submit(
        self, submission: Submission, message: ReceivedMessage, status: StoredStatus
    ) -> Task:
        """A message that has been here before gets its task again."""
        with self._database.writing() as connection:
            if earlier := task_of_message(connection, submission, message.key):
                return earlier
            owned = submission.its_tasks
            unfinished = sa.select(sa.func.count()).where(owned, tasks.c.state.in_(UNFINISHED))
            if connection.execute(unfinished).scalar_one() >= UNFINISHED_LIMIT:
                raise TaskRefused(f"A caller may have {UNFINISHED_LIMIT:,} unfinished tasks.")
            in_context = owned & (tasks.c.context == submission.context)
            waiting = find_task(connection, in_context, tasks.c.state == StoredState.INPUT_REQUIRED)
            if waiting and status.state is StoredState.SUBMITTED:
                why = "Its caller went on to another task instead of answering."
                self._add(connection, waiting, StoredStatus(StoredState.CANCELED, why))
            # Never made from the context's id: changes are keyed by it, and outlast it.
            conversation = connection.scalar(sa.select(tasks.c.conversation).where(in_context))
            task_id = str(uuid.uuid4())
            row = {
                **vars(submission),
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
        outcome: ApprovalAnswer | StoredStatus,
        message: ReceivedMessage | None = None,
    ) -> Task:
        """A verdict sends the task back to work. A status leaves its question open."""
        with self._database.writing() as connection:
            if message and (earlier := task_of_message(connection, message.tenant, message.key)):
                return earlier
            task = find_task(connection, tasks.c.id == task_id)
            if task is None or task.state is not StoredState.INPUT_REQUIRED:
                now = task.state if task else "gone"
                raise TaskRefused(f"Task {task_id} is {now}, and waits for no answer.")
            if task.question is None or task.question.approval_id != approval_id:
                raise TaskRefused(f"Task {task_id} now asks another question.")
            if isinstance(outcome, StoredStatus):
                return self._add(connection, task, outcome, message)
            status = StoredStatus(
                StoredState.WORKING, "Approved." if outcome.allow else "Declined."
            )
            anew = {"run": task.run + 1, "queued": False, "starts": 0}
            return self._add(connection, task, status, message, decision=vars(outcome), **anew)

    def claim(self, task_id: str, run: int) -> Task | None:
        """Takes the task from whoever had it. None if that run is over."""
        with self._database.writing() as connection:
            task = find_task(connection, tasks.c.id == task_id, tasks.c.run == run)
            if task is None or task.state not in ACTIVE:
                return None
            return self._add(
                connection, task, StoredStatus(StoredState.WORKING), starts=task.starts + 1
            )

    def advance(self, claimed: Task, status: StoredStatus) -> bool:
        """False, and nothing is written, if the task was cancelled or taken over meanwhile."""
        with self._database.writing() as connection:
            if task := _still_held(connection, claimed):
                self._add(connection, task, status)
            return task is not None

    def ask(self, claimed: Task, question: StoredQuestion, status: StoredStatus) -> bool:
        with self._database.writing() as connection:
            if task := _still_held(connection, claimed):
                asked = {"approval_id": question.approval_id, "question": vars(question)}
                self._add(connection, task, status, None, decision=None, **asked)
            return task is not None

    def is_held(self, claimed: Task) -> bool:
        with self._database.reading() as connection:
            return _still_held(connection, claimed) is not None

    def end(
        self, task_id: str, status: StoredStatus, *, if_last_event: int | None = None
    ) -> Task | None:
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
        status: StoredStatus,
        message: ReceivedMessage | None = None,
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
        status: StoredStatus,
        message: ReceivedMessage | None,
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
    return find_task(
        connection, tasks.c.id == claimed.id, same, tasks.c.state == StoredState.WORKING
    )


# Where a task's events are to be sent, and how far each address has got.


@dataclass(frozen=True)
class Webhook:
    task: str
    id: str
    config: dict[str, Any]
    protocol: str
    delivered: int
    """The number of the last event that has been dealt with."""
    failures: int = 0


_select = sa.select(*(webhooks.c[each.name] for each in fields(Webhook)))


class Webhooks:
    """`not_before` is when one is next to be tried, and is empty while there is nothing to send."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def put(self, webhook: Webhook) -> None:
        with self._database.writing() as connection:
            others = [*connection.execute(_select.where(webhooks.c.task == webhook.task))]
            if any((row.id, row.config) == (webhook.id, webhook.config) for row in others):
                return
            if sum(row.id != webhook.id for row in others) >= WEBHOOK_LIMIT:
                raise TaskRefused(f"A task may have {WEBHOOK_LIMIT} push notification configs.")
            connection.execute(webhooks.delete().where(_this(webhook)))
            connection.execute(webhooks.insert(), {**vars(webhook), "not_before": 0})

    def of(self, task_id: str) -> list[Webhook]:
        query = _select.where(webhooks.c.task == task_id).order_by(webhooks.c.id)
        with self._database.reading() as connection:
            return [Webhook(*row) for row in connection.execute(query)]

    def delete(self, webhook: Webhook) -> None:
        with self._database.writing() as connection:
            connection.execute(webhooks.delete().where(_this(webhook)))

    def take_due(self, agent: str, limit: int, seconds: float) -> list[Webhook]:
        """No other replica is given these for that long. Callers take turns."""
        ours = _select.join(tasks, tasks.c.id == webhooks.c.task).where(tasks.c.agent == agent)
        turn = sa.func.row_number().over(partition_by=tasks.c.owner, order_by=webhooks.c.not_before)
        due = ours.where(webhooks.c.not_before <= time.time())
        due = due.order_by(turn, webhooks.c.not_before).limit(limit)
        with self._database.reading() as connection:
            if not connection.execute(due).first():
                return []
        with self._database.writing() as connection:
            taken = [Webhook(*row) for row in connection.execute(due)]
            for webhook in taken:
                later = {"not_before": time.time() + seconds}
                connection.execute(webhooks.update().where(_this(webhook)).values(later))
        return taken

    def give_back(self, webhook: Webhook, wait_seconds: float = 0) -> None:
        last = sa.select(tasks.c.last_event).where(tasks.c.id == webhook.task)
        with self._database.writing() as connection:
            is_behind = webhook.delivered < (connection.scalar(last) or 0)
            connection.execute(
                webhooks.update().where(_this(webhook)),
                {
                    "delivered": webhook.delivered,
                    "failures": webhook.failures,
                    "not_before": time.time() + wait_seconds if is_behind else None,
                },
            )


def _this(webhook: Webhook) -> sa.ColumnElement[bool]:
    return (webhooks.c.task == webhook.task) & (webhooks.c.id == webhook.id)
