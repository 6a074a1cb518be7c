"""Other MCP servers, from `[servers.NAME]`, as tools of the agent."""

from workbench_mcp.agent.servers.tools import OtherServers

__all__ = ["OtherServers"]
