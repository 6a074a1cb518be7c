"""The local calendar."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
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
