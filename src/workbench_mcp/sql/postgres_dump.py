"""A whole result or table from PostgreSQL, through COPY, which is many times quicker than rows."""

import re

from psycopg import errors

from workbench_mcp.errors import ToolFailure
from workbench_mcp.sql.engine import Copied, Table, listed, quoted, too_many_digits
from workbench_mcp.sql.export.dump import DECIMAL, Dump, Export, batches, write_blocks
from workbench_mcp.sql.postgres_session import Connection, columns_of, parse, undone

# DuckDB's names. Any other type is text.
_TYPES = {
    **dict.fromkeys(("int2", "int4", "int8", "oid"), "BIGINT"),
    **dict.fromkeys(("numeric", "money"), DECIMAL),
    "bool": "BOOLEAN",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "bytea": "BLOB",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
}
_CASTS = {"bool": "::pg_catalog.text", "money": "::pg_catalog.numeric"}
_IN_JSON = frozenset({"BIGINT", "BOOLEAN", "FLOAT", "DOUBLE"})
_SEMICOLONS_TRIED = 20
_BEFORE_CHRIST = """CASE WHEN {0} >= '0001-01-01' THEN {0}::text
    ELSE regexp_replace({0}::text, '^([^ ]+)(.*) BC$', E'\\\\1 (BC)\\\\2') END"""


def write_dump(connection: Connection, sql: str, export: Export) -> Dump:
    # Once the server has parsed it as one whole statement, it cannot close the brackets round it.
    if not (columns := columns_of(connection, sql)):
        raise ToolFailure("The query gives no columns.", hint="Select at least one.")
    aliases = [f"c{index}" for index in range(len(columns))]
    typed = [_cell(connection, a, *c[1:]) for a, c in zip(aliases, columns, strict=True)]
    texts = [alias for alias, (_, type) in zip(aliases, typed, strict=True) if type == "VARCHAR"]
    forced = f", FORCE_QUOTE ({', '.join(texts)})" if texts else ""
    copy = f"""COPY (SELECT {", ".join(cell for cell, _ in typed)}
        FROM ({_without_end(connection, sql)}\n) AS result({", ".join(aliases)})
        LIMIT {export.limit or "ALL"}) TO STDOUT (FORMAT csv, ENCODING 'UTF8'{forced})"""
    with (
        open(export.path, "wb") as file,
        connection.cursor() as cursor,
        cursor.copy(copy.encode()) as rows,
    ):
        blocks = batches(iter(rows), b"".join)
        dump = write_blocks(file, [name for name, *_ in columns], blocks)
    dump.types = [type for _, type in typed]
    return dump


def _cell(connection: Connection, alias: str, oid: int, modifier: int) -> tuple[str, str]:
    """SQL that spells a column as a dump does, and its type."""
    if not (known := connection.adapters.types.get(oid)):
        return alias, "VARCHAR"
    type = _TYPES.get(known.name, "VARCHAR")
    if known.oid == oid:
        digits, scale = divmod(modifier - 4, 2**16)
        if type == DECIMAL and scale <= digits <= 38:
            type = f"DECIMAL({digits}, {scale})"
        return alias + _CASTS.get(known.name, ""), type
    if type in _IN_JSON and known.name != "oid":
        return f"pg_catalog.to_json({alias})", f"{type}[]"
    is_timestamp = type.startswith("TIMESTAMP")  # JSON spells those as a reply does.
    return (
        f"pg_catalog.to_json({alias}{'' if is_timestamp else '::pg_catalog.text[]'})",
        "VARCHAR[]",
    )


def _without_end(connection: Connection, sql: str) -> str:
    """Without the semicolon that ends it. The server tells that from one in a string or comment."""
    ends = [found.start() for found in re.finditer(r";(?=[\s;]*+(?:--|/\*|\Z))", sql)]
    for end in ends[-_SEMICOLONS_TRIED:]:
        with undone(connection):
            # Only where the statement has ended is a second one refused for being a second.
            if _starts_another(connection, f"{sql[:end]};SELECT"):
                return sql[:end]
    return sql


def _starts_another(connection: Connection, sql: str) -> bool:
    try:
        parse(connection, sql)
    except errors.SyntaxError as error:
        return error.diag.source_function == "exec_parse_message"
    return False


# A table for a join in DuckDB.


def write_copy(connection: Connection, table: Table, path: str) -> Copied:
    cells, types, as_text = [], {}, []
    for name, oid, _ in columns_of(connection, f"SELECT * FROM {table.sql_name}"):
        known, cell = connection.adapters.types.get(oid), quoted(name)
        own = known.name if known and known.oid == oid else "text"
        type = _TYPES.get(own, "VARCHAR")
        if type == DECIMAL:
            cell += "::numeric"
            type = _decimal_type(connection, table, name)
            as_text += [name] * (type == "VARCHAR")
        elif type.startswith(("DATE", "TIMESTAMP")):  # DuckDB passes over a BC at the end.
            cell = _BEFORE_CHRIST.format(cell)
        elif own == "interval":  # It takes no plus sign.
            cell, type = f"replace({cell}::text, '+', '')", "INTERVAL"
        elif type in {"VARCHAR", "BLOB"}:
            cell, type = f"{cell}::text", "VARCHAR"
        cells.append(cell)
        types[name] = type
    copy = f"COPY (SELECT {', '.join(cells)} FROM {table.sql_name}) TO STDOUT (FORMAT csv, HEADER)"
    with (
        open(path, "wb") as file,
        connection.cursor() as cursor,
        cursor.copy(copy.encode()) as rows,
    ):
        file.writelines(rows)
    note = f"{table.name}: A join has no decimal for NaN or infinity, so these are text: "
    return Copied(types, [f"{note}{listed(as_text)}."] if as_text else [])


def _decimal_type(connection: Connection, table: Table, name: str) -> str:
    """One that holds every value exactly, since a column need not declare its scale."""
    cell = f"{quoted(name)}::numeric"
    ((scale, largest),) = connection.execute(
        f"""SELECT coalesce(max(scale({cell})), 0), trunc(coalesce(max(abs({cell})), 0))::text
        FROM {table.sql_name}""".encode()
    )
    if not largest.isdigit():
        return "VARCHAR"
    if scale + len(largest) > 38:
        raise too_many_digits(name, table.name)
    return f"DECIMAL(38, {scale})"
