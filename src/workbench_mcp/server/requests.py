"""Between the SDK and a declared function: its arguments, its thread and its reply."""

import asyncio
import base64
import hashlib
import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import Context
from mcp_types import CallToolResult, ContentBlock, ImageContent, TextContent
from pydantic import ValidationError
from pydantic_core import to_json

from workbench_mcp.calls import (
    FOR_PERSON_KEY,
    IDEMPOTENCY_KEY,
    IF_VERSION_KEY,
    PREVIEW_KEY,
    REPLY_LIMIT,
    Call,
    Picture,
    Reply,
)
from workbench_mcp.errors import ToolFailure, suggestion
from workbench_mcp.text import (
    byte_size,
    compact_json,
    encodable,
    fitting_start,
    json_size,
    one_line,
    shorten_middle,
)
from workbench_mcp.web.callers import current_caller

Request = ServerRequestContext[Any, Any]

_CALLER_LIMIT = 100

T = TypeVar("T")

_threads: ContextVar[anyio.CapacityLimiter | None] = ContextVar("threads", default=None)

Schema = Mapping[str, Any]

_PROBLEMS_SHOWN = 5
_DIGITS_LIMIT = 18  # Fits 64 bits, which slices, offsets and engines need.

_FAILURE_PART_LIMIT = 3_000  # Two of these fit even if JSON spells each character with six.
_CUT_NOTE = f"Cut at {REPLY_LIMIT:,} bytes. Ask for a smaller part to see the rest."
_SURROGATE = re.compile("[\ud800-\udfff]")


# What the SDK sees of a declared function, and what that function sees of a request.


def present_as(function: Callable[..., Any], handler: Callable[..., Awaitable[Any]]) -> None:
    """Give `handler` the signature that the SDK should see: `function`'s, less the `Call`."""
    _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    if "sdk" in inspect.signature(handler).parameters:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters.insert(0, inspect.Parameter("sdk", kind, annotation=Context))
    handler.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    handler.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    handler.__name__ = function.__name__
    handler.__doc__ = one_line(function.__doc__ or "")


def request_of(context: Context[Any, Any]) -> Request | None:
    try:
        return context.request_context
    except ValueError:
        return None  # A program called the server object directly.


def call_for(name: str, request: Request | None) -> Call:
    caller = current_caller()
    if request is None:
        return Call(name, caller.name or "program", caller.rights, caller.id)
    loop = asyncio.get_running_loop()
    session = request.session

    def report(count: int, message: str) -> None:
        asyncio.run_coroutine_threadsafe(session.report_progress(count, None, message), loop)

    meta: dict[str, Any] = dict(request.meta or {})
    client = session.client_params
    call = Call(
        name,
        (caller.name or (client.client_info.name if client else "unknown"))[:_CALLER_LIMIT],
        caller.rights,
        caller.id,
        preview=bool(meta.get(PREVIEW_KEY)),
        on_progress=report,
    )
    call.expect_version(meta.get(IF_VERSION_KEY))
    if (key := meta.get(IDEMPOTENCY_KEY)) and not call.preview:
        # A key can neither fetch another caller's reply, nor stand for a different call.
        params = request.params or {}
        whole = json.dumps(
            [caller.id, key, params.get("name"), params.get("arguments")], sort_keys=True
        )
        call.idempotency_key = hashlib.sha256(whole.encode()).hexdigest()
    return call


# Runs a declared function in a thread, and tells it when its request is cancelled.


@contextmanager
def using_threads(limiter: anyio.CapacityLimiter) -> Iterator[None]:
    """With threads of its own, one caller's slow calls do not hold up another's."""
    previous = _threads.set(limiter)
    try:
        yield
    finally:
        _threads.reset(previous)


async def run_in_thread(
    function: Callable[..., T], request: Request | None, /, *values: Any, **named: Any
) -> T:
    return await run_call(function, call_for(function.__name__, request), *values, **named)


async def run_call(function: Callable[..., T], call: Call, /, *values: Any, **named: Any) -> T:
    """Run `function(call, ...)`. If the request is cancelled, the call is told so.

    The thread is always waited for, so that a server that is shutting down never abandons a
    change half made.
    """

    def run() -> T:
        call.check()  # It may have been cancelled while it waited for a thread.
        return function(call, *values, **named)

    work = asyncio.ensure_future(anyio.to_thread.run_sync(run, limiter=_threads.get()))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        call.cancelled.set()
        with anyio.CancelScope(shield=True), suppress(Exception):
            await work
        raise


# Input schemas that every host accepts, and refusals of arguments that do not fit them.


def flat_schema(schema: Schema) -> dict[str, Any]:
    """Without `$ref`, titles or unions with null, which break hosts and cost tokens."""
    try:
        return _flatten(schema, schema.get("$defs", {}))
    except RecursionError:
        return dict(schema)  # A program's own tool may take a recursive type.


def _flatten(schema: Schema, definitions: Schema) -> dict[str, Any]:
    flat = {key: value for key, value in schema.items() if key not in {"title", "$defs"}}
    if reference := flat.pop("$ref", None):
        return _flatten({**definitions[reference.rpartition("/")[2]], **flat}, definitions)
    if "default" in flat and flat["default"] is None:
        del flat["default"]
        options = [option for option in flat.get("anyOf", []) if option != {"type": "null"}]
        if len(options) == 1:
            del flat["anyOf"]
            return _flatten({**options[0], **flat}, definitions)
    for key, value in flat.items():
        if key == "properties":
            flat[key] = {name: _flatten(inner, definitions) for name, inner in value.items()}
        elif key in {"anyOf", "oneOf", "allOf", "prefixItems"}:
            flat[key] = [_flatten(inner, definitions) for inner in value]
        elif key in {"items", "additionalProperties"} and isinstance(value, Mapping):
            flat[key] = _flatten(value, definitions)
    return flat


def check_arguments(tool: str, schema: Schema, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse what the SDK would silently drop or convert. Returns the arguments to use."""
    properties = schema.get("properties", {})
    for name, value in arguments.items():
        if name not in properties:
            guess = suggestion(name, properties)
            raise ToolFailure(f"{tool} has no argument {name!r}.{guess}", _usage(tool, schema))
        kind = properties[name].get("type")
        if kind == "integer" and len(str(value)) > _DIGITS_LIMIT:
            raise ToolFailure(
                f"Argument {name}: should be a whole number of up to {_DIGITS_LIMIT} digits.",
                _usage(tool, schema),
            )
        if isinstance(value, bool) and kind in {"integer", "number"}:
            raise ToolFailure(f"Argument {name}: should be a number.", _usage(tool, schema))
    return dict(_without_nulls(arguments, schema))


def _without_nulls(value: Any, schema: Schema) -> Any:
    """Models often send null for an optional argument that they mean to leave out."""
    if isinstance(value, list) and "items" in schema:
        return [_without_nulls(item, schema["items"]) for item in value]
    if not isinstance(value, Mapping) or "properties" not in schema:
        return value
    known, required = schema["properties"], schema.get("required", ())
    return {
        name: _without_nulls(item, known.get(name, {}))
        for name, item in value.items()
        if item is not None or name in required or name not in known or "anyOf" in known[name]
    }


def bad_arguments(tool: str, schema: Schema, error: ValidationError) -> ToolFailure:
    problems = []
    for problem in error.errors()[:_PROBLEMS_SHOWN]:
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "missing":
            problems.append(f"Missing argument {name}.")
        elif problem["type"] == "extra_forbidden":
            guess = suggestion(str(problem["loc"][-1]), _fields_at(schema, problem["loc"][:-1]))
            problems.append(f"Unknown argument {name}.{guess}")
        else:
            problems.append(f"Argument {name}: {problem['msg'].removeprefix('Input ')}.")
    return ToolFailure(" ".join(problems), _usage(tool, schema))


def _fields_at(schema: Schema, location: tuple[int | str, ...]) -> list[str]:
    for step in location:
        is_index = isinstance(step, int)
        schema = schema.get("items", {}) if is_index else schema.get("properties", {}).get(step, {})
    return list(schema.get("properties", {}))


def _usage(tool: str, schema: Schema) -> str:
    return f"Nothing ran. Call it as {tool}({_fields(schema)})."


def _fields(schema: Schema) -> str:
    return ", ".join(
        f"{name}{'' if name in schema.get('required', ()) else '?'}: {_type_name(inner)}"
        for name, inner in schema.get("properties", {}).items()
    )


def _type_name(schema: Schema) -> str:
    if "enum" in schema:
        return "|".join(map(str, schema["enum"]))
    if "items" in schema:
        return f"[{_type_name(schema['items'])}]"
    if "properties" in schema:
        return f"{{{_fields(schema)}}}"
    return str(schema.get("type", "any"))


# The shapes of replies, and the cap on their size.


def success_result(reply: Reply) -> CallToolResult:
    if isinstance(reply, Picture):
        result = success_result(reply.caption)
        data = base64.b64encode(reply.data).decode()
        # No structured content: some hosts would pass on only that, and lose the image.
        image = ImageContent(data=data, mime_type=reply.mime_type)
        return CallToolResult(content=[*result.content, image])
    if isinstance(reply, str):
        return CallToolResult(content=[TextContent(text=cap_text(reply))])
    fields, text = _cap_fields({"ok": True, **reply})
    return CallToolResult(content=[TextContent(text=text)], structured_content=fields)


def failure_result(error: ToolFailure, request: Request | None = None) -> CallToolResult:
    if request and (request.meta or {}).get(FOR_PERSON_KEY):
        error = ToolFailure(str(error), error.user_hint, **error.fields)
    # No structured content: some clients check it against the schema of a success.
    _, text = _cap_fields({"ok": False, **_error_and_hint(error), **error.fields})
    return CallToolResult(content=[TextContent(text=text)], is_error=True)


def failure_text(error: ToolFailure) -> str:
    """For requests that can only fail as a protocol error."""
    return cap_text(" ".join(_error_and_hint(error).values()))


def _error_and_hint(error: ToolFailure) -> dict[str, str]:
    parts = {"error": str(error), "hint": error.hint}
    return {key: shorten_middle(text, _FAILURE_PART_LIMIT) for key, text in parts.items()}


def cap_text(text: str, limit: int = REPLY_LIMIT) -> str:
    """The last resort. Tools cut their own replies, because they can say how to go on."""
    text = encodable(text)
    if byte_size(text) <= limit:
        return text
    return f"{fitting_start(text, limit - len(_CUT_NOTE) - 3)}\n[{_CUT_NOTE}]"


def cap_result(result: CallToolResult) -> CallToolResult:
    """Holds a reply that was built elsewhere, by a program's own tool, to the same cap."""
    if result.structured_content and len(to_json(result.structured_content)) > REPLY_LIMIT:
        # It cannot be cut, as it has to fit the tool's output schema.
        raise ToolFailure(
            f"The tool ran, but its result is over {REPLY_LIMIT:,} bytes.",
            hint="Ask for a smaller part.",
        )
    texts = [block.text for block in result.content if isinstance(block, TextContent)]
    if sum(map(byte_size, texts)) <= REPLY_LIMIT:
        return result
    content: list[ContentBlock] = [TextContent(text=cap_text("\n".join(texts)))]
    content += (block for block in result.content if not isinstance(block, TextContent))
    return result.model_copy(update={"content": content})


def _cap_fields(fields: dict[str, Any]) -> tuple[dict[str, Any], str]:
    text = compact_json(fields)
    if _SURROGATE.search(text):
        fields = _sendable(fields)
        text = compact_json(fields)
    while byte_size(text) > REPLY_LIMIT:
        fields = _halve(fields) | {"truncated": True, "note": _CUT_NOTE}
        text = compact_json(fields)
    return fields, text


def _halve(value: Any) -> Any:
    if isinstance(value, Mapping):
        largest = max(value, key=lambda key: json_size(value[key]))
        if json_size(value[largest]) < 1_000:
            return dict(list(value.items())[: len(value) // 2])
        return {**value, largest: _halve(value[largest])}
    return value[: len(value) // 2]


def _sendable(value: Any) -> Any:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, Mapping):
        return {_sendable(key): _sendable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_sendable(item) for item in value]
    return value
