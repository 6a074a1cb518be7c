"""The demo's tour: real calls to a real server process, and what came back."""

import os
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_types import CallToolResult
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from workbench_mcp.agent.connection import Command, Connection
from workbench_mcp.agent.events import AgentFailure
from workbench_mcp.cli.options import ServerOptions
from workbench_mcp.cli.results import rows_table, text_of
from workbench_mcp.cli.terminal import coloured_diff, console, inert
from workbench_mcp.errors import ToolFailure
from workbench_mcp.settings.model import VARIABLES
from workbench_mcp.text import compact_json

_MOST_OPEN_TICKETS = (
    "SELECT c.name, count(*) AS open_tickets, group_concat(t.priority, ', ') AS priorities "
    "FROM tickets t JOIN customers c ON c.id = t.customer_id WHERE t.status = 'open' "
    "GROUP BY c.id ORDER BY open_tickets DESC, c.name LIMIT 3"
)
_NEXT_STEPS = """\
workbench tools                            list the tools
workbench install claude-desktop ~/notes   add it to a host (--help names them)
workbench chat --root ~/notes              talk to the agent (needs a model)"""


class _Tour:
    def __init__(self, server: Connection) -> None:
        self._server = server
        self._out = console()
        self.surprises: list[str] = []

    def heading(self, text: str) -> None:
        self._out.print(Text(f"\n{text}", "bold"))

    async def call(self, tool: str, *, refused: bool = False, **arguments: Any) -> dict[str, Any]:
        words = (f"{name}={compact_json(value)}" for name, value in arguments.items())
        self._out.print(Text.assemble((f"> {tool} ", "cyan"), (" ".join(words), "dim")))
        result = await self._server.call(tool, arguments)
        self._out.print(Padding(_rendered(result), (0, 0, 0, 2), expand=False))
        if result.is_error != refused:
            self.surprises.append(tool)
        return dict(result.structured_content or {})


async def _database(tour: _Tour) -> None:
    tour.heading("Which customer has the most open tickets?")
    await tour.call("list_tables")
    await tour.call("run_query", sql=_MOST_OPEN_TICKETS)
    tour.heading("The database cannot be written to")
    await tour.call("run_query", refused=True, sql="DELETE FROM tickets")


async def _files(tour: _Tour) -> None:
    tour.heading("Why do their exports fail?")
    await tour.call("search_files", content_query="timeout")
    tour.heading("Mend the config, then think better of it")
    edits = [{"old_text": "timeout_seconds = 30", "new_text": "timeout_seconds = 90"}]
    edited = await tour.call("edit_file", path="config/export.toml", edits=edits)
    await tour.call("undo_change", change_id=edited.get("change_id"))
    await tour.call("read_file", path="config/export.toml", start_line=3, end_line=5)
    tour.heading("Nothing outside the roots can be reached")
    await tour.call("read_file", refused=True, path="../../secrets.txt")


async def _spreadsheet(tour: _Tour) -> None:
    tour.heading("A CSV file is a table, with no set-up")
    sql = "SELECT region, sum(revenue) AS revenue FROM sales GROUP BY region ORDER BY region"
    await tour.call("run_query", database="data/sales.csv", sql=sql)


async def _calendar(tour: _Tour) -> None:
    tour.heading("Book a call with them, in the first free slot")
    found = await tour.call("find_free_slot", duration_minutes=30, max_slots=1)
    start = found["slots"][0]["start"] if found.get("slots") else ""
    await tour.call("create_event", title="Call Lumen Retail", start=start, duration_minutes=30)
    tour.heading("It will not double-book")
    await tour.call("create_event", refused=True, title="Team lunch", start=start)


async def _github(tour: _Tour) -> None:
    tour.heading("Is it a known issue? With no repository named, these are samples")
    await tour.call("search_issues", query="times out")
    tour.heading("A post needs a token, and then your yes")
    await tour.call("comment_on_issue", refused=True, number=4, body="Raising the timeout helps.")


_STEPS: tuple[Callable[[_Tour], Awaitable[None]], ...] = (
    _database,
    _files,
    _spreadsheet,
    _calendar,
    _github,
)


async def run_tour() -> None:
    out = console()
    with tempfile.TemporaryDirectory(prefix="workbench-") as home:
        # Blank variables keep the user's own roots and settings out of it.
        environment = {**os.environ, **dict.fromkeys(VARIABLES, ""), "WORKBENCH_HOME": home}
        server = Connection(Command(ServerOptions().serve_command(), environment))
        try:
            revision = (await server.connect()).protocol_version
            out.print(
                f"Started a server on throwaway sample data: MCP {revision}, "
                f"{len(server.tools)} tools.\nEvery result below is its real reply."
            )
            tour = _Tour(server)
            for step in _STEPS:
                await step(tour)
        except AgentFailure as failure:
            raise ToolFailure(str(failure)) from None
        finally:
            await server.close()
    if tour.surprises:
        raise ToolFailure(f"These calls did not go as they should: {', '.join(tour.surprises)}.")
    tour.heading("Next")
    out.print(_NEXT_STEPS)


def _rendered(result: CallToolResult) -> RenderableType:
    if diff := (result.structured_content or {}).get("diff"):
        return coloured_diff(diff)
    style = "yellow" if result.is_error else ""
    return rows_table(result) or Text(inert(text_of(result)).rstrip("\n"), style)
