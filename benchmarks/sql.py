"""Replies, time and memory beside dbhub, and a large CSV beside DuckDB by itself."""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb

from benchmarks.harness import SCALE, Figure, Server, seconds, side_by_side, workbench
from benchmarks.peers import NodePeers
from tests.sql.workbooks import make_workbook

ROWS = 1_000_000 * SCALE
GROUP_BY = "SELECT region, count(*), sum(amount) FROM {} GROUP BY region ORDER BY region"
_ROUNDS = 7 if SCALE == 1 else 3


def measure(scratch: Path) -> Iterator[Figure]:
    if not (data := os.environ.get("WORKBENCH_TEST_DATA")):
        sys.exit("This suite needs WORKBENCH_TEST_DATA, a folder with chinook/chinook.sqlite.")
    peers = NodePeers(scratch)
    # A copy, because dbhub opens it for writing.
    chinook = Path(shutil.copyfile(Path(data, "chinook", "chinook.sqlite"), scratch / "chinook.db"))
    yield from _reply_sizes(chinook, peers)
    yield from _large_table(scratch, peers)
    yield from _large_csv(scratch)
    yield from _stray_cell(scratch)


def _reply_sizes(chinook: Path, peers: NodePeers) -> Iterator[Figure]:
    tracks = "SELECT * FROM Track LIMIT 100"
    with workbench("--db", chinook) as ours, peers.dbhub(chinook) as theirs:
        schema = _size(ours.call("describe_schema"))
        tables = _size(theirs.call("search_objects", object_type="table", detail_level="full"))
        yield Figure("Chinook's schema, with foreign keys", schema, 4_000, "limit", "bytes", 1)
        yield Figure("Chinook's schema", schema, tables, "dbhub, without foreign keys", "bytes")
        reference = _size(theirs.call("execute_sql", sql=tracks))
        for label, compact, target in (("", False, 0.6), (", compact", True, 0.3)):
            reply = ours.call("run_query", sql=tracks, compact=compact)
            if len(json.loads(reply)["rows"]) != 100:
                raise AssertionError("run_query left rows out")
            yield Figure(f"100 tracks{label}", _size(reply), reference, "dbhub", "bytes", target)


def _large_table(scratch: Path, peers: NodePeers) -> Iterator[Figure]:
    file = scratch / "large.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute(
            f"""CREATE TABLE sales AS
            WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {ROWS})
            SELECT i AS id, 'region ' || (i % 7) AS region, i % 100000 / 100.0 AS amount FROM n"""
        )
    everything, label = "SELECT * FROM sales", f"SELECT * on {ROWS:,} rows"
    with workbench("--db", file) as ours, peers.dbhub(file) as theirs:
        whole, some = side_by_side(
            lambda: ours.call("run_query", sql=everything),
            lambda: ours.call("run_query", sql=f"{everything} LIMIT 200"),
            runs=50,
        )
        yield Figure(label, whole * 1000, some * 1000, "our 200-row query", "ms", 2)
        own = ours.peak_megabytes(lambda: ours.call("run_query", sql=everything))
        yield Figure(f"{label}, peak memory", own, 200, "limit", "MB", 1)
        if SCALE == 1:  # On ten times as many, dbhub fails with "Invalid string length".
            peer = theirs.peak_megabytes(lambda: theirs.call("execute_sql", sql=everything))
            yield Figure(f"{label}, peak memory", own, peer, "dbhub, which sends them all", "MB")


def _large_csv(scratch: Path) -> Iterator[Figure]:
    file = scratch / "sales.csv"
    with closing(duckdb.connect()) as connection:
        connection.sql(
            f"""SELECT i AS id, 'region ' || i % 7 AS region,
                'product ' || hash(i) % 500 AS product,
                DATE '2024-01-01' + (i % 700)::INT AS day, hash(i) % 50 AS quantity,
                (hash(i + 1) % 100000 / 100)::DECIMAL(10, 2) AS amount FROM range({ROWS}) n(i)"""
        ).write_csv(str(file))
    (scratch / "tiny.csv").write_text("a\n1\n")
    (scratch / "titled").mkdir()
    with open(file, "rb") as plain, open(scratch / "titled" / file.name, "wb") as titled:
        titled.write(b"Sales of two years\n\n")
        shutil.copyfileobj(plain, titled)
    direct = GROUP_BY.format("read_csv(?)")
    program = "import duckdb, sys; duckdb.execute(sys.argv[1], sys.argv[2:]).fetchall()"

    def by_duckdb() -> list[tuple[str, int, float]]:
        with closing(duckdb.connect()) as connection:
            return connection.execute(direct, [str(file)]).fetchall()

    def by_new_process() -> None:
        subprocess.run([sys.executable, "-c", program, direct, file], check=True)

    def ask(server: Server, folder: str = "") -> str:
        sql = GROUP_BY.format("sales")
        return server.call("run_query", sql=sql, database=folder + file.name, compact=True)

    def first_query(folder: str) -> tuple[float, float, float]:
        """Its time and CPU time, and the time of the same query again."""
        with workbench(scratch) as server:
            server.call("list_tables", database="tiny.csv")
            before = server.cpu_seconds()
            first = seconds(lambda: ask(server, folder))
            work = server.cpu_seconds() - before
            again = seconds(lambda: answers.append(ask(server, folder)))
        return first, work, again

    rounds = []
    answers: list[str] = []
    for _ in range(_ROUNDS):
        with workbench(scratch) as server:
            cold = seconds(lambda: ask(server))
        before = time.process_time()
        direct_costs = (seconds(by_duckdb), time.process_time() - before, seconds(by_new_process))
        rounds.append((cold, *first_query(""), *first_query("titled/")[:2], *direct_costs))
    expected = [[key, count, Decimal(f"{total:.2f}")] for key, count, total in by_duckdb()]
    if any(json.loads(answer, parse_float=Decimal)["rows"] != expected for answer in answers):
        raise AssertionError("run_query and DuckDB disagree")
    cold, first, first_cpu, repeat, under, under_cpu, own, own_cpu, fresh = (
        1000 * statistics.median(t) for t in zip(*rounds, strict=True)
    )
    label = f"First GROUP BY on a CSV of {ROWS:,} rows"
    yield Figure(label, first, own, "read_csv", "ms", 2.5)
    yield Figure(f"{label}, CPU time", first_cpu, own_cpu, "read_csv", "ms", 2.5)
    yield Figure("Under a title row", under, own, "read_csv, with no title", "ms", 2.5)
    yield Figure("Under a title row, CPU time", under_cpu, own_cpu, "the same", "ms", 2.5)
    yield Figure(f"{label}, worker to start", cold, fresh, "read_csv, new process", "ms", 3)
    yield Figure("The same GROUP BY again", repeat, first, "the first", "ms", 0.1)
    work = []
    for count in (1, 4):
        with workbench(scratch) as server:
            server.call("list_tables", database="tiny.csv")
            before = server.cpu_seconds()
            arguments = {"sql": GROUP_BY.format("sales"), "database": file.name}
            server.call_at_once(count, "run_query", **arguments)
            work.append(1000 * (server.cpu_seconds() - before))
    yield Figure("Four first queries at once, CPU time", work[1], work[0], "one", "ms", 1.5)


def _stray_cell(scratch: Path) -> Iterator[Figure]:
    rows = [["item", "amount"], ["a", 1], ["b", 2]]
    with (
        zipfile.ZipFile(make_workbook(scratch / "plain.xlsx", {"S": rows})) as plain,
        zipfile.ZipFile(scratch / "stray.xlsx", "w") as stray,
    ):
        far = b'<row r="1048576"><c r="Z1048576"><v>1</v></c></row></sheetData>'
        for name in plain.namelist():
            stray.writestr(name, plain.read(name).replace(b"</sheetData>", far))

    def costs(stem: str) -> tuple[float, float]:
        def ask() -> None:
            os.utime(scratch / f"{stem}.xlsx")  # So that it is loaded anew.
            server.call("run_query", sql=f"SELECT sum(amount) FROM {stem}", database=f"{stem}.xlsx")

        with workbench(scratch) as server:
            megabytes = server.peak_megabytes(ask)
            return 1000 * statistics.median(seconds(ask) for _ in range(15)), megabytes

    label = "Three rows of a workbook, and a cell at Z1048576"
    for ours, reference, unit in zip(costs("stray"), costs("plain"), ("ms", "MB"), strict=True):
        yield Figure(label, ours, reference, "without that cell", unit, 1.5)


def _size(reply: str) -> int:
    return len(reply.encode())
