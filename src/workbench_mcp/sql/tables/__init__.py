"""Files as tables, through DuckDB. `engine` and `listing` are the server's side.

In a worker, a file goes through `delimited`, `workbook` or `typed` into the `store`. Text cells
pass `layout` and `tidy`, which find the table, and `columns`, which finds each column's type.
"""
