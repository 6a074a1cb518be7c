"""Reads and replaces a file that belongs to another program, and may hold its secrets."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure

_MEGABYTES = 256


def read(file: Path) -> bytes | None:
    """None if there is no such file yet."""
    with _explained(file, "read"):
        try:
            status = file.stat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(status.st_mode):
            raise ToolFailure(f"{file} is not a file.", "Name the config file itself with --file.")
        if status.st_size > _MEGABYTES * 2**20:
            raise ToolFailure(f"{file} is over {_MEGABYTES} MB.", "Edit it by hand.")
        return file.read_bytes()


def replace(file: Path, before: bytes | None, after: bytes) -> Path | None:
    """Returns the backup's path. It lies beside `file`, and so outside a linked dotfiles folder."""
    target = Path(os.path.realpath(file))
    with _explained(file, "written"):
        status = None if before is None else target.stat()
        if status and not (status.st_mode & stat.S_IWUSR and os.access(target, os.W_OK)):
            raise ToolFailure(
                f"{target} is read-only, and was left as it is.",
                hint="Make it writable, or add the entry where the file is generated.",
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        staged = _new_file(target, after, ".tmp")
        try:
            if status:
                _copy_metadata(target, staged, status)
            backup = _new_file(file, before, ".bak") if before else None
            if read(file) != before:
                if backup:
                    backup.unlink()
                raise ToolFailure(
                    f"{file} was changed by another program just now, and was left as that has it.",
                    hint="Quit the host, and run this again.",
                )
            if status and not system.can_replace(status):
                target.write_bytes(after)  # A new file would lose its other names, or its owner.
            else:
                staged.replace(target)
        finally:
            staged.unlink(missing_ok=True)
    return backup


def _new_file(beside: Path, data: bytes, suffix: str) -> Path:
    """Under a name that nothing has yet, and readable by its owner alone."""
    prefix = f"{beside.name}.workbench-{datetime.now().astimezone():%Y%m%d-%H%M%S}-"
    descriptor, name = tempfile.mkstemp(suffix, prefix, beside.parent)
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
    except BaseException:
        os.unlink(name)
        raise
    return Path(name)


def _copy_metadata(source: Path, target: Path, status: os.stat_result) -> None:
    with source.open("rb") as stream:
        attributes = system.read_attributes(stream.fileno())
    mode, owner = stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid)
    system.set_metadata(None, str(target), mode=mode, owner=owner, attributes=attributes)


@contextmanager
def _explained(file: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolFailure(
            f"{file} cannot be {verb}: {error.strerror}.",
            hint="Check the rights to the file and its folder, and that the disk has room.",
        ) from None
