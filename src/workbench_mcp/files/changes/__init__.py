"""Undoable changes to files.

Every tool comes down to steps of six kinds: splice bytes in a file; create, remove or move
something; make or prune a folder. The opposite of each is again one of them, so an undo is an
ordinary plan.

`writer` and `jobs` turn a request into wishes, and `restorer` an undo. `builder` checks them on a
`forecast` of the disk and makes the plan. Only `execution` writes.
"""
