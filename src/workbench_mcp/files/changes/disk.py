"""Reaches many resolved paths quickly, and like the sandbox follows no link on the way."""

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from workbench_mcp import system
from workbench_mcp.files.changes.streams import BLOCK_BYTES, Content
from workbench_mcp.files.paths import is_within
from workbench_mcp.files.sandbox import Folder

SYNCED_SINGLY = 8

_OPEN_FOLDERS = 32


class _Shared(Folder):
    """Closed when its last user lets go, which may be after the cache has."""

    __slots__ = ()
    __del__ = Folder.close


def split(path: str) -> tuple[str, str]:
    """As `os.path.split` for a resolved path, in a fifth of the time."""
    above, _, name = path.rpartition(os.sep)
    return above if os.sep in above else above + os.sep, name


class Disk:
    def __init__(self, tops: Iterable[str], check: Callable[[], None] = lambda: None) -> None:
        self.tops: set[str] = set()
        self.add_tops(tops)
        self.check = check
        self._open: dict[str, Folder] = {}
        self._changed: set[str] = set()

    def add_tops(self, more: Iterable[str]) -> None:
        """Paths are walked from the outermost of the tops that holds them."""
        tops = {*self.tops, *more}
        self.tops = {top for top in tops if not any(is_within(top, o) for o in tops - {top})}

    def folder(self, path: str) -> Folder:
        """Not for the caller to close."""
        if folder := self._open.get(path):
            return folder
        names = []
        while path not in self._open and path not in self.tops:
            path, name = split(path)
            if not name:
                raise FileNotFoundError(errno.ENOENT, path)
            names.append(name)
        folder = self._open.get(path) or self._keep(Folder.open(path))
        for name in reversed(names):
            folder = self._keep(folder.child(name))
        return folder

    def status(self, path: str) -> os.stat_result | None:
        above, name = (path, os.curdir) if path in self.tops else split(path)
        try:
            return self.folder(above).status(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def allows(self, path: str, access: int) -> bool:
        above, name = (path, os.curdir) if path in self.tops else split(path)
        return self.folder(above).allows(name, access)

    def content(self, path: str, size: int) -> Content:
        def read(start: int, length: int) -> Iterator[bytes]:
            above, name = split(path)
            descriptor = self.folder(above).open_descriptor(name)
            try:
                if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                    raise FileNotFoundError(errno.ENOENT, path)
                if start:
                    os.lseek(descriptor, start, os.SEEK_SET)
                while length and (block := os.read(descriptor, min(length, BLOCK_BYTES))):
                    self.check()
                    length -= len(block)
                    yield block
            finally:
                os.close(descriptor)

        return Content((read, 0, size))

    def changing(self, path: str) -> tuple[Folder, str]:
        """The folder and the name, for a change that the next `sync` is to make lasting."""
        above, name = split(path)
        self._changed.add(above)
        return self.folder(above), name

    def move(self, source: str, target: str, *, is_file: bool) -> None:
        folder, name = self.changing(source)
        folder.move(name, *self.changing(target))
        if not is_file:
            self.reopen()

    def sync(self, *, files_too: bool = False) -> None:
        """Once a folder, or once a disk where there are many and the system can."""
        whole = files_too or (system.CAN_SYNC_DISK and len(self._changed) > SYNCED_SINGLY)
        devices = set()
        for path in self._changed:
            with suppress(FileNotFoundError, NotADirectoryError):  # It has moved on.
                folder = self.folder(path)
                if not whole or folder.descriptor is None:
                    folder.sync()
                elif (device := os.fstat(folder.descriptor).st_dev) not in devices:
                    devices.add(device)
                    system.sync_disk(folder.descriptor)
        self._changed.clear()

    def reopen(self) -> None:
        """A folder that was moved is still open, but its path now means another."""
        self._open.clear()

    def _keep(self, folder: Folder) -> Folder:
        if len(self._open) >= _OPEN_FOLDERS:
            del self._open[next(iter(self._open))]
        kept = self._open[folder.path] = _Shared(folder.path, folder.descriptor)
        return kept
