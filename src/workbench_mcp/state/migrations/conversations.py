"""The agent's saved conversations."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
    sa.Table(
        "conversations",
        sa.MetaData(),
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("updated", sa.Double, nullable=False, index=True),
    ).create(connection)
