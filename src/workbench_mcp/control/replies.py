"""Replies kept under their idempotency keys, for as long as their journal entries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from workbench_mcp.calls import Call
from workbench_mcp.state.database import StateDatabase

_replies = sa.table(
    "replies",
    *map(sa.column, ("key", "change_id", "approval_id")),
    sa.column("reply", sa.JSON),
    sa.column("untrusted", sa.Boolean),
)
_column = _replies.c
# One statement: on PostgreSQL, two that each deleted and then inserted would collide.
_tie = sa.text(
    "INSERT INTO replies (key, change_id, approval_id, reply, untrusted) "
    "VALUES (:key, :change_id, :approval_id, :reply, :untrusted) ON CONFLICT (key) DO UPDATE SET "
    "change_id = excluded.change_id, approval_id = excluded.approval_id, "
    "reply = excluded.reply, untrusted = excluded.untrusted"
).bindparams(sa.bindparam("reply", type_=sa.JSON(none_as_null=True)))


@dataclass(frozen=True)
class Kept:
    change_id: str
    reply: Mapping[str, Any] | None
    """None for a post that has not been answered."""
    untrusted: bool | None


class Replies:
    """A key belongs to a draft while that waits, and then to a journal entry."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def find(self, key: str) -> Kept | None:
        query = sa.select(_column.change_id, _column.reply, _column.untrusted).where(
            _column.key == key, _column.change_id.is_not(None)
        )
        with self._database.reading() as connection:
            row = connection.execute(query).first()
        return Kept(*row) if row else None

    def keys_of_draft(self, approval_id: str) -> list[str]:
        query = sa.select(_column.key).where(_column.approval_id == approval_id)
        with self._database.reading() as connection:
            return list(connection.scalars(query))

    def tie_to_draft(self, keys: Sequence[str], approval_id: str) -> None:
        if keys:
            with self._database.writing() as connection:
                tie(connection, keys, approval_id=approval_id)

    def store(self, call: Call, keys: Sequence[str], reply: Mapping[str, Any]) -> None:
        if keys:
            update = _replies.update().where(_column.key.in_(keys))
            with self._database.writing() as connection:
                connection.execute(update.values(reply=dict(reply), untrusted=call.untrusted))


def tie(connection: sa.Connection, keys: Sequence[str], **values: object) -> None:
    for key in keys:
        connection.execute(_tie, dict.fromkeys(_column.keys()) | {"key": key, **values})
