"""The user's say on what tools do: the journal, undo, approvals and the outbox."""
