"""`workbench serve`."""

import signal
import sys
from typing import Annotated, Literal

import typer

from workbench_mcp.cli.loading import quick_start
from workbench_mcp.cli.options import Folders, Host, Port, ServerOptions, with_options


@with_options
def serve(
    options: ServerOptions,
    folders: Folders = None,
    transport: Annotated[
        Literal["stdio", "http"], typer.Option(help="How hosts connect.")
    ] = "stdio",
    host: Host = "127.0.0.1",
    port: Port = 8765,
) -> None:
    """Run the MCP server."""
    with quick_start():
        settings = options.with_folders(folders).settings()

        from workbench_mcp.cli.telemetry import exporting_traces
        from workbench_mcp.server.app import create_server

        server = create_server(settings)
    with exporting_traces():
        if transport == "stdio":
            # The SDK cannot be interrupted while it reads stdin, and changes survive being killed.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            server.run()
        else:
            from workbench_mcp.server import http

            http.run(server, host, port, _announce)


def _announce(url: str) -> None:
    print(f"Serving MCP at {url}/mcp (older clients: {url}/sse)", file=sys.stderr, flush=True)
