"""The state's format, as the steps that build it. A released step is never edited."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure
from workbench_mcp.state.migrations import (
    approvals,
    calendar,
    conversations,
    idempotency,
    journal,
    pins,
    tasks,
    tokens,
)

Step = Callable[[sa.Connection], None]


STEPS: Sequence[Step] = (
    journal.apply,
    calendar.apply,
    approvals.apply,
    conversations.apply,
    pins.apply,
    tokens.apply,
    idempotency.apply,
    tasks.apply,
)


def migrate(connection: sa.Connection, steps: Sequence[Step]) -> None:
    """Apply the steps that are missing, inside the caller's transaction."""
    applied = sa.Table("format", sa.MetaData(), sa.Column("version", sa.Integer, primary_key=True))
    applied.create(connection, checkfirst=True)
    current = connection.scalar(sa.select(sa.func.max(applied.c.version))) or 0
    if current > len(steps):
        raise ToolFailure(
            f"The stored state has format {current}, from a newer Workbench; this one reads up "
            f"to format {len(steps)}. It was left untouched.",
            hint="The user needs to upgrade this installation.",
        )
    for version, step in enumerate(steps[current:], current + 1):
        step(connection)
        connection.execute(applied.insert().values(version=version))
