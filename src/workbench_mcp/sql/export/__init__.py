"""A query's whole result as a file.

Every engine can write a `dump`: plain CSV in its own spelling, with each column's type beside it.
`writers` and `workbook` make the file from that, in a worker. DuckDB skips the dump where it can
write the format itself. `planning` then hands the bytes to the files toolset, as a change.
"""
