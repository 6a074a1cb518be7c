"""Read-only SQL on SQLite, PostgreSQL, MySQL and files of tables, and results as files."""
