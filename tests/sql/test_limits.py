import sqlite3
from contextlib import closing

import duckdb
import psutil
import pytest

from tests.sql.support import make_sqlite, wait_until

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"
ONE_SLOW_FUNCTION = {
    "t.db": "SELECT instr(printf('%.*c', 20000000, 'a'), printf('%.*c', 2000000, 'a') || 'b')",
    "t.csv": "SELECT levenshtein(repeat('a', 900000), repeat('b', 900000))",
}
HUNGRY = {
    "t.db": "SELECT randomblob(300000000), randomblob(300000000), randomblob(300000000)",
    "t.csv": "SELECT length(list(repeat(i::VARCHAR, 50))) FROM range(100000000) n(i)",
}


@pytest.fixture(params=["t.db", "t.csv"])
def name(request, root):
    make_sqlite(root / "t.db", "CREATE TABLE t AS SELECT 1 AS a")
    (root / "t.csv").write_text("a\n1\n")
    return request.param


def is_answering(client, name):
    return client.fields("run_query", sql="SELECT a FROM t", database=name)["rows"] == [{"a": 1}]


@pytest.mark.slow
def test_the_deadline_holds_in_a_loop_and_inside_one_function(connect, name):
    client = connect(sql={"timeout_seconds": 0.6})
    for sql in (ENDLESS, ONE_SLOW_FUNCTION[name]):
        assert "deadline of 0.6 seconds" in client.failure("run_query", sql=sql, database=name)
    assert is_answering(client, name)


@pytest.mark.slow
@pytest.mark.cold_start
def test_the_memory_limit_holds(connect, name):
    client = connect(sql={"memory_megabytes": 200, "timeout_seconds": 60})
    assert "memory limit of 200 MB" in client.failure("run_query", sql=HUNGRY[name], database=name)
    assert is_answering(client, name)


@pytest.mark.slow
def test_other_calls_are_answered_meanwhile_and_cancelling_ends_the_worker(connect, name):
    client = connect(sql={"timeout_seconds": 600})
    earlier = set(psutil.Process().children())
    assert is_answering(client, name)
    (worker,) = set(psutil.Process().children()) - earlier
    idle = worker.cpu_times().user
    endless = client.start("run_query", sql=ENDLESS, database=name)
    wait_until(lambda: worker.cpu_times().user > idle + 0.05)
    assert is_answering(client, name)
    assert not endless.done()
    endless.cancel()
    wait_until(lambda: not worker.is_running())


def test_a_worker_that_is_slow_to_start_does_not_use_up_the_deadline(
    connect, root, tmp_path, monkeypatch
):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(1.2)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    make_sqlite(root / "t.db", "CREATE TABLE t AS SELECT 5 AS a")
    client = connect(sql={"timeout_seconds": 0.5})
    assert client.fields("run_query", sql="SELECT a FROM t", database="t.db")["rows"] == [{"a": 5}]


def test_a_locked_database_says_who_is_in_the_way(connect, root):
    file = make_sqlite(root / "t.db", "CREATE TABLE t(a)")
    client = connect(sql={"timeout_seconds": 1})
    client.fields("list_tables", database="t.db")
    with closing(sqlite3.connect(file)) as owner:
        owner.execute("BEGIN EXCLUSIVE")
        failure = client.failure("run_query", sql="SELECT * FROM t", database="t.db")
    assert "Another program is writing" in failure


@pytest.mark.slow
@pytest.mark.cold_start
def test_a_folder_larger_than_memory_is_queried_a_few_files_at_a_time(connect, root):
    for number in range(6):
        (root / f"part{number}.csv").write_text("name\n" + f"{'x' * 1_000}\n" * 25_000)
    client = connect(sql={"memory_megabytes": 300})
    assert "Not loaded yet" in client.fields("list_tables", database=".")["notes"][0]
    for number in range(6):
        sql = f"SELECT count(*) AS n FROM part{number}"
        assert client.fields("run_query", sql=sql, database=".")["rows"] == [{"n": 25_000}]


@pytest.mark.slow
@pytest.mark.cold_start
def test_a_file_too_large_for_memory_is_reported_and_its_folder_still_works(connect, root):
    (root / "small.csv").write_text("a\n1\n")
    with closing(duckdb.connect()) as maker:
        rows = "SELECT repeat('x', 1000) || i AS a FROM range(400000) n(i)"
        maker.execute(f"COPY ({rows}) TO '{root / 'large.parquet'}'")
    client = connect(sql={"memory_megabytes": 200})
    reply = client.fields("run_query", sql="SELECT a FROM small", database=".")
    assert reply["rows"] == [{"a": 1}]
    assert "large.parquet: it needs more than the memory limit" in reply["notes"][0]
