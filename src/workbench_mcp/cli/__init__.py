"""The command line: one module a command group, with rendering kept apart."""
