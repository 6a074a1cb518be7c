"""`workbench serve`."""

import signal
import sys
from dataclasses import replace
from typing import Annotated, Literal

import typer

from workbench_mcp.cli.options import ServerOptions, with_options
from workbench_mcp.errors import ToolFailure


@with_options
def serve(
    options: ServerOptions,
    folders: Annotated[
        list[str] | None, typer.Argument(metavar="[DIR]...", help="The same as --root.")
    ] = None,
    transport: Annotated[
        Literal["stdio", "http"], typer.Option(help="How hosts connect.")
    ] = "stdio",
    host: Annotated[str, typer.Option(help="A loopback address, for HTTP.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8765,
) -> None:
    """Run the MCP server."""
    settings = replace(options, root=[*(folders or ()), *(options.root or ())]).settings()

    from workbench_mcp.server.app import create_server

    server = create_server(settings)
    if transport == "stdio":
        # The SDK cannot be interrupted while it reads stdin, and changes survive being killed.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        server.run()
        return

    from workbench_mcp.server import http

    http.check_exposure(host, settings)
    try:
        listener = http.listen(host, port)
    except OSError as error:
        raise ToolFailure(
            f"Cannot listen on {host}, port {port}: {error.strerror}.",
            hint="Choose another with --port.",
        ) from None
    url = f"http://{http.url_host(host)}:{listener.getsockname()[1]}"
    print(f"Serving MCP at {url}/mcp (older clients: {url}/sse)", file=sys.stderr, flush=True)
    http.serve(http.create_app(server, host), listener)
