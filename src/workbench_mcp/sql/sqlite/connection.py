"""Opens a SQLite file so that it can only be read. One connection serves one call."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import quote

import apsw

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.failures import explained
from workbench_mcp.files.names import shown
from workbench_mcp.sql import failures
from workbench_mcp.sql.source import Source

_MAGIC = b"SQLite format 3\0"
_WAL_VERSIONS = b"\2\2"
_STEPS_BETWEEN_CHECKS = 20_000


class _RelativeNames(apsw.VFS):
    """Keeps a name relative to the working directory, where SQLite would walk its whole path."""

    NAME = "workbench-relative"

    def xFullPathname(self, name: str) -> str:
        return name


@cache
def _relative_names() -> _RelativeNames:
    return _RelativeNames(_RelativeNames.NAME, base="")


@contextmanager
def opened(source: Source, seconds: float) -> Iterator[apsw.Connection]:
    """Changes the working directory meanwhile, so it is for workers only."""
    deadline = time.monotonic() + seconds
    with _beside(source) as name:
        with explained(source.path):
            before = Source.of(source.path, os.stat(name))
            # To read such a file in the usual way, SQLite would leave two more files beside it,
            # or fail in a read-only folder.
            at_rest = _is_in_wal_mode(source) and not os.path.lexists(f"{name}-wal")
        try:
            with closing(_connect(name, immutable=at_rest)) as connection:
                connection.set_busy_timeout(int(seconds * 500))
                connection.set_progress_handler(
                    lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS
                )
                yield connection
        except apsw.InterruptError:
            raise failures.too_slow(seconds) from None
        except apsw.Error as error:
            raise _unusable(source, error) from None
        # An immutable file is read without a lock, so a writer that came by spoils the answer.
        with explained(source.path):
            if at_rest and Source.of(source.path, os.stat(name)) != before:
                raise source.changed()


@contextmanager
def _beside(source: Source) -> Iterator[str]:
    """The name to open. It holds, for the journal too, even if a folder is swapped for a link."""
    if not system.HAS_DIR_FD:
        yield source.path
        return
    folder, name = os.path.split(source.path)
    try:
        with explained(source.path):
            os.chdir(folder)
            source.confirm(os.lstat(name))
        yield os.path.join(os.curdir, name)
    finally:
        os.chdir(os.sep)


def _is_in_wal_mode(source: Source) -> bool:
    with source.open() as file:
        header = file.read(20)
    if header and not header.startswith(_MAGIC):
        raise ToolFailure(
            f"{shown(source.path)} is not a SQLite database, or it is encrypted.",
            hint="A database is a SQLite file, a file ending in .csv, .tsv, .xlsx, .parquet or "
            ".jsonl, or a folder of them.",
        )
    return header[18:] == _WAL_VERSIONS


def _connect(name: str, immutable: bool) -> apsw.Connection:
    if os.path.isabs(name):
        uri, vfs = "file://" + quote("/" + Path(name).as_posix(), safe="/:"), None
    else:
        uri, vfs = "file:" + quote(os.fsencode(name)), _relative_names().NAME
    connection = apsw.Connection(
        uri + ("?immutable=1" if immutable else ""),
        flags=apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI,
        vfs=vfs,
        statementcachesize=0,
    )
    connection.config(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1)
    connection.pragma("query_only", True)
    connection.limit(apsw.SQLITE_LIMIT_ATTACHED, 0)
    return connection


def _unusable(source: Source, error: apsw.Error) -> ToolFailure:
    if isinstance(error, apsw.BusyError | apsw.LockedError):
        hint = "Another program is writing to it. Try again when that has finished."
    elif isinstance(error, apsw.CorruptError | apsw.NotADBError):
        hint = "The file is damaged. The user may have a backup, or can try sqlite3's .recover."
    else:
        hint = "If its own program crashed while writing, opening it there once will mend it."
    return ToolFailure(f"Cannot read {shown(source.path)}: {error}.", hint)
