"""Bearer tokens, by their hashes. A revoked one keeps its row."""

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
