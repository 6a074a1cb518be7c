"""Looks into the state, on whichever database the test runs."""

import os
from contextlib import closing

import sqlalchemy as sa

from workbench_mcp import Settings
from workbench_mcp.state import migrations
from workbench_mcp.state.database import StateDatabase


def state(*later_steps):
    url = os.environ["WORKBENCH_STATE_URL"] or None
    steps = (*migrations.STEPS, *later_steps)
    return closing(StateDatabase(Settings().folders.state, steps, postgres_url=url))


def execute(sql, *later_steps):
    with state(*later_steps) as database, database.writing() as connection:
        result = connection.execute(sa.text(sql))
        return list(map(tuple, result)) if result.returns_rows else None


def leave_unconfirmed(home):
    """The state that a kill just before the last commit leaves. Another machine's has no marker."""
    execute("UPDATE changes SET status = 'pending'")
    if not os.environ["WORKBENCH_STATE_URL"]:
        (home / "state/unsettled").touch()
