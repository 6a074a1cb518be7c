"""Workbench with one more tool. Give a host this command: python own_tool.py FOLDER..."""

import sys
from datetime import date

from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from workbench_mcp import Settings, create_server

server = create_server(Settings(files={"roots": sys.argv[1:]}))


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def days_between(start: date, end: date) -> int:
    """Count the days from one date to a later one."""
    if end < start:
        raise ToolError(f"{end} is before {start}.")
    return (end - start).days


if __name__ == "__main__":
    server.run()
