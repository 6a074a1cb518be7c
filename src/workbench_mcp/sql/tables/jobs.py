"""What the server asks of a DuckDB worker. Only the worker loads the library."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from workbench_mcp.sql.engine import Catalog, Count, Query, Rows
from workbench_mcp.sql.tables.listing import DataFile, Listing

if TYPE_CHECKING:
    from workbench_mcp.sql.tables.store import Store

_DATABASES_KEPT = 8


@dataclass(frozen=True)
class Options:
    encodings: tuple[str, ...]
    zone: str
    megabytes: int


@cache
def _stores() -> dict[str, "Store"]:
    """The databases that this worker has loaded, by path, the last used last."""
    return {}


def refresh(listing: Listing, named: set[DataFile], options: Options) -> tuple[str, list[DataFile]]:
    """Forgets what has changed. Returns the folder that loading needs, and the files to load."""
    from workbench_mcp.sql.tables.store import Store

    stores = _stores()
    store = stores.pop(listing.path, None)
    if store and not store.is_sound:
        store.close()
        store = None
    store = store or Store(options)
    missing = store.refresh(listing, named)
    if missing:
        room = options.megabytes * 2**20 // 4 - sum(file.source.size for file in missing)
        while len(stores) >= _DATABASES_KEPT or (
            stores and sum(other.bytes_held() for other in stores.values()) > room
        ):
            stores.pop(next(iter(stores))).close()
    stores[listing.path] = store
    return store.spool_folder, missing


def load(path: str, file: DataFile, is_named: bool) -> None:
    store = _stores()[path]
    if is_named or store.has_room_for([file]):
        store.load(file)


def read_catalog(path: str) -> tuple[Catalog, dict[str, Count]]:
    return _stores()[path].catalog()


def run_query(path: str, seconds: float, query: Query) -> Rows:
    from workbench_mcp.sql.tables.query import run

    return run(_stores()[path], seconds, query)
