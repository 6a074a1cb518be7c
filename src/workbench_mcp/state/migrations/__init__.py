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

_applied = sa.Table("format", sa.MetaData(), sa.Column("version", sa.Integer, primary_key=True))


def version(connection: sa.Connection) -> int:
    """How many steps have been applied."""
    if not sa.inspect(connection).has_table(_applied.name):
        return 0
    return connection.scalar(sa.select(sa.func.max(_applied.c.version))) or 0


def migrate(connection: sa.Connection, steps: Sequence[Step]) -> None:
    """Apply the steps that are missing, inside the caller's transaction."""
    if not (current := version(connection)):
        _applied.create(connection, checkfirst=True)
    if current > len(steps):
        raise ToolFailure(
            f"The stored state has format {current}, from a newer Workbench; this one reads up "
            f"to format {len(steps)}. It was left untouched.",
            hint="The user needs to upgrade this installation.",
        )
    for number, step in enumerate(steps[current:], current + 1):
        step(connection)
        connection.execute(_applied.insert().values(version=number))
