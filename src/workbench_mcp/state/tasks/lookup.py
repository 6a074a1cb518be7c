"""Reads tasks."""

from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.tasks.records import (
    Account,
    Event,
    State,
    Task,
    events,
    tasks,
    whole_tasks,
)
from workbench_mcp.wording import encodable


class TaskLookup:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def get(self, task_id: str, account: Account | None = None) -> Task | None:
        with self._database.reading() as connection:
            whose = account.its_tasks if account else sa.true()
            return find_task(connection, tasks.c.id == task_id, whose)

    def of_message(self, account: Account, key: str) -> Task | None:
        with self._database.reading() as connection:
            return task_of_message(connection, account, key)

    def waiting(self, approval_id: str | None = None) -> list[Task]:
        query = whole_tasks.where(tasks.c.state == State.INPUT_REQUIRED.value)
        if approval_id is not None:
            query = query.where(tasks.c.approval_id == encodable(approval_id))
        return self._tasks(query.order_by(tasks.c.updated))

    def page(
        self,
        account: Account,
        size: int,
        *,
        context: str | None,
        state: str | None,
        since: int | None,
        after: tuple[int, str] | None,
    ) -> tuple[list[Task], int]:
        """The latest to change first, and the number on all pages."""
        wanted = [account.its_tasks]
        wanted += [tasks.c.context == context] if context else []
        wanted += [tasks.c.state == state] if state else []
        wanted += [tasks.c.updated >= since] if since else []
        query = whole_tasks.where(*wanted).order_by(tasks.c.updated.desc(), tasks.c.id.desc())
        if after:
            query = query.where(sa.tuple_(tasks.c.updated, tasks.c.id) < after)
        with self._database.reading() as connection:
            total = connection.execute(sa.select(sa.func.count()).where(*wanted)).scalar_one()
        return self._tasks(query.limit(size)), total

    def events(self, task_id: str, after: int, limit: int | None = None) -> list[Event]:
        query = events.select().where(events.c.task == task_id, events.c.number > after)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(events.c.number).limit(limit))
            return [*map(Event.of, rows)]

    def exchanges(self, task_ids: Collection[str]) -> dict[str, list[Event]]:
        """For each task, the events that hold a message from its caller or a question for it."""
        spoken = events.c.message.is_not(None) | (events.c.state == State.INPUT_REQUIRED.value)
        query = events.select().where(events.c.task.in_(task_ids), spoken)
        found = defaultdict(list)
        with self._database.reading() as connection:
            for row in connection.execute(query.order_by(events.c.number)):
                found[row.task].append(Event.of(row))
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


def task_of_message(connection: sa.Connection, account: Account, key: str) -> Task | None:
    found = [*connection.scalars(sa.select(events.c.task).where(events.c.message_key == key))]
    return find_task(connection, tasks.c.id.in_(found), account.its_tasks) if found else None
