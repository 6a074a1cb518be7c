"""What the state asks of a kind of database."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import sqlalchemy as sa

from workbench_mcp.errors import ToolFailure

WAIT_SECONDS = 50  # Hosts give up on a call after about a minute.


class StateUnusable(ToolFailure):
    """The database cannot be reached, read or written."""


class Store(Protocol):
    url: sa.URL

    def reading(self) -> AbstractContextManager[sa.Connection]: ...

    def writing(self, part: str = "") -> AbstractContextManager[sa.Connection]:
        """One transaction, while no other process writes to that part."""

    def lock(self, name: str, keep_waiting: Callable[[], None]) -> AbstractContextManager[None]:
        """Calls `keep_waiting` at least once a second until the lock is free."""

    def is_held(self, name: str, *, forget: bool) -> bool: ...

    def close(self) -> None: ...
