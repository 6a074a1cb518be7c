"""The agent: a model in a loop with tools that it reaches over MCP, like any other host."""
