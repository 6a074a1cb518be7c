"""A2A tasks."""

import sqlalchemy as sa


def apply(connection: sa.Connection) -> None:
    pass
