"""The tables of one database, in a DuckDB that lives in memory and can reach no file.

Its one way in is the spool, a path at which each file is copied while it loads. The spool's
folder exists only then, so a query can neither read nor write there.
"""

import os
import zlib
from collections.abc import Iterable
from dataclasses import replace
from gzip import BadGzipFile

import duckdb

from workbench_mcp.errors import ToolFailure, correction
from workbench_mcp.files.paths import explained
from workbench_mcp.sql.engine import (
    Catalog,
    Column,
    Count,
    Table,
    by_table,
    distinct_names,
    listed,
    literal,
    quoted,
    quoted_if_needed,
)
from workbench_mcp.sql.jobs import TableOptions
from workbench_mcp.sql.lineage import names_its_columns
from workbench_mcp.sql.listing import DataFile, Entry, Listing
from workbench_mcp.sql.options import TableSpec
from workbench_mcp.sql.spool import SPOOL_FILE, new_spool_path
from workbench_mcp.sql.tables import currencies, readers, stacking
from workbench_mcp.sql.tables.loading import Loading, Note, Part, Unreadable, is_used
from workbench_mcp.text import compact_json

_GROWTH = 3  # About how much larger a table is in memory than its file.
_LARGE_BYTES = 2**20
_DETAILS_SHOWN = 8
_SPOOL_ENDS = ("", ".wal", ".wal.checkpoint", ".wal.recovery")  # To attach, DuckDB looks for logs.


class TableStore:
    def __init__(self, options: TableOptions) -> None:
        self._options = options
        self._listing = Listing("", [])
        self._problems: dict[Entry, str] = {}
        self._scratch: list[str] = []
        self._first_queries: dict[tuple[DataFile, ...], str | None] = {}
        self.loaded: dict[Entry, dict[str, Part]] = {}
        self.is_sound = True
        self.megabytes = options.megabytes
        self.spool_folder = new_spool_path()
        self._spool = os.path.join(self.spool_folder, SPOOL_FILE)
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
            SET allowed_paths = [{", ".join(literal(self._spool + end) for end in _SPOOL_ENDS)}];
            SET enable_external_access = false;
            SET lock_configuration = true"""
        )

    def close(self) -> None:
        self.connection.close()

    def bytes_held(self) -> int:
        sizes = self.connection.execute("SELECT memory_usage_bytes FROM duckdb_memory()")
        return sum(size for (size,) in sizes.fetchall())

    def has_room_for(self, entries: Iterable[Entry]) -> bool:
        """Half the memory is left for queries."""
        needed = _GROWTH * sum(entry.size for entry in entries)
        return self.bytes_held() + needed < self.megabytes * 2**20 // 2

    def refresh(self, listing: Listing, named: set[Entry], sql: str | None) -> list[Entry]:
        """Drops the files that have changed, or that are in the way of those `named`.

        Of a large file, a first query loads only its own columns. If more are needed, all load.
        """
        self._listing = listing
        large = [e for e in listing.entries if e.size > _LARGE_BYTES and not e.is_glob]
        sql = sql if sql and large and names_its_columns(self.connection, sql) else None
        self._first_queries = {e.files: None if e in self.loaded else sql for e in large}
        lacking = {
            entry
            for entry, parts in self.loaded.items()
            if any(is_used(name, sql) for part in parts.values() for name in part.omitted)
        }
        needed = named - (self.loaded.keys() - lacking)
        kept = named if needed and not self.has_room_for(needed) else set(listing.entries)
        for entry in self.loaded.keys() - (kept - lacking):
            self._problems.pop(entry, None)
            for name in self.loaded.pop(entry):
                self.connection.execute(f"DROP TABLE {quoted(name)}")
        return [entry for entry in listing.entries if entry not in self.loaded]

    def load(self, entry: Entry) -> None:
        try:
            if entry.spec and entry.is_glob:
                parts = [
                    stacking.stack(
                        self._loading(entry.files[0], entry.spec), entry.files, self._pick
                    )
                ]
            elif entry.spec:
                parts = [replace(self._pick(entry.files[0], entry.spec), suffix="")]
            else:
                parts = [
                    part for part in self._read(entry.files[0], TableSpec("", "")) if part.table
                ]
            for part in parts:
                as_text = (entry.spec and entry.spec.as_text) or ()
                table, known = self.connection.table(part.table), {d.column for d in part.doubts}
                found = currencies.by_column(table, as_text, part.is_typed)
                part.doubts += (doubt for doubt in found if doubt.column not in known)
            self.loaded[entry] = self._named(entry, parts)
        except ToolFailure as failure:
            if not self._listing.is_folder:
                raise
            self.loaded[entry], self._problems[entry] = {}, str(failure)
        finally:
            while self._scratch and self.is_sound:
                self.connection.execute(f"DROP TABLE IF EXISTS {self._scratch.pop()}")

    def parts(self) -> dict[str, Part]:
        return {name: part for parts in self.loaded.values() for name, part in parts.items()}

    def aliases(self) -> dict[str, str]:
        """The tables of a DuckDB file by itself also answer to the names they have in a folder."""
        own = (
            (e.stem, name)
            for e, parts in self.loaded.items()
            for name, part in parts.items()
            if name == part.suffix
        )
        return {f"{stem}_{name}": name for stem, name in own}

    def where_options_go(self, name: str) -> str:
        if not self._listing.given:
            return f"Options go in the entry for {name} in tables."
        entry = {"name": name, "source": self._listing.given}
        entry |= {"table": name} if self._listing.is_folder or len(self.parts()) > 1 else {}
        return f"Options go in tables, in place of database: tables={compact_json([entry])}"

    def problems(self) -> list[str]:
        """Files that a folder lacks. Whoever adds up the others has to know."""
        return [*self._problems.values(), *self._listing.problems]

    def catalog(self) -> tuple[Catalog, dict[str, Count]]:
        reserved = (
            "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"
        )
        keywords = frozenset(
            word.upper() for (word,) in self.connection.execute(reserved).fetchall()
        )
        tables = {
            name: Table(
                name,
                quoted_if_needed(name, keywords),
                notes=_texts(d.note for d in part.doubts)
                + _texts(note for note in part.notes if not note.only_in_schema),
                schema_notes=_texts(note for note in part.notes if note.only_in_schema),
            )
            for name, part in self.parts().items()
        }
        columns = """SELECT table_name, column_name, data_type FROM duckdb_columns()
            WHERE NOT internal ORDER BY column_index"""
        for table, name, kind in self.connection.execute(columns).fetchall():
            tables[table].columns.append(Column(name, quoted_if_needed(name, keywords), kind))
        # The size is exact, since no row is ever deleted.
        sizes = self.connection.execute("SELECT table_name, estimated_size FROM duckdb_tables()")
        counts = {name: Count(rows) for name, rows in sizes.fetchall()}
        ordered = [tables[name] for name in sorted(tables, key=str.lower)]
        notes = self.problems() + self._listing.notes
        if split := [name for name, part in self.parts().items() if part.is_split]:
            notes.append(
                f'{listed(split)} are told apart by gaps. "range" in tables overrides that.'
            )
        if waiting := [entry.name for entry in self._listing.entries if entry not in self.loaded]:
            notes.append(f"Not loaded yet, but a query that names one loads it: {listed(waiting)}.")
        return Catalog(ordered, notes), counts

    def _loading(self, file: DataFile, spec: TableSpec) -> Loading:
        encodings, sql = self._options.encodings, self._first_queries.get((file,))
        return Loading(self.connection, self._spool, file, spec, encodings, self._scratch, sql)

    def _read(self, file: DataFile, spec: TableSpec) -> list[Part]:
        try:
            with explained(self.spool_folder):
                try:
                    if parts := readers.read(self._loading(file, spec)):
                        return parts
                except (EOFError, zlib.error, BadGzipFile):
                    raise Unreadable("it is damaged or cut short") from None
            if spec.range or spec.header_row:
                raise Unreadable("it is empty there", "Check range and header_row.")
            raise Unreadable("it is empty")
        except (Unreadable, UnicodeError, duckdb.Error) as error:
            self.is_sound = not isinstance(error, duckdb.FatalException | duckdb.InternalException)
            reason = str(error).replace(self._spool, file.name).split("\n")[0].rstrip(". ")
            hint = error.remedy if isinstance(error, Unreadable) else Unreadable.remedy
            if isinstance(error, duckdb.OutOfMemoryException):
                reason = f"it needs more than the memory limit of {self.megabytes:,} MB"
                hint = "It takes a higher memory_megabytes under [sql] in the settings."
            raise ToolFailure(f"Cannot read {file.name}: {reason}.", hint) from None

    def _pick(self, file: DataFile, spec: TableSpec) -> Part:
        parts, wanted = self._read(file, spec), (spec.table or "").lower()
        if not wanted and len(parts) > 1 and spec.name.lower() in (p.suffix.lower() for p in parts):
            wanted = spec.name.lower()
        if len(parts) == 1 and (spec.range or spec.header_row is not None):
            wanted = ""  # These options make one table of what was numbered.
        exact = [
            p
            for p in parts
            if wanted in {p.suffix.lower(), f"{file.stem}_{p.suffix}".lower().rstrip("_")}
        ]
        found = (
            (exact or [p for p in parts if wanted in map(str.lower, p.aliases)])
            if wanted
            else parts
        )
        if len(found := [part for part in found if part.table]) != 1:
            names = [
                part.suffix or next(filter(None, part.aliases), file.stem)
                for part in found or parts
            ]
            cause = "several tables" if found else f"no table {spec.table!r}"
            guess = (
                f"Did you mean {meant!r}? "
                if (meant := not found and correction(wanted, names))
                else ""
            )
            raise ToolFailure(
                f"{file.name} has {cause}.", f"{guess}Set table to one of: {listed(names)}."
            )
        columns = self.connection.table(found[0].table).columns
        known = found[0].omitted | set(map(str.lower, columns))
        if unknown := {name.lower() for name in spec.as_text or ()} - known:
            found[0].notes.append(Note("as_text names columns that are not there", sorted(unknown)))
        return found[0]

    def _named(self, entry: Entry, parts: list[Part]) -> dict[str, Part]:
        taken = [*self.parts(), *(other.stem for other in self._listing.entries if other != entry)]
        is_database = not self._listing.is_folder and all(p.is_typed and p.suffix for p in parts)
        wanted = [
            p.suffix if is_database else "_".join(filter(None, [entry.stem, p.suffix]))
            for p in parts
        ]
        names = distinct_names([*taken, *wanted], fold=True)[len(taken) :]
        for name, part in zip(names, parts, strict=True):
            self.connection.execute(f"ALTER TABLE {part.table} RENAME TO {quoted(name)}")
        return dict(zip(names, parts, strict=True))


def worded(notes: Iterable[tuple[str, Note]]) -> list[str]:
    """Each note once, after the tables that it is about."""
    owners: dict[str, dict[str, None]] = {}
    details: dict[str, list[str]] = {}
    for name, note in notes:
        owners.setdefault(note.text, {})[name] = None
        details.setdefault(note.text, []).extend(note.details)
    merged = ((name, Note(text, details[text])) for text in owners for name in owners[text])
    return by_table((name, _texts([note])) for name, note in merged)


def _texts(notes: Iterable[Note]) -> list[str]:
    texts = []
    for note in notes:
        details = list(dict.fromkeys(note.details))
        more = f" and {len(details) - _DETAILS_SHOWN:,} more" * (len(details) > _DETAILS_SHOWN)
        texts.append(
            f"{note.text}: {', '.join(details[:_DETAILS_SHOWN])}{more}." if details else note.text
        )
    return texts
