"""Keeps the text of documents between searches, in a private SQLite file.

It grants nothing: whoever asks has already opened the document itself, through the sandbox.
"""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Self

from workbench_mcp.documents.extraction import Document, Refusal
from workbench_mcp.errors import ToolFailure

MEGABYTES = 256
KEPT_SECONDS = 30 * 24 * 3600

_REVISION = 3
"""Raise it when a reader's text changes within a release."""
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS texts (
    path BLOB PRIMARY KEY, version TEXT, expires REAL, facts TEXT, text BLOB
);
CREATE INDEX IF NOT EXISTS texts_by_expiry ON texts (expires);
"""
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class TextCache:
    """One thread's connection. Where the file cannot be used, documents are parsed again."""

    def __init__(self, state_folder: Path) -> None:
        self._file = _file_in(state_folder)
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def get(self, path: str, version: str) -> Document | Refusal | None:
        with self._best_effort():
            found = self._connected().execute(
                "SELECT facts, text FROM texts WHERE path = ? AND version = ? AND expires > ?",
                (os.fsencode(path), _stamp() + version, time.time()),
            )
            for facts, text in found.fetchall():
                if text is None:
                    return Refusal(*json.loads(facts))
                kind, places, scans = json.loads(facts)
                return Document(kind, zlib.decompress(text), list(map(tuple, places)), scans)
        return None

    def put(
        self, path: str, version: str, found: Document | Refusal, seconds: float = KEPT_SECONDS
    ) -> None:
        if isinstance(found, Refusal):
            content: tuple[str, bytes | None] = (json.dumps(found), None)
        else:
            facts = json.dumps([found.kind, found.places, found.scans])
            content = (facts, zlib.compress(found.text, 1))
        now = time.time()
        with self._best_effort(), self._connected() as connection:
            connection.execute("DELETE FROM texts WHERE expires < ?", (now,))
            connection.execute(
                "REPLACE INTO texts VALUES (?, ?, ?, ?, ?)",
                (os.fsencode(path), _stamp() + version, now + seconds, *content),
            )
            oldest = "SELECT rowid FROM texts ORDER BY expires LIMIT 1"
            while _used_bytes(connection) > MEGABYTES * 2**20:
                if not connection.execute(f"DELETE FROM texts WHERE rowid = ({oldest})").rowcount:
                    break

    def _connected(self) -> sqlite3.Connection:
        if not self._connection:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # SQLite would make it readable by everyone.
                self._file.touch(mode=0o600, exist_ok=False)
            self._connection = _connect(self._file)
        return self._connection

    @contextmanager
    def _best_effort(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, zlib.error, ValueError) as error:
            self.__exit__()
            if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
                with suppress(OSError):
                    self._file.unlink()


def clear_paths(state_folder: Path, paths: Iterable[str]) -> None:
    """Erases what is kept of these files, and of all below these folders. Paths are resolved."""
    ranges = (
        (name, name.rstrip(os.sep.encode()) + os.sep.encode()) for name in map(os.fsencode, paths)
    )
    _erase(
        state_folder,
        "DELETE FROM texts WHERE path = ? OR (path >= ? AND path < ?)",
        ((name, below, below[:-1] + bytes([below[-1] + 1])) for name, below in ranges),
    )


def clear_all(state_folder: Path) -> None:
    _erase(state_folder, "DELETE FROM texts", [()])


def _erase(state_folder: Path, statement: str, rows: Iterable[tuple[bytes, ...]]) -> None:
    if not (file := _file_in(state_folder)).exists():
        return
    try:
        with closing(_connect(file)) as connection, connection:
            connection.executemany(statement, rows)
    except sqlite3.Error:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise ToolFailure(
                f"Cannot erase the cached text of documents in {file}: {error.strerror}.",
                user_hint="Delete that file.",
            ) from None


@cache
def _stamp() -> str:
    from importlib.metadata import version  # Slow to import, and most searches meet no document.

    return f"{version('workbench-mcp')}/{_REVISION}/"


def _file_in(state_folder: Path) -> Path:
    return state_folder / "document-text.sqlite"


def _connect(file: Path) -> sqlite3.Connection:
    # Not in WAL mode, whose log would hold on to text that was erased.
    connection = sqlite3.connect(file, timeout=5, isolation_level="IMMEDIATE")
    try:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA secure_delete = ON;")
        if connection.execute("SELECT count(*) FROM sqlite_master").fetchall() < [(3,)]:
            connection.executescript(_SCHEMA)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _used_bytes(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        connection.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
