"""Puts the server together from the toolsets that are switched on."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from mcp.server.context import CallNext, HandlerResult

import workbench_mcp
from workbench_mcp.auth.callers import current_caller
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import EVERY_RIGHT, Rights
from workbench_mcp.server import resources
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.requests import Request
from workbench_mcp.server.sealing import request_state_security
from workbench_mcp.server.toolset import Toolset
from workbench_mcp.server.toolsets import calendar, files, github, journal, sql
from workbench_mcp.server.workspace import Workspace
from workbench_mcp.settings import Settings
from workbench_mcp.sql.tables import spool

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
    server = WorkbenchServer(
        workspace,
        name="workbench",
        version=workbench_mcp.__version__,
        instructions=_instructions(toolsets, EVERY_RIGHT),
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
    server.middleware.append(partial(_instructing_by_rights, toolsets))
    # In a thread, since a temporary folder can be slow to list.
    threading.Thread(target=spool.clear_abandoned).start()
    try:
        workspace.recover()
    except ToolFailure as failure:
        server.log.warn(f"An interrupted change could not be settled. {failure}")
    return server


def _instructions(toolsets: Mapping[str, Toolset], rights: Rights) -> str:
    parts = (each.instructions for name, each in toolsets.items() if rights.may_read(name))
    return "\n\n".join(filter(None, [_GENERAL_INSTRUCTIONS, *parts]))


async def _instructing_by_rights(
    toolsets: Mapping[str, Toolset], request: Request, call_next: CallNext
) -> HandlerResult:
    """The instructions name roots and databases, which not every caller may know of."""
    result, rights = await call_next(request), current_caller().rights
    is_greeting = request.method in {"initialize", "server/discover"}
    if is_greeting and isinstance(result, dict) and not all(map(rights.may_read, toolsets)):
        return {**result, "instructions": _instructions(toolsets, rights)}
    return result
