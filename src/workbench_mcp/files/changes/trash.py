"""Where deleted things wait for an undo: a private folder in the state, reached by a rename."""

import os
from contextlib import suppress
from functools import cached_property

from workbench_mcp import system
from workbench_mcp.control.entries import Entry
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.tree import remove_tree
from workbench_mcp.files.paths import explained
from workbench_mcp.files.sandbox import Folder
from workbench_mcp.settings import Settings


class Trash:
    def __init__(self, settings: Settings) -> None:
        self._state = system.real_path(settings.folders.state)
        self._is_shared = bool(settings.state_url)
        self.path = os.path.join(self._state, "deleted")

    def reaches(self, folder: os.stat_result) -> bool:
        """Whether a rename from there should work. Another replica could not look here."""
        return not self._is_shared and folder.st_dev == self._device

    def path_of(self, entry: Entry, index: int) -> str:
        return os.path.join(self.path, entry.id, str(index))

    def size(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.path):
            for name in names:
                with suppress(OSError):  # It may be going back just now.
                    total += os.lstat(os.path.join(folder, name)).st_size
        return total

    def empty(self, entry: Entry) -> None:
        if not os.path.lexists(path := os.path.join(self.path, entry.id)):
            return
        with explained(path), Folder.open(self.path) as folder:
            remove_tree(folder, entry.id)
        if os.path.lexists(path):
            raise ToolFailure(
                f"Not all that change {entry.id} deleted could be erased. The rest is in {path}.",
                hint="It may be another user's, or in use. Remove it by hand, and try again.",
            )

    @cached_property
    def _device(self) -> int:
        return os.stat(self._state).st_dev
