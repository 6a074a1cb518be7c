"""Offers the review view as an MCP App. A client that does not declare Apps sees nothing of it."""

import json
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal

from mcp.server.apps import APP_MIME_TYPE, client_supports_apps
from mcp.server.context import CallNext, HandlerResult
from mcp.server.mcpserver import Context
from mcp_types import CallToolResult, TextContent, ToolAnnotations

from workbench_mcp.calls import EFFECT_KEY, Call, Effect, Fields
from workbench_mcp.errors import ToolFailure
from workbench_mcp.server.call_path import WorkbenchServer
from workbench_mcp.server.requests import Request, call_for, failure_result, request_of, run_call
from workbench_mcp.text import compact_json
from workbench_mcp.web.callers import Guard

URI = "ui://workbench/review"
VIEW_KEY = "workbench/review"
"""In a result's `_meta`, which hosts give to the App and keep from the model."""

_SHOWN = (
    "The user is shown it here, with Approve and Reject. Tell them so, and give them the command "
    "in case they do not see it."
)

_has_apps: ContextVar[bool] = ContextVar("has_apps", default=False)


class _OnlyWithApps(Guard):
    def admits(self) -> bool:
        return _has_apps.get()

    def refusal(self, name: str) -> ToolFailure:
        return ToolFailure(f"There is no tool {name!r}.", "Use one of those that are listed.")


def offer_app(server: WorkbenchServer) -> None:
    if server.workspace.settings.read_only:
        return

    def review() -> str:
        """Shows a change with Undo, or what waits with Approve and Reject."""
        from workbench_mcp.ui.markup import document

        return document("app").html

    async def review_show(
        sdk: Context[Any, Any], ticket: str, preview: bool = False
    ) -> CallToolResult:
        """Only for the review App."""
        from workbench_mcp.ui import app

        return await _answer(server, sdk, "review_show", lambda c: app.show(c, ticket, preview))

    async def review_decide(
        sdk: Context[Any, Any],
        ticket: str,
        decision: Literal["approve", "reject", "undo"],
        seen: str,
    ) -> CallToolResult:
        """Only for the review App, which passes on the user's click."""
        from workbench_mcp.ui import app

        return await _answer(server, sdk, decision, lambda c: app.decide(c, ticket, decision, seen))

    server.resource(URI, mime_type=APP_MIME_TYPE, meta={"ui": {"prefersBorder": True}})(review)
    for handler, reads in ((review_show, True), (review_decide, False)):
        server.add_app_tool(
            handler,
            _OnlyWithApps(()),
            annotations=ToolAnnotations(read_only_hint=reads, open_world_hint=not reads),
            meta={"ui": {"visibility": ["app"]}},
        )
    server.middleware.append(partial(_with_app, server))


async def _with_app(
    server: WorkbenchServer, request: Request, call_next: CallNext
) -> HandlerResult:
    _has_apps.set(client_supports_apps(request))
    result = await call_next(request)
    if not isinstance(result, dict):
        return result
    if not _has_apps.get():
        return _without_resource(result) if request.method == "resources/list" else result
    if request.method == "tools/list":
        return {**result, "tools": [*map(_with_view, result["tools"])]}
    if request.method == "tools/call" and "content" in result:
        name = (request.params or {}).get("name")
        if any(each.name == name and _writes(each.meta) for each in await server.list_tools()):
            return await _with_opening(server, request, result)
    return result


def _writes(meta: Fields | None) -> bool:
    return (meta or {}).get(EFFECT_KEY) in {Effect.CHANGE, Effect.PUBLISH}


def _with_view(tool: Fields) -> Fields:
    if not _writes(tool.get("_meta")):
        return tool
    return {**tool, "_meta": {**tool["_meta"], "ui": {"resourceUri": URI}}}


def _without_resource(result: Fields) -> Fields:
    return {**result, "resources": [each for each in result["resources"] if each["uri"] != URI]}


async def _with_opening(server: WorkbenchServer, request: Request, result: Fields) -> Fields:
    from workbench_mcp.ui import app, review

    reply = json.loads(result["content"][0]["text"])
    with suppress(ToolFailure):  # The reply stands without its view.
        view = await run_call(app.opening, call_for(URI, request).within(server.workspace), reply)
        result = {**result, "_meta": {**result.get("_meta", {}), VIEW_KEY: review.visible(view)}}
        if "approval_id" in reply and view["ticket"]:
            # A host need not show a view for an error. The text still says that nothing was done.
            text = compact_json(reply | {"note": _SHOWN})
            result |= {"isError": False, "content": [{"type": "text", "text": text}]}
    return result


async def _answer(
    server: WorkbenchServer, sdk: Context[Any, Any], name: str, work: Callable[[Call], Fields]
) -> CallToolResult:
    """All of it is in `_meta`: beyond the cap on replies, and out of a model's sight."""
    from workbench_mcp.ui.review import refusal, visible

    try:
        view = await run_call(work, call_for(name, request_of(sdk)).within(server.workspace))
        result = CallToolResult(content=[TextContent(text=compact_json({"ok": True}))])
    except ToolFailure as failure:
        view = refusal(failure) | {"next": failure.fields.pop("next", None)}
        result = failure_result(failure)
    return result.model_copy(update={"meta": {VIEW_KEY: visible(view)}})
