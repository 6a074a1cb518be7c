"""The key under which a change or a post was asked for, and the reply that it got."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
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
