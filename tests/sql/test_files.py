"""Data files and folders as databases: what loads, and what a query can reach."""

import json
import os
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import pytest

from tests.sql.support import make_sqlite
from tests.sql.workbooks import make_workbook
from tests.support.trees import forbidden_on_windows, posix_only


def make_parquet(path, select):
    with closing(duckdb.connect()) as maker:
        maker.execute(f"COPY ({select}) TO '{path}'")


def names(reply):
    return [table["name"] for table in reply["tables"]]


def test_a_folder_joins_files_of_every_kind(desk):
    desk.write("a.csv", "id,v\n1,csv\n")
    desk.write("B.TSV", "id\tv\n1\ttsv\n")
    desk.write("c.jsonl", '{"id": 1, "v": "jsonl"}\n')
    desk.write("notes.md", "# Not a table")
    make_parquet(desk.folder / "d.parquet", "SELECT 1 AS id, 'parquet' AS v")
    make_workbook(desk.folder / "e.xlsx", {"Sheet1": [["id", "v"], [1, "xlsx"]], "Sheet2": []})
    make_sqlite(desk.folder / "f.db", "CREATE TABLE t AS SELECT 1 id, 'db' v; CREATE TABLE u(a)")
    joins = " ".join(f"JOIN {name} USING (id)" for name in ("b", "c", "d", "e", "f_t"))
    assert desk.rows(f"FROM a {joins}") == [[1, "csv", "tsv", "jsonl", "parquet", "xlsx", "db"]]
    listed = desk.client.fields("list_tables", database=str(desk.folder))
    assert names(listed) == ["a", "B", "c", "d", "e", "f_t", "f_u"]
    assert [table["rows"] for table in listed["tables"]] == [1, 1, 1, 1, 1, 1, 0]
    assert listed["databases"][0]["dialect"] == "DuckDB"


@pytest.mark.parametrize(
    "stem", ["sales 2026", "订单", "order", "a=1", *forbidden_on_windows("it's [a]*", 'x"; DROP')]
)
def test_a_table_is_named_after_its_file(desk, stem):
    file = desk.write(f"{stem}.csv", ' a "b" ,A,a\n1,2,3\n')
    (table,) = desk.schema(file)["tables"]
    assert table["name"] == stem
    reply = desk.query(f"FROM {table.get('in_sql', stem)}", file)
    assert (reply["columns"], reply["rows"]) == (['a "b"', "A", "a_2"], [[1, 2, 3]])


def test_an_empty_column_can_be_summed_and_keeps_a_union_numeric(desk):
    desk.write("jan.csv", "id,refund\n1,\n")
    desk.write("feb.csv", "id,refund\n2,9\n3,10\n")
    desk.write("mar.jsonl", '{"id": 4, "refund": null}\n')
    make_sqlite(desk.folder / "apr.db", "CREATE TABLE t(id INTEGER, refund REAL)")
    months = " UNION ALL ".join(f"FROM {name}" for name in ("jan", "feb", "mar", "apr_t"))
    assert desk.rows(f"SELECT max(refund), count(*) FROM ({months})") == [[10, 4]]
    assert desk.rows("SELECT sum(refund) FROM jan") == [[None]]


def test_files_with_one_stem_are_told_apart(desk):
    desk.write("t.csv", "a\n1\n")
    desk.write("t.tsv", "a\n2\n")
    assert desk.rows("FROM t_csv, t_tsv") == [[1, 2]]
    assert "t.csv is called t_csv" in desk.failure("FROM t")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bad.csv", b"", "it is empty"),
        ("bad.csv", b'a,b\n1,2\n3,"open\n5,6\n', "line 3 has a quote that is not closed"),
        ("bad.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        ("bad.xlsx", b"PK\x03\x04 torn", "not a sound workbook"),
        ("bad.parquet", b"PAR1 and then nothing of use", "bad.parquet"),
        ("bad.jsonl", b'{"a": 1}\n\n{"a": \n', "line 3 is not one JSON object"),
        ("bad.jsonl", b"[1, 2]\n", "line 1 is not one JSON object"),
        ("bad.json", b'// exported\n[{"a": 1}]', "not sound JSON"),
        ("bad.db", b"thumbnails", "not a SQLite database"),
    ],
)
def test_a_bad_file_is_reported_and_the_rest_still_work(desk, name, content, cause):
    desk.write("good.csv", "a\n1\n")
    desk.write(name, content)
    reply = desk.query("FROM good")
    assert reply["rows"] == [[1]]
    for text in (reply["notes"][0], desk.failure("FROM bad"), desk.failure("FROM bad", name)):
        assert name in text
        assert cause in text


def test_a_change_to_a_file_or_folder_shows_in_the_next_query(desk):
    file = desk.write("t.csv", "a\n1\n")
    desk.write("other.csv", "a\n1\n")
    identify = "SELECT table_oid FROM duckdb_tables() WHERE table_name = 'other'"
    loaded_once = desk.rows(identify)
    before = file.stat()
    file.write_text("a\n2\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + 1_000))
    assert desk.rows("FROM t") == [[2]]
    file.rename(desk.folder / "u.csv")
    assert desk.rows("SHOW TABLES") == [["other"], ["u"]]
    assert desk.rows(identify) == loaded_once


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{folder}/private.txt')",
        "FROM read_csv('{folder}/t.csv')",
        "FROM '{folder}/t.csv'",
        "FROM glob('{folder}/*')",
        "COPY t TO '{folder}/new.csv'",
        "WITH w AS (COPY (SELECT 2) TO '{folder}/t.csv') SELECT 1",
        "WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d",
        "SELECT 1; COMMIT; INSERT INTO t VALUES (2)",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (2)",
        "CREATE OR REPLACE TABLE t AS PIVOT t ON a",
        "DROP TABLE t",
        "CREATE TEMP TABLE t AS SELECT 2",
        "ATTACH '{folder}/new.db'",
        "SET enable_external_access = true",
        "EXPORT DATABASE '{folder}/out'",
    ],
)
def test_a_query_changes_nothing_and_reads_no_other_file(desk, sql):
    file = desk.write("t.csv", "a\n1\n")
    desk.write("private.txt", "the secret")
    failure = desk.failure(sql.format(folder=desk.folder), file)
    assert "read-only" in failure
    assert "the secret" not in failure
    assert sorted(os.listdir(desk.folder)) == ["private.txt", "t.csv"]
    assert (file.read_text(), desk.rows("FROM t", file)) == ("a\n1\n", [[1]])


def test_the_path_by_which_files_load_is_closed_to_queries(desk):
    file = desk.write("t.csv", "a\n1\n")
    ((paths,),) = desk.rows("SELECT current_setting('allowed_paths')", file)
    spool = Path(min(paths))
    assert {Path(path).parent for path in paths} == {spool.parent}
    assert spool.is_relative_to(os.path.realpath(tempfile.gettempdir()))
    for options in ("", "(PARTITION_BY a)"):
        desk.failure(f"WITH w AS (COPY (SELECT 1 a, 2 b) TO '{spool}' {options}) SELECT 1", file)
    assert not spool.parent.exists()


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("SELECT a FROM t ORDER BY a DESC FETCH FIRST 2 ROWS ONLY", [[3], [2]]),
        ("VALUES (1)", [[1]]),
        ("SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY a) FROM t", [[2]]),
        ("-- 订单;\nSELECT 'drop table x;'; -- last", [["drop table x;"]]),
        ("SELECT 1 -- last", [[1]]),
        ("PIVOT t ON b USING sum(a)", [[4, 2]]),
        ("SELECT column_name FROM (DESCRIBE t)", [["a"], ["b"]]),
    ],
)
def test_honest_queries_run(desk, sql, rows):
    assert desk.read("a,b\n1,x\n2,y\n3,x\n", sql=sql)["rows"] == rows


@pytest.mark.parametrize("sql", ["EXPLAIN ANALYZE SELECT 1", "DESCRIBE t", "SUMMARIZE t"])
def test_reports_run(desk, sql):
    assert len(desk.read("a\n1\n", sql=sql)["rows"]) == 1


def test_a_mistake_gets_the_hint_that_mends_it(desk):
    desk.write("sales.csv", "Unit Price,name,day\n1,x,01/02/2026\n")
    assert 'Did you mean "Unit Price"?' in desk.failure("SELECT unit_price FROM sales")
    assert "Did you mean name?" in desk.failure('SELECT s."nme" FROM sales s')
    assert "Did you mean sales?" in desk.failure("FROM sale")
    assert "day and month" in desk.failure("SELECT date_trunc('month', day) FROM sales")


@posix_only
def test_the_roots_and_the_deny_list_hold_for_a_path_and_for_each_file(connect, root, tmp_path):
    outside = tmp_path / "root-sibling"
    outside.mkdir()
    for file in (outside / "out.csv", root / "pay.secret.csv", root / "open.csv"):
        file.write_text("a\n1\n")
    make_sqlite(outside / "out.db", "CREATE TABLE t(a)")
    (root / "link.csv").symlink_to(outside / "out.csv")
    (root / "link.db").symlink_to(outside / "out.db")
    (root / "alias.csv").symlink_to(root / "pay.secret.csv")
    (root / "inside.csv").symlink_to(root / "open.csv")
    (root / "way").symlink_to(outside)
    client = connect(files={"deny": ["*.secret.csv"]}, databases={"folder": root})
    for path in (
        "../root-sibling/out.db",
        str(outside),
        "link.csv",
        "link.db",
        "way",
        "way/out.db",
    ):
        assert "outside the allowed roots" in client.failure("list_tables", database=path)
    for path in ("pay.secret.csv", "alias.csv"):
        assert "deny list" in client.failure("run_query", sql="SELECT 1", database=path)
    for database in (".", "folder"):
        reply = client.fields("list_tables", database=database)
        assert names(reply) == ["inside", "open"]
        assert "secret" not in json.dumps(reply)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["t.db", "t.csv"])
def test_a_folder_swapped_for_a_link_reveals_nothing(desk, tmp_path, name):
    folder, parked, link = (desk.folder / part for part in ("data", "parked", "link"))
    folder.mkdir()
    link.symlink_to(tmp_path)
    for place, word in ((folder, "inside"), (tmp_path, "private")):
        make_sqlite(place / "t.db", f"CREATE TABLE t AS SELECT '{word}'")
        (place / "t.csv").write_text(f"a\n{word}\n")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for old, new in ((folder, parked), (link, folder), (folder, link), (parked, folder)):
                old.rename(new)
                done.wait(0.0005 if new == folder else 0)
            with suppress(OSError):
                os.utime(folder / name)  # So that it has to be loaded anew.

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        arguments = {"sql": "SELECT * FROM t", "database": str(folder / name)}
        texts = [desk.client.call("run_query", **arguments).content[0].text for _ in range(120)]
    finally:
        done.set()
        swapper.join()
    assert not [text for text in texts if '"private"' in text or "unexpectedly" in text]
    assert desk.rows("SELECT * FROM t", folder / name) == [["inside"]]


def test_json_lines_keep_their_types_and_are_judged_to_the_end(desk):
    record = {
        "n": 1,
        "code": "12",
        "day": "01-02-2026",
        "at": "2026-01-01T10:00:00Z",
        "o": {"k": 1},
    }
    lines = [json.dumps(record)] * 30_000 + [json.dumps({"n": 1.6, "late": 2**63 - 1})]
    sql = 'SELECT sum(n), max(code), first(day), max("at"), sum(o.k), max(late) FROM t'
    reply = desk.read("\n".join(lines), "t.jsonl", sql)
    assert reply["rows"] == [
        [30_001.6, "12", "01-02-2026", "2026-01-01T11:00:00+01:00", 30_000, str(2**63 - 1)]
    ]
    assert "day and month" in reply["notes"]


def test_json_keys_that_differ_only_in_case_lose_no_value(desk):
    reply = desk.read('{"a": 1, "A": 2.5}\n{"A": 3}\n', "t.jsonl")
    assert reply["rows"] == [[1, 2.5], [None, 3]]


def test_json_strings_stay_as_they_are_written(desk):
    key = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
    record = {"id": key, "clock": "09:30", "inner": {"ids": [key]}, "empty": None}
    reply = desk.read(json.dumps(record), "t.jsonl", "FROM t WHERE id LIKE 'A0%'")
    assert reply["rows"] == [list(record.values())]


def test_a_log_that_ends_in_half_a_line_is_read_up_to_it(desk):
    reply = desk.read('{"a": 1}\n{"a": 2}\n{"a": 3, "me', "t.jsonl")
    assert reply["rows"] == [[1], [2]]
    assert "Line 3 is left out" in reply["notes"]


def test_parquet_decimals_stay_decimals(desk):
    make_parquet(desk.folder / "t.parquet", "SELECT 1.10::DECIMAL(5, 2)")
    assert desk.rows("FROM t", "t.parquet") == [["1.10"]]


@pytest.mark.parametrize("folder", ["tables", "hard-tables"])
def test_the_public_spreadsheets_give_their_known_answers(connect, test_data, folder):
    client = connect(files={"roots": [test_data / folder]})

    def ask(case, **where):
        result = client.call("run_query", sql=case["sql"], compact=True, **where)
        return json.loads(result.content[0].text).get("rows"), result.content[0].text

    wrong = []
    for case in json.loads((test_data / folder / "expected.json").read_text("utf-8")):
        rows, text = ask(case, database=case["file"])
        if case.get("needs_options"):
            is_right = all(option in text for option in case["options"])
        elif rows is None:
            is_right = "refusal" in case and case["refusal"] in text
        else:
            is_right = rows == case["rows"] and not case.get("must_refuse")
        if options := case.get("options"):
            entry = {"name": case["file"].partition(".")[0], "source": case["file"], **options}
            is_right = is_right and ask(case, tables=[entry])[0] == case["rows"]
        if not is_right or case.get("never", "\0") in text:
            wrong.append((case["file"], text))
    assert wrong == []
