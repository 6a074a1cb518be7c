"""Gives the chat its other MCP servers."""

from collections.abc import Callable

from workbench_mcp.agent.outside import OutsideTools
from workbench_mcp.agent.servers import OtherServers
from workbench_mcp.settings import Settings


def other_servers(settings: Settings, confirm: Callable[[str], bool] | None) -> OutsideTools:
    """`confirm` shows changed definitions and asks yes or no. None if nobody can answer."""
    return OtherServers(settings, confirm)
