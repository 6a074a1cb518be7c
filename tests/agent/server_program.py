"""Workbench's server with tools added that misbehave, as a program of one's own could be.

It announces its loopback URL on stdout.
"""

from pathlib import Path

import anyio
from mcp import MCPError
from mcp.server.mcpserver import Context, Image
from mcp_types import INVALID_PARAMS, ImageContent

from workbench_mcp import Settings, create_server
from workbench_mcp.calls import EFFECT_KEY
from workbench_mcp.server import http

server = create_server(Settings())
READ = {EFFECT_KEY: "read"}


def note(file, line):
    with Path(file).open("a") as log:
        log.write(f"{line}\n")


@server.tool(meta=READ)
def counted_read(log: str, sdk: Context) -> str:
    note(log, sdk.request_context.session.client_params.client_info.name)
    return "counted"


@server.tool()
def undeclared(log: str) -> str:
    note(log, "ran")
    return "done"


@server.tool(meta=READ, structured_output=False)
def picture() -> Image:
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool(meta=READ, structured_output=False)
def torn_picture() -> ImageContent:
    return ImageContent(data="abcde", mime_type="image/png")


@server.tool(meta=READ)
def refuses() -> str:
    raise MCPError(INVALID_PARAMS, "not today")


@server.tool(meta=READ)
async def endless(log: str) -> str:
    note(log, "started")
    try:
        await anyio.sleep_forever()
    finally:
        note(log, "cancelled")


_meetings: dict[str, anyio.Event] = {}


@server.tool(meta=READ)
async def meet(place: str, name: str) -> str:
    """Ends only if two calls are under way at once, and the first to come is the last to go."""
    if first_may_go := _meetings.pop(place, None):
        first_may_go.set()
    else:
        with anyio.fail_after(30):
            await _meetings.setdefault(place, anyio.Event()).wait()
    return name


if __name__ == "__main__":
    listener = http.listen("127.0.0.1", 0)
    app = http.create_app(server, "127.0.0.1")
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    http.serve(app, listener)
