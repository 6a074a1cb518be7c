"""What the server asks of a worker. Only the worker loads SQLite or DuckDB."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from workbench_mcp.files.paths import explained
from workbench_mcp.sql.engine import Catalog, Count, Query, Rows, SourceFile
from workbench_mcp.sql.listing import Entry, Listing

if TYPE_CHECKING:
    from workbench_mcp.sql.export.dump import Dump, Format
    from workbench_mcp.sql.tables.store import TableStore

DATABASES_KEPT = 8


# SQLite.


def query_sqlite(source: SourceFile, seconds: float, query: Query) -> Rows:
    from workbench_mcp.sql.sqlite import run_statement

    with explained("the temporary folder"):
        return run_statement(source, seconds, query)


def read_sqlite_catalog(source: SourceFile, seconds: float) -> Catalog:
    from workbench_mcp.sql.sqlite import read_catalog

    return read_catalog(source, seconds)


def count_sqlite_rows(source: SourceFile, seconds: float, names: Sequence[str]) -> dict[str, Count]:
    from workbench_mcp.sql.sqlite import count_rows

    return count_rows(source, seconds, names)


# DuckDB.


@dataclass(frozen=True)
class TableOptions:
    encodings: tuple[str, ...]
    zone: str
    megabytes: int


@cache
def _stores() -> dict[str, "TableStore"]:
    """The databases that this worker has loaded, by key, the last used last."""
    return {}


def refresh_tables(
    listing: Listing, named: set[Entry], sql: str | None, options: TableOptions
) -> tuple[str, list[Entry]]:
    """Forgets what has changed. Returns the folder that loading needs, and the files to load."""
    from workbench_mcp.sql.tables.store import TableStore

    stores = _stores()
    store = stores.pop(listing.key, None)
    if store and not store.is_sound:
        store.close()
        store = None
    store = store or TableStore(options)
    missing = store.refresh(listing, named, sql)
    if missing:
        room = options.megabytes * 2**20 // 4 - sum(entry.size for entry in missing)
        while len(stores) >= DATABASES_KEPT or (
            stores and sum(other.bytes_held() for other in stores.values()) > room
        ):
            stores.pop(next(iter(stores))).close()
    stores[listing.key] = store
    return store.spool_folder, missing


def load_table_file(key: str, entry: Entry, is_named: bool) -> None:
    store = _stores()[key]
    if is_named or store.has_room_for([entry]):
        gc.disable()  # A workbook's cells are millions of objects, with no cycle among them.
        try:
            store.load(entry)
        finally:
            gc.enable()


def read_tables_catalog(key: str) -> tuple[Catalog, dict[str, Count]]:
    return _stores()[key].catalog()


def query_tables(key: str, seconds: float, query: Query) -> Rows:
    from workbench_mcp.sql.duckdb import run_statement

    return run_statement(_stores()[key], seconds, query)


# Exports.


def convert_dump(
    dump: "Dump", source: str, format: "Format", path: str, title: str, zone: str
) -> "Dump":
    with explained(path):
        if format == "xlsx":
            from workbench_mcp.sql.export.workbook import write_workbook

            return write_workbook(dump, source, path, title, zone)
        from workbench_mcp.sql.export.writers import write_dump

        return write_dump(dump, source, format, path, zone)
