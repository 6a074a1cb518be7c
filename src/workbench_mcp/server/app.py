"""Puts the server together from the toolsets that are switched on."""

import os
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from itertools import islice
from typing import Any, TypeVar

from mcp import MCPError
from mcp.server.apps import Apps
from mcp.server.context import CallNext, HandlerResult
from mcp.server.mcpserver.resources import ResourceSecurity
from mcp.server.request_state import AESGCMRequestStateCodec, RequestStateSecurity
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    Completion,
    CompletionArgument,
    CompletionContext,
    PromptReference,
    ResourceTemplateReference,
)

import workbench_mcp
from workbench_mcp.calendar import tools as calendar_tools
from workbench_mcp.calls import UNTRUSTED_KEY, Call
from workbench_mcp.control import tools as control_tools
from workbench_mcp.errors import ToolFailure
from workbench_mcp.files import tools as files_tools
from workbench_mcp.github import tools as github_tools
from workbench_mcp.rights import EVERY_RIGHT, Rights
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.requests import (
    Request,
    call_for,
    cap_text,
    failure_text,
    present_as,
    run_call,
)
from workbench_mcp.server.review_app import offer_app
from workbench_mcp.settings import Settings
from workbench_mcp.sql import tools as sql_tools
from workbench_mcp.sql.spool import clear_abandoned_spools
from workbench_mcp.toolset import DeclaredText, ResourcePage, Toolset
from workbench_mcp.web.callers import Guard, current_caller
from workbench_mcp.workspace import Workspace

_SECONDS_VALID = 86_400  # The approval behind it has its own expiry, and is used once.

T = TypeVar("T")

_COMPLETIONS = 100  # The protocol's limit.
_LISTINGS = {
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "prompts/list": ("prompts", "name"),
}

_calls_made: ContextVar[list[Call]] = ContextVar("calls_made")

TOOLSETS: Mapping[str, Toolset] = {
    "files": files_tools.toolset,
    "sql": sql_tools.toolset,
    "calendar": calendar_tools.toolset,
    "github": github_tools.toolset,
}

_GENERAL_INSTRUCTIONS = (
    "Answer from what the tools return; never guess a figure. "
    "A failure has a hint that says what to try next. A cut reply says how to continue."
)


# Seals the state that travels with a question, so that any replica can take the answer.


def request_state_security(workspace: Workspace) -> RequestStateSecurity:
    def key() -> bytes:
        if not workspace.settings.state_url:
            return os.urandom(32)
        from workbench_mcp.web.tokens import shared_key

        return shared_key(workspace.database, "request-state")

    return RequestStateSecurity(
        codec=_LazyCodec(key), ttl=_SECONDS_VALID, bind_principal=lambda _: current_caller().id
    )


class _LazyCodec:
    def __init__(self, key: Callable[[], bytes]) -> None:
        self._key = key

    def seal(self, payload: bytes) -> str:
        return self._codec.seal(payload)

    def unseal(self, token: str) -> bytes:
        return self._codec.unseal(token)

    @cached_property
    def _codec(self) -> AESGCMRequestStateCodec:
        return AESGCMRequestStateCodec([self._key()])


# Offers the toolsets' resources and prompts, with paging and completion.


@dataclass(frozen=True)
class _Offered:
    text: DeclaredText
    guard: Guard


def offer(server: WorkbenchServer, toolsets: Mapping[str, Toolset]) -> None:
    offered: dict[str, _Offered] = {}  # By a resource's URI or a prompt's name.
    # The SDK would refuse every absolute path. The sandbox is the judge of those.
    security = ResourceSecurity(exempt_params={"path"})
    for toolset_name, toolset in toolsets.items():
        guard = Guard([toolset_name])
        for uri, text in toolset.resources.items():
            offered[uri] = _Offered(text, guard)
            declare = server.resource(uri, mime_type=text.mime_type, security=security)
            declare(_handler(server, uri, offered[uri]))
        for name, text in toolset.prompts.items():
            offered[name] = _Offered(text, guard)
            server.prompt()(_handler(server, name, offered[name]))
        if toolset.list_resources:
            server.middleware.append(partial(_paged_listing, server, toolset.list_resources, guard))
    server.middleware.extend([partial(_listing_by_rights, offered), _marking_untrusted])

    async def complete(
        reference: PromptReference | ResourceTemplateReference,
        argument: CompletionArgument,
        _: CompletionContext | None,
    ) -> Completion:
        one = offered.get(
            reference.name if isinstance(reference, PromptReference) else reference.uri
        )
        completer = one.text.completers.get(argument.name) if one and one.guard.admits() else None

        def candidates(call: Call) -> list[str]:
            try:
                found = completer(call, argument.value) if completer else ()
                return list(islice(found, _COMPLETIONS + 1))
            except ToolFailure:
                return []  # Half-typed text is often not valid yet.

        values = await _answer(server, candidates)
        return Completion(values=values[:_COMPLETIONS], has_more=len(values) > _COMPLETIONS)

    server.completion()(complete)  # type: ignore[no-untyped-call]


async def _answer(
    server: WorkbenchServer, function: Callable[..., T], /, *values: Any, **named: Any
) -> T:
    try:
        call = call_for(function.__name__, None).within(server.workspace)
        return await run_call(function, call, *values, **named)
    except ToolFailure as failure:
        raise MCPError(INVALID_PARAMS, failure_text(failure)) from None
    except Exception as error:
        unexpected = server.unexpected(function.__name__, error)
        raise MCPError(INTERNAL_ERROR, failure_text(unexpected)) from None


def _handler(server: WorkbenchServer, name: str, one: _Offered) -> Callable[..., Awaitable[str]]:
    @wraps(one.text.function)
    def guarded(call: Call, /, **arguments: Any) -> str:
        if not one.guard.admits():
            raise one.guard.refusal(name)
        _calls_made.get([]).append(call)
        return one.text.function(call, **arguments)

    async def handler(**arguments: Any) -> str:
        return cap_text(await _answer(server, guarded, **arguments))

    present_as(one.text.function, handler)
    return handler


async def _marking_untrusted(ctx: Request, call_next: CallNext) -> HandlerResult:
    """The SDK gives a resource's or a prompt's function no way to set its result's `_meta`."""
    if ctx.method not in {"resources/read", "prompts/get"}:
        return await call_next(ctx)
    calls: list[Call] = []
    _calls_made.set(calls)
    result = await call_next(ctx)
    if isinstance(result, dict) and any(call.untrusted for call in calls):
        return {**result, "_meta": {**result.get("_meta", {}), UNTRUSTED_KEY: True}}
    return result


async def _listing_by_rights(
    offered: Mapping[str, _Offered], request: Request, call_next: CallNext
) -> HandlerResult:
    result = await call_next(request)
    if request.method not in _LISTINGS or not isinstance(result, dict):
        return result
    items, key = _LISTINGS[request.method]
    hidden = {name for name, one in offered.items() if not one.guard.admits()}
    return {**result, items: [item for item in result[items] if item[key] not in hidden]}


async def _paged_listing(
    server: WorkbenchServer,
    list_page: Callable[[Call, str | None], ResourcePage],
    guard: Guard,
    request: Request,
    call_next: CallNext,
) -> HandlerResult:
    """The SDK lists a fixed set in one page. Ours follow it, and go on over further pages."""
    result = await call_next(request)
    if request.method != "resources/list" or not isinstance(result, dict) or not guard.admits():
        return result
    cursor = (request.params or {}).get("cursor")
    page = await _answer(server, list_page, cursor)
    listed = [{"uri": uri, "name": name} for uri, name in page.names_by_uri.items()]
    result = {**result, "resources": listed if cursor else result["resources"] + listed}
    return {**result, "nextCursor": page.next_cursor} if page.next_cursor else result


def create_server(settings: Settings) -> WorkbenchServer:
    """The Workbench server, as an SDK server that a program can add its own tools to."""
    wanted = {*(settings.toolsets or TOOLSETS)}
    workspace = Workspace(settings)
    toolsets = {name: toolset for name, toolset in TOOLSETS.items() if name in wanted}
    instructions = {name: toolset.instructions(settings) for name, toolset in toolsets.items()}
    server = WorkbenchServer(
        workspace,
        name="workbench",
        version=workbench_mcp.__version__,
        instructions=_instructions(instructions, EVERY_RIGHT),
        log_level=None,
        request_state_security=request_state_security(workspace),
        extensions=[Apps()],
    )
    for name, toolset in toolsets.items():
        for tool in toolset.offered(settings):
            if not tool.changes:
                server.declare(tool, [name])
            elif tool.changes in wanted:
                server.declare(tool, [tool.changes], also_reads=name)
    if journalled := [name for name in ("files", "calendar") if name in wanted]:
        for tool in control_tools.toolset.offered(settings):
            server.declare(tool, journalled)
    offer(server, toolsets)
    offer_app(server)
    server.middleware.append(partial(_instructing_by_rights, instructions))
    # In a thread, since a temporary folder can be slow to list.
    threading.Thread(target=clear_abandoned_spools).start()
    try:
        workspace.start()
    except ToolFailure as failure:
        server.log.warn(f"An interrupted change could not be recovered. {failure}")
    return server


def _instructions(by_toolset: Mapping[str, str], rights: Rights) -> str:
    parts = (text for name, text in by_toolset.items() if rights.may_read(name))
    return "\n\n".join(filter(None, [_GENERAL_INSTRUCTIONS, *parts]))


async def _instructing_by_rights(
    by_toolset: Mapping[str, str], request: Request, call_next: CallNext
) -> HandlerResult:
    """The instructions name roots and databases, which not every caller may know of."""
    result, rights = await call_next(request), current_caller().rights
    is_greeting = request.method in {"initialize", "server/discover"}
    if is_greeting and isinstance(result, dict) and not all(map(rights.may_read, by_toolset)):
        return {**result, "instructions": _instructions(by_toolset, rights)}
    return result
