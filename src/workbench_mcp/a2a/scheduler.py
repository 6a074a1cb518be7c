"""Hands what is due to the queue, takes work back from dead replicas, and drops old tasks.

The state is written first, and says what the queue has been given. So nothing is lost if a process
dies in between, if a terminal that has no queue releases a task, or if the queue itself is lost.
"""

import hashlib
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from typing import Any

import sqlalchemy as sa

from workbench_mcp.a2a.queue import Job, Queue
from workbench_mcp.a2a.replicas import Replicas
from workbench_mcp.a2a.tasks import (
    ACTIVE,
    UNFINISHED,
    News,
    StoredState,
    StoredStatus,
    Task,
    TaskLifecycle,
    due_webhook,
    tasks,
    webhooks,
    whole_tasks,
)
from workbench_mcp.agent.storage import delete_conversations
from workbench_mcp.control.approvals import HOURS_VALID
from workbench_mcp.settings.sections import A2ASettings
from workbench_mcp.state.database import StateDatabase

_AT_ONCE = 500
_THREADS = 4

_UNANSWERED = StoredStatus(StoredState.CANCELED, f"Nobody approved it within {HOURS_VALID} hours.")
_ORPHANED = StoredStatus(
    StoredState.FAILED,
    "The server that took it has not come back with the same folders and rights.",
)

Condition = sa.ColumnElement[bool]

_is_active = tasks.c.state.in_(ACTIVE)
_other = tasks.alias()
_is_first_in_context = ~sa.exists().where(
    _other.c.conversation == tasks.c.conversation,
    _other.c.number < tasks.c.number,
    _other.c.state.in_(UNFINISHED),
)


@dataclass(frozen=True)
class Outbox:
    """The rows that become one queue's jobs."""

    queue: str
    table: sa.TableClause
    key: tuple[sa.ColumnClause[Any], ...]
    rows: sa.Select[*tuple[Any, ...]]
    """Each has its owner, and then the job's arguments, which begin with the key."""
    is_open: Condition
    is_due: Condition
    job: Callable[[sa.Row[*tuple[Any, ...]]], Job]
    anew: Callable[[], dict[str, Any]]
    """The columns of a row that is to be queued again, under another name."""


def _run(row: sa.Row[*tuple[Any, ...]]) -> Job:
    # Two runs of a conversation never overlap, not even while a cancelled one comes to its end.
    return Job(f"{row.id}.{row.run}", row.owner, row[1:], excludes=row.conversation)


def _delivery(row: sa.Row[*tuple[Any, ...]]) -> Job:
    name = hashlib.sha256(ascii(row.id).encode()).hexdigest()[:16]
    return Job(f"{row.task}.{name}.{row.run}", row.owner, row[1:])


_RUNS = Outbox(
    "tasks",
    tasks,
    (tasks.c.id, tasks.c.run),
    sa.select(tasks.c.owner, tasks.c.id, tasks.c.run, tasks.c.conversation),
    _is_active,
    ~tasks.c.queued & _is_first_in_context,
    _run,
    lambda: {"queued": False, "run": tasks.c.run + 1},
)
_DELIVERIES = Outbox(
    "pushes",
    webhooks,
    (webhooks.c.task, webhooks.c.id, webhooks.c.run),
    sa.select(tasks.c.owner, webhooks.c.task, webhooks.c.id, webhooks.c.run).join_from(
        webhooks, tasks, tasks.c.id == webhooks.c.task
    ),
    webhooks.c.queued.is_not(None),
    ~webhooks.c.queued,
    _delivery,
    due_webhook,
)
_BOXES = (_RUNS, _DELIVERIES)


class Scheduler:
    """Every replica does all of this, and none is special. Every method but `hear` blocks.

    Rows that are locked are passed over, since a frozen replica may have them.
    """

    def __init__(
        self,
        database: StateDatabase,
        settings: A2ASettings,
        url: str,
        replicas: Replicas,
        queue: Queue,
    ) -> None:
        self._database = database
        self._settings = settings
        self._url = url
        self._replicas = replicas
        self._queue = queue
        self._is_ours = tasks.c.agent == queue.agent
        self._any_due: sa.Select[*tuple[Any, ...]] = sa.select(
            *(box.rows.where(self._is_ours, box.is_open, box.is_due).exists() for box in _BOXES)
        )
        self._threads = ThreadPoolExecutor(_THREADS)
        self._alive: dict[str, str] = {}
        self._next_survey = 0.0

    def hear(self, news: News) -> None:
        """Hands over what it names, at once. Should that fail, `sweep` does it."""
        with suppress(RuntimeError):  # The server is stopping.
            for conversation in news.conversations:
                self._threads.submit(self._hand_over, _RUNS, tasks.c.conversation == conversation)
            for task_id in news.pushes:
                self._threads.submit(self._hand_over, _DELIVERIES, webhooks.c.task == task_id)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def sweep(self) -> None:
        with self._database.reading() as connection:
            found = connection.execute(self._any_due).one()
        for box in compress(_BOXES, found):
            self._hand_over(box)

    def rescue(self) -> None:
        """When a replica has come or gone, and now and then for one that did both unseen."""
        if self._queue.has_dropped_a_job:
            self._queue.has_dropped_a_job = False
            try:
                self._requeue_lost()
            except Exception:
                self._queue.has_dropped_a_job = True
                raise
        alive = self._replicas.alive()
        if alive == self._alive and time.monotonic() < self._next_survey:
            return
        # In this order, no replica that begins meanwhile can look dead.
        busy = self._queue.busy_replicas()
        alive = self._replicas.alive()
        if dead := busy - alive.keys():
            self._queue.take_back(dead)
        is_settled = self._adopt({*alive.values()})
        if not self._alive or self._alive.keys() - alive.keys():
            self._requeue_lost()
        is_first, self._alive = not self._alive, alive
        seconds = self._settings.takeover_seconds / 4 if is_settled else 0
        self._next_survey = time.monotonic() + seconds
        self.sweep()
        if is_first:
            self._queue.tidy_now()

    def tidy(self, lifecycle: TaskLifecycle) -> None:
        """The queue's schedule has one of the servers do this each minute, for all agents."""
        self._requeue_lost()
        overdue = _ago(HOURS_VALID * 3600)
        stale = [(_UNANSWERED, tasks.c.state == StoredState.INPUT_REQUIRED)]
        if self._alive:
            unserved = _is_active & tasks.c.agent.not_in({*self._alive.values()})
            stale.append((_ORPHANED, unserved))
        for status, condition in stale:
            query = whole_tasks.where(condition, tasks.c.updated < overdue).limit(_AT_ONCE)
            with self._database.reading() as connection:
                found = [*map(Task.of, connection.execute(query))]
            for task in found:
                lifecycle.end(task.id, status, partial(_has_not_moved, task))
        while self._prune(_ago(self._settings.keep_days * 86_400)):
            pass
        self._queue.prune(datetime.fromtimestamp(overdue / 1e6 - 86_400, UTC))

    def _hand_over(self, box: Outbox, *conditions: Condition) -> None:
        due = box.rows.where(self._is_ours, box.is_open, box.is_due, *conditions)
        jobs = self._jobs(box, due.order_by(tasks.c.number).limit(_AT_ONCE))
        self._update(box, self._queue.add(box.queue, jobs), {"queued": True})

    def _requeue_lost(self) -> None:
        for box in _BOXES:
            # In this order, nothing that is queued meanwhile can look lost.
            queued = self._jobs(box, box.rows.where(box.is_open, box.table.c.queued))
            self._update(box, self._queue.lost(queued), box.anew())

    def _jobs(self, box: Outbox, query: sa.Select[*tuple[Any, ...]]) -> list[Job]:
        with self._database.reading() as connection:
            return [*map(box.job, connection.execute(query))]

    def _update(self, box: Outbox, jobs: list[Job], values: dict[str, Any]) -> None:
        """Any that has moved on meanwhile is left alone."""
        key = sa.tuple_(*box.key)
        for start in range(0, len(jobs), _AT_ONCE):
            these = key.in_([job.arguments[: len(box.key)] for job in jobs[start:][:_AT_ONCE]])
            free = _unlocked(sa.select(*box.key).where(these, box.is_open))
            with self._database.writing() as connection:
                connection.execute(box.table.update().where(key.in_(free)).values(values))

    def _adopt(self, running_agents: Collection[str]) -> bool:
        """From this server's former self, which had other settings. False if some are left."""
        is_behind = tasks.c.id.in_(sa.select(webhooks.c.task).where(_DELIVERIES.is_open))
        left = sa.select(tasks.c.id).where(
            tasks.c.url == self._url,
            tasks.c.agent.not_in(running_agents),
            tasks.c.id.in_(
                sa.union(
                    sa.select(tasks.c.id).where(tasks.c.state.in_(UNFINISHED)).correlate(None),
                    sa.select(tasks.c.id).where(is_behind).correlate(None),
                )
            ),
        )
        with self._database.reading() as connection:
            if not connection.execute(left.limit(1)).first():
                return True
        with self._database.writing() as connection:
            ids = [*connection.scalars(_unlocked(left.limit(_AT_ONCE)))]
            mine = {"agent": self._queue.agent, **_RUNS.anew()}
            connection.execute(tasks.update().where(tasks.c.id.in_(ids)).values(mine))
            behind = webhooks.c.task.in_(ids) & _DELIVERIES.is_open
            connection.execute(webhooks.update().where(behind).values(due_webhook()))
        return False

    def _prune(self, before: int) -> int:
        """A context's conversation goes with its last task. Returns how many tasks went."""
        ended = [state for state in StoredState if state not in UNFINISHED]
        old = sa.select(tasks.c.id, tasks.c.conversation)
        old = old.where(tasks.c.state.in_(ended), tasks.c.updated < before).limit(_AT_ONCE)
        # Or of two that each took a part of a context, neither would take its conversation.
        with self._database.writing("pruning tasks") as connection:
            if found := {row.id: row.conversation for row in connection.execute(_unlocked(old))}:
                connection.execute(tasks.delete().where(tasks.c.id.in_(found)))
                touched = {*found.values()}
                kept = sa.select(tasks.c.conversation).where(tasks.c.conversation.in_(touched))
                delete_conversations(connection, touched - {*connection.scalars(kept)})
        return len(found)


def _unlocked(query: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
    return query.with_for_update(skip_locked=True).correlate(None)


def _has_not_moved(before: Task, now: Task) -> bool:
    return now.last.number == before.last.number


def _ago(seconds: float) -> int:
    """In microseconds since 1970."""
    return int((time.time() - seconds) * 1e6)
