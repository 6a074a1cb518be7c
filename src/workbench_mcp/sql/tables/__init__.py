"""Files as tables, through DuckDB. Only `listing` is the server's side.

In a worker, a file goes through one of the `readers` into the `store`. Text cells pass `layout`,
which finds the table, and `columns`, which finds each column's type.
"""
