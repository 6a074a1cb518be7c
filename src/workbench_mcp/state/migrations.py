"""The state's format, as the steps that build it. A released step is never edited."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure

Migration = Callable[[sa.Connection], None]

_applied = sa.Table("format", sa.MetaData(), sa.Column("version", sa.Integer, primary_key=True))


def _add_journal(connection: sa.Connection) -> None:
    """The journal, and the bytes kept to take a change back."""
    tables = sa.MetaData()
    sa.Table(
        "changes",
        tables,
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False, unique=True),
        sa.Column("time", sa.Double, nullable=False, index=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("domain", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("undoes", sa.Text),
        sa.Column("undone", sa.Boolean, nullable=False),
        sa.Column("kept_bytes", sa.BigInteger, nullable=False),
        sa.Column("plan", sa.JSON, nullable=False),
        sa.Column("diff", sa.Text, nullable=False),
        sa.Index("ix_changes_status", "status", "kept_bytes"),
    )
    sa.Table(
        "kept",
        tables,
        sa.Column("change_id", sa.ForeignKey("changes.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    tables.create_all(connection)


def _add_calendar(connection: sa.Connection) -> None:
    """The local calendar."""
    sa.Table(
        "calendar_items",
        sa.MetaData(),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("starts", sa.BigInteger, nullable=False),
        sa.Column("ends", sa.BigInteger, nullable=False),
        sa.Column("is_long", sa.Boolean, nullable=False),
        sa.Column("ical", sa.Text, nullable=False),
        sa.Index("ix_calendar_items_time", "is_long", "starts", "ends"),
    ).create(connection)


def _add_approvals(connection: sa.Connection) -> None:
    """Drafts that wait for the user."""
    sa.Table(
        "approvals",
        sa.MetaData(),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("proposal", sa.JSON, nullable=False),
    ).create(connection)


def _add_conversations(connection: sa.Connection) -> None:
    """The agent's saved conversations, and what was typed in the chat."""
    tables = sa.MetaData()
    sa.Table(
        "conversations",
        tables,
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("title", sa.Text),
        sa.Column("updated", sa.Double, nullable=False, index=True),
        sa.Column("version", sa.Text),
        sa.Column("checkpoint", sa.LargeBinary),
    )
    owner = sa.ForeignKey("conversations.id", ondelete="CASCADE")
    sa.Table(
        "conversation_messages",
        tables,
        sa.Column("conversation", sa.Text, owner, primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("message", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("conversation", "id"),
    )
    sa.Table(
        "typed_lines",
        tables,
        sa.Column("time", sa.Double, nullable=False, index=True),
        sa.Column("line", sa.JSON, nullable=False),
    )
    tables.create_all(connection)


def _add_pins(connection: sa.Connection) -> None:
    """Other servers' tool definitions, as the user has accepted them."""
    sa.Table(
        "pins",
        sa.MetaData(),
        sa.Column("server", sa.Text, primary_key=True),
        sa.Column("tools", sa.JSON, nullable=False),
    ).create(connection)


def _add_tokens(connection: sa.Connection) -> None:
    """Bearer tokens, by their hashes, and the keys that replicas share."""
    sa.Table(
        "tokens",
        sa.MetaData(),
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scopes", sa.Text, nullable=False),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("revoked", sa.Double),
    ).create(connection)
    sa.Table(
        "keys",
        sa.MetaData(),
        sa.Column("purpose", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    ).create(connection)


def _add_idempotency(connection: sa.Connection) -> None:
    """The key under which a change or a post was asked for, and the reply that it got."""
    tables = sa.MetaData()
    changes, approvals = (
        sa.Table(name, tables, sa.Column("id", sa.Text)) for name in ("changes", "approvals")
    )
    sa.Table(
        "replies",
        tables,
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("change_id", sa.ForeignKey(changes.c.id, ondelete="CASCADE"), index=True),
        sa.Column("approval_id", sa.ForeignKey(approvals.c.id, ondelete="CASCADE"), index=True),
        sa.Column("reply", sa.JSON),
        sa.Column("untrusted", sa.Boolean),
    ).create(connection)


# A2A tasks, what has happened to each, who is to be told, and the servers that run them.


def _add_tasks(connection: sa.Connection) -> None:
    tables = sa.MetaData()
    sa.Table(
        "tasks",
        tables,
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, nullable=False, unique=True),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("context", sa.Text, nullable=False),
        sa.Column("conversation", sa.Text, nullable=False, index=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("caller", sa.Text, nullable=False),
        sa.Column("scopes", sa.JSON, nullable=False),
        sa.Column("depth", sa.Integer, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("updated", sa.BigInteger, nullable=False),
        sa.Column("last_event", sa.Integer, nullable=False),
        sa.Column("run", sa.Integer, nullable=False),
        sa.Column("queued", sa.Boolean, nullable=False),
        sa.Column("starts", sa.Integer, nullable=False),
        sa.Column("approval_id", sa.Text, unique=True),
        sa.Column("question", sa.JSON),
        sa.Column("decision", sa.JSON),
        sa.Index("tasks_by_state", "state", "updated"),
        sa.Index("tasks_by_owner", "owner", "updated"),
        sa.Index("tasks_by_context", "owner", "context", "number"),
    )
    sa.Table(
        "task_events",
        tables,
        _of_task(),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("time", sa.BigInteger, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("metadata", sa.JSON, nullable=False),
        sa.Column("message_key", sa.Text, index=True),
        sa.Column("message", sa.JSON),
    )
    sa.Table(
        "task_webhooks",
        tables,
        _of_task(),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("protocol", sa.Text, nullable=False),
        sa.Column("delivered", sa.Integer, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("not_before", sa.Double, index=True),
    )
    sa.Table(
        "replicas",
        tables,
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("beats", sa.BigInteger, nullable=False),
    )
    tables.create_all(connection)


def _of_task() -> sa.Column[str]:
    owner = sa.ForeignKey("tasks.id", ondelete="CASCADE")
    return sa.Column("task", sa.Text, owner, primary_key=True)


# A change has any number of steps, and its undos form a family with it.


def _add_plans(connection: sa.Connection) -> None:
    for change in (
        "RENAME COLUMN plan TO details",
        "ADD COLUMN family TEXT",
        "ADD COLUMN depth INTEGER",
        "ADD COLUMN digest TEXT",
    ):
        connection.exec_driver_sql(f"ALTER TABLE changes {change}")
    connection.exec_driver_sql("CREATE INDEX ix_changes_family ON changes (family)")
    tables = sa.MetaData()
    changes = sa.Table(
        "changes",
        tables,
        *(sa.Column(name, sa.Text) for name in ("id", "domain", "undoes", "family")),
        *(sa.Column(name, sa.Integer) for name in ("position", "depth", "size")),
        sa.Column("details", sa.JSON),
    )
    plans = sa.Table(
        "plans",
        tables,
        sa.Column("change_id", sa.ForeignKey(changes.c.id, ondelete="CASCADE"), primary_key=True),
        sa.Column("targets", sa.Text, nullable=False),
        sa.Column("steps", sa.Text, nullable=False),
    )
    tags = sa.Table(
        "tags",
        tables,
        sa.Column("tag", sa.Text, primary_key=True),
        sa.Column("change_id", sa.ForeignKey(changes.c.id, ondelete="CASCADE"), index=True),
    )
    tables.create_all(connection, [plans, tags])

    lineage: dict[str, tuple[str, int]] = {}
    pruned: dict[str, str] = {}
    for row in connection.execute(changes.select().order_by(changes.c.position)).all():
        family, depth = lineage.get(row.undoes, (row.undoes or row.id, 0))
        depth += bool(row.undoes)
        lineage[row.id] = family, depth
        is_file = row.domain == "files"
        details, steps = _as_steps(row.details, row.size) if is_file else (row.details, [])
        pruned |= {step["path"]: row.id for step in steps if step["step"] == "prune"}
        mine = changes.update().where(changes.c.id == row.id)
        connection.execute(mine.values(family=family, depth=depth, details=details))
        values = {"change_id": row.id, "targets": "[]", "steps": json.dumps(steps)}
        connection.execute(plans.insert(), values)
    for path, change_id in pruned.items():
        tag = hashlib.sha256(ascii(path).encode()).hexdigest()[:32]
        connection.execute(tags.insert(), {"tag": tag, "change_id": change_id})


def _as_steps(plan: dict[str, Any], size: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """A file's change was one step, with counts of the folders made and removed above it."""
    step = {name: value for name, value in plan.items() if name not in {"roots", "made", "prune"}}
    path, is_move = plan["path"], plan["step"] == "move"
    left = plan["source"] if is_move else path
    step |= {"size": size, "at": 0, "via": str(PurePath(path).parent)}
    step |= {"budget": 128 * 2**20} if is_move else {}
    made = PurePath(path).parents[: plan.get("made", 0)]
    steps = [step, *({"step": "mkdir", "path": str(folder)} for folder in reversed(made))]
    pruned = PurePath(left).parents[: plan.get("prune", 0)]
    steps += ({"step": "prune", "path": str(folder)} for folder in pruned)
    details = {"roots": plan["roots"], "paths": sorted({path, left})}
    return details | ({"source": plan["source"]} if "source" in plan else {}), steps


def _add_own_events(connection: sa.Connection) -> None:
    """Fingerprints of the events that Workbench has written to calendars on servers."""
    column = sa.Column("fingerprint", sa.Text, primary_key=True)
    sa.Table("own_events", sa.MetaData(), column).create(connection)


def _add_conversation_options(connection: sa.Connection) -> None:
    """What each conversation was given on the command line."""
    connection.execute(sa.text("ALTER TABLE conversations ADD COLUMN options JSON"))


# Callers share no lock, DBOS retries webhooks, and a task's answer can come with files.


def _add_row_locks(connection: sa.Connection) -> None:
    tables = sa.MetaData()
    sa.Table("tasks", tables, sa.Column("id", sa.Text))
    sa.Table(
        "webhooks",
        tables,
        _of_task(),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("protocol", sa.Text, nullable=False),
        sa.Column("delivered", sa.Integer, nullable=False),
        sa.Column("run", sa.Text, nullable=False),
        sa.Column("queued", sa.Boolean, index=True),
    ).create(connection)
    sa.Table(
        "task_attachments",
        tables,
        _of_task(),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("media_type", sa.Text, nullable=False),
        sa.Column("description", sa.Text, nullable=False),
        sa.Column("is_file", sa.Boolean, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    ).create(connection)
    for statement in (
        "INSERT INTO webhooks SELECT task, id, config, protocol, delivered, 'first',"
        " CASE WHEN not_before IS NOT NULL THEN false END FROM task_webhooks",
        "DROP TABLE task_webhooks",
        "ALTER TABLE changes ADD COLUMN owner TEXT",
        "ALTER TABLE tasks ADD COLUMN accepts JSON",
        "ALTER TABLE tasks ADD COLUMN shown TEXT",
        "UPDATE tasks SET shown = approval_id",
        # What the queue holds was put there by context, and is now put there by caller.
        "UPDATE tasks SET queued = false, run = run + 1 WHERE state IN ('submitted', 'working')",
        "CREATE INDEX tasks_by_queued ON tasks (state, queued)",
    ):
        connection.exec_driver_sql(statement)
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("CREATE SEQUENCE task_numbers OWNED BY tasks.number")
        connection.exec_driver_sql("SELECT setval('task_numbers', max(number)) FROM tasks")


def _add_foreign_files(connection: sa.Connection) -> None:
    """Where Workbench has moved, copied or exported other people's text to."""
    column = sa.Column("path_hash", sa.Text, primary_key=True)
    sa.Table("foreign_files", sa.MetaData(), column).create(connection)


STEPS: Sequence[Migration] = (
    _add_journal,
    _add_calendar,
    _add_approvals,
    _add_conversations,
    _add_pins,
    _add_tokens,
    _add_idempotency,
    _add_tasks,
    _add_plans,
    _add_own_events,
    _add_conversation_options,
    _add_row_locks,
    _add_foreign_files,
)


def version(connection: sa.Connection) -> int:
    """How many steps have been applied."""
    if not sa.inspect(connection).has_table(_applied.name):
        return 0
    return connection.scalar(sa.select(sa.func.max(_applied.c.version))) or 0


def migrate(connection: sa.Connection, steps: Sequence[Migration]) -> None:
    """Apply the steps that are missing, inside the caller's transaction."""
    if not (current := version(connection)):
        _applied.create(connection, checkfirst=True)
    if current > len(steps):
        raise ToolFailure(
            f"The stored state has format {current}, from a newer Workbench; this one reads up "
            f"to format {len(steps)}. It was left untouched.",
            user_hint="Upgrade this installation.",
        )
    for number, step in enumerate(steps[current:], current + 1):
        step(connection)
        connection.execute(_applied.insert().values(version=number))
