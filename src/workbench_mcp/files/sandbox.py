"""The only way from a path that a caller typed to something on disk.

Links are resolved first, but only to learn where the path claims to lead. That path is judged,
and then walked from the root one descriptor at a time without following any link. So what is
opened is what was judged, even if another program swaps a folder for a link meanwhile.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, BinaryIO, Self

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure, correction
from workbench_mcp.files.deny import DenyList, DenyRules
from workbench_mcp.files.paths import Root, as_typed, explained, folded, is_within, kind_of, shown

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings

PATH_LIMIT = 4_096
_NAMES_TO_SUGGEST_FROM = 5_000
_BUFFER_BYTES = 8_192  # Since Python 3.14 a look at a file's start would read 128 KB.


# An open folder, and operations on the names directly in it. No link is ever followed.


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
        except OSError as error:
            if system.is_invalid_name(error):
                return None
            raise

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
        with open(descriptor, "r+b" if write else "rb", _BUFFER_BYTES) as file:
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


# Judges a path, and finds its place.


@dataclass
class Place:
    """A path inside a root, with the nearest folder above it that exists held open."""

    folder: Folder
    missing: list[str]
    """The folders between `folder` and `name` that do not exist."""
    name: str
    status: os.stat_result | None
    """None if nothing is there."""

    @property
    def path(self) -> str:
        return self.folder.path_of(os.path.join(*self.missing, self.name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.close()


class Sandbox:
    def __init__(self, roots: list[Root], rules: DenyRules) -> None:
        self.roots = roots
        self.rules = rules
        self.deny = DenyList(rules)

    @classmethod
    def create(cls, roots: list[Root], settings: "Settings") -> "Sandbox":
        if roots[0].is_sample:
            from workbench_mcp.samples import ensure_sample_folder

            with explained(roots[0].path):
                ensure_sample_folder(roots[0].path)
        return cls(roots, DenyRules.from_settings(settings, roots))

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuilt, (tuple(self.roots), self.rules)

    def locate(
        self, path: str, *, write: bool = False, follow: bool = True, respell: bool = True
    ) -> Place:
        """Find `path`, which need not exist.

        `follow` goes through a link in the last position. `respell` lets the last name stand
        for the one existing name that is typed the same way.
        """
        typed = self.absolute(path)
        with explained(path):
            for _ in range(typed.count(os.sep) + 1):
                real = _resolve(typed, follow)
                self.check(real, write=write, typed=path)
                if (named := os.path.normpath(typed)) != real:
                    self._refuse_denied(named, write)  # A link called `.env` is a secret too.
                found = self._descend(real, respell)
                if isinstance(found, Place):
                    if follow and found.status and system.is_link(found.status):
                        found.folder.close()
                        break
                    return found
                typed = found
        raise ToolFailure(
            f"{shown(path)} is a loop of links, or changed while it was being opened.",
            hint="Use list_files on its folder to see where the link leads.",
        )

    @contextmanager
    def open_file(self, path: str) -> Iterator[tuple[str, BinaryIO]]:
        """The real path and content of a regular file."""
        with self.locate(path) as place, explained(place.path):
            self.require(place, "file")
            with place.folder.open_file(place.name) as file:
                yield place.path, file

    def open_folder(self, path: str) -> Folder:
        with self.locate(path) as place, explained(place.path):
            self.require(place, "folder")
            return place.folder.child(place.name)

    def require(self, place: Place, kind: str | None = None) -> os.stat_result:
        """Fail unless something is there, and of that kind if one is given."""
        if place.status is None:
            raise self._missing(place)
        found = kind_of(place.status)
        if kind and found != kind:
            hint = {
                "folder": "Use list_files to see what is in it, and name a file.",
                "file": "Use read_file for a file, or name the folder that holds it.",
            }.get(found, "Only regular files and folders can be used.")
            raise ToolFailure(f"{shown(place.path)} is not a {kind}: it is a {found}.", hint)
        return place.status

    def absolute(self, path: str) -> str:
        if "\0" in path or len(path) > PATH_LIMIT:
            raise ToolFailure(
                f"A path cannot hold a NUL character or exceed {PATH_LIMIT:,} characters.",
                hint="Use list_directory to see the paths that exist.",
            )
        if path == "~" or path.startswith(("~/", "~" + os.sep)):
            path = os.path.expanduser(path)
        self._refuse_other_roots_name(path)
        absolute = os.path.join(self.roots[0].path, path)
        if system.is_unsafe_path(absolute, [root.path for root in self.roots]):
            raise self._outside(path)
        if not self.holds(absolute):
            parts = absolute.split(os.sep)
            for root in self.roots:  # Its own name may be typed in another spelling.
                depth = root.path.count(os.sep) + 1
                if as_typed(os.sep.join(parts[:depth])) == as_typed(root.path):
                    return os.sep.join([root.path, *parts[depth:]])
        return absolute

    def check(self, real: str, *, write: bool, typed: str | None = None) -> None:
        """Refuse a resolved path that may not be read, or written."""
        if not self.holds(real):
            raise self._outside(typed or real)
        self._refuse_denied(real, write)
        if write and not (root := self.root_of(real)).writable:
            raise ToolFailure(
                f"{shown(real)} is in the read-only root {root.path}.",
                hint="Use a writable root; list_directory names them.",
            )

    def holds(self, real: str) -> bool:
        return any(is_within(real, root.path) for root in self.roots)

    def outermost_roots(self) -> list[str]:
        paths = [root.path for root in self.roots]
        return [path for path in paths if self.way_to(path)[0] == path]

    def way_to(self, real: str) -> tuple[str, list[str]]:
        """From the outermost root, since an inner one could itself be swapped for a link."""
        start = min((root.path for root in self.roots if is_within(real, root.path)), key=len)
        return start, [part for part in real[len(start) :].split(os.sep) if part]

    def root_of(self, real: str) -> Root:
        """The innermost root. A read-only one holds in any spelling that the disk may accept."""
        holding = (
            root
            for root in self.roots
            if is_within(real, root.path)
            or (not root.writable and is_within(folded(real), folded(root.path)))
        )
        return max(holding, key=lambda root: (root.path.count(os.sep), not root.writable))

    def short(self, real: str) -> str:
        """The shortest spelling that the tools take for this path."""
        first = self.roots[0].path
        if real == first or not is_within(real, first):
            return shown(system.with_slashes(real))
        relative = system.with_slashes(real[len(first) :].lstrip(os.sep))
        return shown(f"./{relative}" if relative.startswith("~") else relative)

    def _descend(self, real: str, respell: bool) -> Place | str:
        """Walk to `real`. If a name is stored in another spelling, return that path instead."""
        start, parts = self.way_to(real)
        parts = parts or [os.curdir]
        folder = Folder.open(start)
        try:
            while True:
                name, *rest = parts
                status = folder.status(name)
                if not status and (rest or respell) and (stored := _stored_as(folder, name)):
                    respelt = os.path.join(folder.path_of(stored), *rest)
                    folder.close()
                    return respelt
                if not status or not rest:
                    return Place(folder, parts[:-1], parts[-1], status)
                if not stat.S_ISDIR(status.st_mode) and not system.is_link(status):
                    raise ToolFailure(
                        f"{shown(folder.path_of(name))} is not a folder: it is a "
                        f"{kind_of(status)}, so nothing can be inside it.",
                        hint="Check the path with list_directory.",
                    )
                folder, above, parts = folder.child(name), folder, rest
                above.close()
        except BaseException:
            folder.close()
            raise

    def _refuse_other_roots_name(self, path: str) -> None:
        """With the roots Documents and Downloads, `Downloads/a` must not make a second one."""
        first, (name, _, rest) = self.roots[0].path, system.with_slashes(path).partition("/")
        for root in self.roots[1:] if name else ():
            if os.path.basename(root.path) == name and not os.path.lexists(
                os.path.join(first, name)
            ):
                meant = system.with_slashes(root.path) + f"/{rest}" * bool(rest)
                raise ToolFailure(
                    f"A relative path starts at {shown(first)}, which has no {shown(name)}.",
                    hint=f"For the root of that name, give the whole path: {shown(meant)}. For a "
                    f"new folder in {shown(first)}, begin with ./",
                )

    def _refuse_denied(self, path: str, write: bool) -> None:
        if self.deny.hides(path):
            raise ToolFailure(
                f"{shown(path)} is on the deny list, because it may hold secrets.",
                hint="Do not try to reach it another way. The user can make an exception with "
                "`allow` under [files] in Workbench's config.",
                user_hint="To make an exception, use `allow` under [files] in config.toml.",
            )
        if write and self.deny.forbids_writing(path):
            raise ToolFailure(
                f"{shown(path)} is on the deny list for changes, because a change there could "
                "run code before anyone could undo it.",
                hint="Show the user the change, and let them make it.",
                user_hint="Make the change without Workbench.",
            )

    def _outside(self, path: str) -> ToolFailure:
        return ToolFailure(
            f"{shown(path)} is outside the allowed roots.",
            hint=f"Use a path inside: {', '.join(root.path for root in self.roots)}. "
            "A relative path starts at the first. Links that lead outside are not followed.",
        )

    def _missing(self, place: Place) -> ToolFailure:
        if "*" in place.name:
            return ToolFailure(
                f"{shown(place.path)} does not exist, and a path takes no wildcards.",
                hint="To change many files, give change_files the folder as path, and a pattern. "
                "To find them, use search_files with name_pattern.",
            )
        folder = place.folder
        names = folder.names()[:_NAMES_TO_SUGGEST_FROM]
        visible = (name for name in names if not self.deny.hides_entry(folder.path, name))
        meant = correction([*place.missing, place.name][0], visible)
        guess = f"Did you mean {self.short(folder.path_of(meant))}? " if meant else ""
        return ToolFailure(
            f"{shown(place.path)} does not exist.",
            hint=f"{guess}Use search_files with name_pattern to find it.",
        )


@lru_cache(maxsize=1)
def _rebuilt(roots: tuple[Root, ...], rules: DenyRules) -> Sandbox:
    """A worker process opens files itself, under the same guards as the server."""
    return Sandbox(list(roots), rules)


def _resolve(path: str, follow: bool) -> str:
    above, name = os.path.split(path.rstrip(os.sep + (os.altsep or "")) or path)
    if follow or name in {"", os.curdir, os.pardir}:
        return system.real_path(path)
    return os.path.join(system.real_path(above), name)


def _stored_as(folder: Folder, name: str) -> str | None:
    """The one name that is typed like `name`, such as its decomposed form."""
    wanted = as_typed(name)
    matches = [stored for stored in folder.names() if as_typed(stored) == wanted]
    if len(matches) > 1:
        raise ToolFailure(
            f"{len(matches)} names in {shown(folder.path)} look like {shown(name)}.",
            hint=f"Give one exactly: {', '.join(map(ascii, matches))}.",
        )
    return matches[0] if matches else None


# Opens again, in a worker process, the folders that a walk has admitted.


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
