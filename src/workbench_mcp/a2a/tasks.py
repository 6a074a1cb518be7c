"""A2A tasks as plain rows, so that a terminal can release one without loading the protocol."""

import hashlib
import json
import secrets
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import Any, Self

import sqlalchemy as sa

from workbench_mcp.a2a.wire import APPROVAL_ID_KEY
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import APPROVE
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import encodable

APPROVAL_PREFIX = "task-"
"""Tells the id of a task's question from a draft's."""


_JSON = sa.JSON(none_as_null=True)

tasks = sa.table(
    "tasks",
    *map(sa.column, ("id", "number", "owner", "context", "conversation", "agent", "url", "caller")),
    *map(sa.column, ("depth", "state", "updated", "last_event", "run", "starts", "approval_id")),
    sa.column("shown"),
    sa.column("accepts", _JSON),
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
    "webhooks",
    *map(sa.column, ("task", "id", "protocol", "delivered", "run")),
    sa.column("queued", sa.Boolean),
    sa.column("config", _JSON),
)

whole_tasks = sa.select(
    *(column for column in tasks.c if column.name not in events.c), events
).join_from(tasks, events, (events.c.task == tasks.c.id) & (events.c.number == tasks.c.last_event))

# These run for every event, and take longer to build than to run.
_this = tasks.c.id == sa.bindparam("key")
_READ = whole_tasks.where(_this)
_LOCK = sa.select(tasks.c.id).where(_this).with_for_update()
_UPDATE = tasks.update().where(_this)
_ADD_EVENT = events.insert()
_WAKE_WEBHOOKS = webhooks.update().where(
    webhooks.c.task == sa.bindparam("key"), webhooks.c.queued.is_(None)
)

UNFINISHED_LIMIT = 1_000
"""For each caller."""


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
    accepts: list[str] | None = None
    """The media types that it can take in an answer, if it has said."""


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
    shown: str | None = None
    """The approval id of the last question that has been delivered to its caller."""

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
            row.shown,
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


@dataclass
class News:
    """What a transaction has done."""

    conversations: set[str] = field(default_factory=set)
    """Those in which a task may now be due to run."""
    pushes: set[str] = field(default_factory=set)
    """The tasks whose webhooks were idle, and now have something to send."""


class TaskLifecycle:
    """Every way in which a task moves on. Each is one transaction, and adds an event.

    It locks the task's row, and for a new message that message and its context. Unrelated tasks
    have no lock in common. `on_news` is called after the commit.
    """

    def __init__(
        self, database: StateDatabase, on_news: Callable[[News], None] = lambda _: None
    ) -> None:
        self._database = database
        self._on_news = on_news

    def submit(
        self, submission: Submission, message: ReceivedMessage, status: StoredStatus
    ) -> Task:
        """A message that has been here before gets its task again."""
        context = f"context {submission.owner} {submission.context}"
        with self._changing(context, f"message {message.key}") as change:
            connection = change.connection
            if earlier := task_of_message(connection, submission, message.key):
                return earlier
            owned = submission.its_tasks
            unfinished = sa.select(sa.func.count()).where(owned, tasks.c.state.in_(UNFINISHED))
            if connection.execute(unfinished).scalar_one() >= UNFINISHED_LIMIT:
                raise TaskRefused(f"A caller may have {UNFINISHED_LIMIT:,} unfinished tasks.")
            in_context = owned & (tasks.c.context == submission.context)
            # Never made from the context's id: changes are keyed by it, and outlast it. The lock
            # keeps the conversation from being deleted with its last old task.
            sibling = sa.select(tasks.c.conversation).where(in_context).limit(1)
            conversation = connection.scalar(sibling.with_for_update(read=True))
            if conversation and status.state is StoredState.SUBMITTED:
                change.withdraw_question(in_context)
            task = Task(
                str(uuid.uuid4()),
                submission,
                conversation or uuid.uuid4().hex,
                TaskEvent(0, 0, status, None),
                run=0,
                starts=0,
                question=None,
                decision=None,
            )
            row = {
                **vars(submission),
                "id": task.id,
                "number": self._next_number(connection),
                "conversation": task.conversation,
                "state": status.state,
                "queued": False,
                **dict.fromkeys(("updated", "last_event", "run", "starts"), 0),
            }
            connection.execute(tasks.insert(), row)
            change.news.conversations.add(task.conversation)
            return change.add(task, status, message)

    def answer(
        self,
        task_id: str,
        approval_id: str | None,
        outcome: ApprovalAnswer | StoredStatus,
        message: ReceivedMessage | None = None,
    ) -> Task:
        """A verdict sends the task back to work. A status leaves its question open."""
        with self._changing(*([f"message {message.key}"] if message else [])) as change:
            connection = change.connection
            if message and (earlier := task_of_message(connection, message.tenant, message.key)):
                return earlier
            task = lock_task(connection, task_id)
            if task is None or task.state is not StoredState.INPUT_REQUIRED:
                now = task.state if task else "gone"
                raise TaskRefused(f"Task {task_id} is {now}, and waits for no answer.")
            if task.question is None or task.question.approval_id != approval_id:
                raise TaskRefused(f"Task {task_id} now asks another question.")
            if isinstance(outcome, StoredStatus):
                return change.add(task, outcome, message)
            status = StoredStatus(
                StoredState.WORKING, "Approved." if outcome.allow else "Declined."
            )
            change.news.conversations.add(task.conversation)
            anew = replace(task, run=task.run + 1, starts=0, decision=outcome)
            return change.add(anew, status, message, queued=False)

    def claim(self, task_id: str, run: int) -> Task | None:
        """Takes the task from whoever had it. None if that run is over."""
        with self._changing() as change:
            task = lock_task(change.connection, task_id)
            if task is None or task.run != run or task.state not in ACTIVE:
                return None
            task = replace(task, starts=task.starts + 1)
            return change.add(task, StoredStatus(StoredState.WORKING), queued=True)

    def advance(
        self, claimed: Task, status: StoredStatus, question: StoredQuestion | None = None
    ) -> bool:
        """False, and nothing is written, if the task was cancelled or taken over meanwhile."""
        with self._changing() as change:
            task = lock_task(change.connection, claimed.id)
            if not (task and is_still_held(task, claimed)):
                return False
            if question:
                task = replace(task, question=question, decision=None)
            change.add(task, status)
            return True

    def is_held(self, claimed: Task) -> bool:
        with self._database.reading() as connection:
            return is_still_held(_read(connection, claimed.id), claimed)

    def end(
        self, task_id: str, status: StoredStatus, only_if: Callable[[Task], bool] = lambda _: True
    ) -> Task | None:
        """From outside its run. None if it had ended already."""
        with self._changing() as change:
            task = lock_task(change.connection, task_id)
            if task is None or task.state not in UNFINISHED or not only_if(task):
                return None
            change.news.conversations.add(task.conversation)
            return change.add(task, status)

    def mark_shown(self, task: Task, event: TaskEvent) -> None:
        """The event has been delivered to the task's caller. It matters if it is a question."""
        asked = event.status.metadata.get(APPROVAL_ID_KEY)
        if asked and asked != task.shown and APPROVE in task.submission.scopes:
            marking = _UPDATE.where(tasks.c.approval_id == asked)
            with self._database.writing() as connection:
                connection.execute(marking, {"key": task.id, "shown": asked})

    @contextmanager
    def _changing(self, *locks: str) -> Iterator["_Change"]:
        with self._database.writing(*locks) as connection:
            change = _Change(connection, News())
            yield change
        self._on_news(change.news)

    def _next_number(self, connection: sa.Connection) -> int:
        """It orders the tasks of a context, whose lock is held."""
        after_last = sa.func.coalesce(sa.func.max(tasks.c.number), 0) + 1
        number = sa.func.nextval("task_numbers") if self._database.is_shared else after_last
        return int(connection.execute(sa.select(number)).scalar_one())


@dataclass
class _Change:
    connection: sa.Connection
    news: News

    def add(
        self,
        task: Task,
        status: StoredStatus,
        message: ReceivedMessage | None = None,
        **columns: object,
    ) -> Task:
        """Stores the task as it is given, with one more event. Its row must be locked."""
        status = replace(status, text=encodable(status.text))
        now, content = time.time_ns() // 1000, message.content if message else None
        event = TaskEvent(task.last.number + 1, now, status, content)
        row = {"task": task.id, "number": event.number, "time": now, "message": content}
        row |= {**vars(status), "message_key": message and message.key}
        self.connection.execute(_ADD_EVENT, row)
        columns |= {
            "state": status.state,
            "updated": now,
            "last_event": event.number,
            "run": task.run,
            "starts": task.starts,
            "approval_id": task.question and task.question.approval_id,
            "question": task.question and vars(task.question),
            "decision": task.decision and vars(task.decision),
        }
        self.connection.execute(_UPDATE, {"key": task.id, **columns})
        if self.connection.execute(_WAKE_WEBHOOKS, {"key": task.id, **due_webhook()}).rowcount:
            self.news.pushes.add(task.id)
        return replace(task, last=event)

    def withdraw_question(self, in_context: sa.ColumnElement[bool]) -> None:
        asking = sa.select(tasks.c.id).where(tasks.c.state == StoredState.INPUT_REQUIRED)
        for task_id in self.connection.scalars(asking.where(in_context)).all():
            task = lock_task(self.connection, task_id)
            if task and task.state is StoredState.INPUT_REQUIRED:
                why = "Its caller went on to another task instead of answering."
                self.add(task, StoredStatus(StoredState.CANCELED, why))


def due_webhook() -> dict[str, Any]:
    """The columns of a webhook that is to be queued, under a name that it has never had."""
    return {"queued": False, "run": secrets.token_hex(8)}


def lock_task(connection: sa.Connection, task_id: str) -> Task | None:
    """In two steps: a join that had to wait for the row would not see the event that it names."""
    connection.execute(_LOCK, {"key": task_id})
    return _read(connection, task_id)


def is_still_held(now: Task | None, claimed: Task) -> bool:
    held = (StoredState.WORKING, claimed.run, claimed.starts)
    return now is not None and (now.state, now.run, now.starts) == held


def _read(connection: sa.Connection, task_id: str) -> Task | None:
    row = connection.execute(_READ, {"key": task_id}).first()
    return Task.of(row) if row else None
