"""The journal, and the bytes kept to take a change back."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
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
