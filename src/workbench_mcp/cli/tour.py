"""The demo: three whole jobs, as real calls to a real server process, and what came back."""

import json
import os
import tempfile
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from mcp_types import CallToolResult
from rich.console import Group
from rich.padding import Padding
from rich.text import Text

from workbench_mcp import system
from workbench_mcp.agent.connection import Command, Connection
from workbench_mcp.agent.events import AgentFailure, ToolRequest
from workbench_mcp.calls import Fields
from workbench_mcp.cli.calendar import agenda_lines
from workbench_mcp.cli.options import ServerOptions
from workbench_mcp.cli.screen import call_line, error_of
from workbench_mcp.cli.terminal import console
from workbench_mcp.cli.views import view
from workbench_mcp.errors import ToolFailure
from workbench_mcp.samples.jobs import write_job_samples
from workbench_mcp.settings.model import VARIABLES

_CONFIG = """\
files.roots = ["samples/jobs"]
calendar.sources.work.ics = "samples/jobs/calendar.ics"
"""
_NEXT_STEPS = """\
workbench demo --samples practice          keep these files, for the guides
workbench install claude-desktop ~/notes   add it to a host (--help names them)
workbench chat --root ~/notes              talk to the agent (needs a model)"""


class _Tour:
    def __init__(self, server: Connection, folder: Path) -> None:
        self._server = server
        self._out = console()
        self._prefix = json.dumps(f"{folder}{os.sep}", ensure_ascii=False)[1:-1]

    def heading(self, text: str) -> None:
        self._out.print(Text.assemble("\n", (f" {text} ", "bold reverse")))

    def ask(self, text: str) -> None:
        self._out.print(Text(f"\n> {text}", "bold"))

    async def call(self, tool: str, **arguments: Any) -> Fields:
        self._out.print(call_line(ToolRequest(tool, tool, _flat(arguments))))
        result = await self._server.call(tool, arguments)
        if result.is_error:
            raise ToolFailure(f"The demo stopped, as {tool} failed. {error_of(result)}")
        # The temporary folder's name would fill half of a line.
        short = result.model_dump_json(by_alias=True).replace(self._prefix, "")
        result = CallToolResult.model_validate_json(short)
        fields = dict(result.structured_content or {})
        parts = agenda_lines(fields) if tool == "list_events" else view(tool, result)
        self._out.print(Padding(Group(*parts), (0, 0, 0, 2), expand=False))
        return fields


def _flat(arguments: Mapping[str, Any]) -> Fields:
    """With the keys of a list's objects in place of the list."""
    flat: Fields = {}
    for key, value in arguments.items():
        for part in value if isinstance(value, list) else [{key: value}]:
            flat |= part
    return flat


async def _bank(tour: _Tour) -> None:
    tour.heading("A year of bank exports, to a workbook")
    tour.ask("Where did my money go in 2026? The twelve exports are in bank.")
    tables = [{"name": "bank", "source": "bank/2026-*.csv"}]
    sql = "SELECT Category, count(*) AS Payments, sum(Amount) AS Total FROM bank"
    await tour.call("run_query", tables=tables, sql=f"{sql} GROUP BY 1 ORDER BY Total")
    tour.ask("Put the whole year in one workbook.")
    await tour.call("export_query", tables=tables, sql="FROM bank", path="2026.xlsx")


async def _contracts(tour: _Tour) -> None:
    tour.heading("A clause across contracts")
    tour.ask("What notice do I have to give under each of my contracts?")
    await tour.call("search_files", base_path="contracts", content_query="notice period")
    tour.ask("Make it 30 days in the cleaning agreement.")
    edits = [{"old_text": "60 days", "new_text": "30 days"}]
    edited = await tour.call("edit_file", path="contracts/cleaning.docx", edits=edits)
    tour.ask("No, take that back.")
    await tour.call("undo_change", change_id=edited["change_id"])


async def _week(tour: _Tour, monday: date) -> None:
    tour.heading("Next week")
    tour.ask("Book three hours for the report, as early next week as you can.")
    first, last = str(monday), str(monday + timedelta(4))
    found = await tour.call("find_free_slot", duration_minutes=180, after=first, max_slots=1)
    start, end = (found["slots"][0][key][:16] for key in ("start", "end"))
    await tour.call("create_event", title="Write the report", start=start, end=end)
    await tour.call("list_events", start=first, end=last)


async def run_tour() -> None:
    out, today = console(), datetime.now().astimezone().date()
    monday = today + timedelta(7 - today.weekday())
    with tempfile.TemporaryDirectory(prefix="workbench-") as home:
        folder = Path(system.real_path(home), "samples", "jobs")
        write_job_samples(folder, monday)
        Path(home, "config.toml").write_text(_CONFIG, "utf-8")
        # Blank variables keep the user's own roots and settings out of it.
        environment = {**os.environ, **dict.fromkeys(VARIABLES, ""), "WORKBENCH_HOME": home}
        server = Connection(Command(ServerOptions().serve_command(), environment))
        try:
            await server.connect()
            out.print(
                f"Three jobs on throwaway sample files, by a real server of {len(server.tools)} "
                "tools.\nThe calls that a model would choose are scripted. The replies are real."
            )
            tour = _Tour(server, folder)
            await _bank(tour)
            await _contracts(tour)
            await _week(tour, monday)
        except AgentFailure as failure:
            raise ToolFailure(str(failure)) from None
        finally:
            await server.close()
    tour.heading("Your turn")
    out.print(f"\n{_NEXT_STEPS}")
