"""Lets the servers in one test process, or of one fork server, share their tools' schemas.

Building them takes longer than most tests. The SDK still builds each one once, and tools that a
test adds are left alone.
"""

from contextlib import contextmanager
from copy import deepcopy
from unittest import mock

from mcp.server.mcpserver.tools.base import Tool


@contextmanager
def sharing_schemas():
    build, built = Tool.from_function, {}

    def from_function(function, **options):
        if not function.__qualname__.startswith("WorkbenchServer.declare."):
            return build(function, **options)
        key = (function.__name__, function.__doc__, str(function.__signature__), repr(options))
        if key not in built:
            built[key] = build(function, **options).model_copy(update={"fn": None})
        tool = built[key]
        own = {"fn": function, "parameters": deepcopy(tool.parameters), "meta": options["meta"]}
        return tool.model_copy(update=own)

    with mock.patch.object(Tool, "from_function", from_function):
        yield
