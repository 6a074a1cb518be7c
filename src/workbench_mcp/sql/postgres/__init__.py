"""PostgreSQL, through psycopg. The work is the database server's, so no worker is needed."""
