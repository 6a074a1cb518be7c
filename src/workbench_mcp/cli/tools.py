"""`workbench tools` and `workbench call`. Both are MCP clients of a server in this process."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench_mcp.cli.loading import quick_start
from workbench_mcp.cli.options import CALLER, ServerOptions, with_options
from workbench_mcp.cli.pairs import parse_pairs
from workbench_mcp.cli.terminal import console, print_result
from workbench_mcp.errors import SettingsError

if TYPE_CHECKING:
    from mcp import Client
    from mcp_types import CallToolResult, Tool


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
) -> None:
    """Call one tool and print its result."""
    given = _json_object(args)

    import anyio

    from workbench_mcp.cli.results import show_result

    async def run(client: "Client") -> "CallToolResult | SettingsError":
        async with client:
            schemas = {each.name: each.input_schema for each in (await client.list_tools()).tools}
            try:
                arguments = given | parse_pairs(pairs or (), schemas.get(tool, {}))
            except SettingsError as error:
                return error  # Raised here, it would leave the client inside an exception group.
            return await client.call_tool(tool, arguments)

    result = anyio.run(run, _client(options))
    if isinstance(result, SettingsError):
        raise result
    show_result(result)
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
        raise SettingsError(f"--args is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise SettingsError("""--args must be a JSON object, such as '{"path": "notes.md"}'.""")
    return value
