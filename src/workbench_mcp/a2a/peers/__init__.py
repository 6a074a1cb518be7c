"""Other A2A agents, from `[peers.NAME]`, as tools of the agent."""

from workbench_mcp.a2a.peers.cards import Cards
from workbench_mcp.a2a.peers.tools import Delegation

__all__ = ["Cards", "Delegation"]
