"""Opens again, in a worker process, the folders that a walk has admitted."""

from typing import Self

from workbench_mcp.files.folder import Folder
from workbench_mcp.files.roots import is_within
from workbench_mcp.files.sandbox import Sandbox


class FolderTrail:
    """The way from the root stays open, as the next folder is usually a near neighbour."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._way: list[Folder] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for folder in self._way:
            folder.close()

    def open(self, real: str) -> Folder:
        """Good until the next call. No link is followed."""
        while self._way and not is_within(real, self._way[-1].path):
            self._way.pop().close()
        root, names = self._sandbox.way_to(real)
        if not self._way:
            self._way.append(Folder.open(root))
        for name in names[len(self._way) - 1 :]:
            self._way.append(self._way[-1].child(name))
        return self._way[-1]
