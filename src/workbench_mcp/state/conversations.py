"""Saved conversations: the newest checkpoint of each, and its messages, each written once."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.state.database import StateDatabase

DAYS_KEPT = 90
LINES_KEPT = 1_000

_TITLE_LIMIT = 80

_conversations = sa.table(
    "conversations",
    *(sa.column(name) for name in ("id", "title", "updated", "version")),
    sa.column("message_ids", sa.JSON),
    sa.column("checkpoint", sa.LargeBinary),
)
_messages = sa.table(
    "conversation_messages",
    sa.column("conversation"),
    sa.column("id"),
    sa.column("message", sa.LargeBinary),
)
_lines = sa.table("typed_lines", sa.column("time"), sa.column("line", sa.JSON))
_column = _conversations.c


class Overtaken(ToolFailure):
    def __init__(self) -> None:
        super().__init__("Another process has carried on or deleted this conversation meanwhile.")


@dataclass(frozen=True)
class Saved:
    version: str
    checkpoint: bytes
    message_ids: Sequence[str]


@dataclass(frozen=True)
class Listed:
    id: str
    title: str
    updated: float


class Conversations:
    def __init__(self, database: StateDatabase, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock

    def load(self, key: str) -> Saved | None:
        query = sa.select(_column.version, _column.checkpoint, _column.message_ids)
        with self._database.reading() as connection:
            row = connection.execute(query.where(_column.id == key)).first()
        return Saved(*row) if row and row.version else None

    def messages(self, key: str) -> dict[str, bytes]:
        query = sa.select(_messages.c.id, _messages.c.message)
        with self._database.reading() as connection:
            rows = connection.execute(query.where(_messages.c.conversation == key))
            return {row.id: row.message for row in rows}

    def save(
        self, key: str, saved: Saved, replaces: str | None, message: Callable[[str], bytes]
    ) -> None:
        """Of two processes that go on from one checkpoint, only the first gets past this."""
        values = {**vars(saved), "updated": self._clock()}
        query = sa.select(_column.version, _column.message_ids).where(_column.id == key)
        with self._database.writing() as connection:
            row = connection.execute(query.with_for_update()).first()
            if (row.version if row else None) != replaces:
                raise Overtaken
            if row:
                connection.execute(_conversations.update().where(_column.id == key), values)
            else:
                connection.execute(_conversations.insert(), {"id": key, **values})
            before, now = set(row.message_ids if row else ()), set(saved.message_ids)
            if added := now - before:
                rows = [{"conversation": key, "id": new, "message": message(new)} for new in added]
                connection.execute(_messages.insert(), rows)
            if dropped := before - now:
                one = (_messages.c.conversation == key) & (_messages.c.id == sa.bindparam("old"))
                connection.execute(_messages.delete().where(one), [{"old": old} for old in dropped])

    def delete(self, key: str) -> None:
        with self._database.writing() as connection:
            connection.execute(_conversations.delete().where(_column.id == key))

    def begin_listed(self, key: str, first_words: str) -> None:
        """Only a conversation that begins here is listed, and expires. Others are their maker's."""
        line = " ".join(first_words[: _TITLE_LIMIT * 10].split())[:_TITLE_LIMIT]
        title = "".join(character if character.isprintable() else "?" for character in line)
        values = {"id": key, "title": title, "updated": self._clock(), "message_ids": []}
        with self._database.writing() as connection:
            connection.execute(_conversations.insert(), values)

    def listed(self, limit: int, prefix: str = "") -> list[Listed]:
        """Newest first."""
        query = (
            sa.select(_column.id, _column.title, _column.updated)
            .where(_column.title.is_not(None), _column.version.is_not(None))
            .where(sa.func.substr(_column.id, 1, len(prefix)) == ascii(prefix)[1:-1])
            .order_by(_column.updated.desc())
        )
        with self._database.reading() as connection:
            return [Listed(*row) for row in connection.execute(query.limit(limit))]

    def find(self, prefix: str) -> Listed:
        found = self.listed(2, prefix) if prefix else []
        if len(found) != 1:
            problem = "Several conversations begin with" if found else "There is no conversation"
            raise SettingsError(f"{problem} {prefix!r}. In the chat, /history lists them.")
        return found[0]

    def expire(self) -> None:
        oldest = self._clock() - DAYS_KEPT * 86_400
        stale = _column.title.is_not(None) & (_column.updated < oldest)
        newest_first = sa.select(_lines.c.time).order_by(_lines.c.time.desc())
        surplus = _lines.c.time <= newest_first.offset(LINES_KEPT).limit(1).scalar_subquery()
        with self._database.writing() as connection:
            connection.execute(_conversations.delete().where(stale))
            connection.execute(_lines.delete().where(surplus | (_lines.c.time < oldest)))

    def typed_lines(self) -> list[str]:
        """Newest first."""
        with self._database.reading() as connection:
            return list(connection.scalars(sa.select(_lines.c.line).order_by(_lines.c.time.desc())))

    def add_typed_line(self, line: str) -> None:
        with self._database.writing() as connection:
            connection.execute(_lines.insert(), {"time": self._clock(), "line": line})
