"""Undoable changes to files.

Every tool comes down to one of four steps: `splice` bytes in a file, or (in `placement`) create,
remove or move something. The opposite of each step is again one of the four, so an undo is an
ordinary change. Each step also knows how to `settle` itself after an interruption.
"""
