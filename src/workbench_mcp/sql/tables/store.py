"""The tables of one database, in a DuckDB that lives in memory and can reach no file.

Its one way in is the spool, a path at which each file is copied while it loads. The spool's
folder exists only then, so a query can neither read nor write there.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import duckdb

from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.failures import explained
from workbench_mcp.sql.engine import (
    Catalog,
    Column,
    Count,
    Table,
    distinct_names,
    literal,
    quoted,
    quoted_if_needed,
)
from workbench_mcp.sql.hints import listed
from workbench_mcp.sql.tables import delimited, spool, typed, workbook
from workbench_mcp.sql.tables.jobs import Options
from workbench_mcp.sql.tables.listing import DataFile, Listing
from workbench_mcp.sql.tables.loading import Loading, Part, Unreadable

_GROWTH = 3  # About how much larger a table is in memory than its file.
_READERS = {
    "delimited": delimited.load,
    "workbook": workbook.load,
    "parquet": typed.load_parquet,
    "json lines": typed.load_json_lines,
    "sqlite": typed.load_sqlite,
}


@dataclass
class Loaded:
    notes_by_table: dict[str, list[str]] = field(default_factory=dict)
    problem: str | None = None


class Store:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._listing = Listing("", [])
        self.loaded: dict[DataFile, Loaded] = {}
        self.is_sound = True
        self.megabytes = options.megabytes
        self.spool_folder = spool.new_path()
        self._spool = os.path.join(self.spool_folder, "data")
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "allow_persistent_secrets": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,  # One path holds many files in turn.
                "temp_directory": "",  # A query could write to it.
                "memory_limit": f"{options.megabytes * 3 // 4}MiB",
            }
        )
        self.connection.execute(
            f"""SET GLOBAL TimeZone = {literal(options.zone)};
            SET allowed_paths = [{literal(self._spool)}];
            SET enable_external_access = false;
            SET lock_configuration = true"""
        )

    def close(self) -> None:
        self.connection.close()

    def bytes_held(self) -> int:
        sizes = self.connection.execute("SELECT memory_usage_bytes FROM duckdb_memory()")
        return sum(size for (size,) in sizes.fetchall())

    def has_room_for(self, files: Iterable[DataFile]) -> bool:
        """Half the memory is left for queries."""
        needed = _GROWTH * sum(file.source.size for file in files)
        return self.bytes_held() + needed < self.megabytes * 2**20 // 2

    def refresh(self, listing: Listing, named: set[DataFile]) -> list[DataFile]:
        """Drops the files that have changed, or that are in the way of those `named`."""
        self._listing = listing
        needed = named - self.loaded.keys()
        kept = named if needed and not self.has_room_for(needed) else listing.files
        for file in self.loaded.keys() - kept:
            for name in self.loaded.pop(file).notes_by_table:
                self.connection.execute(f"DROP TABLE {quoted(name)}")
        return [file for file in listing.files if file not in self.loaded]

    def load(self, file: DataFile) -> None:
        loading = Loading(self.connection, self._spool, file, self._options.encodings)
        try:
            with explained(self.spool_folder):
                self.loaded[file] = self._named(file, _READERS[file.format](loading))
        except (Unreadable, ToolFailure, duckdb.Error) as error:
            self.is_sound = not isinstance(error, duckdb.FatalException | duckdb.InternalException)
            reason = str(error).replace(self._spool, file.name).split("\n")[0].rstrip(". ")
            hint = getattr(error, "hint", "The user may have to mend the file or save it anew.")
            if isinstance(error, duckdb.OutOfMemoryException):
                reason = f"it needs more than the memory limit of {self.megabytes:,} MB"
                hint = "The user can raise memory_megabytes under [sql]."
            problem = f"Cannot read {file.name}: {reason}."
            if not self._listing.is_folder:
                raise ToolFailure(problem, hint) from None
            self.loaded[file] = Loaded(problem=problem)
        finally:
            if self.is_sound:
                loading.drop_scratch_tables()

    def notes(self, with_waiting: bool) -> Iterator[str]:
        """About the database as a whole."""
        yield from (loaded.problem for loaded in self.loaded.values() if loaded.problem)
        yield from self._listing.notes
        waiting = [file.name for file in self._listing.files if file not in self.loaded]
        if waiting and with_waiting:
            yield f"Not loaded yet, but a query that names one loads it: {', '.join(waiting)}."

    def catalog(self) -> tuple[Catalog, dict[str, Count]]:
        reserved = (
            "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
        )
        keywords = frozenset(
            word.upper() for (word,) in self.connection.execute(reserved).fetchall()
        )
        tables = {
            name: Table(name, quoted_if_needed(name, keywords), notes=notes)
            for loaded in self.loaded.values()
            for name, notes in loaded.notes_by_table.items()
        }
        columns = """SELECT table_name, column_name, data_type FROM duckdb_columns()
            WHERE NOT internal ORDER BY column_index"""
        for table, name, kind in self.connection.execute(columns).fetchall():
            tables[table].columns.append(Column(name, quoted_if_needed(name, keywords), kind))
        # The size is exact, since no row is ever deleted.
        sizes = self.connection.execute("SELECT table_name, estimated_size FROM duckdb_tables()")
        counts = {name: Count(rows) for name, rows in sizes.fetchall()}
        ordered = [tables[name] for name in sorted(tables, key=str.lower)]
        notes = list(self.notes(with_waiting=True))
        if below := self._listing.subfolders:
            notes.append(f"Subfolders are left out; each can be a database: {listed(below)}.")
        return Catalog(ordered, notes), counts

    def _named(self, file: DataFile, parts: list[Part]) -> Loaded:
        taken = [name for other in self.loaded.values() for name in other.notes_by_table]
        taken += (other.stem for other in self._listing.files if other != file)
        wanted = [f"{file.stem}_{part.suffix}" if part.suffix else file.stem for part in parts]
        names = distinct_names([*taken, *wanted], fold=True)[len(taken) :]
        loaded = Loaded()
        for name, part in zip(names, parts, strict=True):
            self.connection.execute(f"ALTER TABLE {part.table} RENAME TO {quoted(name)}")
            loaded.notes_by_table[name] = part.notes
        return loaded
