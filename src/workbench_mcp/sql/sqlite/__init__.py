"""SQLite files. `engine` is the server's side; the rest runs in a worker."""
