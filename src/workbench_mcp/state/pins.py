"""Other servers' tool definitions, as the user has accepted them."""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa

from workbench_mcp.state.database import StateDatabase

Definitions = Mapping[str, Mapping[str, Any]]
"""By the tool's name on its server."""

_pins = sa.table("pins", sa.column("server"), sa.column("tools", sa.JSON))


class Pins:
    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def of(self, server: str) -> Definitions | None:
        """None if the server has never been used."""
        with self._database.reading() as connection:
            return _stored(connection, server)

    def begin(self, server: str, tools: Definitions) -> Definitions:
        """Pins a server's first tools. If another process was quicker, returns what it pinned."""
        with self._database.writing() as connection:
            if (earlier := _stored(connection, server)) is not None:
                return earlier
            connection.execute(_pins.insert().values(server=server, tools=tools))
        return tools

    def accept(self, server: str, tools: Definitions) -> None:
        """The pins of other tools stay, so one that goes and comes back is still known."""
        with self._database.writing() as connection:
            merged = {**(_stored(connection, server) or {}), **tools}
            connection.execute(_pins.update().where(_pins.c.server == server).values(tools=merged))


def _stored(connection: sa.Connection, server: str) -> Definitions | None:
    tools: Definitions | None = connection.scalar(
        sa.select(_pins.c.tools).where(_pins.c.server == server)
    )
    return tools
