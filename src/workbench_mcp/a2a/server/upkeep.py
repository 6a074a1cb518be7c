"""Keeps tasks moving: queues those that are due, rescues those that are stuck, drops old ones."""

import time
from datetime import UTC, datetime

from workbench_mcp.a2a.server.queue import Queue
from workbench_mcp.settings.sections import A2ASettings
from workbench_mcp.state.approvals import HOURS_VALID
from workbench_mcp.state.tasks.backlog import Backlog
from workbench_mcp.state.tasks.lifecycle import TaskLifecycle
from workbench_mcp.state.tasks.records import State, Status
from workbench_mcp.state.tasks.replicas import Replicas

_SECONDS_BETWEEN_TIDYING = 60

_UNANSWERED = Status(State.CANCELED, f"Nobody approved it within {HOURS_VALID} hours.")
_ORPHANED = Status(
    State.FAILED, "The server that took it has not come back with the same folders and rights."
)


class Upkeep:
    """Every replica does all of this, and none is special. Every method blocks."""

    def __init__(
        self,
        settings: A2ASettings,
        url: str,
        backlog: Backlog,
        lifecycle: TaskLifecycle,
        replicas: Replicas,
        queue: Queue,
    ) -> None:
        self._settings = settings
        self._url = url
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._replicas = replicas
        self._queue = queue
        self._next_tidying = 0.0
        self._replica_count = 1

    def dispatch(self) -> None:
        # The queue picks at random. A caller gets enough of it to fill every slot twice, and no
        # more, so that another's one task does not have to be drawn from among its thousand.
        due = self._backlog.due(share=2 * self._settings.max_running * self._replica_count)
        self._queue.add(due)
        self._backlog.mark_queued(due)

    def rescue(self) -> None:
        # In this order, nothing that begins meanwhile can look lost or dead.
        lost, running = self._queue.survey(self._backlog.queued())
        alive = self._replicas.alive()
        self._replica_count = [*alive.values()].count(alive[self._replicas.id])
        if dead := running - alive.keys():
            self._queue.take_back(dead)
        self._backlog.requeue(lost)
        self._backlog.adopt(self._url, alive.values())
        if time.monotonic() >= self._next_tidying:
            self._next_tidying = time.monotonic() + _SECONDS_BETWEEN_TIDYING
            self._tidy({*alive.values()})

    def _tidy(self, running_agents: set[str]) -> None:
        overdue = _ago(HOURS_VALID * 3600)
        for status, tasks in (
            (_UNANSWERED, self._backlog.unanswered(overdue)),
            (_ORPHANED, self._backlog.orphaned(overdue, running_agents)),
        ):
            for task in tasks:
                self._lifecycle.end(task.id, status, if_last_event=task.last.number)
        while self._backlog.prune(_ago(self._settings.keep_days * 86_400)):
            pass
        self._queue.prune(datetime.fromtimestamp(overdue / 1e6 - 86_400, UTC))


def _ago(seconds: float) -> int:
    return int((time.time() - seconds) * 1e6)
