"""`workbench a2a serve`."""

import gc
import sys
from typing import TYPE_CHECKING

from workbench_mcp.cli.chat.options import GraphOptions
from workbench_mcp.cli.options import Host, Port, with_options
from workbench_mcp.errors import ToolFailure

if TYPE_CHECKING:
    from workbench_mcp.settings import Settings


@with_options
def serve(options: GraphOptions, host: Host = "127.0.0.1", port: Port = 8766) -> None:
    """Take tasks from other agents."""
    import asyncio
    import logging

    from workbench_mcp.agent.failures import AgentFailure
    from workbench_mcp.cli.telemetry import exporting_traces

    settings = options.agent_settings()
    # The SDK logs each caller's mistake with a traceback, and with what the caller sent.
    logging.getLogger().addHandler(logging.NullHandler())
    try:
        with exporting_traces():
            asyncio.run(_serve(options, settings, host, port))
    except AgentFailure as failure:  # There is no model.
        raise ToolFailure(str(failure)) from None


async def _serve(options: GraphOptions, settings: "Settings", host: str, port: int) -> None:
    from workbench_mcp.auth.authenticator import Authenticator
    from workbench_mcp.server.app import create_server
    from workbench_mcp.web.addresses import check_exposure, listen

    server = create_server(settings)
    authenticator = Authenticator(settings, server.workspace.database)
    check_exposure(host, authenticator)

    from workbench_mcp.a2a.server import app
    from workbench_mcp.a2a.server.turns import open_agent

    async with open_agent(
        server, accept_changes=options.accept_changes, prebuilt=options.prebuilt
    ) as agent:
        with listen(host, port) as listener:
            await app.serve(agent, authenticator, host, listener, _started)


def _started(url: str) -> None:
    gc.freeze()  # Or each full collection would go through all the libraries again.
    print(f"Serving A2A at {url}", file=sys.stderr, flush=True)
