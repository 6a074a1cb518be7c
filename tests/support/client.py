"""A real MCP client that tests can call without `await`."""

import json
import os
from contextlib import contextmanager
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.extension import advertise
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID

from tests.support.processes import WORKBENCH
from workbench_mcp import Settings, create_server

WITH_APPS = {"extensions": [advertise(EXTENSION_ID, {"mimeTypes": [APP_MIME_TYPE]})]}
"""Options for a client that shows MCP Apps."""


class BlockingClient:
    def __init__(self, portal, client):
        self.portal = portal
        self.sdk = client

    def request(self, method, *values, **named):
        """Any method of the SDK's client, such as "read_resource"."""
        return self.portal.call(partial(getattr(self.sdk, method), *values, **named))

    def start(self, tool, /, **arguments):
        """Begins a call. The future's `cancel()` cancels it on the server too."""
        return self.portal.start_task_soon(self.sdk.call_tool, tool, arguments)

    def call(self, tool, /, **arguments):
        result = self.request("call_tool", tool, arguments)
        assert sum(len(getattr(block, "text", "").encode()) for block in result.content) <= 40_000
        return result

    def text(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content[0].text
        assert result.structured_content is None
        return result.content[0].text

    def fields(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        assert result.structured_content["ok"] is True
        return result.structured_content

    def failure(self, tool, /, **arguments):
        """Checks the shape of a failure, and returns its error and hint as one text."""
        result = self.call(tool, **arguments)
        (block,) = result.content
        assert result.is_error, block.text
        assert result.structured_content is None
        reply = json.loads(block.text)
        assert reply["ok"] is False
        assert reply["hint"]
        assert "failed unexpectedly" not in reply["error"]
        return f"{reply['error']} {reply['hint']}"


@contextmanager
def connect_to(server, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, **options)) as client,
    ):
        yield BlockingClient(portal, client)


def connect_in_memory(**overrides):
    return connect_to(create_server(Settings(**overrides)))


def connect_to_process(*flags, command=WORKBENCH, **options):
    """Starts `workbench serve` and talks to it over stdio."""
    program, *arguments = map(str, [*command, "serve", *flags])
    server = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))
    return connect_to(server, **options)
