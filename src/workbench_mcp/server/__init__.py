"""The MCP server: the call path, consent, and the transports."""
