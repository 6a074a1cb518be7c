"""The state's format, as the steps that build it. A released step is never edited."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure

Step = Callable[[sa.Connection], None]


def _journal(connection: sa.Connection) -> None:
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


def _calendar(connection: sa.Connection) -> None:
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


def _approvals(connection: sa.Connection) -> None:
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


STEPS: Sequence[Step] = (_journal, _calendar, _approvals)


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
