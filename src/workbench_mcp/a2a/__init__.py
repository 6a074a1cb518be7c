"""A2A: Workbench as an agent that others can use, and as one that delegates to them."""
