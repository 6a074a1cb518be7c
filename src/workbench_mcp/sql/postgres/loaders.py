"""Takes values as the server spells them, wherever Python's types would change or refuse them."""

from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.types.string import TextLoader

from workbench_mcp.sql.values import iso_timestamp

_EXACT_IN_PYTHON = frozenset({"bool", "int2", "int4", "int8", "oid", "float4", "float8", "bytea"})


class _TimestampLoader(Loader):
    def load(self, data: Buffer) -> str:
        return iso_timestamp(bytes(data).decode())


def register_exact_loaders(connection: psycopg.Connection[Any]) -> None:
    """Arrays stay lists, and use these for their items."""
    for kind in connection.adapters.types:
        if kind.name in {"timestamp", "timestamptz"}:
            connection.adapters.register_loader(kind.oid, _TimestampLoader)
        elif kind.name not in _EXACT_IN_PYTHON:
            connection.adapters.register_loader(kind.oid, TextLoader)
