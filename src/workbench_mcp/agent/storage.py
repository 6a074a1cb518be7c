"""The agent's tables: saved conversations, and the tool definitions that the user accepted."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.text import encodable, escape_controls, one_line

DAYS_KEPT = 90
LINES_KEPT = 1_000

_TITLE_LIMIT = 80

_conversations = sa.table(
    "conversations",
    *(sa.column(name) for name in ("id", "title", "updated", "version")),
    sa.column("checkpoint", sa.LargeBinary),
    sa.column("options", sa.JSON),
)
_messages = sa.table(
    "conversation_messages",
    *(sa.column(name) for name in ("conversation", "position", "id")),
    sa.column("message", sa.LargeBinary),
)
_lines = sa.table("typed_lines", sa.column("time"), sa.column("line", sa.JSON))
_column = _conversations.c

# These run several times a step, and take longer to build than to run.
_this = _column.id == sa.bindparam("key")
_of_this = _messages.c.conversation == sa.bindparam("key")
_LOAD = sa.select(_column.version, _column.checkpoint).where(_this)
_LOAD_MESSAGES = sa.select(_messages.c.message).where(_of_this).order_by(_messages.c.position)
_LAST_POSITION = sa.select(sa.func.max(_messages.c.position)).where(_of_this)
_REPLACE = _conversations.update().where(
    _this, _column.version.is_not_distinct_from(sa.bindparam("replaces"))
)
_ADD = _messages.insert()
_DROP = _messages.delete().where(_of_this, _messages.c.id == sa.bindparam("old"))

Definitions = Mapping[str, Mapping[str, Any]]
"""By the tool's name on its server."""

_pins = sa.table("pins", sa.column("server"), sa.column("tools", sa.JSON))


class WriteConflict(ToolFailure):
    def __init__(self) -> None:
        super().__init__("Another process has carried on or deleted this conversation meanwhile.")


@dataclass(frozen=True)
class StoredCheckpoint:
    version: str
    checkpoint: bytes
    messages: Sequence[bytes] | None
    """Oldest first. None if the caller has this version already."""


@dataclass(frozen=True)
class CheckpointUpdate:
    replaces: str | None
    version: str
    checkpoint: bytes
    added: Mapping[str, bytes]
    """Messages by their ids, oldest first."""
    dropped: Sequence[str]


@dataclass(frozen=True)
class ListedConversation:
    id: str
    title: str
    updated: float


class Conversations:
    """Saved conversations: the newest checkpoint of each, and its messages, each written once."""

    def __init__(self, database: StateDatabase, clock: Callable[[], float] = time.time) -> None:
        self._database = database
        self._clock = clock

    def load(self, key: str, known_version: str | None = None) -> StoredCheckpoint | None:
        with self._database.reading() as connection:
            row = connection.execute(_LOAD, {"key": key}).first()
            while row and row.version:
                if row.version == known_version:
                    return StoredCheckpoint(row.version, row.checkpoint, None)
                messages = connection.scalars(_LOAD_MESSAGES, {"key": key}).all()
                # Another process may have saved between the two queries.
                before, row = row, connection.execute(_LOAD, {"key": key}).first()
                if row == before:
                    return StoredCheckpoint(before.version, before.checkpoint, messages)
        return None

    def save(self, key: str, update: CheckpointUpdate) -> None:
        """Of two processes that go on from one checkpoint, only the first gets past this."""
        row = {"version": update.version, "checkpoint": update.checkpoint, "updated": self._clock()}
        with self._database.writing(f"conversation {key}") as connection:
            replacing = {"key": key, "replaces": update.replaces, **row}
            if not connection.execute(_REPLACE, replacing).rowcount:
                if update.replaces or connection.execute(_LOAD, {"key": key}).first():
                    raise WriteConflict
                connection.execute(_conversations.insert(), {"id": key, **row})
            if update.dropped:
                connection.execute(_DROP, [{"key": key, "old": old} for old in update.dropped])
            if update.added:
                last = connection.scalar(_LAST_POSITION, {"key": key}) or 0
                rows = [
                    {"conversation": key, "position": position, "id": new, "message": message}
                    for position, (new, message) in enumerate(update.added.items(), last + 1)
                ]
                connection.execute(_ADD, rows)

    def delete(self, key: str) -> None:
        with self._database.writing() as connection:
            delete_conversations(connection, [key])

    def begin_listed(self, key: str, first_words: str) -> None:
        """Only a conversation that begins here is listed, and expires. Others are their maker's."""
        title = escape_controls(one_line(first_words[: _TITLE_LIMIT * 10]))[:_TITLE_LIMIT]
        values = {"id": key, "title": title, "updated": self._clock()}
        with self._database.writing() as connection:
            connection.execute(_conversations.insert(), values)

    def options_of(self, key: str) -> dict[str, Any]:
        with self._database.reading() as connection:
            return connection.scalar(sa.select(_column.options).where(_column.id == key)) or {}

    def remember(self, key: str, options: Mapping[str, Any]) -> None:
        with self._database.writing() as connection:
            connection.execute(
                _conversations.update().where(_column.id == key), {"options": options}
            )

    def listed(self, limit: int, prefix: str = "") -> list[ListedConversation]:
        """Newest first."""
        query = (
            sa.select(_column.id, _column.title, _column.updated)
            .where(_column.title.is_not(None), _column.version.is_not(None))
            .where(sa.func.substr(_column.id, 1, len(prefix)) == encodable(prefix))
            .order_by(_column.updated.desc())
        )
        with self._database.reading() as connection:
            return [ListedConversation(*row) for row in connection.execute(query.limit(limit))]

    def find(self, prefix: str) -> ListedConversation:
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


def delete_conversations(connection: sa.Connection, keys: Collection[str]) -> None:
    connection.execute(_conversations.delete().where(_column.id.in_(keys)))


class Pins:
    """Other servers' tool definitions and roots' instructions, as the user has accepted them."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def of(self, server: str) -> Definitions | None:
        """None if the server has never been used."""
        with self._database.reading() as connection:
            return _stored(connection, server)

    def begin(self, server: str, tools: Definitions) -> Definitions:
        """Pins a server's first tools. If another process was quicker, returns what it pinned."""
        with self._database.writing(f"pins {server}") as connection:
            if (earlier := _stored(connection, server)) is not None:
                return earlier
            connection.execute(_pins.insert().values(server=server, tools=tools))
        return tools

    def accept(self, server: str, tools: Definitions) -> None:
        """The pins of other tools stay, so one that goes and comes back is still known."""
        with self._database.writing(f"pins {server}") as connection:
            merged = {**(_stored(connection, server) or {}), **tools}
            connection.execute(_pins.update().where(_pins.c.server == server).values(tools=merged))


def _stored(connection: sa.Connection, server: str) -> Definitions | None:
    tools: Definitions | None = connection.scalar(
        sa.select(_pins.c.tools).where(_pins.c.server == server)
    )
    return tools
