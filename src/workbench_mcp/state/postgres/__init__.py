"""The state on PostgreSQL, where replicas share it."""
