"""The replies that say what databases hold, each within the cap however many tables there are."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from workbench_mcp.calls import PAGE_LIMIT, Call, Fields, compact_json, fill_page
from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql import hints
from workbench_mcp.sql.databases import Database, Databases
from workbench_mcp.sql.engine import Catalog, Column, Count, Table
from workbench_mcp.sql.notes import NOTES_ROOM, by_table, within_room

_ROOM_FOR_COUNT = len(',"rows":1234567890,"estimated":true')
_COMMENT_LIMIT = 500
_AT_ONCE = 8


@dataclass
class _Part:
    """One database's share of a reply."""

    summary: Fields
    database: Database | None = None
    catalog: Catalog = field(default_factory=lambda: Catalog([]))


def list_tables(call: Call, databases: Databases, database: str | None, offset: int) -> Fields:
    parts = _read(call, databases, database, None)
    summaries = [part.summary for part in parts]
    if database and database in databases.names:
        summaries += ({"name": name} for name in databases.names if name != database)
    return {"databases": summaries} | _page(call, parts, offset, _brief)


def describe(
    call: Call, databases: Databases, database: str | None, table: str | None, offset: int
) -> Fields:
    parts = _read(call, databases, database, table)
    if table:
        parts = _holding(parts, table)
    if len(parts) == 1:
        head = {"database": parts[0].summary["name"], "dialect": parts[0].summary["dialect"]}
    else:
        head = {"databases": [part.summary for part in parts]}
    if table and len(parts) == 1 and len(parts[0].catalog.tables) == 1:
        return head | _one_table(call, parts[0], offset)
    return head | _page(call, parts, offset, _full)


def _read(call: Call, databases: Databases, database: str | None, about: str | None) -> list[_Part]:
    def read(name: str | None) -> _Part:
        found = databases.find(name)
        summary = {"name": found.name, "dialect": found.engine.dialect}
        return _Part(summary, found, found.engine.catalog(call, about))

    def attempt(name: str) -> _Part:
        try:
            return read(name)
        except ToolFailure as failure:
            return _Part({"name": name, "error": str(failure), "hint": failure.hint})

    if database or len(databases.names) == 1:
        return [read(database)]
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(attempt, databases.names))


def _holding(parts: list[_Part], wanted: str) -> list[_Part]:
    """Narrowed to the tables of that name, by the strictest spelling that finds any."""
    bare = wanted.replace('"', "").strip("`[]").lower()
    matchers: list[Callable[[Table], bool]] = [
        lambda table: wanted in {table.name, table.sql_name},
        lambda table: bare == table.name.lower(),
        lambda table: bare == table.name.lower().partition(".")[2],
        lambda table: bare in {f"{schema}.{table.name.lower()}" for schema in ("public", "main")},
    ]
    for matches in matchers:
        narrowed = [
            _Part(part.summary, part.database, Catalog(tables))
            for part in parts
            if (tables := list(filter(matches, part.catalog.tables)))
        ]
        if narrowed:
            return narrowed
    everything = Catalog(
        [table for part in parts for table in part.catalog.tables],
        [part.summary["error"] for part in parts if not part.database]
        + [note for part in parts for note in part.catalog.notes],
    )
    raise ToolFailure(f"There is no table {wanted!r}.", hints.table_hint(wanted, everything))


def _page(call: Call, parts: list[_Part], offset: int, render: Callable[[Table], Fields]) -> Fields:
    listed = [(part, table) for part in parts for table in part.catalog.tables]
    notes = [note for part in parts for note in part.catalog.notes]
    room = PAGE_LIMIT - NOTES_ROOM - len(compact_json([part.summary for part in parts]))
    page: list[tuple[_Part, Table, Fields]] = []
    for part, table in listed[offset:]:
        entry = render(table) | ({"database": part.summary["name"]} if len(parts) > 1 else {})
        if len(compact_json(entry)) > PAGE_LIMIT // 2:
            entry = {key: entry[key] for key in ("name", "database") if key in entry}
            notes.append(f"{table.name} has {len(table.columns)} columns; describe it by itself.")
        room -= len(compact_json(entry)) + _ROOM_FOR_COUNT
        if room < 0 and page:
            break
        page.append((part, table, entry))
    notes += by_table((table.name, table.notes) for _, table, _ in page)
    entries: list[Fields] = []
    for part in parts:
        own = [(table, entry) for owner, table, entry in page if owner is part]
        counts = _counts(call, part, [table for table, _ in own])
        entries += (_counted(entry, counts.get(table.name)) for table, entry in own)
    reply: Fields = {"tables": entries}
    if (end := offset + len(page)) < len(listed):
        reply |= {"truncated": True, "next_offset": end}
        notes.insert(0, f"Tables {offset + 1} to {end} of {len(listed)}. Go on with offset={end}.")
    elif offset and not page:
        notes.insert(0, f"There are only {len(listed)} tables.")
    return _finished(reply, notes, parts[0])


def _one_table(call: Call, part: _Part, offset: int) -> Fields:
    """Here `offset` counts columns, since one table can have more than a reply holds."""
    (table,) = part.catalog.tables
    entry = _counted(_full(table), _counts(call, part, [table]).get(table.name))
    columns, entry["columns"] = entry["columns"], []
    room = PAGE_LIMIT - NOTES_ROOM - len(compact_json(entry))
    entry["columns"], _ = fill_page(columns[offset:], room)
    reply: Fields = {"tables": [entry]}
    notes = by_table([(table.name, table.notes)])
    if (end := offset + len(entry["columns"])) < len(columns):
        reply |= {"truncated": True, "next_offset": end}
        notes.insert(
            0, f"Columns {offset + 1} to {end} of {len(columns)}. Go on with offset={end}."
        )
    return _finished(reply, notes, part)


def _finished(reply: Fields, notes: list[str], part: _Part) -> Fields:
    reply |= {"notes": within_room(notes)} if notes else {}
    return reply | (part.database.label if part.database else {})


def _counts(call: Call, part: _Part, tables: Sequence[Table]) -> dict[str, Count]:
    try:
        return part.database.engine.count(call, tables) if part.database and tables else {}
    except ToolFailure:
        return {}  # The names are worth having without their sizes.


def _counted(entry: Fields, count: Count | None) -> Fields:
    rows: Fields = {"rows": count.rows if count else None}
    rows |= {"estimated": True} if count and count.estimated else {}
    return {"name": entry["name"]} | rows | entry


def _brief(table: Table) -> Fields:
    return {"name": table.name} | ({"kind": table.kind} if table.kind != "table" else {})


def _full(table: Table) -> Fields:
    optional = {
        "in_sql": table.sql_name if table.sql_name != table.name else None,
        "comment": _short(table.comment or ""),
        "primary_key": table.primary_key,
        "unique": table.unique,
        "foreign_keys": table.foreign_keys,
    }
    columns = {"columns": list(map(_column, table.columns))}
    return _brief(table) | columns | {key: value for key, value in optional.items() if value}


def _column(column: Column) -> str:
    comment = f" -- {_short(column.comment)}" if column.comment else ""
    return f"{column.sql_name} {column.type}".rstrip() + comment


def _short(comment: str) -> str:
    return comment if len(comment) <= _COMMENT_LIMIT else f"{comment[:_COMMENT_LIMIT]}…"
