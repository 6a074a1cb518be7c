"""The durable queues and workflows, on DBOS. They hold only ids: all else is in the state."""

import asyncio
import hashlib
import sqlite3
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer, EnqueueOptions
from dbos import error as dbos_errors

from workbench_mcp.a2a.push import NotDelivered, PushSender
from workbench_mcp.a2a.runner import Runner
from workbench_mcp.a2a.webhooks import Delivery
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.sections import A2ASettings
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.store import FROZEN_SECONDS

# DBOS recovers a workflow only under the version that began it. Ours take their place from the
# state and not from their recorded steps, so every release can take up the work of the one before.
_VERSION = "1"
_CONNECTIONS = 5
_FILE = "queue.sqlite"
_IDS_AT_ONCE = 1000
_UNDER_WAY = ["ENQUEUED", "PENDING"]
_OVER = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
_TIDY = "tidy"

# A replica wakes its own queues at once. These are for the work that another has no room for.
_SECONDS_BETWEEN_POLLS = {"tasks": 1, "pushes": 5}

_TRIES_OF_THE_STATE = 60
"""A second apart. After that the run is queued again."""
_PUSH_ATTEMPTS = 9
"""With waits that double from a second, so over about four minutes."""
_PUSHES_A_CALLER = 32


class Job(NamedTuple):
    """One run of a task, or one delivery to a webhook."""

    workflow_id: str
    owner: str
    arguments: tuple[str | int, ...]
    excludes: str | None = None
    """While the queue has a job with the same value, it does not take this one."""


@dataclass
class Queue:
    """DBOS is one to a process, and so is this. Its workflows run on the server's event loop.

    Each queue has a partition for each caller. The methods that are not async block.
    """

    agent: str
    settings: A2ASettings
    is_draining: Callable[[], bool]

    def __post_init__(self) -> None:
        self._running: set[asyncio.Task[object]] = set()
        self._is_stopped = False
        self.has_dropped_a_job = False
        """A workflow has ended in an error, which may have left its work undone."""

    def define(
        self,
        runner: Runner,
        sender: PushSender,
        after_run: Callable[[str], None],
        tidy: Callable[[], None],
    ) -> None:
        """`after_run` is given a conversation, once the queue would take its next run."""

        @DBOS.step(
            name="work",
            timeout_seconds=self.settings.max_run_seconds,
            retries_allowed=True,
            max_attempts=_TRIES_OF_THE_STATE,
            backoff_rate=1,
            should_retry=lambda error: isinstance(error, ToolFailure),
        )
        async def work(task_id: str, run: int) -> None:
            await runner.run(task_id, run)

        @DBOS.workflow(name="task")
        async def task(task_id: str, run: int, conversation: str) -> None:
            self._when_over("tasks", lambda: after_run(conversation))
            await self._unless_stopping()
            with self._counted():
                try:
                    await work(task_id, run)
                except dbos_errors.DBOSStepTimeoutError:
                    await runner.time_out(task_id, run)

        @DBOS.step(name="send", retries_allowed=True, max_attempts=_PUSH_ATTEMPTS)
        async def send(*delivery: str) -> bool:
            return await sender.send_next(Delivery(*delivery))

        @DBOS.workflow(name="push")
        async def push(task_id: str, webhook_id: str, run: str) -> None:
            self._when_over("pushes", lambda: None)
            try:
                while await send(task_id, webhook_id, run):
                    pass
            except dbos_errors.DBOSMaxStepRetriesExceeded as error:
                # If it was the state that failed, the delivery is queued again.
                if not isinstance(last := error.errors[-1], NotDelivered):
                    raise
                await sender.give_up(Delivery(task_id, webhook_id, run), str(last))

        @DBOS.step(name="tidy_up")
        def tidy_up() -> None:
            tidy()

        @DBOS.workflow(name=_TIDY)
        def tidying(due: datetime, context: None) -> None:
            tidy_up()

        self._tidying = tidying

    async def start(self, database: StateDatabase, replica_id: str, share: int) -> None:
        """`share` is how many of a replica's tasks may be one caller's."""
        url, schema = _place(database)
        # Outermost, as it takes any error for its own. Nothing else runs on the loop yet.
        with database.lock("queue-migration"):
            try:
                if not database.is_shared:
                    _create_file(database.folder / _FILE)
                self._launch(url, schema, replica_id)  # In this thread, so that it takes our loop.
                await asyncio.to_thread(self._register, share)
            except (sa.exc.DBAPIError, sqlite3.Error, OSError) as error:
                cause = str(getattr(error, "orig", error)).partition("\n")[0]
                raise ToolFailure(
                    f"The task queue cannot start: {cause}.",
                    f"Its role must own the schema {schema}, or be able to create it."
                    if database.is_shared
                    else f"Stop every server, and delete {url.database}. No task is lost.",
                ) from None

    async def stop(self) -> None:
        """What is cut short stays pending, for another replica or a restart to take back."""
        self._is_stopped = True
        for running in self._running:
            running.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        loop, threads = asyncio.get_running_loop(), ThreadPoolExecutor()
        await loop.run_in_executor(threads, lambda: DBOS.destroy(destroy_registry=True))
        loop.set_default_executor(threads)  # DBOS had put its own there.

    def is_busy(self) -> bool:
        return bool(self._running)

    def is_stopped(self) -> bool:
        return self._is_stopped

    def add(self, queue: str, jobs: Collection[Job]) -> list[Job]:
        """Returns those that it took. Adding one twice does nothing."""
        taken = []
        for job in jobs:
            options = EnqueueOptions(
                workflow_name={"tasks": "task", "pushes": "push"}[queue],
                queue_name=self._name(queue),
                workflow_id=job.workflow_id,
                app_version=_VERSION,
                queue_partition_key=hashlib.sha256(ascii(job.owner).encode()).hexdigest()[:16],
            )
            if job.excludes:
                options["deduplication_id"] = job.excludes
            try:
                DBOS.enqueue_workflow_with_options(options, *job.arguments)
            except dbos_errors.DBOSQueueDeduplicatedError:
                continue
            taken.append(job)
        if taken:
            DBOS.wake_queue(self._name(queue))
        return taken

    def lost(self, jobs: list[Job]) -> list[Job]:
        """Those that it no longer holds."""
        held = {
            found.workflow_id
            for start in range(0, len(jobs), _IDS_AT_ONCE)
            for found in DBOS.list_workflows(
                workflow_ids=[job.workflow_id for job in jobs[start : start + _IDS_AT_ONCE]],
                status=_UNDER_WAY,
                load_input=False,
                load_output=False,
            )
        }
        return [job for job in jobs if job.workflow_id not in held]

    def busy_replicas(self) -> set[str]:
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        return {each.executor_id or "" for each in pending}

    def take_back(self, replica_ids: Collection[str]) -> None:
        DBOS.recover_workflows([*replica_ids])
        for queue in _SECONDS_BETWEEN_POLLS:
            DBOS.wake_queue(self._name(queue))

    def tidy_now(self) -> None:
        DBOS.trigger_schedule(_TIDY)

    def prune(self, begun_before: datetime) -> None:
        """Whatever is over, and whatever no agent has come for."""
        for wanted in ({"status": _OVER}, {"end_time": begun_before.isoformat()}):
            while found := DBOS.list_workflows(
                limit=_IDS_AT_ONCE, load_input=False, load_output=False, **wanted
            ):
                DBOS.delete_workflows([each.workflow_id for each in found])

    def _name(self, queue: str) -> str:
        return f"{queue}-{self.agent}"

    def _launch(self, url: sa.URL, schema: str, replica_id: str) -> None:
        DBOS(
            config={
                "name": "workbench",
                "application_version": _VERSION,
                "executor_id": replica_id,
                "system_database_url": url.render_as_string(hide_password=False),
                "dbos_system_schema": schema,
                "sys_db_pool_size": _CONNECTIONS,
                # It tries again by itself, and a check before each use would double its polling.
                "db_engine_kwargs": {"pool_pre_ping": False},
                "sys_db_idle_transaction_timeout_sec": FROZEN_SECONDS,
                # On PostgreSQL, every transaction that notifies takes one lock as it commits.
                "use_listen_notify": False,
                # Nothing listens, so that thread makes no query. Stopping waits for it.
                "notification_listener_polling_interval_sec": 0.2,
                "serializer": DBOSPortableJSONSerializer(),  # The default is pickle.
                "log_level": "CRITICAL",
            }
        )
        DBOS.listen_queues([*map(self._name, _SECONDS_BETWEEN_POLLS)])
        DBOS.launch()

    def _register(self, share: int) -> None:
        # Only limits for each replica: one over all of them would make replicas share a lock.
        for queue, of_all, of_a_caller in (
            ("tasks", self.settings.max_running, share),
            ("pushes", None, _PUSHES_A_CALLER),
        ):
            DBOS.register_queue(
                self._name(queue),
                worker_concurrency=of_all,
                partition_worker_concurrency=of_a_caller,
                polling_interval_sec=_SECONDS_BETWEEN_POLLS[queue],
                on_conflict="always_update",
            )
        DBOS.apply_schedules(
            [{"schedule_name": _TIDY, "workflow_fn": self._tidying, "schedule": "* * * * *"}]
        )

    def _when_over(self, queue: str, then: Callable[[], None]) -> None:
        """A workflow has its place in the queue until after it has returned."""

        def over(workflow: asyncio.Task[object]) -> None:
            self.has_dropped_a_job |= not workflow.cancelled() and bool(workflow.exception())
            if not self._is_stopped:
                DBOS.wake_queue(self._name(queue))
                then()

        _this_task().add_done_callback(over)

    async def _unless_stopping(self) -> None:
        if self.is_draining() or self._is_stopped:
            await asyncio.Event().wait()  # If it came back at once, it would be handed the next.

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._running.add(running := _this_task())
        try:
            yield
        finally:
            self._running.discard(running)


def _this_task() -> asyncio.Task[object]:
    task = asyncio.current_task()
    assert task
    return task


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
