"""Puts the server together from the toolsets that are switched on."""

from collections.abc import Callable, Mapping

import workbench_mcp
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server import resources
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.sealing import request_state_security
from workbench_mcp.server.toolset import Toolset
from workbench_mcp.server.toolsets import calendar, files, github, journal, sql
from workbench_mcp.server.workspace import Workspace
from workbench_mcp.settings import Settings

_BUILDERS: Mapping[str, Callable[[Workspace], Toolset]] = {
    "files": files.build,
    "sql": sql.build,
    "calendar": calendar.build,
    "github": github.build,
}

_GENERAL_INSTRUCTIONS = (
    "Answer from what the tools return; never guess a figure. "
    "A failure has a hint that says what to try next. A cut reply says how to continue."
)


def create_server(settings: Settings) -> WorkbenchServer:
    """The Workbench server, as an SDK server that a program can add its own tools to."""
    wanted = {*(settings.toolsets or _BUILDERS)}
    workspace = Workspace(settings)
    toolsets = {name: build(workspace) for name, build in _BUILDERS.items() if name in wanted}
    paragraphs = [_GENERAL_INSTRUCTIONS, *(each.instructions for each in toolsets.values())]
    server = WorkbenchServer(
        workspace,
        name="workbench",
        version=workbench_mcp.__version__,
        instructions="\n\n".join(filter(None, paragraphs)),
        log_level=None,
        request_state_security=request_state_security(workspace),
    )
    for name, toolset in toolsets.items():
        for tool in toolset.tools:
            server.declare(tool, [name])
    if journalled := [name for name in ("files", "calendar") if name in wanted]:
        for tool in journal.build(workspace).tools:
            server.declare(tool, journalled)
    resources.offer(server, toolsets)
    try:
        workspace.recover()
    except ToolFailure as failure:
        server.log.warn(f"An interrupted change could not be settled. {failure}")
    return server
