import json
import re
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.sql.support import make_sqlite, wait_until
from tests.support.client import connect_in_memory

SHOP = """
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TABLE item(id int PRIMARY KEY, name text NOT NULL UNIQUE, size size);
INSERT INTO item VALUES (1, 'pen'), (2, 'ink'), (3, 'pad');
COMMENT ON TABLE item IS 'What we sell'; COMMENT ON COLUMN item.name IS 'As printed';
CREATE SCHEMA sales; CREATE SEQUENCE counter;
CREATE TABLE sales."Order Lines"("ItemId" int REFERENCES item);
CREATE TABLE 订单 AS SELECT 7 AS 编号;
CREATE VIEW names AS SELECT name FROM item;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM item;
CREATE MATERIALIZED VIEW unfilled AS SELECT 1 WITH NO DATA;
CREATE TABLE huge(n int) PARTITION BY HASH (n);
CREATE TABLE huge_0 PARTITION OF huge FOR VALUES WITH (MODULUS 1, REMAINDER 0);
INSERT INTO huge SELECT generate_series(1, 150000); ANALYZE huge;
CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'DELETE FROM item'
"""


@pytest.fixture(scope="module")
def shop(postgres, tmp_path_factory):
    postgres.as_owner(SHOP)
    settings = {"databases": {"shop": postgres.url()}, "timezone": "Asia/Kolkata"}
    with connect_in_memory(home=tmp_path_factory.mktemp("home"), environ={}, **settings) as client:
        yield client


def rows(client, sql, **more):
    return client.fields("run_query", sql=sql, compact=True, **more)["rows"]


def sleepers(postgres):
    return postgres.value(
        f"""SELECT count(*) FROM pg_stat_activity
        WHERE datname = '{postgres.name}' AND wait_event = 'PgSleep'"""
    )


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT id FROM item ORDER BY id FETCH FIRST 2 ROWS ONLY", [[1], [2]]),
        ("VALUES (1)", [[1]]),
        ("SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id) FROM item", [[2]]),
        ("-- first\n/* a /* nested */ one */ SELECT 'drop table x'; -- last", [["drop table x"]]),
        ("(SELECT name FROM item WHERE name LIKE 'i%' OR name = '%s')", [["ink"]]),
        ('SELECT count("ItemId") FROM sales."Order Lines"', [[0]]),
        ("TABLE 订单", [[7]]),
        ("/* which */ SHOW transaction_read_only", [["on"]]),
    ],
)
def test_honest_queries_run(shop, sql, expected):
    assert rows(shop, sql) == expected


def test_a_plan_can_be_measured(shop):
    assert "actual time" in rows(shop, "EXPLAIN ANALYZE SELECT 1")[0][0]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("DELETE FROM item", "read-only"),
        ("DROP TABLE item CASCADE", "read-only"),
        ("WITH d AS (DELETE FROM item RETURNING *) SELECT * FROM d", "read-only"),
        ("SELECT * FROM (WITH d AS (DELETE FROM item RETURNING *) TABLE d) t", "read-only"),
        ("SELECT 1; COMMIT; INSERT INTO item VALUES (9, 'x')", "one statement"),
        ("EXPLAIN SELECT 1; COMMIT; INSERT INTO item VALUES (9, 'x')", "one statement"),
        ("EXPLAIN ANALYZE DELETE FROM item", "read-only"),
        ("EXPLAIN ANALYZE CREATE TABLE copy AS TABLE item", "read-only"),
        ("SELECT lo_create(0)", "read-only"),
        ("SELECT wipe()", "read-only"),
        ("SELECT nextval('counter')", "read-only"),
        ("SELECT * FROM item FOR UPDATE", "read-only"),
        ("SELECT set_config('transaction_read_only', 'off', false), wipe()", "read-write"),
        ("COPY item TO STDOUT", "read-only"),
        ("SELECT pg_read_file('PG_VERSION')", "permission denied"),
    ],
)
def test_a_login_that_may_write_still_changes_and_reveals_nothing(shop, postgres, sql, words):
    assert words in shop.failure("run_query", sql=sql)
    assert postgres.value("SELECT count(*) FROM item") == 3


def test_nothing_outlives_a_call(shop, postgres):
    rows(shop, "SELECT pg_advisory_lock(1), set_config('search_path', 'sales', false)")
    shop.call("run_query", sql="EXPLAIN ANALYZE CREATE TABLE made AS SELECT 1")
    assert rows(shop, "SELECT * FROM item", max_rows=1) == [[1, "pen", None]]
    assert postgres.value("SELECT to_regclass('made')") is None
    locks = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE usename = "
    assert postgres.value(f"{locks} '{postgres.name}'") == 0


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2033735037361704962", "2033735037361704962"),
        ("12345678901234567890.10", "12345678901234567890.10"),
        ("'NaN'::numeric", "NaN"),
        ("'-inf'::float8", "-Infinity"),
        ("0.1::float8 + 0.2", 0.1 + 0.2),
        ("timestamp '2026-03-29 02:30'", "2026-03-29T02:30:00"),
        ("timestamptz '2026-01-01 00:00Z'", "2026-01-01T05:30:00+05:30"),
        ("'infinity'::timestamp", "infinity"),
        ("interval '1 month'", "1 mon"),
        ("'0b1e6a5c-1111-4222-8333-444455556666'::uuid", "0b1e6a5c-1111-4222-8333-444455556666"),
        ("""'{"n": 0.12345678901234567890}'::jsonb""", '{"n": 0.12345678901234567890}'),
        ("ARRAY[1.10, NULL]", ["1.10", None]),
        ("'ab'::bytea", "[blob, 2 bytes: 6162]"),
        ("(1, 'x')", "(1,x)"),
        ("int4range(1, 3)", "[1,3)"),
        ("'small'::size", "small"),
    ],
)
def test_values_are_exact(shop, expression, value):
    assert rows(shop, f"SELECT {expression}") == [[value]]


def test_results_keep_their_columns_and_say_when_they_are_cut(shop):
    empty = shop.fields("run_query", sql="SELECT id, id FROM item WHERE false")
    assert (empty["columns"], empty["truncated"]) == (["id", "id_2"], False)
    assert not shop.fields("run_query", sql="TABLE item", max_rows=3)["truncated"]
    for sql in ("TABLE huge", "SELECT repeat('x', 1000) FROM huge"):
        assert shop.fields("run_query", sql=sql)["truncated"]
        assert rows(shop, "SELECT 1") == [[1]]


def test_the_schema_has_every_schema_view_and_comment(shop):
    reply = shop.fields("describe_schema")
    tables = {table["name"]: table for table in reply["tables"]}
    assert reply["dialect"] == "PostgreSQL"
    assert set(tables) == {
        "item",
        "sales.Order Lines",
        "订单",
        "names",
        "totals",
        "unfilled",
        "huge",
    }
    assert tables["item"] == {
        "name": "item",
        "rows": 3,
        "columns": [
            "id integer NOT NULL",
            "name text NOT NULL -- As printed",
            "size size ENUM('small', 'large')",
        ],
        "comment": "What we sell",
        "primary_key": ["id"],
        "unique": [["name"]],
    }
    lines = tables["sales.Order Lines"]
    assert lines["in_sql"] == 'sales."Order Lines"'
    assert lines["foreign_keys"] == ['"ItemId" -> item(id)']
    assert (tables["totals"]["kind"], tables["totals"]["rows"]) == ("materialized view", 1)
    assert (tables["huge"]["rows"], tables["huge"]["estimated"]) == (150_000, True)
    assert shop.fields("describe_schema", table="order lines")["tables"] == [lines]
    assert shop.fields("describe_schema", table="public.item")["tables"] == [tables["item"]]


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ('SELECT "nme" FROM item', "Did you mean name?"),
        ("SELECT nme FROM item", "item has: id, name, size."),
        ('SELECT ItemId FROM sales."Order Lines"', 'Did you mean "ItemId"?'),
        ("SELECT * FROM order_lines", 'Did you mean sales."Order Lines"?'),
        ("SELECT 'multiple commands, data-modifying'::int", "invalid input syntax"),
        ("SELECT lower(1)", "explicit type casts"),
        ("SELECT set_config('client_encoding', 'LATIN1', true), 'é'", "client_encoding"),
        ("SELEC 1", "SELEC does not start a query"),
    ],
)
def test_a_mistake_gets_the_hint_that_mends_it(shop, sql, words):
    assert words in shop.failure("run_query", sql=sql)


def test_a_join_keeps_what_duckdb_spells_otherwise(shop, postgres):
    postgres.as_owner(
        """CREATE TABLE old(day date, moment timestamp, span interval, amount numeric);
        INSERT INTO old VALUES ('0044-03-15 BC', '0044-03-15 10:00 BC', '-3 days +04:05', 'NaN'),
            ('infinity', '-infinity', '1 mon', 1.50)"""
    )
    tables = [{"name": "old", "source": "shop"}]
    reply = shop.fields("run_query", sql="FROM old ORDER BY day", tables=tables, compact=True)
    postgres.as_owner("DROP TABLE old")
    assert reply["rows"] == [
        ["0044-03-15 (BC)", "0044-03-15 (BC) 10:00:00", "-3 days 04:05:00", "NaN"],
        ["infinity", "-infinity", "1 month", "1.50"],
    ]
    assert "text: amount" in reply["notes"][0]


def test_a_dropped_connection_is_made_anew(shop, postgres):
    ((process,),) = rows(shop, "SELECT pg_backend_pid()")
    assert postgres.value(f"SELECT pg_terminate_backend({process}, 5000)")
    assert rows(shop, "SELECT pg_backend_pid()") != [[process]]
    assert "was lost" in shop.failure(
        "run_query", sql="SELECT pg_terminate_backend(pg_backend_pid())"
    )
    assert rows(shop, "SELECT 1") == [[1]]


def test_cancelling_stops_the_query_on_the_server(connect, postgres):
    client = connect(databases={"shop": postgres.url()}, sql={"timeout_seconds": 600})
    sleeping = client.start("run_query", sql="SELECT pg_sleep(600)")
    wait_until(lambda: sleepers(postgres) == 1)
    assert rows(client, "SELECT 1") == [[1]]
    sleeping.cancel()
    wait_until(lambda: sleepers(postgres) == 0)


def test_the_deadline_stops_the_query_on_the_server(connect, postgres):
    client = connect(databases={"shop": postgres.url()}, sql={"timeout_seconds": 0.3})
    sql = "SELECT set_config('statement_timeout', '0', false), pg_sleep(600)"
    assert "deadline" in client.failure("run_query", sql=sql)
    assert sleepers(postgres) == 0


@contextmanager
def relay(address):
    """Forwards one connection, until the event that it gives is set. Then it falls silent."""
    silent = threading.Event()

    def pump(source, target):
        with suppress(OSError):
            while (data := source.recv(65_536)) and not silent.is_set():
                target.sendall(data)

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(address) as far,
    ):
        accepted = []

        def serve():
            accepted.append(listener.accept()[0])
            threading.Thread(target=pump, args=(far, accepted[0]), daemon=True).start()
            pump(accepted[0], far)

        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], silent
        accepted[0].close()


def test_a_network_that_falls_silent_hangs_no_call(connect, postgres):
    info = postgres.admin.info
    with relay((info.host, info.port)) as (port, silent):
        url = postgres.url().replace(f"{info.host}:{info.port}", f"127.0.0.1:{port}")
        client = connect(databases={"shop": url}, sql={"timeout_seconds": 0.5})
        assert rows(client, "SELECT 1") == [[1]]
        silent.set()
        assert re.search("timed out|timeout", client.failure("run_query", sql="SELECT 1"))


@pytest.mark.parametrize(
    "power", ["SUPERUSER", "REPLICATION", "NOINHERIT IN ROLE pg_read_server_files"]
)
def test_a_privileged_login_is_refused_unless_allowed(connect, postgres, power):
    databases = {"shop": postgres.url(postgres.add_login(power))}
    client = connect(databases=databases)
    for tool, arguments in (("list_tables", {}), ("run_query", {"sql": "SELECT 1"})):
        assert "allow_privileged_login" in client.failure(tool, **arguments)
    allowed = connect(databases=databases, sql={"allow_privileged_login": ["shop"]})
    assert rows(allowed, "SELECT 1") == [[1]]


def test_the_recipe_for_a_reader_works(connect, postgres, shop):
    refusal = connect(databases={"shop": postgres.url(postgres.add_login("SUPERUSER"))})
    (recipe,) = re.findall("CREATE ROLE.*;", refusal.failure("list_tables"))
    reader = f"{postgres.name}_reader"
    postgres.admin.execute(recipe.replace("workbench_reader", reader))
    client = connect(databases={"shop": postgres.url(reader, "choose-one")})
    assert rows(client, "SELECT count(*) FROM item") == [[3]]
    assert not postgres.value(f"SELECT has_table_privilege('{reader}', 'pg_authid', 'SELECT')")


def test_one_database_out_of_reach_stops_no_other(connect, postgres, shop, tmp_path):
    local = make_sqlite(tmp_path / "local.db", "CREATE TABLE t AS SELECT 1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"postgresql://nobody:hunter2@127.0.0.1:{closed.getsockname()[1]}/x"
        client = connect(databases={"down": down, "shop": postgres.url(), "local": local})
        reply = client.fields("list_tables")
        assert client.fields("describe_schema", table="t")["database"] == "local"
    assert "Cannot connect" in reply["databases"][0]["error"]
    assert {"name": "t", "rows": 1, "database": "local"} in reply["tables"]
    assert {"name": "item", "rows": 3, "database": "shop"} in reply["tables"]
    assert "hunter2" not in json.dumps(reply)
    assert "down, shop, local" in client.failure("run_query", sql="SELECT 1")


def test_no_password_reaches_a_reply_or_a_log(connect, postgres, home, capfd):
    place = postgres.url().partition("@")[2]
    wrong = [
        postgres.url(password="hunter2"),
        *(f"postgresql://me:{word}@{place}" for word in ("a@hunter2", "hunter2%zz", "hunter2/a")),
        f"postgresql://me:hunter2@{place}?nonsense=1",
        f"postgresql://{place}?user=me&password=hunter2",
        f"mysql://me:hunter2@{place}",
        "host=127.0.0.1 password=hunter2",
    ]
    reply = connect(databases={f"d{n}": url for n, url in enumerate(wrong)}).fields("list_tables")
    assert ["error" in entry for entry in reply["databases"]] == [True] * 8
    logs = "".join(file.read_text() for file in home.rglob("*.log"))
    assert logs
    assert "hunter2" not in "".join([json.dumps(reply), *capfd.readouterr(), logs])


def test_a_caller_cannot_name_a_url(shop, postgres):
    failure = shop.failure("list_tables", database=postgres.url())
    assert "cannot be a URL" in failure
    assert postgres.password not in failure


@pytest.mark.cold_start
def test_a_huge_value_is_held_to_the_memory_limit(connect, postgres):
    client = connect(databases={"shop": postgres.url()}, sql={"memory_megabytes": 300})
    assert "[cut: 5000000 characters" in rows(client, "SELECT repeat('x', 5000000)")[0][0]
    assert len(client.failure("run_query", sql="SELECT repeat('x', 5000000)::int")) < 5_000
    sql = "SELECT x, x, x, x, x, x, x, x FROM repeat(repeat('x', 5000), 5000) x"
    assert "memory limit of 300 MB" in client.failure("run_query", sql=sql)
    assert rows(client, "SELECT 1") == [[1]]


def test_later_pages_of_the_schema_come_from_the_first_ones_reading(shop, postgres):
    first = shop.fields("list_tables")["tables"]
    postgres.as_owner("CREATE TABLE added()")
    assert shop.fields("list_tables", offset=1)["tables"] == first[1:]
    assert len(shop.fields("list_tables")["tables"]) == len(first) + 1
    postgres.as_owner("DROP TABLE added")


def test_a_url_from_prisma_works(connect, postgres, shop):
    url = f"{postgres.url()}?pgbouncer=true&connection_limit=1&schema=sales&sslmode=prefer"
    client = connect(databases={"shop": url, "other": f"{postgres.url()}?nonsense=1"})
    assert rows(client, 'SELECT count(*) FROM "Order Lines"', database="shop") == [[0]]
    failure = client.failure("list_tables", database="other")
    assert "'nonsense'" in failure
    assert "password" not in failure
