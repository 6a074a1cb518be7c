"""Drafts that wait for the user."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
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
