"""Offers the toolsets' resources and prompts, with paging and completion."""

from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Any, TypeVar

from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult
from mcp.server.mcpserver.resources import ResourceSecurity
from mcp_types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    Completion,
    CompletionArgument,
    CompletionContext,
    PromptReference,
    ResourceTemplateReference,
)

from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server import replies
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.threads import Request, present_as, run_in_thread
from workbench_mcp.server.toolset import DeclaredText, ResourcePage, Toolset

T = TypeVar("T")

_COMPLETIONS = 100  # The protocol's limit.


def offer(server: WorkbenchServer, toolsets: list[Toolset]) -> None:
    resources = {uri: text for toolset in toolsets for uri, text in toolset.resources.items()}
    prompts = {name: text for toolset in toolsets for name, text in toolset.prompts.items()}
    # The SDK would refuse every absolute path. The sandbox is the judge of those.
    security = ResourceSecurity(exempt_params={"path"})
    for uri, text in resources.items():
        server.resource(uri, mime_type=text.mime_type, security=security)(_handler(server, text))
    for text in prompts.values():
        server.prompt()(_handler(server, text))
    for toolset in toolsets:
        if toolset.list_resources:
            server.middleware.append(_paged_listing(server, toolset.list_resources))

    async def complete(
        reference: PromptReference | ResourceTemplateReference,
        argument: CompletionArgument,
        _: CompletionContext | None,
    ) -> Completion:
        if isinstance(reference, PromptReference):
            text = prompts.get(reference.name)
        else:
            text = resources.get(reference.uri)
        completer = text.completers.get(argument.name) if text else None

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
        return await run_in_thread(function, None, *values, **named)
    except ToolFailure as failure:
        raise MCPError(INVALID_PARAMS, replies.failure_text(failure)) from None
    except Exception as error:
        unexpected = server.unexpected(function.__name__, error)
        raise MCPError(INTERNAL_ERROR, replies.failure_text(unexpected)) from None


def _handler(server: WorkbenchServer, text: DeclaredText) -> Callable[..., Awaitable[str]]:
    async def handler(**arguments: Any) -> str:
        return replies.cap_text(await _answer(server, text.function, **arguments))

    present_as(text.function, handler)
    return handler


def _paged_listing(
    server: WorkbenchServer, list_page: Callable[[Call, str | None], ResourcePage]
) -> Any:
    """The SDK lists a fixed set in one page. Ours follow it, and go on over further pages."""

    async def middleware(request: Request, call_next: CallNext) -> HandlerResult:
        result = await call_next(request)
        if request.method != "resources/list" or not isinstance(result, dict):
            return result
        cursor = (request.params or {}).get("cursor")
        page = await _answer(server, list_page, cursor)
        listed = [{"uri": uri, "name": name} for uri, name in page.names_by_uri.items()]
        result = {**result, "resources": listed if cursor else result["resources"] + listed}
        return {**result, "nextCursor": page.next_cursor} if page.next_cursor else result

    return middleware
