"""The files that a database or a glob is made of, and what their tables are called."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from workbench_mcp import system
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.paths import as_typed, explained, kind_of, shown
from workbench_mcp.sql.engine import SourceFile, distinct_names, listed
from workbench_mcp.sql.options import TableSpec

if TYPE_CHECKING:
    from workbench_mcp.files.sandbox import Folder, Sandbox
    from workbench_mcp.files.walk import Walker

FILE_LIMIT = 2_000
SQLITE_MARK = b"SQLite format 3\0"

_SQLITE = (".sqlite", ".sqlite3", ".db", ".db3")
# Content decides how a file is read. Names only choose among the files of a folder.
_DATA_FILE = re.compile(
    r"(?i).*\.((csv|tsv|jsonl?|ndjson)(\.gz)?|xls[xmb]?|ods|parquet|duckdb|sqlite3?|db)", re.DOTALL
)
_BOOKKEEPING = (".", "~$")  # macOS's and Excel's own.
_WILDCARD = re.compile(r"[*?\[{]")


@dataclass(frozen=True)
class DataFile:
    source: SourceFile
    name: str
    stem: str
    """The name of its table, or the start of its tables' names."""
    types: tuple[tuple[str, str], ...] = ()
    """Of each column, if it is the copy of a server's table."""


@dataclass(frozen=True)
class Entry:
    """What is loaded in one go: a file with all its tables, or the one table of a `spec`."""

    files: tuple[DataFile, ...]
    spec: TableSpec | None = None
    is_glob: bool = False

    @property
    def name(self) -> str:
        return self.spec.source if self.spec and self.is_glob else self.files[0].name

    @property
    def stem(self) -> str:
        return self.spec.name if self.spec else self.files[0].stem

    @property
    def size(self) -> int:
        return sum(file.source.size for file in self.files)


@dataclass(frozen=True)
class Listing:
    key: str
    """A worker keeps what it has loaded under this."""
    entries: list[Entry]
    given: str = ""
    """As the caller named the database."""
    is_folder: bool = False
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_data_file(name: str) -> bool:
    return bool(_DATA_FILE.fullmatch(name)) and not name.startswith(_BOOKKEEPING)


def claims_sqlite(name: str) -> bool:
    return name.lower().endswith(_SQLITE)


@lru_cache(maxsize=256)
def is_sqlite(source: SourceFile) -> bool:
    """Looks once at each version, since closing a file drops this process's locks on it."""
    with source.open() as file:
        head = file.read(len(SQLITE_MARK))
    return head == SQLITE_MARK or (not head and claims_sqlite(source.path))


def is_glob(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def of_file(source: SourceFile, given: str) -> Listing:
    # A link lends its name to the table, if that is a data file's name.
    name = os.path.basename(given if _DATA_FILE.fullmatch(given) else source.path)
    file = DataFile(_with_log(source), shown(name), _stem(name))
    return Listing(source.path, [Entry((file,))], given)


def of_folder(sandbox: "Sandbox", path: str, given: str) -> Listing:
    sources: dict[str, SourceFile] = {}
    problems = []
    with sandbox.open_folder(path) as folder, explained(path):
        is_folder = {
            entry.name: entry.is_dir(follow_symlinks=False)
            for entry in folder.entries()
            if not entry.name.startswith(_BOOKKEEPING)
        }
        seen = sorted(
            name
            for name in is_folder
            if (is_folder[name] or _DATA_FILE.fullmatch(name))
            and not sandbox.deny.hides_entry(folder.path, name)
        )
        names = [name for name in seen if not is_folder[name]]
        subfolders = [shown(name) for name in seen if is_folder[name]]
        _refuse_too_many(path, len(names))
        for name in names:
            try:
                if source := _source(sandbox, folder, name):
                    sources[name] = source
            except ToolFailure:
                problems.append(f"{shown(name)} is left out: it links to no file that is allowed.")
    if not sources:
        raise ToolFailure(
            " ".join([f"{shown(path)} holds no data file.", *problems[:3]]),
            hint="Name a folder with CSV, XLSX, Parquet, JSON or SQLite files directly in it.",
        )
    files = [
        DataFile(source, shown(name), stem)
        for (name, source), stem in zip(sources.items(), _stems(list(sources)), strict=True)
    ]
    notes = [
        f"{file.name} is called {file.stem}, because another file has the same stem."
        for file, name in zip(files, sources, strict=True)
        if file.stem != _stem(name)
    ]
    if subfolders:
        notes.append(f"Subfolders are left out; each can be a database: {listed(subfolders)}.")
    return Listing(path, [Entry((file,)) for file in files], given, True, problems, notes)


def of_glob(walker: "Walker", pattern: str) -> list[DataFile]:
    """As in a shell: `*` stays within one folder, and `**` goes into all below."""
    from workbench_mcp.files.deny import Globs

    sandbox, steps = walker.sandbox, pattern.replace(os.sep, "/").split("/")
    fixed = next(index for index, step in enumerate(steps) if is_glob(step))
    globs, files = Globs(["./" + "/".join(steps[fixed:])]), []
    with sandbox.open_folder("/".join([*steps[:fixed], ""]) or ".") as base:
        for visit in walker.descend(walker.begin(base)):
            if "**" not in steps and len(visit.parts) + 1 >= len(steps) - fixed:
                visit.folders.clear()
            for entry in globs.select(visit.parts, visit.others):
                is_wanted = not entry.name.startswith(_BOOKKEEPING) and walker.admits(
                    visit, entry.name
                )
                if is_wanted and (source := _source(sandbox, visit.folder, entry.name)):
                    name = shown("/".join([*visit.parts, entry.name]))
                    files.append(DataFile(source, name, _stem(entry.name)))
                    _refuse_too_many(pattern, len(files))
    if not files:
        raise ToolFailure(
            f"No file matches {pattern!r}.",
            hint="* matches within one folder, and **/ in all below.",
        )
    return files


def _source(sandbox: "Sandbox", folder: "Folder", name: str) -> SourceFile | None:
    real, status = folder.path_of(name), folder.status(name)
    if status and system.is_link(status):
        with sandbox.locate(real) as place:
            real, status = place.path, sandbox.require(place, "file")
    return _with_log(SourceFile.of(real, status)) if status and kind_of(status) == "file" else None


def _refuse_too_many(path: str, count: int) -> None:
    if count > FILE_LIMIT:
        raise ToolFailure(
            f"{shown(path)} has more data files than the limit of {FILE_LIMIT:,}.",
            hint="Name one file, a smaller folder or a narrower glob.",
        )


def _with_log(source: SourceFile) -> SourceFile:
    """A write to a SQLite file may change only its write-ahead log."""
    try:
        log = os.lstat(f"{source.path}-wal")
    except OSError:
        return source
    return replace(source, size=source.size + log.st_size, times=(source.times[0], log.st_mtime_ns))


def _stem(name: str) -> str:
    return as_typed(os.path.splitext(re.sub(r"(?i)\.gz$", "", name))[0]).strip() or "data"


def _stems(names: list[str]) -> list[str]:
    uses = Counter(_stem(name).lower() for name in names)
    stems = [
        _stem(name) + (f"_{name.rpartition('.')[2]}" if uses[_stem(name).lower()] > 1 else "")
        for name in names
    ]
    return distinct_names(stems, fold=True)
