"""The tools by hand: `workbench tools`, `call` and `inspect`."""

import json
import subprocess
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import workbench_mcp
from workbench_mcp.cli.options import CALLER, ServerOptions, with_options
from workbench_mcp.cli.serve import quick_start
from workbench_mcp.cli.terminal import console, inert, print_result
from workbench_mcp.errors import SettingsError, ToolFailure

if TYPE_CHECKING:
    from mcp import Client
    from mcp_types import CallToolResult, Tool

Revision = Literal["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"]

_FIRST_WITHOUT_HANDSHAKE = "2026-07-28"
_HARMLESS_CALLS = ("list_directory", "list_tables")


def parse_pairs(words: Iterable[str], schema: Mapping[str, Any]) -> dict[str, Any]:
    """Values follow the schema, so `content=123` stays text. The server judges what is left."""
    arguments: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key:
            raise SettingsError(f"Expected key=value, but got {word!r}. Quote values with spaces.")
        if key in arguments:
            raise SettingsError(f"{key} is given twice.")
        arguments[key] = _value(key, text, schema.get("properties", {}).get(key, {}))
    return arguments


def _value(key: str, text: str, schema: Mapping[str, Any]) -> Any:
    if schema.get("type", "string") == "string":
        return text
    if schema.get("items", {}).get("type") == "string" and not text.startswith("["):
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        return json.loads(text, parse_constant=str)
    except ValueError as error:
        if text.lstrip().startswith(("[", "{")):
            raise _not_json(key, text, error) from None
        return text


def _not_json(name: str, text: str, error: ValueError) -> SettingsError:
    lost = (
        " It has no double quotes. If you typed some, your shell has taken them out: put the whole "
        "value in single quotes, and on Windows use PowerShell 7.3 or later."
    )
    return SettingsError(f"{name} is not valid JSON: {error}." + lost * ('"' not in text))


# `workbench tools` and `workbench call`. Both are MCP clients of a server in this process.


@with_options
def tools(
    options: ServerOptions,
    as_json: Annotated[bool, typer.Option("--json", help="With the full schemas.")] = False,
) -> None:
    """List the tools."""
    import anyio

    from workbench_mcp.cli.results import tool_table

    async def fetch(client: "Client") -> list["Tool"]:
        async with client:
            return (await client.list_tools()).tools

    listed = anyio.run(fetch, _client(options))
    if as_json:
        dumped = [tool.model_dump(by_alias=True, exclude_none=True) for tool in listed]
        print_result(json.dumps(dumped, indent=2))
    else:
        console().print(tool_table(listed))


@with_options
def call(
    options: ServerOptions,
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="See `workbench tools`.")],
    pairs: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    args: Annotated[str, typer.Option(metavar="JSON", help="All arguments at once.")] = "{}",
    as_json: Annotated[bool, typer.Option("--json", help="The reply as a model gets it.")] = False,
) -> None:
    """Call one tool and print its result."""
    given = _json_object(args)

    import anyio

    from workbench_mcp.calls import FOR_PERSON_KEY
    from workbench_mcp.cli.views import is_for_person, show_result

    async def run(client: "Client") -> "CallToolResult | SettingsError":
        async with client:
            schemas = {each.name: each.input_schema for each in (await client.list_tools()).tools}
            try:
                arguments = given | parse_pairs(pairs or (), schemas.get(tool, {}))
            except SettingsError as error:
                return error  # Raised here, it would leave the client inside an exception group.
            meta: Any = {FOR_PERSON_KEY: is_for_person(exact=as_json)}
            return await client.call_tool(tool, arguments, meta=meta)

    result = anyio.run(run, _client(options))
    if isinstance(result, SettingsError):
        raise result
    show_result(tool, result, exact=as_json)
    raise typer.Exit(1 if result.is_error else 0)


def _client(options: ServerOptions) -> "Client":
    settings = options.settings()
    with quick_start():
        from mcp import Client
        from mcp_types import Implementation

        from workbench_mcp import __version__
        from workbench_mcp.server.app import create_server

        server = create_server(settings)
    identity = Implementation(name=CALLER, version=__version__)
    if sys.stderr.isatty():
        server.log.keep_calls_off_stderr()  # The person who typed the call knows of it.
    return Client(server, client_info=identity)


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text, parse_constant=str)
    except ValueError as error:
        raise _not_json("--args", text, error) from None
    if not isinstance(value, dict):
        raise SettingsError("""--args must be a JSON object, such as '{"path": "notes.md"}'.""")
    return value


# `workbench inspect`: the protocol by hand, with no SDK on this side of the pipe.


@with_options
def inspect(
    options: ServerOptions,
    tool: Annotated[
        str | None, typer.Argument(metavar="[TOOL]", help="By default, one that only lists.")
    ] = None,
    pairs: Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...")] = None,
    protocol: Annotated[Revision, typer.Option(help="The revision to speak.")] = "2025-11-25",
) -> None:
    """Talk raw JSON-RPC to the server, and print each frame both ways."""
    options.settings()
    pipe = subprocess.PIPE
    with subprocess.Popen(options.serve_command(), stdin=pipe, stdout=pipe) as server:
        wire = _Wire(server, protocol)
        wire.greet()
        schemas = {each["name"]: each["inputSchema"] for each in wire.ask("tools/list")["tools"]}
        wire.ask("resources/templates/list")
        wire.ask("prompts/list")
        if not (name := tool or next((each for each in _HARMLESS_CALLS if each in schemas), None)):
            return  # The other tools would reach out to servers, unasked.
        arguments = parse_pairs(pairs or (), schemas.get(name, {}))
        result = wire.ask("tools/call", name=name, arguments=arguments)
    raise typer.Exit(1 if result.get("isError") else 0)


class _Wire:
    def __init__(self, server: "subprocess.Popen[bytes]", revision: str) -> None:
        self._server = server
        self._revision = revision
        self._client = {"name": "workbench-inspect", "version": workbench_mcp.__version__}
        self._last_id = 0

    def greet(self) -> None:
        if self._revision >= _FIRST_WITHOUT_HANDSHAKE:
            self.ask("server/discover")
            return
        self.ask(
            "initialize", protocolVersion=self._revision, capabilities={}, clientInfo=self._client
        )
        self._send({"method": "notifications/initialized"})

    def ask(self, method: str, **params: Any) -> Any:
        if self._revision >= _FIRST_WITHOUT_HANDSHAKE:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": self._revision,
                "io.modelcontextprotocol/clientInfo": self._client,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params})
        while (reply := self._receive()).get("id") != self._last_id:
            pass
        if "error" in reply:
            raise ToolFailure(f"The server refused {method}: {reply['error']['message']}")
        return reply["result"]

    def _send(self, message: dict[str, Any]) -> None:
        assert self._server.stdin
        frame = json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":"))
        _show("-->", frame)
        self._server.stdin.write(frame.encode() + b"\n")
        self._server.stdin.flush()

    def _receive(self) -> Any:
        assert self._server.stdout
        if not (frame := self._server.stdout.readline().decode().rstrip()):
            # It has said why on the stderr that we share.
            raise typer.Exit(2 if self._server.wait() == 2 else 1)
        _show("<--", frame)
        return json.loads(frame)


def _show(arrow: str, frame: str) -> None:
    from rich.highlighter import JSONHighlighter

    out = console()
    if not out.is_terminal:
        print_result(f"{arrow} {frame}")
        return
    indented = inert(json.dumps(json.loads(frame), indent=2, ensure_ascii=False))
    out.print(arrow, style="bold cyan" if arrow == "-->" else "bold green", end=" ")
    out.print(JSONHighlighter()(indented), soft_wrap=True)
