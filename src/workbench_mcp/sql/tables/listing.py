"""The files that a database is made of, their tables' names, and the folders for their copies."""

import os
import re
import secrets
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import as_typed, explained, kind_of, shown
from workbench_mcp.sql.engine import SourceFile, distinct_names

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Sandbox

Format = Literal["delimited", "workbook", "parquet", "json lines", "sqlite"]

FILE_LIMIT = 2_000
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv"), "delimited"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".jsonl", ".ndjson"), "json lines"),
    **dict.fromkeys((".sqlite", ".sqlite3", ".db"), "sqlite"),
    ".parquet": "parquet",
}
_ONLY_WHEN_NAMED = (".txt", ".tab", ".psv")  # In a folder, most such files are not tables.

_NAME = re.compile(r"workbench-[0-9a-f]{16}")
_MARK = "in-use"
_UNMARKED_SECONDS = 3600


# Which files a database is made of, and what their tables are called.


@dataclass(frozen=True)
class DataFile:
    source: SourceFile
    format: Format
    name: str
    stem: str
    """The name of its table, or the start of its tables' names."""


@dataclass(frozen=True)
class Listing:
    path: str
    files: list[DataFile]
    is_folder: bool = False
    notes: list[str] = field(default_factory=list)
    subfolders: list[str] = field(default_factory=list)


def format_of(name: str) -> Format:
    """SQLite files go by any name."""
    suffix = os.path.splitext(name)[1].lower()
    return "delimited" if suffix in _ONLY_WHEN_NAMED else _FORMATS.get(suffix, "sqlite")


def of_file(source: SourceFile, name: str) -> Listing:
    return Listing(source.path, [DataFile(source, format_of(name), shown(name), _stem(name))])


def of_folder(sandbox: "Sandbox", path: str) -> Listing:
    sources: dict[str, SourceFile] = {}
    notes = []
    with sandbox.open_folder(path) as folder, explained(path):
        is_folder = {
            entry.name: entry.is_dir(follow_symlinks=False)
            for entry in folder.entries()
            if not entry.name.startswith((".", "~$"))  # macOS's and Excel's own bookkeeping.
        }
        seen = sorted(
            name
            for name in is_folder
            if (is_folder[name] or os.path.splitext(name)[1].lower() in _FORMATS)
            and not sandbox.deny.hides_entry(folder.path, name)
        )
        names = [name for name in seen if not is_folder[name]]
        subfolders = [shown(name) for name in seen if is_folder[name]]
        if len(names) > FILE_LIMIT:
            raise ToolFailure(
                f"{shown(path)} has {len(names):,} data files; the limit is {FILE_LIMIT:,}.",
                hint="Name one file, or a smaller folder.",
            )
        for name in names:
            real, status = folder.path_of(name), folder.status(name)
            if status and system.is_link(status):
                try:
                    with sandbox.locate(real) as place:
                        real, status = place.path, sandbox.require(place, "file")
                except ToolFailure:
                    notes.append(f"{shown(name)} is left out: it links to no file that is allowed.")
                    continue
            if status and kind_of(status) == "file":
                sources[name] = SourceFile.of(real, status)
                if format_of(name) == "sqlite":
                    sources[name] = _with_log(sources[name])
    if not sources:
        raise ToolFailure(
            " ".join([f"{shown(path)} holds no data file.", *notes[:3]]),
            hint="Name a folder with CSV, TSV, XLSX, Parquet, JSON Lines or SQLite files directly "
            "in it. search_files can find them.",
        )
    files = [
        DataFile(source, format_of(name), shown(name), stem)
        for (name, source), stem in zip(sources.items(), _stems(list(sources)), strict=True)
    ]
    notes += (
        f"{file.name} is called {file.stem}, because another file has the same stem."
        for file, name in zip(files, sources, strict=True)
        if file.stem != _stem(name)
    )
    return Listing(path, files, is_folder=True, notes=notes, subfolders=subfolders)


def _with_log(source: SourceFile) -> SourceFile:
    """A write to a SQLite file may change only its write-ahead log."""
    try:
        log = os.lstat(f"{source.path}-wal")
    except OSError:
        return source
    return replace(source, size=source.size + log.st_size, times=(source.times[0], log.st_mtime_ns))


def _stem(name: str) -> str:
    return as_typed(os.path.splitext(name)[0]).strip() or "data"


def _stems(names: list[str]) -> list[str]:
    uses = Counter(_stem(name).lower() for name in names)
    stems = [
        _stem(name) + (f"_{name.rpartition('.')[2]}" if uses[_stem(name).lower()] > 1 else "")
        for name in names
    ]
    return distinct_names(stems, fold=True)


# The private folders that hold a file's copy while it loads, and the clearing of those left over. A
# folder's maker keeps a file in it in use. The system ends that however the process dies.


def new_spool_path() -> str:
    temporary = os.path.realpath(tempfile.gettempdir())
    return os.path.join(temporary, f"workbench-{secrets.token_hex(8)}")


@contextmanager
def existing_spool(folder: str) -> Iterator[None]:
    with ExitStack() as stack:
        with explained(folder):
            os.mkdir(folder, 0o700)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            mark = stack.enter_context(open(os.path.join(folder, _MARK), "xb", buffering=0))
            system.keep_in_use(mark.fileno())
            mark.write(b"1")  # Until now, a folder that is being made looks like one left over.
        # Also before the mark is let go, or another process could clear the path's next folder.
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield


def clear_abandoned_spools() -> None:
    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for entry in entries:
            with suppress(OSError):
                if _NAME.fullmatch(entry.name) and _is_abandoned(entry.path):
                    shutil.rmtree(entry.path)


def _is_abandoned(folder: str) -> bool:
    status = os.lstat(folder)
    if system.is_link(status) or not system.is_ours(status):
        return False
    mark = os.path.join(folder, _MARK)
    if os.path.exists(mark) and os.path.getsize(mark):
        return not system.is_in_use(mark)
    return time.time() - status.st_mtime > _UNMARKED_SECONDS
