"""The key under which a change was asked for, and the reply that it got."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
    tables = sa.MetaData()
    changes = sa.Table("changes", tables, sa.Column("id", sa.Text))
    sa.Table(
        "replies",
        tables,
        sa.Column("change_id", sa.ForeignKey(changes.c.id, ondelete="CASCADE"), primary_key=True),
        sa.Column("key", sa.Text, nullable=False, unique=True),
        sa.Column("reply", sa.JSON),
    ).create(connection)
