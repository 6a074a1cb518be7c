"""The argument `tables`: several sources in one query, and options for each."""

import os
from contextlib import closing

import duckdb
import pytest

from tests.sql.support import make_sqlite
from tests.sql.workbooks import make_workbook


def test_monthly_exports_join_a_workbook_elsewhere_and_a_database(desk):
    for folder in ("exports", "plans"):
        (desk.folder / folder).mkdir()
    for month in range(1, 13):
        rows = f"Sales {month}\n\nshop,amount\n1,0.10\n2,N/A\n1,0.20\nTotal,0.30\n"
        desk.write(f"exports/2026-{month:02}.csv", rows)
    desk.write("exports/2025-12.csv", "shop,amount\n1,1000\n")
    sheets = {"Old": [["shop"], [9]], "Targets": [["shop", "target"], [1, 4]]}
    make_workbook(desk.folder / "plans/budget.xlsx", sheets)
    make_sqlite(desk.folder / "app.db", "CREATE TABLE shops AS SELECT 1 shop, 'Köln' city")
    reply = desk.join(
        """SELECT city, sum(amount) - any_value(target), count(DISTINCT source_file)
        FROM sales JOIN plan USING (shop) JOIN shops USING (shop) GROUP BY city""",
        sales="exports/2026-*.csv",
        plan={"source": "plans/budget.xlsx", "table": "Targets"},
        shops="app.db",
    )
    assert reply["rows"] == [["Köln", -0.4, 12]]
    assert len(reply["notes"]) == 2  # The totals, and N/A.


def test_a_servers_table_is_joined_exactly(connect, root, postgres):
    postgres.as_owner(
        """CREATE TABLE ledger(id int8, amount numeric, note text, day date, at timestamptz);
        INSERT INTO ledger VALUES
            (9007199254740993, 12345678901234567890.123, '', '2026-01-02', '2026-01-01 23:30Z'),
            (2, 0.1, NULL, NULL, NULL)"""
    )
    (root / "ids.csv").write_text("id\n9007199254740993\n2\n")
    client = connect(databases={"books": postgres.url()}, timezone="Europe/Berlin")
    tables = [{"name": "ids", "source": "ids.csv"}, {"name": "ledger", "source": "books"}]
    sql = "FROM ledger JOIN ids USING (id) ORDER BY id DESC"
    large = ["9007199254740993", "12345678901234567890.123"]
    assert client.fields("run_query", sql=sql, tables=tables, compact=True)["rows"] == [
        [*large, "", "2026-01-02", "2026-01-02T00:30:00+01:00"],
        [2, 0.1, None, None, None],
    ]
    tables[1]["table"] = "ledgers"
    assert "Did you mean ledger?" in client.failure("run_query", sql=sql, tables=tables)


def test_files_are_stacked_by_column_name_and_settle_each_others_doubts(desk):
    desk.write("a.csv", "day;n\n01/02/2026;1.200\n")
    desk.write("b.csv", "N;Day;extra\n0,5;13/02/2026;x\n")
    reply = desk.join("FROM t", t="*.csv")
    assert reply["rows"] == [["2026-02-01", 1200, None, "a.csv"], ["2026-02-13", 0.5, "x", "b.csv"]]
    assert reply["notes"] == ["t: Column extra is NULL for the files that lack it: a.csv."]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("k,n\nx,soon\n", "different types"),
        ("k,n\nx,€2\n", "several currencies"),
        ("", "b.csv"),
        ("Read me\nfirst\n", "No other file"),
    ],
)
def test_a_sum_over_files_that_do_not_fit_together_is_refused(desk, other, cause):
    desk.write("a.csv", "k,n\nx,$1\n")
    desk.write("b.csv", other)
    assert cause in desk.join_failure("SELECT sum(n) FROM t", t="*.csv")


def test_a_glob_keeps_to_the_roots_and_the_deny_list(connect, root, tmp_path):
    (root / "sub").mkdir()
    for file in ("a.csv", "pay.secret.csv", "sub/b.csv", "~$a.csv", "[c].csv"):
        (root / file).write_text("n\n1\n")
    (tmp_path / "out.csv").write_text("n\n1\n")
    client = connect(files={"deny": ["*.secret.csv"]})

    def ask(source, sql="SELECT source_file FROM t ORDER BY 1"):
        return {"sql": sql, "tables": [{"name": "t", "source": source}], "compact": True}

    assert client.fields("run_query", **ask("*.csv"))["rows"] == [["[c].csv"], ["a.csv"]]
    assert client.fields("run_query", **ask("**/b*"))["rows"] == [["sub/b.csv"]]
    assert client.fields("run_query", **ask("[c].csv", "FROM t"))["rows"] == [[1]]
    assert "No file matches" in client.failure("run_query", **ask("*.secret.csv"))
    assert "outside the allowed roots" in client.failure("run_query", **ask(f"{tmp_path}/*.csv"))
    if os.name == "posix":
        (root / "link.csv").symlink_to(tmp_path / "out.csv")
        assert "outside the allowed roots" in client.failure("run_query", **ask("*.csv"))


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("a,b\nx,y\n", {"header_row": 0}, [["a", "b"], ["x", "y"]]),
        ("a,b\n\n1,2\n3,4\n", {"header_row": 3}, [[3, 4]]),
        ("j,j,j\nj,a,b\nj,1,2\nj,3,4\n", {"range": "B2:C3"}, [[1, 2]]),
        ("a:b\n1:2\n", {"delimiter": ":"}, [[1, 2]]),
        ("a\nDvořák\n".encode("cp1250"), {"encoding": "cp1250"}, [["Dvořák"]]),
        ("a;b\nx;1.200\n", {"decimal": ","}, [["x", 1200]]),
        ("a\n01/02/03\n", {"date_order": "ymd"}, [["2001-02-03"]]),
        ("a,b\nx,-999\ny,1\n", {"nulls": ["-999"]}, [["x", None], ["y", 1]]),
        ("a,b\nx,1.50\n", {"as_text": ["b"]}, [["x", "1.50"]]),
        ("a,b\nx,1\nTotal,1\n", {"keep_totals": True}, [["x", 1], ["Total", 1]]),
    ],
)
def test_each_option_does_what_it_says(desk, content, options, rows):
    desk.write("t.csv", content)
    assert desk.join("FROM t", t={"source": "t.csv", **options})["rows"] == rows


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Set table to one of: A, B"),
        ({"table": "C"}, "no table 'C'"),
        ({"table": "A", "delimiter": ";"}, "delimiter does not apply"),
        ({"table": "A", "range": "3A"}, "not a range"),
        ({"table": "A", "header_row": 9}, "empty"),
        ({"sheet": "A"}, "sheet"),
    ],
)
def test_an_entry_that_cannot_work_says_why(desk, options, cause):
    make_workbook(desk.folder / "t.xlsx", {"A": [["n"], [1]], "B": [["n"], [2]]})
    assert cause in desk.join_failure("FROM t", t={"source": "t.xlsx", **options})


def test_a_duckdb_file_is_read_under_any_name(desk):
    with closing(duckdb.connect(desk.folder / "store.db")) as maker:
        maker.execute("CREATE TABLE prices AS SELECT 1.10::DECIMAL(5, 2) AS p")
    assert desk.rows("FROM prices", "store.db") == desk.rows("FROM store_prices") == [["1.10"]]


def test_a_chart_takes_tables(desk):
    pytest.importorskip("vl_convert", reason="needs the charts extra")
    desk.write("a.csv", "n\n1\n2\n")
    sql = "SELECT source_file, sum(n) AS n FROM t GROUP BY 1"
    given = {"sql": sql, "kind": "bar", "x": "source_file", "y": "n"}
    result = desk.client.call("chart_query", **given, tables=desk.entries(t="*.csv"))
    assert '{"source_file":"a.csv","n":3}' in result.content[0].text


@pytest.mark.slow
def test_four_queries_at_once_load_a_file_once(desk):
    file = desk.write("t.csv", "k,n\n" + "some key,1\n" * 30_000)
    sql = "SELECT sum(n), current_setting('allowed_paths') FROM t"  # Each copy has its own path.
    calls = [desk.client.start("run_query", sql=sql, database=str(file)) for _ in range(4)]
    (reply,) = {call.result().content[0].text for call in calls}
    assert "30000" in reply
