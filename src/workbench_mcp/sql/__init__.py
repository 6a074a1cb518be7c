"""Read-only SQL on SQLite, PostgreSQL and files of tables."""
