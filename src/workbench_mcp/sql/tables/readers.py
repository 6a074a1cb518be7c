"""Tells a file's format by its content, and reads those whose values already have types."""

import codecs
import json
import os
import re
from contextlib import suppress
from dataclasses import replace

import duckdb

from workbench_mcp.sql.engine import exact, literal, quoted
from workbench_mcp.sql.export.signature import JSON_START
from workbench_mcp.sql.listing import SQLITE_MARK, claims_sqlite
from workbench_mcp.sql.tables import delimited, exported, workbooks
from workbench_mcp.sql.tables.cells import NO_TYPE, Verdict
from workbench_mcp.sql.tables.columns import TextColumn, TextTable
from workbench_mcp.sql.tables.loading import (
    COLUMN_LIMIT,
    LINE_LIMIT,
    Loading,
    Note,
    Part,
    Unreadable,
)

_SQLITE_SECONDS = 3_600  # The server holds the deadline.
# DuckDB gives strings these types by their looks, which respells them and bars LIKE.
_GUESSED = re.compile(r"(?:^|(?<= ))(?:UUID|DATE|TIME|TIMESTAMP)(?=[,)[]|$)")
_NO_DATES = "dateformat = 'none %Y', timestampformat = 'none %Y'"  # It would guess day and month.
_WHOLE = (
    f"sample_size = -1, map_inference_threshold = -1, field_appearance_threshold = 0, {_NO_DATES}"
)
_EXPORTED = re.compile(re.escape(JSON_START).encode() + rb'"(?:[^"\\]|\\.)*":\S')
_OF_VALUES = ("nulls", "as_text", "date_order", "decimal")
_OF_GRIDS = (*_OF_VALUES, "range", "header_row", "keep_totals")


def read(loading: Loading) -> list[Part]:
    name, options = loading.file.name.lower(), loading.options
    with loading.open() as file:
        head = file.read(16)
    if loading.file.types:
        return [_load_copy(loading)]
    if head.startswith(b"PAR1") or head[8:12] == b"DUCK":
        options.allow_only()
        loading.spool_bytes()
        return _load_duckdb(loading) if head[8:12] == b"DUCK" else [_load_parquet(loading)]
    if head == SQLITE_MARK:
        options.allow_only(*_OF_VALUES)
        return _load_sqlite(loading)
    if head.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        options.allow_only(*_OF_GRIDS)
        return workbooks.load_workbook(loading)
    if claims_sqlite(name):
        raise Unreadable("it is not a SQLite database, or it is encrypted")
    with loading.open_text() as text:
        start = text.read(delimited.BLOCK)
    has_mark = head.startswith(codecs.BOM_UTF8)
    if has_mark and options.is_plain and (export := exported.load_text(loading, start)):
        return [export]
    is_json = re.match(r'\s*(\[\s*)?\{\s*"', start) or (
        re.search(r"\.(nd)?jsonl?(\.gz)?$", name) and re.search(r"(?m)^\s*[{[]", start)
    )
    is_mime = bool(re.match(r"(?:[\w-]+: .*\n){0,9}?(?i:MIME-Version): 1", start))
    if is_mime or re.match(r"(?is)\s*<(!doctype|\?xml|html|table|.*?<table)", start):
        options.allow_only(*_OF_GRIDS, "encoding")
        parts = workbooks.load_markup(loading, is_mime)
    elif is_json:
        options.allow_only(*_OF_VALUES, "encoding")
        is_lines = name.endswith((".jsonl", ".ndjson")) and not re.match(r"\s*\[\s*\{", start)
        parts = [_load_json(loading, is_lines or bool(re.match(r"\s*\{.*\}\s*\n\s*\{", start)))]
    else:
        parts = delimited.load_delimited(loading, start)
        for part in parts if has_mark else ():
            delimited.remove_guards(loading, part)
    for part in (part for part in parts if part.table and loading.detected.is_assumed):
        table = loading.connection.table(part.table)
        texts = [
            n
            for n, kind in zip(table.columns, table.types, strict=True)
            if kind.id == "varchar" or not n.isascii()
        ]
        note = Note(
            'The encoding is assumed (if letters look wrong, set "encoding" in tables)',
            [str(loading.detected.encoding)],
            texts,
        )
        part.notes.append(note)
    return parts


def _load_parquet(loading: Loading) -> Part:
    select = f"FROM read_parquet({literal(loading.spool)}, hive_partitioning = false)"
    return Part(loading.create_table(select), is_typed=True)


def _load_copy(loading: Loading) -> Part:
    """A database server's table, as CSV with known types."""
    loading.spool_bytes()
    columns = ", ".join(f"{quoted(name)}: {literal(kind)}" for name, kind in loading.file.types)
    select = f"""FROM read_csv({literal(loading.spool)}, auto_detect = false, header = true,
        delim = ',', quote = '"', escape = '"', allow_quoted_nulls = false, new_line = '\\n',
        max_line_size = {LINE_LIMIT}, hive_partitioning = false, columns = {{{columns}}})"""
    return Part(loading.create_table(select), is_typed=True)


def _load_duckdb(loading: Loading) -> list[Part]:
    if os.path.lexists(f"{loading.file.source.path}.wal"):
        raise Unreadable(
            "a program has it open, and its latest changes are not in the file yet",
            "Try again when that program has closed it.",
        )
    loading.fetch(f"ATTACH {literal(loading.spool)} AS copied (TYPE duckdb, READ_ONLY)")
    try:
        listed = (
            "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'copied'"
        )
        return [
            Part(
                loading.create_table(f"FROM copied.{quoted(schema)}.{quoted(name)}"),
                name if schema == "main" else f"{schema}_{name}",
                is_typed=True,
            )
            for schema, name in loading.fetch(listed)
        ]
    finally:
        loading.fetch("DETACH copied")


def _load_sqlite(loading: Loading) -> list[Part]:
    """For tables that are to be joined with other files'. Views are copied only when named."""
    from workbench_mcp.sql.sqlite import names_and_kinds, opened

    parts, wanted = [], (loading.options.table or "").lower()
    with opened(loading.file.source, _SQLITE_SECONDS) as connection:
        connection.execute("BEGIN")
        for name, kind in names_and_kinds(connection):
            if not (
                wanted in {name.lower(), f"{loading.file.stem}_{name}".lower()}
                if wanted
                else kind == "table"
            ):
                parts.append(Part("", name))
                continue
            described = connection.execute(f"PRAGMA table_xinfo({quoted(name)})")
            columns = [str(row[1]) for row in described if row[6] != 1]
            encode = json.JSONEncoder(default=exact).encode
            with open(loading.spool, "w", encoding="utf-8") as spool:
                rows = connection.execute(f"SELECT * FROM {quoted(name)}")
                spool.writelines(
                    encode(dict(zip(columns, row, strict=True))) + "\n" for row in rows
                )
                nulls = ", ".join(f"NULL::{NO_TYPE} AS {quoted(column)}" for column in columns)
                empty = (
                    None if spool.tell() else Part(loading.create_table(f"SELECT {nulls} LIMIT 0"))
                )
            parts.append(
                replace(empty or _load_spooled_json(loading, "newline_delimited"), suffix=name)
            )
    return parts


def _load_json(loading: Loading, is_lines: bool) -> Part:
    loading.spool_text()
    try:
        notes = [] if is_lines else _unwrap(loading.spool)
        part = _load_spooled_json(loading, "newline_delimited" if is_lines else "auto")
        return replace(part, notes=notes + part.notes)
    except (duckdb.InvalidInputException, duckdb.BinderException):
        if not is_lines:
            raise Unreadable("it is not sound JSON, or not a list of objects") from None
        number = _cut_unfinished_line(loading.spool)
    part = _load_spooled_json(loading, "newline_delimited")
    part.notes.append(Note(f"Line {number} is left out: the file ends in the middle of it."))
    return part


def _unwrap(path: str) -> list[Note]:
    """A service's reply is often one object, with its records in one list."""
    with open(path, "r+b") as file, suppress(ValueError, RecursionError):
        text = file.read(LINE_LIMIT).lstrip()
        whole = json.loads(text) if text.startswith(b"{") else {}
        keys = [k for k, v in whole.items() if v and isinstance(v, list) and isinstance(v[0], dict)]
        if len(keys) == 1:
            file.seek(0)
            file.truncate(file.write(json.dumps(whole[keys[0]]).encode()))
            return [Note("The rows are those of the list", keys, only_in_schema=True)]
    return []


def _cut_unfinished_line(path: str) -> int | None:
    """A log that is being written may end in half a line. Any other bad line is an error."""
    with open(path, "r+b") as file:
        for number, line in enumerate(file, 1):  # DuckDB's own line numbers are not the file's.
            try:
                if not line.strip() or isinstance(json.loads(line), dict):
                    continue
            except (ValueError, RecursionError):
                if number > 1 and line.startswith(b"{") and not line.endswith(b"\n"):
                    file.truncate(file.tell() - len(line))
                    return number
            raise Unreadable(f"line {number} is not one JSON object")
    return None


def _load_spooled_json(loading: Loading, format: str) -> Part:
    def read(options: str) -> str:
        return f"""read_json({literal(loading.spool)}, format = '{format}', records = true,
            hive_partitioning = false, maximum_object_size = {LINE_LIMIT}, {options})"""

    found = {
        name: _GUESSED.sub("VARCHAR", kind)
        for name, kind, *_ in loading.fetch(f"DESCRIBE FROM {read(_WHOLE)}")
    }
    if len(found) > COLUMN_LIMIT:
        raise Unreadable(f"it has {len(found):,} keys; the limit is {COLUMN_LIMIT:,}")
    # Fractions and mixed values are judged as text, so that they become exact decimals.
    as_text = dict.fromkeys(("DOUBLE", "VARCHAR"), "{0}::VARCHAR AS {0}") | {
        "JSON": "{0} ->> '$' AS {0}"
    }
    declared = ", ".join(
        f"{quoted(name)}: {literal('VARCHAR' if kind in as_text else kind)}"
        for name, kind in found.items()
    )
    rows = read(f"auto_detect = false, columns = {{{declared}}}")
    # Of two keys that differ only in case, DuckDB numbers the second, and so could not declare it.
    if {f"{name}_1".lower() for name in found} & set(map(str.lower, found)):
        cells = ", ".join(
            as_text.get(kind, "{0}").format(quoted(name)) for name, kind in found.items()
        )
        rows = f"(SELECT {cells} FROM {read(_WHOLE)})"
    columns = [
        TextColumn(
            name,
            quoted(name),
            is_quoted=kind == "VARCHAR",
            fixed=None if kind in as_text else Verdict(is_final=True),
        )
        for name, kind in found.items()
    ]
    with open(loading.spool, "rb") as file:
        is_exact = loading.options.is_plain and bool(_EXPORTED.match(file.read(2**16)))
    table = TextTable(loading, rows, columns, ".,", is_exact=is_exact, quotes_dates=True)
    table.see()
    return table.create()
