"""From `export_query`'s arguments to a plan. The file is made in a spool, before any lock."""

import os
from functools import partial
from importlib.util import find_spec
from typing import cast

from workbench_mcp.calls import Call, Fields
from workbench_mcp.control.plans import Plan
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files.changes.streams import Content, blocks_of
from workbench_mcp.files.changes.writer import plan_bytes, require_place_for_file
from workbench_mcp.files.paths import explained
from workbench_mcp.sql import answers, jobs
from workbench_mcp.sql.answers import ChartRequest
from workbench_mcp.sql.databases import Database
from workbench_mcp.sql.engine import listed, within_room
from workbench_mcp.sql.export.dump import PATIENCE, Dump, Export, Format
from workbench_mcp.sql.export.signature import JSON_START, QUOTED, header
from workbench_mcp.sql.running import Watched
from workbench_mcp.sql.spool import existing_spool, new_spool_path
from workbench_mcp.text import counted

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_PICTURES = (".png", ".svg")
_CELLS_A_SECOND = 10_000
"""Far fewer than any writer manages. Its work is finite, so a deadline only ends a hang."""


def check_target(call: Call, path: str, has_chart: bool, overwrite: bool) -> None:
    """Before a query is spent on it."""
    extension = os.path.splitext(path)[1].lower()
    require_place_for_file(call, path, overwrite)
    if has_chart and extension not in _PICTURES:
        raise ToolFailure("A chart is a .png or .svg file.", "Change path, or leave chart out.")
    if extension in _PICTURES and not has_chart:
        raise ToolFailure(
            f"A {extension} file is a chart.", "Set chart, with kind, x and y naming the columns."
        )
    if has_chart and not find_spec("vl_convert"):
        raise ToolFailure(
            "Charts are not installed.", user_hint="Install Workbench with its charts extra."
        )
    if not has_chart and extension not in _FORMATS:
        raise ToolFailure(
            f"The path's extension picks the format, and {extension!r} is none.",
            hint=f"End it in one of {', '.join(_FORMATS)}; or, with chart, in .png or .svg.",
        )


def plan_chart(
    call: Call, database: Database, request: ChartRequest, path: str, overwrite: bool
) -> Plan:
    is_svg = path.lower().endswith(".svg")
    drawn = answers.draw(call, database, call.workspace.databases.jobs, request, is_svg)
    facts = _facts(database, len(drawn.rows), drawn.names, drawn.notes)
    about = f"A {request.kind} chart of {counted(len(drawn.rows), 'row')}: {listed(drawn.names)}"
    source = f"a {request.kind} chart of {_source(database, request.sql)}"
    return plan_bytes(
        call, path, Content.of(drawn.image), overwrite, facts, about, source, is_text=False
    )


def plan_rows(call: Call, database: Database, sql: str, path: str, overwrite: bool) -> Plan:
    stem, extension = os.path.splitext(os.path.basename(path))
    format, databases = _FORMATS[extension.lower()], call.workspace.databases
    call.resources.enter_context(existing_spool(folder := new_spool_path()))
    made = os.path.join(folder, "dump")
    dump = cast(Dump, database.query(call, Export(sql, path=made, format=format)))
    if format == "csv" and not dump.may_hold_formulas and QUOTED & {*dump.kinds} <= {"text"}:
        dump.head = header(dump.columns, ",", {*dump.kinds} == {"text"})  # The dump is the file.
    elif not dump.is_final:
        source, made = made, os.path.join(folder, "file")
        seconds = databases.jobs.seconds * PATIENCE
        seconds += dump.count * len(dump.columns) / _CELLS_A_SECOND
        arguments = dump, source, format, made, stem, databases.zone
        with_progress = Watched(call, made, seconds)
        dump = databases.jobs.run(with_progress, jobs.convert_dump, *arguments, at_least=seconds)
    with explained(made):
        file = call.resources.enter_context(open(made, "rb"))  # noqa: SIM115
    skipped = int(format == "jsonl" and dump.count > 0)
    dump.head += JSON_START.encode() * skipped  # In place of the first brace.
    body = partial(blocks_of, file), skipped, os.path.getsize(made) - skipped
    content = Content((dump.head, 0, len(dump.head)), body)
    facts = _facts(database, dump.count, dump.columns, dump.notes)
    about = f"{counted(dump.count, 'row')} of: {facts['columns']}"
    is_text = format not in {"xlsx", "parquet"}
    return plan_bytes(
        call, path, content, overwrite, facts, about, _source(database, sql), is_text=is_text
    )


def _source(database: Database, sql: str) -> str:
    return f"the rows that this query finds in {database.name} when it is written:\n{sql}"


def _facts(database: Database, rows: int, columns: list[str], notes: list[str]) -> Fields:
    facts: Fields = {"rows": rows, "columns": listed([name[:100] for name in columns])}
    return facts | ({"notes": within_room(notes)} if notes else {}) | database.label
