"""Decides which task runs when and on which replica, and queues it."""

import asyncio
import concurrent.futures
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID

from workbench_mcp.a2a.tasks import (
    ACTIVE,
    UNFINISHED,
    StoredState,
    StoredStatus,
    Task,
    TaskLifecycle,
    tasks,
    whole_tasks,
)
from workbench_mcp.agent.storage import delete_conversations
from workbench_mcp.control.approvals import HOURS_VALID
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import A2ASettings
from workbench_mcp.state.database import StateDatabase

_AT_ONCE = 500


_runs = sa.select(tasks.c.id, tasks.c.run, tasks.c.conversation).where(tasks.c.state.in_(ACTIVE))

_replicas = sa.table("replicas", *map(sa.column, ("id", "agent", "beats")))

# DBOS recovers a workflow only under the version that began it. Ours has one step, which resumes
# from the checkpoint, so every release can take up the work of the one before.
_VERSION = "1"
_SECONDS_BETWEEN_POLLS = 0.2
_CONNECTIONS = 4
_FILE = "queue.sqlite"
_DELETED_AT_ONCE = 1000
_UNDER_WAY = ["ENQUEUED", "PENDING"]
_OVER = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]

_SECONDS_BETWEEN_TIDYING = 60

_UNANSWERED = StoredStatus(StoredState.CANCELED, f"Nobody approved it within {HOURS_VALID} hours.")
_ORPHANED = StoredStatus(
    StoredState.FAILED,
    "The server that took it has not come back with the same folders and rights.",
)


# Which tasks are to run next, and which have been left behind.


class Run(NamedTuple):
    task_id: str
    number: int
    conversation: str


class Backlog:
    """One agent's view. Times are microseconds since 1970."""

    def __init__(self, database: StateDatabase, agent: str) -> None:
        self._database = database
        self._agent = agent
        self._runs = _runs.where(tasks.c.agent == agent).order_by(tasks.c.number)

    def due(self, share: int) -> list[Run]:
        """Not queued yet, first in their context, and within their caller's share of the queue."""
        other = tasks.alias()
        ahead = sa.exists().where(
            other.c.conversation == tasks.c.conversation,
            other.c.number < tasks.c.number,
            other.c.state.in_(UNFINISHED),
        )
        in_turn = (tasks.c.queued.desc(), tasks.c.number)
        place = sa.func.row_number().over(partition_by=tasks.c.owner, order_by=in_turn)
        line = self._runs.add_columns(tasks.c.queued, place.label("place"))
        ready = line.where(tasks.c.queued | ~ahead).order_by(None).subquery().c
        due = sa.select(ready.id, ready.run, ready.conversation).order_by(ready.place)
        with self._database.reading() as connection:
            rows = connection.execute(
                due.where(~ready.queued, ready.place <= share).limit(_AT_ONCE)
            )
            return [Run(*row) for row in rows]

    def queued(self) -> list[Run]:
        with self._database.reading() as connection:
            return [Run(*row) for row in connection.execute(self._runs.where(tasks.c.queued))]

    def mark_queued(self, runs: Collection[Run]) -> None:
        self._update(runs, queued=True)

    def requeue(self, runs: Collection[Run]) -> None:
        """Any that has moved on meanwhile is left alone."""
        self._update(runs, queued=False, run=tasks.c.run + 1)

    def adopt(self, url: str, running_agents: Collection[str]) -> None:
        """Takes over from this server's former self, which had other settings."""
        left = (
            (tasks.c.url == url)
            & tasks.c.state.in_(UNFINISHED)
            & tasks.c.agent.not_in({self._agent, *running_agents})
        )
        with self._database.reading() as connection:
            if not connection.scalar(sa.select(sa.exists().where(left))):
                return
        mine = {"agent": self._agent, "queued": False, "run": tasks.c.run + 1}
        with self._database.writing() as connection:
            connection.execute(tasks.update().where(left).values(mine))

    def unanswered(self, before: int) -> list[Task]:
        return self._still(before, tasks.c.state == StoredState.INPUT_REQUIRED)

    def orphaned(self, before: int, running_agents: Collection[str]) -> list[Task]:
        unserved = tasks.c.agent.not_in({self._agent, *running_agents})
        return self._still(before, tasks.c.state.in_(ACTIVE) & unserved)

    def prune(self, before: int) -> int:
        """A context's conversation goes with its last task. Returns how many tasks went."""
        ended = [state for state in StoredState if state not in UNFINISHED]
        old = sa.select(tasks.c.id, tasks.c.conversation)
        old = old.where(tasks.c.state.in_(ended), tasks.c.updated < before).limit(_AT_ONCE)
        with self._database.reading() as connection:
            found = {row.id: row.conversation for row in connection.execute(old)}
        if found:
            with self._database.writing() as connection:
                connection.execute(tasks.delete().where(tasks.c.id.in_(found)))
                touched = {*found.values()}
                kept = sa.select(tasks.c.conversation).where(tasks.c.conversation.in_(touched))
                delete_conversations(connection, touched - {*connection.scalars(kept)})
        return len(found)

    def _still(self, before: int, condition: sa.ColumnElement[bool]) -> list[Task]:
        query = whole_tasks.where(condition, tasks.c.updated < before).limit(_AT_ONCE)
        with self._database.reading() as connection:
            return [*map(Task.of, connection.execute(query))]

    def _update(self, runs: Collection[Run], **values: object) -> None:
        if runs:
            these = sa.tuple_(tasks.c.id, tasks.c.run).in_([run[:2] for run in runs])
            with self._database.writing() as connection:
                connection.execute(
                    tasks.update().where(these, tasks.c.state.in_(ACTIVE)).values(values)
                )


class Replicas:
    """Which A2A servers are alive.

    A killed one is known at once, by its lock. One that is frozen or cut off is known by a counter
    that has stopped, so machines need not agree on the time.
    """

    def __init__(self, database: StateDatabase, agent: str, takeover_seconds: float) -> None:
        self.id = secrets.token_hex(8)
        self.seconds_between_looks = min(takeover_seconds / 8, 1)
        self._database = database
        self._agent = agent
        self._seconds_a_beat = takeover_seconds / 8
        self._seconds_of_silence = takeover_seconds * 5 / 8  # The rest is for noticing and acting.
        self._heard: dict[str, tuple[int, float]] = {}

    @contextmanager
    def joined(self) -> Iterator[None]:
        joining: Future[None] = Future()
        leaving = threading.Event()
        heart = threading.Thread(target=self._live, args=(joining, leaving), daemon=True)
        heart.start()
        try:
            joining.result()
            yield
        finally:
            leaving.set()
            heart.join()

    def alive(self) -> dict[str, str]:
        """The agent of each, by id. The dead are struck off."""
        with self._database.reading() as connection:
            rows = [*connection.execute(_replicas.select())]
        now = time.monotonic()
        heard, self._heard = self._heard, {}
        alive = {self.id: self._agent}
        for row in rows:
            beats, since = heard.get(row.id, (None, now))
            self._heard[row.id] = (row.beats, since if beats == row.beats else now)
            if row.id == self.id:
                continue
            if not self._database.is_held(_lock(row.id), forget=True):
                with self._database.writing() as connection:
                    connection.execute(_replicas.delete().where(_replicas.c.id == row.id))
            elif now - self._heard[row.id][1] < self._seconds_of_silence:
                alive[row.id] = row.agent
        return alive

    def _live(self, joining: Future[None], leaving: threading.Event) -> None:
        while not leaving.is_set():
            try:
                with self._database.lock(_lock(self.id)):
                    self._beat()
                    if not joining.done():
                        joining.set_result(None)
                    while not leaving.wait(self._seconds_a_beat):
                        self._beat()
            except Exception as error:
                if not joining.done():
                    joining.set_exception(error)
                leaving.wait(self.seconds_between_looks)  # It rejoins when the database is back.

    def _beat(self) -> None:
        beat = _replicas.update().where(_replicas.c.id == self.id)
        with self._database.writing() as connection:
            if not connection.execute(beat.values(beats=_replicas.c.beats + 1)).rowcount:
                row = {"id": self.id, "agent": self._agent, "beats": 0}
                connection.execute(_replicas.insert(), row)


def _lock(replica_id: str) -> str:
    return f"replica-{replica_id}"


class RunPool:
    """Joins the queue's threads to the event loop, on which tasks run."""

    def __init__(
        self,
        run: Callable[[str, int], Coroutine[Any, Any, None]],
        is_draining: Callable[[], bool],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._run = run
        self._is_draining = is_draining
        self._running: set[asyncio.Task[None]] = set()
        self._closed = asyncio.Event()

    def work(self, task_id: str, run: int) -> None:
        """For a thread of the queue's. It waits until the run is over."""
        with suppress(concurrent.futures.CancelledError):
            asyncio.run_coroutine_threadsafe(self._fill(task_id, run), self._loop).result()

    def is_busy(self) -> bool:
        return bool(self._running)

    async def close(self) -> None:
        """What is cut short here is carried on by another replica, or after a restart."""
        self._closed.set()
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _fill(self, task_id: str, run: int) -> None:
        if self._is_draining() or self._closed.is_set():
            await self._closed.wait()  # If it came back at once, it would be handed the next.
            return
        task = asyncio.create_task(self._run(task_id, run))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        await task


# The durable queue, on DBOS. It holds only ids: all else is in the state database.


class Queue:
    """DBOS is one to a process, and so is this. Every method blocks."""

    def __init__(self, agent: str, work: Callable[[str, int], None]) -> None:
        self._name = f"tasks-{agent}"

        @DBOS.step(name="work")
        def step(task_id: str, run: int) -> None:
            work(task_id, run)

        @DBOS.workflow(name="task")
        def workflow(task_id: str, run: int) -> None:
            step(task_id, run)

        self._workflow = workflow

    def start(self, database: StateDatabase, replica_id: str, max_running: int) -> None:
        url, schema = _place(database)
        with database.lock("queue-migration"):  # Outermost, as it takes any error for its own.
            try:
                if not database.is_shared:
                    _create_file(database.folder / _FILE)
                self._launch(url, schema, replica_id, max_running)
            except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
                cause = str(getattr(error, "orig", error)).partition("\n")[0]
                raise ToolFailure(
                    f"The task queue cannot start: {cause}.",
                    f"Its role must own the schema {schema}, or be able to create it."
                    if database.is_shared
                    else f"Stop every server, and delete {url.database}. No task is lost.",
                ) from None

    def _launch(self, url: sa.URL, schema: str, replica_id: str, max_running: int) -> None:
        DBOS(
            config={
                "name": "workbench",
                "application_version": _VERSION,
                "executor_id": replica_id,
                "system_database_url": url.render_as_string(hide_password=False),
                "dbos_system_schema": schema,
                "sys_db_pool_size": _CONNECTIONS,
                "use_listen_notify": False,
                "serializer": DBOSPortableJSONSerializer(),  # The default is pickle.
                "log_level": "CRITICAL",
            }
        )
        DBOS.listen_queues([self._name])
        DBOS.launch()
        DBOS.register_queue(
            self._name,
            worker_concurrency=max_running,
            partition_concurrency=1,
            polling_interval_sec=_SECONDS_BETWEEN_POLLS,
            on_conflict="always_update",
        )

    def stop(self) -> None:
        DBOS.destroy(destroy_registry=True)

    def add(self, runs: Collection[Run]) -> None:
        """Adding one twice does nothing. Two runs of one conversation never overlap."""
        for run in runs:
            with SetWorkflowID(_id(run)), SetEnqueueOptions(queue_partition_key=run.conversation):
                DBOS.enqueue_workflow(self._name, self._workflow, run.task_id, run.number)
        DBOS.wake_queue(self._name)

    def survey(self, runs: Collection[Run]) -> tuple[list[Run], set[str]]:
        """Those of `runs` that it no longer holds, and the replicas that are running any."""
        held = DBOS.list_workflows(
            status=_UNDER_WAY, queue_name=self._name, load_input=False, load_output=False
        )
        ids = {each.workflow_id for each in held}
        running = {each.executor_id or "" for each in held if each.status == "PENDING"}
        return [run for run in runs if _id(run) not in ids], running

    def take_back(self, replica_ids: Collection[str]) -> None:
        DBOS.recover_workflows([*replica_ids])

    def prune(self, begun_before: datetime) -> None:
        """Whatever is over, and whatever no agent has come for."""
        for wanted in ({"status": _OVER}, {"end_time": begun_before.isoformat()}):
            while found := DBOS.list_workflows(
                limit=_DELETED_AT_ONCE, load_input=False, load_output=False, **wanted
            ):
                DBOS.delete_workflows([each.workflow_id for each in found])


def _id(run: Run) -> str:
    return f"{run.task_id}.{run.number}"


def _place(database: StateDatabase) -> tuple[sa.URL, str]:
    """Beside the state: in a file of its own, or a schema of its own."""
    if database.is_shared:
        with database.reading() as connection:
            return database.url, f"{connection.scalar(sa.select(sa.func.current_schema()))}_queue"
    return sa.URL.create("sqlite", database=str(database.folder / _FILE)), "dbos"


def _create_file(file: Path) -> None:
    file.touch(0o600)
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


# Keeps tasks moving: queues those that are due, rescues those that are stuck, drops old ones.


@dataclass
class Scheduler:
    """Every replica does all of this, and none is special. Every method blocks."""

    settings: A2ASettings
    url: str
    backlog: Backlog
    lifecycle: TaskLifecycle
    replicas: Replicas
    queue: Queue

    def __post_init__(self) -> None:
        self._next_tidying = 0.0
        self._replica_count = 1

    def dispatch(self) -> None:
        # The queue picks at random. A caller gets enough of it to fill every slot twice, and no
        # more, so that another's one task does not have to be drawn from among its thousand.
        due = self.backlog.due(share=2 * self.settings.max_running * self._replica_count)
        self.queue.add(due)
        self.backlog.mark_queued(due)

    def rescue(self) -> None:
        # In this order, nothing that begins meanwhile can look lost or dead.
        lost, running = self.queue.survey(self.backlog.queued())
        alive = self.replicas.alive()
        self._replica_count = [*alive.values()].count(alive[self.replicas.id])
        if dead := running - alive.keys():
            self.queue.take_back(dead)
        self.backlog.requeue(lost)
        self.backlog.adopt(self.url, alive.values())
        if time.monotonic() >= self._next_tidying:
            self._next_tidying = time.monotonic() + _SECONDS_BETWEEN_TIDYING
            self._tidy({*alive.values()})

    def _tidy(self, running_agents: set[str]) -> None:
        overdue = _ago(HOURS_VALID * 3600)
        for status, stale in (
            (_UNANSWERED, self.backlog.unanswered(overdue)),
            (_ORPHANED, self.backlog.orphaned(overdue, running_agents)),
        ):
            for task in stale:
                self.lifecycle.end(task.id, status, if_last_event=task.last.number)
        while self.backlog.prune(_ago(self.settings.keep_days * 86_400)):
            pass
        self.queue.prune(datetime.fromtimestamp(overdue / 1e6 - 86_400, UTC))


def _ago(seconds: float) -> int:
    return int((time.time() - seconds) * 1e6)
