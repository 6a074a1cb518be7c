"""The SQL tools, resource and prompt."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar, Literal

from workbench_mcp.calls import Call, Reply
from workbench_mcp.control.plans import Plan
from workbench_mcp.sql.options import TableSpec
from workbench_mcp.text import compact_json
from workbench_mcp.toolset import Offset, Positive, Toolset

_INSTRUCTIONS = (
    "SQL is read-only. `database` is a name from list_tables, or the path of a SQLite, CSV, "
    "XLSX, Parquet or JSON file, or of a folder of them to join. Use SQL, not reading, to "
    "count or sum a data file. Call describe_schema first: it names the dialect. Aggregate in "
    "SQL; never total truncated rows. Pass on `notes` that bear on the answer, and say if data "
    "is a sample. Big integers and decimals come as exact strings."
)


toolset = Toolset(lambda _: _INSTRUCTIONS)


@toolset.read
def list_tables(call: Call, database: str | None = None, offset: Offset = 0) -> Reply:
    """List the databases, and their tables with row counts."""
    from workbench_mcp.sql import answers

    return answers.list_tables(call, call.workspace.databases, database, offset)


@toolset.read
def describe_schema(
    call: Call, table: str | None = None, database: str | None = None, offset: Offset = 0
) -> Reply:
    """Show the SQL dialect, and the columns, types and keys of one table or all."""
    from workbench_mcp.sql import answers

    return answers.describe(call, call.workspace.databases, database, table, offset)


@toolset.read
def run_query(
    call: Call,
    sql: str,
    database: str | None = None,
    max_rows: Positive = 200,
    compact: bool = False,
    tables: list[TableSpec] | None = None,
) -> Reply:
    """Run one read-only SQL query. database: a name, or the path of a data file (CSV, XLSX,
    SQLite...) or folder; sales.csv is table sales. compact: rows as arrays. tables, instead of
    database: joins sources (each a database, file or glob) in DuckDB SQL; sets how to read them."""
    from workbench_mcp.sql import answers

    with call.workspace.databases.chosen(call, database, tables) as chosen:
        return answers.run_query(call, chosen, sql, max_rows, compact)


@toolset.only_if(lambda _: bool(find_spec("vl_convert")))
@toolset.read
def chart_query(
    call: Call,
    sql: str,
    kind: Literal["bar", "line", "scatter"],
    x: str,
    y: str,
    series: str | None = None,
    title: str | None = None,
    database: str | None = None,
    tables: list[TableSpec] | None = None,
) -> Reply:
    """Draw a query's result as a PNG. x, y and series name its columns. tables: as in run_query."""
    from workbench_mcp.sql import answers

    request = answers.ChartRequest(sql, kind, x, y, series, title)
    with call.workspace.databases.chosen(call, database, tables) as chosen:
        return answers.chart_query(call, chosen, call.workspace.databases.jobs, request)


@dataclass(frozen=True)
class ChartSpec:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    kind: Literal["bar", "line", "scatter"]
    x: str
    y: str
    series: str | None = None
    title: str | None = None


@toolset.change_to_files
def export_query(
    call: Call,
    sql: str,
    path: str,
    database: str | None = None,
    tables: list[TableSpec] | None = None,
    chart: ChartSpec | None = None,
    overwrite: bool = False,
) -> Plan:
    """Save a query's whole result (.csv .tsv .xlsx .parquet .jsonl) or chart (.png .svg). Can be
    undone."""
    from workbench_mcp.sql.answers import ChartRequest
    from workbench_mcp.sql.export import planning

    planning.check_target(call, path, bool(chart), overwrite)
    with call.workspace.databases.chosen(call, database, tables) as chosen:
        if chart:
            request = ChartRequest(sql, **vars(chart))
            return planning.plan_chart(call, chosen, request, path, overwrite)
        return planning.plan_rows(call, chosen, sql, path, overwrite)


@toolset.resource("db://schema", "application/json")
def database_schema(call: Call) -> str:
    """The tables, columns and keys of the databases, as describe_schema gives them."""
    from workbench_mcp.sql import answers

    return compact_json(answers.describe(call, call.workspace.databases, None, None, 0))


def customer_names(call: Call, typed: str) -> Iterable[str]:
    from workbench_mcp.sql import answers

    return answers.names_starting(call, call.workspace.databases, typed)


@toolset.prompt(customer=customer_names)
def customer_health_check(call: Call, customer: str) -> str:
    """Judge how a customer is doing, from their support tickets."""
    from workbench_mcp.sql import answers

    return answers.health_check(customer)
