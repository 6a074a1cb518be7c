"""The agent's saved conversations, and what was typed in the chat."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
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
