"""The MCP server: the call path, its transports, and one toolset a domain."""
