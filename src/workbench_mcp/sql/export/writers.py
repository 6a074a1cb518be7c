"""Writes CSV, TSV, JSON Lines and Parquet with DuckDB, from a query or from a dump. In a worker."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from duckdb.sqltypes import DuckDBPyType

from workbench_mcp.sql.engine import listed, literal, quoted, unwritable
from workbench_mcp.sql.export.dump import (
    DECIMAL,
    FORMULA,
    HARMLESS,
    MIXED,
    Dump,
    Export,
    Format,
    Kind,
    could_run,
    headings,
    kind_of,
)
from workbench_mcp.sql.export.signature import QUOTED, header
from workbench_mcp.text import counted

_DUMP = "FORMAT csv, HEADER false, NEW_LINE '\\n'"
_INTEGER = "-?(0|[1-9][0-9]*)"
_NUMBER = rf"{_INTEGER}(\.[0-9]+)?(e[+-][0-9]+)?"
_SAFE_INTEGER = 2**53 - 1
_KEPT_IN_PARQUET = re.compile(
    "boolean|u?(tiny|small|big)int|u?integer|float|double|decimal|varchar|blob|uuid|date|time"
    "|timestamp(_[mn]?s| with time zone)?"
)
_KEPT_IN_JSON = re.compile("boolean|u?(tiny|small|big)int|u?integer|double")
# Parquet has no integer of 128 bits, which is what sum() gives. DuckDB would write a double.
_FOR_HUGE_INTEGERS = ("BIGINT", "DECIMAL(38, 0)", "VARCHAR")


@dataclass(frozen=True)
class _Column:
    name: str
    kind: Kind
    text: str
    """SQL for its values as a dump spells them."""
    plain: str
    """The same, or the values themselves where CSV spells them so, which is quicker."""


def write_query(
    connection: DuckDBPyConnection, relation: DuckDBPyRelation, export: Export, path: str
) -> Dump:
    """In the query's own read-only transaction. `path` is the only one that it may write."""
    names, types = headings(relation.columns), relation.types
    dump = Dump(names, [], types=list(map(str, types)), is_final=export.format != "xlsx")
    if export.format == "parquet":
        return _query_as_parquet(connection, relation, dump, path)
    columns = [
        _of_query(name, f"#{number}", kind)
        for number, (name, kind) in enumerate(zip(names, types, strict=True), 1)
    ]
    if export.limit:
        plain = [column.plain for column in columns]
        dump.count = _copy(connection, relation.limit(export.limit), plain, path, _DUMP)
    else:
        _write_text(connection, relation, columns, export.format, dump, path)
    return dump


def write_dump(dump: Dump, source: str, format: Format, path: str, zone: str) -> Dump:
    with closing(duckdb.connect(config=_confined())) as connection:
        connection.execute(
            f"""SET TimeZone = {literal(zone)};
            SET allowed_paths = [{literal(source)}, {literal(path)}];
            SET enable_external_access = false"""
        )
        cells = [f"c{index}" for index in range(len(dump.columns))]
        relation = _read(connection, dump, source, cells)
        dump = replace(dump, is_final=True)
        try:
            if format == "parquet":
                _dump_as_parquet(connection, relation, dump, cells, path)
            else:
                columns = list(map(_Column, dump.columns, dump.kinds, cells, cells))
                _write_text(connection, relation, columns, format, dump, path)
        except duckdb.IOException as error:
            raise unwritable(str(error)) from None
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        return dump


def _confined() -> dict[str, str | bool | int | float | list[str]]:
    return {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "temp_directory": "",
        "threads": min(4, os.cpu_count() or 1),  # Each holds a part of the file.
    }


def _read(
    connection: DuckDBPyConnection, dump: Dump, path: str, cells: Sequence[str]
) -> DuckDBPyRelation:
    if not dump.count:
        return connection.sql(f"SELECT {', '.join(f'NULL::TEXT AS {c}' for c in cells)} LIMIT 0")
    line = max(dump.longest + 1, 2**20)
    return connection.sql(
        f"""FROM read_csv({literal(path)}, auto_detect = false, header = false, delim = ',',
            quote = '"', escape = '"', allow_quoted_nulls = false, new_line = '\\n',
            max_line_size = {line}, buffer_size = {line + 2**22}, hive_partitioning = false,
            columns = {{{", ".join(f"{cell}: 'VARCHAR'" for cell in cells)}}})"""
    )


def _copy(
    connection: DuckDBPyConnection,
    relation: DuckDBPyRelation,
    cells: Sequence[str],
    path: str,
    options: str,
) -> int:
    select = f"SELECT {', '.join(cells)} FROM workbench_export"
    statement = f"COPY ({select}) TO {literal(path)} ({options}, USE_TMP_FILE false)"
    connection.register("workbench_export", relation)
    ((count,),) = connection.execute(statement).fetchall()
    return int(count)


def _of_query(name: str, cell: str, type: DuckDBPyType) -> _Column:
    kind, text = kind_of(str(type)), f"{cell}::VARCHAR"
    if kind == "nested":
        text = f"to_json({cell}::{_narrowed(type, _KEPT_IN_JSON)})::VARCHAR"
    elif kind == "blob":
        text = f"'\\x' || lower(hex({cell}))"
    elif kind == "decimal" and len({size for _, size in type.children}) == 1:
        text = f"regexp_replace({text}, '^(-?)[.]', '\\10.')"  # DECIMAL(2, 2) is spelt .50.
    else:
        return _Column(name, kind, text, cell)
    return _Column(name, kind, text, text)


def _narrowed(type: DuckDBPyType, kept: re.Pattern[str], huge: str = "VARCHAR") -> str:
    """The type, with text in place of all that a format would round or refuse."""
    if type.id in {"list", "array", "map", "struct"}:
        inner = [
            (name, _narrowed(child, kept, huge))
            for name, child in type.children
            if isinstance(child, DuckDBPyType)
        ]
        if type.id == "map":
            return f"MAP({inner[0][1]}, {inner[1][1]})"
        if type.id == "struct":
            return f"STRUCT({', '.join(f'{quoted(name)} {child}' for name, child in inner)})"
        return f"{inner[0][1]}[]"
    if type.id in {"hugeint", "uhugeint"}:
        return huge
    return str(type) if kept.fullmatch(type.id) else "VARCHAR"


# CSV, TSV and JSON Lines.


def _write_text(
    connection: DuckDBPyConnection,
    relation: DuckDBPyRelation,
    columns: Sequence[_Column],
    format: Format,
    dump: Dump,
    path: str,
) -> None:
    if format == "jsonl":
        cells = [f"{_as_json(column)} AS {quoted(column.name)}" for column in columns]
        dump.count = _copy(connection, relation, cells, path, "FORMAT json")
        return
    separator = "," if format == "csv" else "\t"
    connection.execute("CREATE TEMP SEQUENCE guarded")  # Counts in the same pass that writes.
    cells, forced = [], []
    for number, column in enumerate(columns):
        is_text = column.kind in QUOTED
        if column.kind == "mixed":  # Most often of nothing but integers and floats.
            is_number = f"regexp_full_match({column.text}, {literal(_NUMBER)})"
            is_text = relation.aggregate(f"bool_and({is_number})").fetchall() != [(True,)]
        may_run = is_text and column.kind in {"text", "mixed"}
        cells.append(f"{_guarded(column.text) if may_run else column.plain} AS v{number}")
        forced += [f"v{number}"] * is_text
    options = f"{_DUMP}, DELIMITER {literal(separator)}"
    options += f", FORCE_QUOTE ({', '.join(forced)})" if forced else ""
    dump.count = _copy(connection, relation, cells, path, options)
    dump.head = header(dump.columns, separator, len(forced) == len(columns))
    ((guarded,),) = connection.execute("SELECT nextval('guarded') - 1").fetchall()
    if guarded := guarded + sum(map(could_run, dump.columns)):
        dump.notes.append(
            f"{counted(guarded, 'cell')} of text began like a formula, and had to be guarded with "
            "a leading ' so that a spreadsheet does not run it. XLSX, Parquet and JSONL need none."
        )


def _guarded(text: str) -> str:
    """All that a formula can start with comes before A, which is quicker to test than a pattern."""
    return f"""CASE WHEN {text} COLLATE C < 'A'
        AND regexp_matches({text}, {literal(f"^{FORMULA}")})
        AND NOT regexp_full_match({text}, {literal(HARMLESS)})
        THEN if(nextval('guarded') > 0, '''' || {text}, NULL) ELSE {text} END"""


def _as_json(column: _Column) -> str:
    """As in a reply, a number that a JSON reader would round is a string."""
    text, number = column.text, f"TRY_CAST({column.text} AS DOUBLE)"
    is_small = f"abs({number}) <= {_SAFE_INTEGER}"
    integer = f"WHEN regexp_full_match({text}, '{_INTEGER}') AND {is_small} THEN ({text})::JSON"
    match column.kind:
        case "integer":
            cases = integer
        case "decimal":
            digits = f"length(trim(replace({text}, '.', ''), '-0'))"
            cases = f"""{integer} WHEN {digits} <= 15 AND {is_small} AND length({text}) < 200
                THEN to_json({number})"""
        case "float":
            cases = f"""WHEN isfinite({number}) THEN to_json({number})
                WHEN isnan({number}) THEN to_json('NaN')
                WHEN isinf({number}) THEN to_json(if({number} > 0, 'Infinity', '-Infinity'))"""
        case "mixed":
            is_float = f"isfinite({number}) AND {number}::VARCHAR = {text}"
            cases = f"{integer} WHEN {is_float} THEN to_json({number})"
        case "boolean" | "nested":
            return f"({text})::JSON"
        case "timestamp" | "zoned":
            iso = rf"regexp_replace({text}, '^(\d{{4}}-\d\d-\d\d) ([\d:.+-]+)$', '\1T\2')"
            return rf"regexp_replace({iso}, '(T.*[+-]\d\d)$', '\1:00')"
        case _:
            return text
    return f"CASE {cases} ELSE to_json({text}) END"


# Parquet.


def _query_as_parquet(
    connection: DuckDBPyConnection, relation: DuckDBPyRelation, dump: Dump, path: str
) -> Dump:
    types = relation.types
    choices = [[_narrowed(t, _KEPT_IN_PARQUET, huge) for t in types] for huge in _FOR_HUGE_INTEGERS]

    def write(chosen: list[str]) -> Dump:
        pairs = enumerate(zip(chosen, dump.columns, strict=True), 1)
        cells = [f"#{number}::{type} AS {quoted(name)}" for number, (type, name) in pairs]
        dump.count = _copy(connection, relation, cells, path, "FORMAT parquet")
        pairs_of_types = zip(dump.columns, types, chosen, strict=True)
        dump.notes += _as_text_note(
            [
                name
                for name, own, type in pairs_of_types
                if type == "VARCHAR" and own.id not in {"varchar", "enum", "null"}
            ]
        )
        return dump

    for chosen in choices[:-1] if choices[0] != choices[-1] else ():
        with suppress(duckdb.ConversionException):
            return write(chosen)
        connection.execute("ROLLBACK; BEGIN TRANSACTION READ ONLY")
    return write(choices[-1])


def _dump_as_parquet(
    connection: DuckDBPyConnection,
    relation: DuckDBPyRelation,
    dump: Dump,
    cells: Sequence[str],
    path: str,
) -> None:
    """Each column in its type. One with a value that the type cannot hold stays text."""

    def write(surveyed: Sequence[str]) -> None:
        tests = dict(zip(cells, map(_survey, cells, dump.types), strict=True))
        asked = {cell: sql for cell in surveyed if (sql := tests[cell][0])}
        found = relation.aggregate(", ".join(asked.values())).fetchall()[0] if asked else ()
        types: dict[str, str | None] = dict(zip(cells, dump.types, strict=True))
        types |= {cell: tests[cell][1](answer) for cell, answer in zip(asked, found, strict=True)}
        names = dict(zip(cells, dump.columns, strict=True))
        selected = [f"{_cast(cell, types[cell])} AS {quoted(names[cell])}" for cell in cells]
        _copy(connection, relation, selected, path, "FORMAT parquet")
        dump.notes += _as_text_note([names[cell] for cell in cells if not types[cell]])

    # A survey reads the dump once more. Where a misfit fails its cast, it can wait for that.
    pairs = zip(cells, dump.types, strict=True)
    try:
        write([cell for cell, type in pairs if type in {DECIMAL, MIXED} or type.endswith("]")])
    except duckdb.ConversionException:
        write(cells)


def _cast(cell: str, type: str | None) -> str:
    if type == "BLOB":
        return f"unhex({cell}[3:])"
    if type and type.startswith("TIMESTAMP"):  # DuckDB could take BC for the name of a zone.
        cell = f"if(suffix({cell}, 'BC'), 'BC', {cell})"
    return f"{cell}{'::JSON' * type.endswith(']')}::{type}" if type else cell


def _survey(cell: str, type: str) -> tuple[str, Callable[..., str | None]]:
    """SQL that looks at every value, if need be, and what its answer makes of the type."""
    kind = kind_of(type)
    if kind == "decimal":
        whole, fraction = (f"split_part(ltrim({cell}, '-0'), '.', {part})" for part in (1, 2))
        sizes = (whole, fraction, f"rtrim({fraction}, '0')")
        most = ", ".join(f"coalesce(max(strlen({part})), 0)" for part in sizes)
        # NaN and the infinities hold an a or an i.
        return f"[{most}, count_if(contains({cell}, 'a') OR contains({cell}, 'i'))]", _decimal
    if kind == "mixed":
        type, number = "DOUBLE", f"TRY_CAST({cell} AS DOUBLE)"
        fits = f"""coalesce({number}::VARCHAR IN ({cell}, {cell} || '.0')
            AND (contains({cell}, '.') OR abs({number}) <= {_SAFE_INTEGER}
                OR contains({cell}, 'e')), false)"""
    elif kind == "nested":
        fits = f"NOT prefix({cell}, '[[')"
    elif kind in {"date", "time", "timestamp", "zoned"}:
        fits = f"TRY({_cast(cell, type)}) IS NOT NULL"
    else:
        return "", str
    misfits = f"count_if({cell} IS NOT NULL AND NOT ({fits}))"
    return misfits, lambda count: None if count else type


def _decimal(found: list[int | None]) -> str | None:
    whole, scale, needed, not_finite = (number or 0 for number in found)
    if not_finite or whole + needed > 38:
        return None
    scale = min(scale, 38 - whole)
    return f"DECIMAL({18 if whole + scale < 18 else 38}, {scale})"


def _as_text_note(names: Sequence[str]) -> list[str]:
    note = f"Kept as text, since no type of Parquet's holds every value of: {listed(names)}."
    return [note] if names else []
