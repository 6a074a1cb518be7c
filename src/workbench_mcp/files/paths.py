"""How the tools speak of a path: its name, its root, its version, and why it was refused."""

import errno
import hashlib
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench_mcp import system
from workbench_mcp.errors import SettingsError, ToolFailure
from workbench_mcp.text import escape_controls

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings

_ODD_SPACES = re.compile("[\u00a0\u2007\u2009\u202f]")

ABSENT = "absent"
DEPTH_LIMIT = 100

_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFIFO: "named pipe",
    stat.S_IFSOCK: "socket",
}


# How file names are shown, and when two spellings count as one name.


def shown(name: str) -> str:
    """Escapes what could pose as another line of a listing, or is not valid text."""
    return escape_controls(name)


def as_typed(name: str) -> str:
    """The name as someone who saw it would type it: composed accents and plain spaces."""
    if name.isascii() and name.isprintable():
        return name
    return _ODD_SPACES.sub(" ", unicodedata.normalize("NFC", shown(name)))


def folded(name: str) -> str:
    """Equal for all the spellings that some file system takes for the same name."""
    return as_typed(name).casefold()


def size_text(size: int) -> str:
    for unit, scale in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}".replace(".0 ", " ")
    return f"{size} B"


# The folders that the user has opened to the tools.


@dataclass(frozen=True)
class Root:
    path: str
    """Absolute, with links resolved."""
    writable: bool = True
    is_sample: bool = False

    @property
    def label(self) -> str:
        marks = ["sample data, not the user's"] if self.is_sample else []
        marks += [] if self.writable else ["read-only"]
        return f"{self.path} ({'; '.join(marks)})" if marks else self.path


def configured_roots(settings: "Settings") -> list[Root]:
    """The user's roots, or else the sample folder, which is made when first used."""
    files = settings.files
    given = {system.real_path(path): not settings.read_only for path in files.roots}
    given |= {system.real_path(path): False for path in files.read_only_roots}
    for path in given:
        if not os.path.isdir(path):
            problem = "is not a folder" if os.path.exists(path) else "does not exist"
            raise SettingsError(
                f"The root {path} {problem}. Roots come from the command line, "
                f"MCP_ALLOWED_DIRS, or [files] in {settings.config_file}."
            )
    sample = Root(
        system.real_path(settings.folders.samples / "files"), not settings.read_only, True
    )
    return [Root(path, writable) for path, writable in given.items()] or [sample]


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it. Both must be normalised."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def version_of(status: os.stat_result | None) -> str:
    """A file's version: a token that changes whenever the file does."""
    if status is None:
        return ABSENT
    facts = (status.st_ino, status.st_size, status.st_mtime_ns, system.change_time(status))
    return hashlib.blake2b(repr(facts).encode(), digest_size=6).hexdigest()


# Words for what the file system refuses.


def kind_of(status: os.stat_result) -> str:
    return "link" if system.is_link(status) else _KINDS.get(stat.S_IFMT(status.st_mode), "device")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turns an OSError in the block into a failure about `path`."""
    try:
        yield
    except OSError as error:
        raise explain(error, shown(path)) from None


def explain(error: OSError, path: str) -> ToolFailure:
    if isinstance(error, PermissionError) and system.is_open_elsewhere(error):
        return ToolFailure(
            f"{path} is open in another program, which keeps it to itself.",
            hint="Ask the user to close it there, then retry.",
            user_hint="Close it there, and try again.",
        )
    if isinstance(error, PermissionError):
        return ToolFailure(
            f"No permission to use {path}: the operating system refused.",
            hint="Only the user can grant access. Tell them, or work with another path.",
            user_hint="Check its permissions.",
        )
    if system.is_invalid_name(error):
        return ToolFailure(f"Windows allows no such name as {path}.", 'Leave out < > " | ? and *.')
    if error.errno in {errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EEXIST}:
        return ToolFailure(
            f"{path} was changed by another program while it was in use.",
            hint="Look at it again, then retry.",
        )
    if error.errno in {errno.ENOSPC, errno.EDQUOT}:
        return ToolFailure(f"No space is left on the disk for {path}.", user_hint="Free some.")
    if error.errno == errno.ENAMETOOLONG:
        return ToolFailure(f"A name in {path} is too long.", "Most systems allow 255 bytes a name.")
    return ToolFailure(
        f"Cannot use {path}: {error.strerror or type(error).__name__}.",
        hint="The operating system refused. Tell the user, or work with another path.",
        user_hint="",
    )
