"""The way of every tool call: authorise, validate, run or plan, shape, cap, log."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp_types import (
    INVALID_PARAMS,
    CallToolResult,
    GetPromptResult,
    InputRequiredResult,
    Tool,
    ToolAnnotations,
)
from pydantic import ValidationError
from starlette.applications import Starlette

from workbench_mcp.calls import (
    ASKS_KEY,
    EFFECT_KEY,
    PREVIEW_KEY,
    STEPS_KEY,
    UNTRUSTED_KEY,
    Call,
    Effect,
    Fields,
)
from workbench_mcp.control.held import hold_call
from workbench_mcp.control.plans import Plan, Post
from workbench_mcp.control.rules import judge_tool
from workbench_mcp.errors import ToolFailure, no_such_tool, not_installed
from workbench_mcp.server.consent import Consent
from workbench_mcp.server.requests import (
    bad_arguments,
    call_for,
    cap_result,
    cap_text,
    check_arguments,
    failure_result,
    flat_schema,
    present_as,
    request_of,
    run_call,
    success_result,
)
from workbench_mcp.toolset import DeclaredTool
from workbench_mcp.web.callers import Guard, current_caller
from workbench_mcp.workspace import Workspace


class WorkbenchServer(MCPServer[Any]):
    """An SDK server. Tools that a program adds with `@server.tool()` take the same path."""

    def __init__(self, workspace: Workspace, **options: Any) -> None:
        self.workspace = workspace
        self.log = workspace.log
        self._consent = Consent(lambda: workspace.control.outbox)
        self._read_only = workspace.settings.read_only
        self._listed: dict[str, Tool] | None = None
        self._guards: dict[str, Guard] = {}
        self._app_tools: set[str] = set()
        super().__init__(**options)

    def declare(self, tool: DeclaredTool, toolsets: Sequence[str], also_reads: str = "") -> None:
        """A caller needs a right to any one of `toolsets`, and the right to read `also_reads`."""
        self._guards[tool.function.__name__] = Guard(
            toolsets, writes=tool.effect is not Effect.READ, also_reads=also_reads
        )

        def planned(call: Call, /, **arguments: Any) -> Fields | Post:
            function = cast("Callable[..., Plan]", tool.function)
            return self.workspace.control.run(call, function, arguments, toolsets)

        async def handler(
            sdk: Context[Any, Any], **arguments: Any
        ) -> CallToolResult | InputRequiredResult:
            call = call_for(tool.function.__name__, request_of(sdk)).within(self.workspace)
            work: Callable[..., Any] = tool.function if tool.effect is Effect.READ else planned
            try:
                reply = await run_call(work, call, **arguments)
                if isinstance(reply, Post):
                    reply = await self._consent.publish(call.tool, reply, sdk)
                    if isinstance(reply, CallToolResult | InputRequiredResult):
                        return reply
            except ToolFailure as failure:
                return _marked(failure_result(failure, request_of(sdk)), call.untrusted)
            # Beyond the cap on replies, as a question is.
            steps = reply.pop(STEPS_KEY, "") if call.preview and isinstance(reply, dict) else ""
            return _marked(success_result(reply), tool.untrusted or call.untrusted, steps)

        present_as(tool.function, handler)
        reads = tool.effect is Effect.READ
        annotations = ToolAnnotations(
            read_only_hint=reads,
            destructive_hint=tool.destructive,
            idempotent_hint=reads,
            open_world_hint=tool.untrusted,
        )
        meta = {EFFECT_KEY: tool.effect.value}
        self.add_tool(handler, annotations=annotations, meta=meta, structured_output=False)

    def add_app_tool(self, handler: Callable[..., Any], guard: Guard, **options: Any) -> None:
        """One that the user calls with a click, so that no rule needs to ask about it."""
        self._guards[handler.__name__] = guard
        self._app_tools.add(handler.__name__)
        self.add_tool(handler, structured_output=False, **options)

    def add_tool(self, *values: Any, **named: Any) -> None:
        super().add_tool(*values, **named)
        self._listed = None

    def remove_tool(self, name: str) -> None:
        super().remove_tool(name)
        self._listed = None

    def streamable_http_app(self, **options: Any) -> Starlette:
        from workbench_mcp.server.http import gated

        # The SDK's limit is for all callers together, so that one could use it up.
        return gated(self, super().streamable_http_app, **{"max_sessions": None} | options)

    def sse_app(self, **options: Any) -> Starlette:
        from workbench_mcp.server.http import gated

        return gated(self, super().sse_app, **options)

    async def list_tools(self) -> list[Tool]:
        return [tool for name, tool in (await self._tools_by_name()).items() if self._may_use(name)]

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        started = time.perf_counter()
        outcome = "failed"
        try:
            result = await self._run(name, arguments, context)
            if isinstance(result, InputRequiredResult):
                outcome = "asked"
                return result
            outcome = "failed" if result.is_error else "ok"
            return result
        except ToolFailure as failure:
            return failure_result(failure, request_of(context) if context else None)
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            seconds = time.perf_counter() - started
            self.log.call(name, arguments, outcome, seconds, current_caller().name)

    async def get_prompt(
        self,
        name: str,
        arguments: dict[str, Any] | None = None,
        context: Context[Any, Any] | None = None,
    ) -> GetPromptResult | InputRequiredResult:
        """The SDK would call an unknown argument an internal error, and log its value."""
        for prompt in await self.list_prompts():
            known = [argument.name for argument in prompt.arguments or ()]
            if prompt.name == name and (unknown := (arguments or {}).keys() - known):
                message = f"{name} has no argument {min(unknown)!r}. It takes: {', '.join(known)}."
                raise MCPError(INVALID_PARAMS, cap_text(message))
        return await super().get_prompt(name, arguments, context)

    def unexpected(self, name: str, error: BaseException) -> ToolFailure:
        self.log.crash(error)
        if isinstance(error, ImportError):
            return not_installed(error)
        return ToolFailure(
            f"{name} failed unexpectedly ({type(error).__name__}).",
            hint=f"This is a fault in the server. The user can find details in {self.log.file}.",
            user_hint=f"This is a fault in Workbench. The details are in {self.log.file}.",
        )

    async def _run(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None
    ) -> CallToolResult | InputRequiredResult:
        tool = await self._find(name)
        (verdict := judge_tool(self.workspace.settings.rules, name)).require_not_denied()
        checked = check_arguments(name, tool.input_schema, arguments)
        if ASKS_KEY in (tool.meta or {}):
            sdk = context or Context(mcp_server=self)
            held = hold_call(call_for(name, request_of(sdk)), verdict.why, checked)
            if not isinstance(answer := await self._consent.publish(name, held, sdk), Mapping):
                return answer
        _refuse_false_preview(tool, context)
        try:
            result = await super().call_tool(name, checked, context)
        except MCPError:
            raise
        except ToolError as wrapper:
            cause = wrapper.__cause__ or wrapper
            if isinstance(cause, ToolFailure):
                raise cause from None
            if isinstance(wrapper, UnexpectedToolError):
                raise self.unexpected(name, cause) from None
            if isinstance(cause, ValidationError):
                raise bad_arguments(name, tool.input_schema, cause) from None
            raise ToolFailure(str(cause), "Check the arguments and try again.") from None
        if EFFECT_KEY in (tool.meta or {}) or isinstance(result, InputRequiredResult):
            return result
        return cap_result(result)

    async def _find(self, name: str) -> Tool:
        tools = await self._tools_by_name()
        if name in tools:
            if not self._may_use(name):
                raise self._guards[name].refusal(name)
            return tools[name]
        if any(tool.name == name for tool in await super().list_tools()):
            raise ToolFailure(
                f"{name} is switched off, because this server is read-only.",
                hint="Only the user can allow changes, by starting it without --read-only.",
                user_hint="To allow changes, start it without --read-only.",
            )
        raise no_such_tool(name, [*filter(self._may_use, tools)])

    def _may_use(self, name: str) -> bool:
        return name not in self._guards or self._guards[name].admits()

    async def _tools_by_name(self) -> dict[str, Tool]:
        if self._listed is None:
            self._listed = {
                tool.name: tool.model_copy(
                    update={
                        "input_schema": flat_schema(tool.input_schema),
                        "meta": self._meta_of(tool),
                    }
                )
                for tool in await super().list_tools()
                if not self._read_only or (tool.annotations and tool.annotations.read_only_hint)
            }
        return self._listed

    def _meta_of(self, tool: Tool) -> dict[str, Any] | None:
        """A tool that makes no plan is asked about before it runs, if a rule says so."""
        plans = (tool.meta or {}).get(EFFECT_KEY, Effect.READ) != Effect.READ
        asks = judge_tool(self.workspace.settings.rules, tool.name).action == "ask"
        if plans or not asks or tool.name in self._app_tools:
            return tool.meta
        return {**(tool.meta or {}), ASKS_KEY: True}


def _marked(result: CallToolResult, untrusted: bool, steps: str = "") -> CallToolResult:
    meta = {
        key: value for key, value in {UNTRUSTED_KEY: untrusted, STEPS_KEY: steps}.items() if value
    }
    return result.model_copy(update={"meta": meta}) if meta else result


def _refuse_false_preview(tool: Tool, context: Context[Any, Any] | None) -> None:
    """A program's own tool knows nothing of previews, and would simply run."""
    request = request_of(context) if context else None
    if request and (request.meta or {}).get(PREVIEW_KEY) and EFFECT_KEY not in (tool.meta or {}):
        raise ToolFailure(f"{tool.name} cannot be previewed.", hint="Call it without a preview.")
