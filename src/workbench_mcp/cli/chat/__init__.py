"""`workbench chat` and `workbench ask`: the agent, in a terminal."""
