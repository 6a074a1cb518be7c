"""Where a task's events are to be sent, and how far each address has got."""

import time
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.tasks.lifecycle import Refused
from workbench_mcp.state.tasks.records import tasks, webhooks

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
    failures: int = 0


_select = sa.select(*(webhooks.c[each.name] for each in fields(Webhook)))


class Webhooks:
    """`not_before` is when one is next to be tried, and is empty while there is nothing to send."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def put(self, webhook: Webhook) -> None:
        with self._database.writing() as connection:
            others = [*connection.execute(_select.where(webhooks.c.task == webhook.task))]
            if any((row.id, row.config) == (webhook.id, webhook.config) for row in others):
                return
            if sum(row.id != webhook.id for row in others) >= WEBHOOK_LIMIT:
                raise Refused(f"A task may have {WEBHOOK_LIMIT} push notification configs.")
            connection.execute(webhooks.delete().where(_this(webhook)))
            connection.execute(webhooks.insert(), {**vars(webhook), "not_before": 0})

    def of(self, task_id: str) -> list[Webhook]:
        query = _select.where(webhooks.c.task == task_id).order_by(webhooks.c.id)
        with self._database.reading() as connection:
            return [Webhook(*row) for row in connection.execute(query)]

    def delete(self, webhook: Webhook) -> None:
        with self._database.writing() as connection:
            connection.execute(webhooks.delete().where(_this(webhook)))

    def take_due(self, agent: str, limit: int, seconds: float) -> list[Webhook]:
        """No other replica is given these for that long. Callers take turns."""
        ours = _select.join(tasks, tasks.c.id == webhooks.c.task).where(tasks.c.agent == agent)
        turn = sa.func.row_number().over(partition_by=tasks.c.owner, order_by=webhooks.c.not_before)
        due = ours.where(webhooks.c.not_before <= time.time())
        due = due.order_by(turn, webhooks.c.not_before).limit(limit)
        with self._database.reading() as connection:
            if not connection.execute(due).first():
                return []
        with self._database.writing() as connection:
            taken = [Webhook(*row) for row in connection.execute(due)]
            for webhook in taken:
                later = {"not_before": time.time() + seconds}
                connection.execute(webhooks.update().where(_this(webhook)).values(later))
        return taken

    def give_back(self, webhook: Webhook, wait_seconds: float = 0) -> None:
        last = sa.select(tasks.c.last_event).where(tasks.c.id == webhook.task)
        with self._database.writing() as connection:
            is_behind = webhook.delivered < (connection.scalar(last) or 0)
            connection.execute(
                webhooks.update().where(_this(webhook)),
                {
                    "delivered": webhook.delivered,
                    "failures": webhook.failures,
                    "not_before": time.time() + wait_seconds if is_behind else None,
                },
            )


def _this(webhook: Webhook) -> sa.ColumnElement[bool]:
    return (webhooks.c.task == webhook.task) & (webhooks.c.id == webhook.id)
