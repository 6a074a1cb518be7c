"""A2A tasks, what has happened to each, who is to be told, and the servers that run them."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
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
