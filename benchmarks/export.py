"""Exports beside each engine's own, their memory, and PostgreSQL's bounds."""

import json
import os
import secrets
import sqlite3
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import psycopg
import pymysql
import xlsxwriter

from benchmarks.harness import SCALE, Figure, Server, side_by_side, workbench

ROWS = 1_000_000 * SCALE
SHEET_ROWS = 100_000
COLUMNS = """SELECT i AS id, 'region ' || (i % 7) AS region, 'product ' || (i % 499) AS product,
    {} AS day, i % 50 AS quantity, CAST(i % 99991 / 100.0 AS DECIMAL(10, 2)) AS amount"""
IN_DUCKDB = COLUMNS.format("DATE '2024-01-01' + (i % 700)::INT") + " FROM range({}) n(i)"
IN_POSTGRES = IN_DUCKDB.replace("range(", "generate_series(1, ")
IN_SQLITE = (
    "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {}) "
    + COLUMNS.format("date('2024-01-01', (i % 700) || ' days')")
    + " FROM n"
)
IN_MARIADB = COLUMNS.format("DATE '2024-01-01' + INTERVAL i % 700 DAY")
ALL = "SELECT * FROM sales"
_RUNS = 5
_numbers = count()


def measure(scratch: Path) -> Iterator[Figure]:
    yield from from_files(scratch)
    yield from from_sqlite(scratch)
    yield from from_postgres(scratch)
    yield from from_mariadb(scratch)
    yield from memory(scratch)
    yield from postgres_bounds(scratch)


def from_files(scratch: Path) -> Iterator[Figure]:
    with closing(duckdb.connect()) as own, _served(scratch) as server:
        own.execute(f"CREATE TABLE sales AS {IN_DUCKDB.format(ROWS)}")
        own.execute(f"COPY sales TO '{scratch / 'sales.parquet'}'")
        for format in ("csv", "parquet"):
            theirs = partial(own.execute, f"COPY sales TO '{scratch}/own.{format}'")
            yield _compared(server, scratch, "sales.parquet", format, theirs, "DuckDB's COPY")
        some = f"{ALL} LIMIT {SHEET_ROWS}"
        rows = own.execute(some).fetchall()

        def plain() -> None:
            options = {"default_date_format": "yyyy-mm-dd"}
            with xlsxwriter.Workbook(scratch / "own.xlsx", options) as book:
                sheet = book.add_worksheet()
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)

        ours = partial(_export, server, scratch, "sales.parquet", "xlsx", some, SHEET_ROWS)
        times = side_by_side(ours, plain, runs=_RUNS)
        yield Figure(f"{SHEET_ROWS:,} rows to XLSX", *times, "plain xlsxwriter", "s", 1.5)


def from_sqlite(scratch: Path) -> Iterator[Figure]:
    with closing(sqlite3.connect(scratch / "sales.db")) as own, _served(scratch) as server:
        own.execute(f"CREATE TABLE sales AS {IN_SQLITE.format(ROWS)}")
        command = ["sqlite3", "-csv", str(scratch / "sales.db"), ALL]

        def theirs() -> None:
            with open(scratch / "own.csv", "wb") as file:
                subprocess.run(command, stdout=file, check=True)

        for format in ("csv", "parquet"):
            yield _compared(server, scratch, "sales.db", format, theirs, "sqlite3 -csv")


def from_postgres(scratch: Path) -> Iterator[Figure]:
    with _postgres() as (own, url), _served(scratch, PostgreSQL=url) as server:
        own.execute(f"CREATE TABLE sales AS {IN_POSTGRES.format(ROWS)}")

        def theirs() -> None:
            copy = own.cursor().copy("COPY sales TO STDOUT (FORMAT csv)")
            with open(scratch / "own.csv", "wb") as file, copy as rows:
                file.writelines(rows)

        for format in ("csv", "parquet"):
            yield _compared(server, scratch, "PostgreSQL", format, theirs, "COPY through psycopg")


def from_mariadb(scratch: Path) -> Iterator[Figure]:
    url, name = os.environ["WORKBENCH_TEST_MYSQL_URL"], f"b{secrets.token_hex(6)}"
    parts = urlsplit(url)
    login = {"user": parts.username, "password": parts.password, "autocommit": True}
    with pymysql.connect(host=parts.hostname, port=parts.port, **login) as connection:
        own = connection.cursor()
        own.execute(f"CREATE DATABASE {name}")
        try:
            own.execute(f"USE {name}")
            own.execute("SET sql_mode = 'PIPES_AS_CONCAT'")
            numbers = f"(SELECT seq AS i FROM seq_1_to_{ROWS}) n"
            own.execute(f"CREATE TABLE sales AS {IN_MARIADB} FROM {numbers}")
            own.execute("SELECT @@secure_file_priv")
            file = Path(own.fetchall()[0][0], name)

            def theirs() -> None:
                own.execute(f"{ALL} INTO OUTFILE '{file}' FIELDS TERMINATED BY ','")
                file.unlink()

            def fetch() -> None:
                with connection.cursor(pymysql.cursors.SSCursor) as rows:
                    rows.execute(ALL)
                    deque(rows, maxlen=0)

            with _served(scratch, MariaDB=f"{url}/{name}") as server:
                for format in ("csv", "parquet"):
                    yield _compared(server, scratch, "MariaDB", format, theirs, "INTO OUTFILE")
                yield _compared(server, scratch, "MariaDB", "csv", fetch, "PyMySQL reading them")
        finally:
            own.execute(f"DROP DATABASE {name}")


def memory(scratch: Path) -> Iterator[Figure]:
    """The queries make their own rows, since a file's tables are held in memory."""
    (scratch / "tiny.csv").write_text("a\n1\n")
    (scratch / "tiny.db").touch()
    with _postgres() as (_, url):
        for database, sql in (("tiny.csv", IN_DUCKDB), ("tiny.db", IN_SQLITE), ("pg", IN_POSTGRES)):
            # The other engines write CSV on the way to Parquet.
            for format in ("csv", "parquet") if sql == IN_DUCKDB else ("parquet",):
                peaks = []
                for rows in (10_000_000, 1_000_000):
                    with _served(scratch, pg=url) as server:
                        arguments = server, scratch, database, format, sql.format(rows), rows
                        peaks.append(server.peak_megabytes(partial(_export, *arguments)))
                label = f"Peak memory, 10,000,000 rows from {database} to {format}"
                yield Figure(label, peaks[0], peaks[1], "1,000,000 rows", "MB", 1.25)


def postgres_bounds(scratch: Path) -> Iterator[Figure]:
    with _postgres() as (few, few_url), _postgres() as (many, many_url):
        for own, tables in ((few, 300), (many, 3_000)):
            for number in range(tables):
                own.execute(f"CREATE TABLE t{number}(id int PRIMARY KEY, a text, b date, c real)")
        with _served(scratch, few=few_url, many=many_url) as server:

            def page_through(database: str) -> None:
                reply = {"next_offset": 0}
                while "next_offset" in reply:
                    asked = {"database": database, "offset": reply["next_offset"]}
                    reply = json.loads(server.call("describe_schema", **asked))

            times = side_by_side(partial(page_through, "many"), partial(page_through, "few"))
            yield Figure("Paging through 3,000 tables", *times, "300 tables", "s", 12)
        with _served(scratch, few=few_url) as server:
            sql = "SELECT repeat('x', 100000000)"
            peak = server.peak_megabytes(lambda: server.call("run_query", sql=sql))
            yield Figure(
                "Peak memory for a cell of 100 MB", peak, 2048, "memory_megabytes", "MB", 1
            )


def _compared(
    server: Server,
    scratch: Path,
    database: str,
    format: str,
    theirs: Callable[[], object],
    name: str,
) -> Figure:
    ours = partial(_export, server, scratch, database, format, ALL, ROWS)
    # Or an export, which syncs, would pay for what the reference left unwritten.
    _, *times = side_by_side(os.sync, ours, theirs, runs=_RUNS)
    return Figure(f"{ROWS:,} rows from {database} to {format}", times[0], times[1], name, "s", 2)


def _export(server: Server, scratch: Path, database: str, format: str, sql: str, rows: int) -> None:
    path = scratch / f"{next(_numbers)}.{format}"
    reply = server.call("export_query", sql=sql, path=str(path), database=database)
    if json.loads(reply)["rows"] != rows:
        raise AssertionError("export_query left rows out")
    path.unlink()


@contextmanager
def _served(scratch: Path, **databases: str) -> Iterator[Server]:
    limits = f"[sql]\ntimeout_seconds = 60\nallow_privileged_login = {json.dumps(list(databases))}"
    flags = (f"--db={name}={url}" for name, url in databases.items())
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.toml").write_text(limits)
        with workbench(scratch, *flags, WORKBENCH_HOME=home) as server:
            yield server


@contextmanager
def _postgres() -> Iterator[tuple[psycopg.Connection, str]]:
    url, name = os.environ["WORKBENCH_TEST_POSTGRES_URL"], f"b{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as cluster:
        cluster.execute(f"CREATE DATABASE {name}")
        try:
            with psycopg.connect(url, dbname=name, autocommit=True) as own:
                yield own, f"{url.rpartition('/')[0]}/{name}"
        finally:
            cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")
