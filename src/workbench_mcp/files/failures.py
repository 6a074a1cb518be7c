"""Words for what the file system refuses."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.names import shown

_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFIFO: "named pipe",
    stat.S_IFSOCK: "socket",
}


def kind_of(status: os.stat_result) -> str:
    return "link" if system.is_link(status) else _KINDS.get(stat.S_IFMT(status.st_mode), "device")


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Turns an OSError in the block into a failure about `path`."""
    try:
        yield
    except OSError as error:
        raise _explain(error, shown(path)) from None


def _explain(error: OSError, path: str) -> ToolFailure:
    if isinstance(error, PermissionError):
        return ToolFailure(
            f"No permission to use {path}: the operating system refused.",
            hint="Only the user can grant access. Tell them, or work with another path.",
        )
    if error.errno in {errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EEXIST}:
        return ToolFailure(
            f"{path} was changed by another program while it was in use.",
            hint="Look at it again, then retry.",
        )
    if error.errno in {errno.ENOSPC, errno.EDQUOT}:
        return ToolFailure(
            f"No space is left on the disk for {path}.", "Ask the user to free some."
        )
    if error.errno == errno.ENAMETOOLONG:
        return ToolFailure(f"A name in {path} is too long.", "Most systems allow 255 bytes a name.")
    return ToolFailure(
        f"Cannot use {path}: {error.strerror or type(error).__name__}.",
        hint="The operating system refused. Tell the user, or work with another path.",
    )
