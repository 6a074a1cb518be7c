"""Random keys that all replicas share."""

import secrets

import sqlalchemy as sa

from workbench_mcp.state.database import StateDatabase

_keys = sa.table("keys", sa.column("purpose"), sa.column("value"))


def shared_key(database: StateDatabase, purpose: str) -> bytes:
    with database.writing() as connection:
        value = connection.scalar(sa.select(_keys.c.value).where(_keys.c.purpose == purpose))
        if value is None:
            value = secrets.token_hex(32)
            connection.execute(_keys.insert().values(purpose=purpose, value=value))
    return bytes.fromhex(value)
