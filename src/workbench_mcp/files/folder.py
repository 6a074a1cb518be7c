"""An open folder, and operations on the names directly in it. No link is ever followed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Self

from workbench_mcp import system


class Folder:
    """Held by descriptor, so it stays the same folder whatever is renamed meanwhile.

    Windows has no such descriptors. There each step checks for a link and then uses the path.
    """

    __slots__ = ("descriptor", "path")

    def __init__(self, path: str, descriptor: int | None) -> None:
        self.path = path
        self.descriptor = descriptor

    @classmethod
    def open(cls, path: str) -> "Folder":
        return cls(path, os.open(path, system.FOLDER_FLAGS) if system.HAS_DIR_FD else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.descriptor is not None:
            descriptor, self.descriptor = self.descriptor, -1
            os.close(descriptor)

    def path_of(self, name: str) -> str:
        return self.path if name == os.curdir else f"{self.path.rstrip(os.sep)}{os.sep}{name}"

    def child(self, name: str) -> "Folder":
        if self.descriptor is not None:
            descriptor = os.open(name, system.FOLDER_FLAGS, dir_fd=self.descriptor)
            return Folder(self.path_of(name), descriptor)
        status = os.lstat(self.path_of(name))
        if system.is_link(status) or not stat.S_ISDIR(status.st_mode):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        return Folder(self.path_of(name), None)

    def entries(self) -> list[os.DirEntry[str]]:
        """Their `stat` works only while this folder is open."""
        with os.scandir(self.path if self.descriptor is None else self.descriptor) as found:
            return list(found)

    def names(self) -> list[str]:
        return os.listdir(self.path if self.descriptor is None else self.descriptor)

    def status(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(self._at(name), dir_fd=self.descriptor, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def allows(self, name: str, access: int) -> bool:
        return os.access(self._at(name), access, dir_fd=self.descriptor)

    def open_descriptor(self, name: str, flags: int = os.O_RDONLY, mode: int = 0o666) -> int:
        if self.descriptor is None and os.path.islink(self.path_of(name)):
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
        return os.open(self._at(name), flags | system.OPEN_FLAGS, mode, dir_fd=self.descriptor)

    @contextmanager
    def open_file(self, name: str, *, write: bool = False) -> Iterator[BinaryIO]:
        """An existing regular file."""
        descriptor = self.open_descriptor(name, os.O_RDWR if write else os.O_RDONLY)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "It is not a regular file")
        with open(descriptor, "r+b" if write else "rb") as file:
            yield file

    def create_file(self, name: str, mode: int) -> BinaryIO:
        return open(self.open_descriptor(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")

    def make_folder(self, name: str, mode: int = 0o777) -> None:
        os.mkdir(self._at(name), mode, dir_fd=self.descriptor)

    def make_link(
        self, name: str, target: str, owner: tuple[int, int] | None, modified_ns: int | None
    ) -> None:
        os.symlink(target, self._at(name), dir_fd=self.descriptor)
        system.set_link_metadata(self._at(name), self.descriptor, owner, modified_ns)

    def read_link(self, name: str) -> str:
        return os.readlink(self._at(name), dir_fd=self.descriptor)

    def remove_file(self, name: str) -> None:
        system.unlink(self._at(name), self.descriptor)

    def remove_empty_folder(self, name: str) -> None:
        os.rmdir(self._at(name), dir_fd=self.descriptor)

    def replace(self, name: str, target: str) -> None:
        folder = self.descriptor
        os.replace(self._at(name), self._at(target), src_dir_fd=folder, dst_dir_fd=folder)

    def move(self, name: str, to: "Folder", target: str) -> None:
        """Raises FileExistsError rather than overwrite."""
        system.rename_without_replacing(
            self.descriptor, self._at(name), to.descriptor, to._at(target)
        )

    def sync(self) -> None:
        """Make a rename here survive a power cut, where the file system can."""
        if self.descriptor is not None:
            with suppress(OSError):
                os.fsync(self.descriptor)

    def _at(self, name: str) -> str:
        return self.path_of(name) if self.descriptor is None else name
