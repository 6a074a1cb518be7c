"""A task is a row, and a numbered list of events. The last event is its status."""

from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Self

import sqlalchemy as sa


class State(StrEnum):
    SUBMITTED = "submitted"
    WORKING = "working"
    INPUT_REQUIRED = "input_required"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELED = "canceled"
    REJECTED = "rejected"


ACTIVE = (State.SUBMITTED, State.WORKING)
UNFINISHED = (*ACTIVE, State.INPUT_REQUIRED)

APPROVAL_PREFIX = "task-"
"""Tells the id of a task's question from a draft's."""


@dataclass(frozen=True)
class Status:
    state: State
    text: str = ""
    """Progress, a question, the answer, or why there is none."""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Event:
    number: int
    time: int
    """Microseconds since 1970."""
    status: Status
    message: dict[str, Any] | None
    """The caller's message that brought this about, in A2A's JSON."""

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        status = Status(State(row.state), row.text, row.metadata)
        return cls(row.number, row.time, status, row.message)


@dataclass(frozen=True)
class Account:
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
class Order(Account):
    """Who wants a task, and of whom."""

    caller: str
    """The owner's name, for people."""
    scopes: list[str]
    context: str
    depth: int


@dataclass(frozen=True)
class Asked:
    id: str
    """The conversation's name for the question."""
    approval_id: str
    text: str
    untrusted: bool


@dataclass(frozen=True)
class Verdict:
    allow: bool
    by: str
    reason: str = ""


@dataclass(frozen=True)
class Task:
    id: str
    order: Order
    conversation: str
    last: Event
    run: int
    """Each stretch of work, up to a question or the end, is queued under a new number."""
    starts: int
    """How often it was taken up since its caller last spoke. Only the last taker may go on."""
    question: Asked | None
    """The newest, whether or not it has had its `decision`."""
    decision: Verdict | None

    @property
    def state(self) -> State:
        return self.last.status.state

    @classmethod
    def of(cls, row: sa.Row[*tuple[Any, ...]]) -> Self:
        order = Order(**{each.name: getattr(row, each.name) for each in fields(Order)})
        return cls(
            row.id,
            order,
            row.conversation,
            Event.of(row),
            row.run,
            row.starts,
            Asked(**row.question) if row.question else None,
            Verdict(**row.decision) if row.decision else None,
        )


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
