"""Where a task's events are to be sent, and how far each address has got."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import sqlalchemy as sa

from workbench_mcp.a2a.tasks import TaskRefused, due_webhook, lock_task, webhooks
from workbench_mcp.state.database import StateDatabase

WEBHOOK_LIMIT = 10
"""For each task."""


@dataclass(frozen=True)
class Webhook:
    task: str
    id: str
    config: dict[str, Any]
    protocol: str
    delivered: int
    """The number of the last event that has been dealt with."""


class Delivery(NamedTuple):
    """One stretch of sending, which lasts until the webhook has caught up."""

    task_id: str
    webhook_id: str
    run: str


_select = sa.select(*(webhooks.c[each.name] for each in fields(Webhook)))


class Webhooks:
    """`queued` is empty while one has nothing to send. Its task's lock stands for its own."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def put(self, webhook: Webhook) -> None:
        with self._database.writing() as connection:
            lock_task(connection, webhook.task)
            others = [*connection.execute(_select.where(webhooks.c.task == webhook.task))]
            if any((row.id, row.config) == (webhook.id, webhook.config) for row in others):
                return
            if sum(row.id != webhook.id for row in others) >= WEBHOOK_LIMIT:
                raise TaskRefused(f"A task may have {WEBHOOK_LIMIT} push notification configs.")
            connection.execute(webhooks.delete().where(_named(webhook.task, webhook.id)))
            connection.execute(webhooks.insert(), {**vars(webhook), **due_webhook()})

    def of(self, task_id: str) -> list[Webhook]:
        query = _select.where(webhooks.c.task == task_id).order_by(webhooks.c.id)
        with self._database.reading() as connection:
            return [Webhook(*row) for row in connection.execute(query)]

    def delete(self, webhook: Webhook) -> None:
        with self._database.writing() as connection:
            connection.execute(webhooks.delete().where(_named(webhook.task, webhook.id)))

    def in_force(self, delivery: Delivery) -> Webhook | None:
        """None once it has caught up, or has been deleted or replaced."""
        with self._database.reading() as connection:
            row = connection.execute(_select.where(_under_way(delivery))).first()
        return Webhook(*row) if row else None

    def advance(self, delivery: Delivery, event: int | None) -> bool:
        """Past that event, or with None past all. Returns whether there is more to send."""
        this = _under_way(delivery)
        with self._database.writing() as connection:
            task = lock_task(connection, delivery.task_id)
            delivered = connection.scalar(sa.select(webhooks.c.delivered).where(this))
            if task is None or delivered is None:
                return False
            delivered = task.last.number if event is None else max(delivered, event)
            is_behind = bool(delivered < task.last.number)
            values = {"delivered": delivered, "queued": is_behind or None}
            connection.execute(webhooks.update().where(this), values)
        return is_behind


def _named(task_id: str, webhook_id: str) -> sa.ColumnElement[bool]:
    return (webhooks.c.task == task_id) & (webhooks.c.id == webhook_id)


def _under_way(delivery: Delivery) -> sa.ColumnElement[bool]:
    is_this_run = (webhooks.c.run == delivery.run) & webhooks.c.queued.is_not(None)
    return _named(delivery.task_id, delivery.webhook_id) & is_this_run
