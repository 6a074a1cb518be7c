"""A2A tasks as plain rows, so that a terminal can release one without loading the protocol."""
