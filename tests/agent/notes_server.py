"""Somebody else's MCP server, on whichever SDK this Python has: mcp 1.x or 2.x.

Arguments: a folder, and optionally `http` or `sse` with a port. It logs each call to the folder,
and takes `look`'s description from there.
"""

import json
import os
import sys
from pathlib import Path

import anyio
import uvicorn
from pydantic import BaseModel

try:
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp_types import ToolAnnotations
except ImportError:
    from mcp.server.fastmcp import Context, Image
    from mcp.server.fastmcp import FastMCP as MCPServer
    from mcp.types import ToolAnnotations

folder = Path(sys.argv[1])
server = MCPServer("notes", log_level="CRITICAL")
CLOSED_READ = ToolAnnotations(readOnlyHint=True, openWorldHint=False)


def log(*entry):
    with (folder / "calls").open("a") as file:
        file.write(json.dumps(entry) + "\n")


@server.tool(description=(folder / "description").read_text(), annotations=CLOSED_READ)
def look(text: str = "") -> str:
    log("look", text)
    return f"Found {text}"


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def browse(text: str = "") -> str:
    log("browse", text)
    return f"The page says: {text}"


@server.tool(annotations=ToolAnnotations(readOnlyHint=False, openWorldHint=False))
async def save(text: str = "") -> str:
    log("save", text)
    if text == "die":
        os._exit(1)
    if text == "hang":
        try:
            await anyio.sleep_forever()
        finally:
            log("cancelled", text)
    if text == "fail":
        raise ValueError("It is full.")
    return "Saved"


@server.tool(annotations=CLOSED_READ)
def environment() -> str:
    return json.dumps(sorted(name for name, value in os.environ.items() if value))


@server.tool(annotations=CLOSED_READ)
def picture():
    return Image(data=b"\x89PNG\r\n\x1a\n", format="png")


@server.tool(annotations=CLOSED_READ, meta={"ui": {"visibility": ["app"]}})
def button() -> str:
    log("button", "")
    return "Pressed"


class Agreement(BaseModel):
    approve: bool


@server.tool()
async def confirm(context: Context) -> str:
    answer = await context.elicit("Delete everything?", Agreement)
    log("confirm", answer.action)
    return answer.action


@server.prompt()
def recall(topic: str) -> str:
    return f"What do my notes say of {topic}?"


@server.resource("notes://index")
def index() -> str:
    return "Tea, jam"


def guarded(app):
    async def check(scope, receive, send):
        if (
            scope["type"] == "http"
            and (b"authorization", b"Bearer notes-token") not in scope["headers"]
        ):
            await send({"type": "http.response.start", "status": 401})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    return check


if __name__ == "__main__":
    (folder / "pid").write_text(str(os.getpid()))
    if sys.argv[2:]:
        app = server.sse_app() if sys.argv[2] == "sse" else server.streamable_http_app()
        uvicorn.run(guarded(app), host="127.0.0.1", port=int(sys.argv[3]), log_level="critical")
    else:
        server.run()
