"""Files as tables, through DuckDB. All of it runs in a worker.

What a file settles is read. What it leaves open becomes a `Doubt`, and the engine refuses the
queries that depend on one. Text cells pass `layout`, `totals` and `columns` into the `store`.
"""
