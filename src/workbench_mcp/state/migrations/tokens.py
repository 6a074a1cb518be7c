"""Bearer tokens, by their hashes, and the keys that replicas share."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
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
