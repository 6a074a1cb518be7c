"""Checks the state database. It goes to the stores, since `StateDatabase` migrates on first use."""

import os
from contextlib import closing
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from workbench_mcp.cli.doctor.checks import Check, Finding
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings import Settings
from workbench_mcp.state import migrations
from workbench_mcp.state.migrations import STEPS
from workbench_mcp.state.sqlite import RESTORE, SqliteStore
from workbench_mcp.state.store import StateUnusable

_OWN_FOLDER = "Check the rights to it, or choose another folder with WORKBENCH_HOME."


def state_check(settings: Settings) -> Check:
    if settings.state_url:
        fix = "Check that the server runs, and WORKBENCH_STATE_URL."
        return Check("state", partial(_postgres, settings.state_url.get_secret_value(), fix), fix)
    return Check("state", partial(_sqlite, settings.folders.state), _OWN_FOLDER)


def _sqlite(folder: Path) -> Finding:
    store = SqliteStore(folder)
    file = Path(str(store.url.database))
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    for path in (nearest, file):
        if path.exists() and not os.access(path, os.W_OK):
            raise ToolFailure(f"{path} cannot be written to, so no change can be made.")
    if not nearest.is_dir():
        raise ToolFailure(f"{nearest} is not a folder.", "Move it out of the way.")
    try:
        if not store.exists():
            return Finding("ok", f"SQLite, to be made on first use in {folder}.")
        with closing(store), store.reading() as connection:
            if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                raise ToolFailure(f"{file} is damaged: {verdict}.", RESTORE)
            return _format(connection, f"SQLite in {folder}")
    except StateUnusable as failure:
        raise ToolFailure(str(failure), RESTORE) from None


def _postgres(url: str, fix: str) -> Finding:
    from workbench_mcp.state.postgres.store import PostgresStore

    store = PostgresStore(url)
    try:
        with closing(store), store.reading() as connection:
            database, may_create, read_only = connection.exec_driver_sql(
                "SELECT current_database(), has_schema_privilege(current_schema(), 'CREATE'), "
                "current_setting('transaction_read_only')"
            ).one()
            if read_only == "on":
                raise ToolFailure(f"{database} is read-only.", "Name the primary server.")
            if not may_create and migrations.version(connection) < len(STEPS):
                raise ToolFailure(
                    f"The login may not create Workbench's tables in {database}.",
                    hint="Make it the database's owner, or grant it CREATE on its schema.",
                )
            return _format(connection, f"PostgreSQL, database {database}")
    except StateUnusable as failure:
        raise ToolFailure(str(failure), fix) from None


def _format(connection: sa.Connection, place: str) -> Finding:
    if (version := migrations.version(connection)) > len(STEPS):
        detail = f"{place} has format {version}, and this Workbench reads up to {len(STEPS)}."
        return Finding("fail", detail, "Upgrade this installation.")
    pending = "" if version == len(STEPS) else " Its tables are brought up to date on first use."
    return Finding("ok", f"{place}.{pending}")
