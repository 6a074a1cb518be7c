"""Which tasks are to run next, and which have been left behind."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from workbench_mcp.state.conversations import delete_conversations
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.tasks.records import ACTIVE, UNFINISHED, State, Task, tasks, whole_tasks

_AT_ONCE = 500


class Run(NamedTuple):
    task_id: str
    number: int
    conversation: str


_runs = sa.select(tasks.c.id, tasks.c.run, tasks.c.conversation).where(tasks.c.state.in_(ACTIVE))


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
        return self._still(before, tasks.c.state == State.INPUT_REQUIRED)

    def orphaned(self, before: int, running_agents: Collection[str]) -> list[Task]:
        unserved = tasks.c.agent.not_in({self._agent, *running_agents})
        return self._still(before, tasks.c.state.in_(ACTIVE) & unserved)

    def prune(self, before: int) -> int:
        """A context's conversation goes with its last task. Returns how many tasks went."""
        ended = [state for state in State if state not in UNFINISHED]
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
