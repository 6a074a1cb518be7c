"""Puts the server together from the toolsets that are switched on."""

from collections.abc import Callable, Mapping

import workbench_mcp
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server import resources
from workbench_mcp.server.call_log import CallLog
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.consent import Consent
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
    toolsets = [build(workspace) for name, build in _BUILDERS.items() if name in wanted]
    if wanted & {"files", "calendar"}:
        toolsets.append(journal.build(workspace))
    paragraphs = [_GENERAL_INSTRUCTIONS, *(toolset.instructions for toolset in toolsets)]
    server = WorkbenchServer(
        log=CallLog(settings.folders.state / "server.log"),
        consent=Consent(lambda: workspace.outbox),
        read_only=settings.read_only,
        name="workbench",
        version=workbench_mcp.__version__,
        instructions="\n\n".join(filter(None, paragraphs)),
        log_level=None,
    )
    for toolset in toolsets:
        for tool in toolset.tools:
            server.declare(tool)
    resources.offer(server, toolsets)
    try:
        workspace.recover()
    except ToolFailure as failure:
        server.log.warn(f"An interrupted change could not be settled. {failure}")
    for name in _without_effect(settings):
        server.log.warn(f"{name} is set, but this release does not use it.")
    return server


def _without_effect(settings: Settings) -> list[str]:
    """Reserved settings are checked like any other, but nobody should believe that they work."""
    reserved = ("state_url", "servers", "peers", "a2a", "auth")
    return [name for name in reserved if name in settings.model_fields_set]
