"""A file that the server has judged, and how a worker opens that very file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Self

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.failures import explained
from workbench_mcp.files.names import shown


@dataclass(frozen=True)
class Source:
    """Equal as long as the file has not changed."""

    path: str
    """With links resolved."""
    identity: tuple[int, int]
    size: int
    times: tuple[int, int]

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> Self:
        times = (status.st_mtime_ns, status.st_ctime_ns)
        return cls(path, (status.st_dev, status.st_ino), status.st_size, times)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with explained(self.path):
            descriptor = os.open(self.path, os.O_RDONLY | system.OPEN_FLAGS)
        try:
            self.confirm(os.fstat(descriptor))
            with open(descriptor, "rb", closefd=False) as file:
                yield file
        finally:
            os.close(descriptor)

    def confirm(self, status: os.stat_result) -> None:
        """A folder on the way may have become a link since the path was judged."""
        if (status.st_dev, status.st_ino) != self.identity:
            raise self.changed()

    def changed(self) -> ToolFailure:
        return ToolFailure(
            f"{shown(self.path)} was changed by another program while it was in use.",
            hint="Try again.",
        )
