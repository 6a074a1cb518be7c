"""The durable queue, on DBOS. It holds only ids: all else is in the state database."""

import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer, SetEnqueueOptions, SetWorkflowID

from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.tasks.backlog import Run

# DBOS recovers a workflow only under the version that began it. Ours has one step, which resumes
# from the checkpoint, so every release can take up the work of the one before.
_VERSION = "1"
_SECONDS_BETWEEN_POLLS = 0.2
_CONNECTIONS = 4
_FILE = "queue.sqlite"
_DELETED_AT_ONCE = 1000
_UNDER_WAY = ["ENQUEUED", "PENDING"]
_OVER = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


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
