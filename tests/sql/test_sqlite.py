import os
import sqlite3
from contextlib import closing

import pytest

from tests.sql.support import make_sqlite
from tests.support.trees import forbidden_on_windows

SHOP = """
CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, price REAL);
INSERT INTO item VALUES (1, 'pen', 1.5), (2, 'ink', 4), (3, 'pad', 2);
CREATE TABLE "order lines"(item INTEGER REFERENCES item, "unit count" INTEGER);
CREATE TABLE 订单(编号); INSERT INTO 订单 VALUES (7);
CREATE VIRTUAL TABLE memo USING fts5(body); INSERT INTO memo VALUES ('blue ink');
CREATE VIRTUAL TABLE area USING rtree(id, low, high); INSERT INTO area VALUES (1, 0, 5);
CREATE VIEW pens AS SELECT id FROM item WHERE name = "pen";
"""


@pytest.fixture
def shop(desk):
    return make_sqlite(desk.folder / "shop.db", f"BEGIN; {SHOP} COMMIT")


@pytest.mark.parametrize(
    "sql",
    [
        "DROP TABLE item",
        "DELETE FROM item",
        "UPDATE item SET price = 0",
        "INSERT INTO item VALUES (9, 'x', 1) RETURNING id",
        "CREATE TABLE more(a)",
        "CREATE TEMP TABLE more(a)",
        "ALTER TABLE item ADD COLUMN more",
        "PRAGMA user_version = 5",
        "PRAGMA journal_mode = WAL",
        "PRAGMA query_only = 0",
        "ATTACH '{folder}/new.db' AS new",
        "VACUUM INTO '{folder}/copy.db'",
        "VACUUM",
        "WITH d AS (SELECT 1) DELETE FROM item",
        "INSERT INTO memo(memo) VALUES ('rebuild')",
        "UPDATE sqlite_master SET sql = ''",
        "SELECT 1; DELETE FROM item",
        "SELECT 1; COMMIT; INSERT INTO item VALUES (9, 'x', 1)",
        "BEGIN EXCLUSIVE",
        "SELECT load_extension('x')",
    ],
)
def test_a_statement_that_does_more_than_read_is_refused(desk, shop, sql):
    before = shop.read_bytes()
    assert "read-only" in desk.failure(sql.format(folder=desk.folder), shop)
    assert shop.read_bytes() == before
    assert os.listdir(desk.folder) == ["shop.db"]


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("WITH RECURSIVE n(i) AS (VALUES (1) UNION SELECT 2 FROM n) SELECT sum(i) FROM n", [[3]]),
        ("SELECT rank() OVER (ORDER BY price) FROM item ORDER BY id", [[1], [3], [2]]),
        ("SELECT value FROM json_each('[4]')", [[4]]),
        ("SELECT body FROM memo WHERE memo MATCH 'ink'", [["blue ink"]]),
        ("SELECT id FROM area WHERE low < 1", [[1]]),
        ("SELECT name FROM pragma_table_info('订单')", [["编号"]]),
        ("PRAGMA user_version", [[0]]),
        ("PRAGMA journal_mode", [["delete"]]),
        ("SELECT percentile_cont(price, 0.5) FROM item", [[2]]),
        ("VALUES (1)", [[1]]),
        ("-- why; and how\n/* ; */ SELECT 1;; -- done", [[1]]),
        ("SELECT 'drop table x; é'; ", [["drop table x; é"]]),
        ('SELECT count("unit count") FROM "order lines"', [[0]]),
        ("SELECT 编号 FROM 订单", [[7]]),
        ('SELECT "id" FROM pens', [[1]]),
    ],
)
def test_honest_queries_run(desk, shop, sql, rows):
    assert desk.rows(sql, shop) == rows


def test_a_plan_can_be_asked_for(desk, shop):
    assert "SCAN item" in str(desk.rows("EXPLAIN QUERY PLAN SELECT * FROM item", shop))


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ('SELECT "nme" FROM item', "Did you mean name? item has: id, name, price."),
        ("SELECT i.prize FROM item i", "Did you mean price?"),
        ('SELECT "di" FROM pens', "no such column"),
        ('SELECT id FROM item WHERE name = "ink"', "single quotes"),
        ("SELECT * FROM order_lines", 'Did you mean "order lines"?'),
        ("SELECT [not authorized] FROM item", "no such column"),
        ("SELECT TOP 1 * FROM item", "dialect is SQLite"),
        ("SELECT ?", "placeholder"),
        ("SELECT CAST(x'ff' AS TEXT)", "not valid UTF-8"),
        (" -- nothing", "no statement"),
        ("SELECT 1\0 + 1", "NUL"),
        pytest.param("SELECT 1" + " " * 100_000, "limit is 100,000", id="too long"),
    ],
)
def test_a_mistake_gets_the_hint_that_mends_it(desk, shop, sql, words):
    assert words in desk.failure(sql, shop)


def test_the_schema_has_types_keys_and_spellings_but_no_shadow_tables(desk, shop):
    tables = {table["name"]: table for table in desk.schema(shop)["tables"]}
    assert list(tables) == ["area", "item", "memo", "order lines", "pens", "订单"]
    assert tables["item"] == {
        "name": "item",
        "rows": 3,
        "columns": ["id INTEGER", "name TEXT NOT NULL", "price REAL"],
        "primary_key": ["id"],
        "unique": [["name"]],
    }
    assert tables["order lines"]["in_sql"] == '"order lines"'
    assert tables["order lines"]["foreign_keys"] == ["item -> item(id)"]
    assert (tables["pens"]["kind"], tables["pens"]["rows"]) == ("view", None)
    assert desk.schema(shop, table="ITEM")["tables"] == [tables["item"]]
    missing = desk.client.failure("describe_schema", database=str(shop), table="itme")
    assert "Did you mean item?" in missing


def test_a_broken_view_leaves_the_rest_described(desk):
    file = make_sqlite(
        desk.folder / "a.db", "CREATE TABLE t(a); CREATE VIEW v AS SELECT * FROM gone"
    )
    reply = desk.schema(file)
    assert reply["tables"][0]["columns"] == ["a"]
    assert "v: It cannot be read" in reply["notes"][0]


@pytest.mark.parametrize(
    "name", ["a#b.db", "100% 数据.sqlite3", *forbidden_on_windows("a?mode=rwc", ":memory:")]
)
def test_any_file_name_opens_that_file(desk, name):
    make_sqlite(desk.folder / name, "CREATE TABLE t AS SELECT 5")
    assert desk.rows("SELECT * FROM t", name) == [[5]]
    assert os.listdir(desk.folder) == [name]


def test_a_mistyped_path_is_an_error_and_makes_no_file(desk, shop, connect, tmp_path):
    assert "shop.db" in desk.failure("SELECT 1", "shpo.db")
    client = connect(databases={"own": tmp_path / "typo.db"})
    assert "does not exist" in client.failure("run_query", sql="SELECT 1")
    assert os.listdir(desk.folder) == ["shop.db"]
    assert not (tmp_path / "typo.db").exists()


def test_a_file_that_is_no_database_or_is_damaged_says_so(desk, shop):
    assert "not a SQLite database" in desk.failure("SELECT 1", desk.write("a.db", "# Notes"))
    shop.write_bytes(shop.read_bytes()[:150])
    assert "damaged" in desk.failure("SELECT * FROM item", shop)


def test_an_android_database_sorts_and_its_indexes_hide_no_row(desk):
    names = ["Zoe", "bo", "Émile", "Al", *(f"n{number}" for number in range(50))]
    with closing(sqlite3.connect(desk.folder / "phone.db")) as maker:
        maker.create_collation("LOCALIZED", lambda a, b: (a < b) - (a > b))  # Unlike ours.
        maker.execute("CREATE TABLE contact(name TEXT COLLATE LOCALIZED UNIQUE)")
        maker.executemany("INSERT INTO contact VALUES (?)", zip(names, strict=True))
        maker.commit()
    first = desk.rows("SELECT name FROM contact ORDER BY name LIMIT 3", "phone.db")
    assert first == [["Al"], ["bo"], ["Émile"]]
    assert desk.rows("SELECT name FROM contact WHERE name = 'Zoe'", "phone.db") == [["Zoe"]]


def test_no_lock_outlives_a_half_read_result(desk, shop):
    assert desk.query("SELECT * FROM item", shop, max_rows=1)["truncated"]
    with closing(sqlite3.connect(shop, timeout=0)) as owner:
        owner.executescript("BEGIN EXCLUSIVE; DELETE FROM item WHERE id = 1; COMMIT")
    assert desk.rows("SELECT count(*) FROM item", shop) == [[2]]


def test_a_log_is_read_while_it_is_live_and_none_is_left_behind(desk):
    file = make_sqlite(desk.folder / "w.db", "PRAGMA journal_mode = WAL; CREATE TABLE t(a)")
    assert desk.rows("SELECT count(*) FROM t", file) == [[0]]
    assert os.listdir(desk.folder) == ["w.db"]
    with closing(sqlite3.connect(file)) as owner:
        for count in (1, 2):
            owner.executescript("INSERT INTO t VALUES (1)")
            assert desk.rows("SELECT count(*) FROM t", file) == [[count]]
            assert desk.rows("SELECT count(*) FROM w_t") == [[count]]


def test_a_thousand_tables_come_in_pages_that_miss_none(desk):
    names = [f"a_rather_long_table_name_{number:04}" for number in range(1_000)]
    script = "".join(f"CREATE TABLE {name}(id INTEGER, label TEXT);" for name in names)
    file = make_sqlite(desk.folder / "many.db", f"BEGIN; {script} COMMIT")
    for tool in ("list_tables", "describe_schema"):
        seen, offset = [], 0
        while offset is not None:
            page = desk.client.fields(tool, database=str(file), offset=offset)
            seen += [table["name"] for table in page["tables"]]
            offset = page.get("next_offset")
            assert offset is None or f"offset={offset}" in page["notes"][0]
        assert seen == names


def test_the_columns_of_a_very_wide_table_come_in_pages(desk):
    names = [f"a_rather_long_column_name_{number:04}" for number in range(1_500)]
    file = make_sqlite(desk.folder / "wide.db", f"CREATE TABLE t({', '.join(names)})")
    assert "describe it by itself" in desk.schema(file)["notes"][0]
    first = desk.schema(file, table="t")
    rest = desk.schema(file, table="t", offset=first["next_offset"])
    assert first["tables"][0]["columns"] + rest["tables"][0]["columns"] == names


@pytest.mark.parametrize(("step", "options"), [(1, ""), (10**9, ""), (1, "WITHOUT ROWID")])
def test_a_huge_table_is_estimated_and_marked(desk, step, options):
    script = f"""CREATE TABLE t(id INTEGER PRIMARY KEY, a) {options};
        WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 300000)
        INSERT INTO t SELECT i * {step}, 'some text' FROM n"""
    (table,) = desk.schema(make_sqlite(desk.folder / "big.db", script))["tables"]
    assert table["estimated"] is True
    assert 200_000 < table["rows"] < 450_000


def test_chinook_gives_its_known_total_and_a_small_schema(connect, test_data):
    client = connect(databases={"chinook": test_data / "chinook" / "chinook.sqlite"})
    reply = client.fields("run_query", sql="SELECT round(sum(Total),2) AS total FROM Invoice")
    assert reply["rows"] == [{"total": 2328.6}]
    schema = client.call("describe_schema").content[0].text
    assert len(schema.encode()) <= 4_000
    assert schema.count(" -> ") == 11
