"""Other servers' tool definitions, as the user has accepted them."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
    sa.Table(
        "pins",
        sa.MetaData(),
        sa.Column("server", sa.Text, primary_key=True),
        sa.Column("tools", sa.JSON, nullable=False),
    ).create(connection)
