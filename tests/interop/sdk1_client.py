"""Makes the given calls with the 1.x Python SDK, and prints a line for each server."""

import json
import os
import sys

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation


def transport(server):
    if isinstance(server, list):
        command, *args = server
        return stdio_client(StdioServerParameters(command=command, args=args, env=dict(os.environ)))
    return sse_client(server) if server.endswith("/sse") else streamable_http_client(server)


async def main(server, calls):
    me = Implementation(name="sdk1", version="1")
    async with (
        transport(server) as (read, write, *_),
        ClientSession(read, write, client_info=me) as client,
    ):
        await client.initialize()
        seen = {
            "tools": (await client.list_tools()).tools,
            "results": [await client.call_tool(*call) for call in calls],
            "contents": (await client.read_resource("db://schema")).contents,
            "prompts": (await client.list_prompts()).prompts,
        }
    print(json.dumps(seen, default=lambda model: model.model_dump(mode="json", exclude_none=True)))


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    for each in job["servers"]:
        anyio.run(main, each, job["calls"])
