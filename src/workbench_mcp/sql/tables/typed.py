"""Reads the formats whose values already have types: Parquet, JSON Lines and SQLite."""

import json
import re
import shutil

import duckdb

from workbench_mcp.sql.engine import literal, quoted
from workbench_mcp.sql.tables.columns import SAMPLE_ROWS, Habit, TextColumn, create_typed
from workbench_mcp.sql.tables.loading import COLUMN_LIMIT, LINE_LIMIT, Loading, Part, Unreadable
from workbench_mcp.sql.tables.verdict import NO_TYPE, text
from workbench_mcp.sql.values import exact

_SQLITE_SECONDS = 3_600  # The server holds the deadline.
# DuckDB gives strings these types by their looks, which respells them and bars LIKE.
_GUESSED = re.compile(r"(?:^|(?<= ))(?:UUID|TIME)(?=[,)[]|$)")
_NO_DATES = "dateformat = 'none %Y', timestampformat = 'none %Y'"  # It would guess day and month.


def load_parquet(loading: Loading) -> list[Part]:
    with loading.file.source.open() as source, open(loading.spool, "wb") as spool:
        shutil.copyfileobj(source, spool)
    select = f"FROM read_parquet({literal(loading.spool)}, hive_partitioning = false)"
    return [Part(loading.create_table(select), [])]


def load_json_lines(loading: Loading) -> list[Part]:
    notes = loading.spool_text()
    with open(loading.spool, "rb") as file:
        if not any(line.strip() for line in file):
            raise Unreadable("it is empty")
    try:
        part = _load_spooled_json(loading)
    except (duckdb.InvalidInputException, duckdb.BinderException):
        if not (number := _cut_unfinished_line(loading.spool)):
            raise
        part = _load_spooled_json(loading)
        part.notes.insert(0, f"Line {number} is left out: the file ends in the middle of it.")
    part.notes += notes
    return [part]


def _cut_unfinished_line(path: str) -> int | None:
    """A log that is being written may end in half a line. Any other bad line is an error."""
    has_records = False
    with open(path, "r+b") as file:
        for number, line in enumerate(file, 1):  # DuckDB's own line numbers are not the file's.
            if _is_object(line):
                has_records = True
            elif has_records and line.startswith(b"{") and not line.endswith(b"\n"):
                file.truncate(file.tell() - len(line))
                return number
            elif line.strip():
                raise Unreadable(f"line {number} is not one JSON object")
    return None


def load_sqlite(loading: Loading) -> list[Part]:
    """For a file in a folder, whose tables are to be joined with other files'."""
    from workbench_mcp.sql.sqlite.catalog import names_and_kinds
    from workbench_mcp.sql.sqlite.connection import opened

    parts = []
    with opened(loading.file.source, _SQLITE_SECONDS) as connection:
        connection.execute("BEGIN")
        listed = names_and_kinds(connection)
        others = ", ".join(name for name, kind in listed if kind != "table")
        for name in [name for name, kind in listed if kind == "table"]:
            described = connection.execute(f"PRAGMA table_xinfo({quoted(name)})")
            columns = [str(row[1]) for row in described]
            rows = connection.execute(f"SELECT * FROM {quoted(name)}")
            with open(loading.spool, "w", encoding="utf-8") as spool:
                try:
                    for row in rows:
                        record = dict(zip(columns, row, strict=True))
                        spool.write(json.dumps(record, default=exact) + "\n")
                except UnicodeDecodeError:
                    raise Unreadable(f"text in {name} is not valid UTF-8") from None
                is_empty = spool.tell() == 0
            if is_empty:
                nulls = ", ".join(f"NULL::{NO_TYPE} AS {quoted(column)}" for column in columns)
                parts.append(Part(loading.create_table(f"SELECT {nulls} LIMIT 0"), []))
            else:
                parts.append(_load_spooled_json(loading))
            parts[-1].suffix = name
    if parts and others:
        parts[0].notes.append(f"To use {others}, set database to {loading.file.name} itself.")
    return parts


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _has_renamed_keys(described: list[tuple[str, ...]]) -> bool:
    """Of two keys that differ only in case, DuckDB numbers the second: name and Name_1."""
    names = {row[0].lower() for row in described}
    return any(f"{name}_1" in names for name in names)


def _load_spooled_json(loading: Loading) -> Part:
    def read(options: str) -> str:
        return f"""read_json({literal(loading.spool)}, format = 'newline_delimited', records = true,
            hive_partitioning = false, maximum_object_size = {LINE_LIMIT}, {options})"""

    whole = "sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0"
    found = loading.connection.execute(f"DESCRIBE FROM {read(f'{whole}, {_NO_DATES}')}").fetchall()
    if len(found) > COLUMN_LIMIT:
        raise Unreadable(f"it has {len(found):,} keys; the limit is {COLUMN_LIMIT:,}")
    found = [(name, _GUESSED.sub("VARCHAR", kind)) for name, kind, *_ in found]
    # Fractions and mixed values are judged as text, so that they become exact decimals.
    kinds = {name: "VARCHAR" if kind in {"DOUBLE", "JSON"} else kind for name, kind in found}
    declared = ", ".join(f"{quoted(name)}: {literal(kind)}" for name, kind in kinds.items())
    rows = read(f"auto_detect = false, columns = {{{declared}}}")
    if _has_renamed_keys(found):  # Declared under their new names, they would be read as NULL.
        as_text = dict.fromkeys(("DOUBLE", "VARCHAR"), "{0}::VARCHAR AS {0}")
        as_text["JSON"] = "{0} ->> '$' AS {0}"
        cells = ", ".join(as_text.get(kind, "{0}").format(quoted(name)) for name, kind in found)
        rows = f"(SELECT {cells} FROM {read(f'{whole}, {_NO_DATES}')})"
    columns = [TextColumn(name, quoted(name), only_dates=kind == "VARCHAR") for name, kind in found]
    texts = [column for column in columns if kinds[column.name] == "VARCHAR"]
    for column in columns:
        column.fixed = None if kinds[column.name] == "VARCHAR" else text()
    if texts:
        cells = ", ".join(column.cell for column in texts)
        sample = loading.connection.execute(f"SELECT {cells} FROM {rows} LIMIT {SAMPLE_ROWS}")
        for column, values in zip(texts, zip(*sample.fetchall(), strict=True), strict=True):
            column.see(values)
    return create_typed(loading, rows, columns, Habit(".", is_certain=True))
