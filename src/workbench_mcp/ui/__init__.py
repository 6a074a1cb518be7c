"""The review page and the MCP App: one view of what waits and what was changed."""
