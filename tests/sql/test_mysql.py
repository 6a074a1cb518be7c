"""These pass on MariaDB and on MySQL."""

import json
import re
import socket

import duckdb
import pytest

from tests.sql.support import wait_until
from tests.support.client import connect_in_memory
from tests.support.processes import workbench

SHOP = """
SET sql_mode = '', time_zone = '+00:00';
CREATE TABLE item(id int PRIMARY KEY, name varchar(20) NOT NULL UNIQUE COMMENT 'As printed',
    size enum('small', 'large')) COMMENT 'What we sell';
INSERT INTO item(id, name) VALUES (1, 'pen'), (2, 'ink'), (3, 'pad');
CREATE TABLE `Order Lines`(`order` int, `current_date` int, item int, PRIMARY KEY (item, `order`),
    FOREIGN KEY (item) REFERENCES item(id));
CREATE VIEW names AS SELECT name FROM item;
CREATE TABLE digit AS SELECT a.id * 3 + b.id - 4 AS n FROM item a, item b;
CREATE TABLE odd(amount decimal(65, 30), big bigint unsigned, zero date, half date,
    moment datetime(6), instant timestamp NULL, span time, flag bit(1), bits bit(64),
    document json, data varbinary(9), code int(5) zerofill, ratio double, single float, born year,
    latin varchar(9) CHARACTER SET latin1);
INSERT INTO odd VALUES (1234567890.123456789012345678, 18446744073709551615, '0000-00-00',
    '2026-00-15', '2026-03-29 02:30:00.000001', '2026-07-01 00:00:00', '-838:59:59', 1,
    0xFFFFFFFFFFFFFFFF, '{"n": 1}', 0x00FF, 123, 0.30000000000000004e0, 1234567.5, 1999, 'Zoë €');
CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM item; RETURN 1; END
"""
ODD = {
    "amount": "1234567890.123456789012345678000000000000",
    "big": "18446744073709551615",
    "zero": "0000-00-00",
    "half": "2026-00-15",
    "moment": "2026-03-29T02:30:00.000001",
    "instant": "2026-07-01T02:00:00+02:00",
    "span": "-838:59:59",
    "flag": 1,
    "bits": "18446744073709551615",
    "document": '{"n": 1}',
    "data": "[blob, 2 bytes: 00ff]",
    "code": "00123",
    "ratio": 0.1 + 0.2,
    "single": 1234567.5,
    "born": 1999,
    "latin": "Zoë €",
}
MANY = "SELECT a.n FROM " + ", ".join(f"digit {name}" for name in "abcdefghijkl")


@pytest.fixture(scope="module")
def served(mysql, tmp_path_factory):
    """`shop` has a reader's login, and `all` one that may do anything."""
    mysql.run(SHOP)
    root = tmp_path_factory.mktemp("root").resolve()
    settings = {
        "databases": {"shop": mysql.url(), "all": mysql.url("ALL ON *.*")},
        "sql": {"allow_privileged_login": ["all"]},
        "files": {"roots": [root]},
        "timezone": "Europe/Berlin",
    }
    with connect_in_memory(home=tmp_path_factory.mktemp("home"), environ={}, **settings) as client:
        yield client, root


@pytest.fixture
def shop(served):
    return served[0]


def query(client, sql, database="shop", **more):
    return client.fields("run_query", sql=sql, database=database, compact=True, **more)


def running(mysql):
    listed = mysql.run(
        "SELECT info FROM information_schema.processlist WHERE user LIKE "
        f"'{mysql.name}%' AND info IS NOT NULL"
    )
    return [sql for (sql,) in listed]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("# first\n/* and */ SELECT 'drop; table' -- last;\n; -- end", [["drop; table"]]),
        ("(SELECT name FROM item WHERE name LIKE 'i%' OR name = '%s')", [["ink"]]),
        ("WITH n AS (SELECT max(id) AS m FROM item) SELECT m FROM n", [[3]]),
        ("SELECT 'into outfile', 'it\\'s; so';", [["into outfile", "it's; so"]]),
        ("SHOW TABLES LIKE 'item'", [["item"]]),
        ("SELECT length(group_concat(repeat('x', 999999))) FROM item", [[2_999_999]]),
        ("SELECT max(flag), coalesce(max(flag)), max(bits) + 0 FROM odd", [[1, 1, ODD["bits"]]]),
        ("SELECT '😀', NULL, ''", [["😀", None, ""]]),
    ],
)
def test_honest_queries_run(shop, sql, expected):
    assert query(shop, sql)["rows"] == expected


def test_values_are_exact(shop):
    reply = shop.fields("run_query", sql="SELECT * FROM odd", database="shop")
    assert reply["rows"] == [ODD]
    assert "notes" not in reply


def test_values_beside_a_float_are_spelt_as_without_it(shop, mysql):
    """The server sends them in another protocol then."""
    mysql.run(
        """CREATE TABLE kinds(a tinyint, b smallint unsigned, c mediumint, d int, e bigint,
            f float(10, 2), g double(20, 4), h double zerofill, i time(3), j time, k datetime,
            l timestamp(2) NULL, m date, n year, o enum('x', 'y,z'), p set('x', 'y'), q point,
            r decimal(6, 2) zerofill, s bit(10), t varchar(9) CHARACTER SET sjis, u double);
INSERT INTO kinds VALUES (-128, 65535, -8388608, -1, -9223372036854775808, 12345678.12, 0.1, 1.5,
            '-00:00:01.5', '100:00:00', '2026-01-13', '2026-01-13 09:30:15.25', '9999-12-31', 0,
            'y,z', 'x,y', point(1, 2), 1.5, 513, '日本', 5e-324);
INSERT INTO kinds(j, k, l) VALUES (0, 0, 0)"""
    )
    others = ", ".join(f"odd.{name}" for name in ODD if name != "single")
    computed = "sec_to_time(g), from_unixtime(g), k + INTERVAL 1 SECOND, a / 3, -h, NULL"
    sql = f"SELECT kinds.*, {others}, {computed} {{}} FROM kinds, odd ORDER BY a"
    with_float = query(shop, sql.format(", single"))["rows"]
    assert [row[:-1] for row in with_float] == query(shop, sql.format(""))["rows"]
    mysql.run("DROP TABLE kinds")


def test_a_float_has_the_digits_that_were_stored(shop, mysql):
    numbers = [0.1, -1.1754944e-38, 3.402823e38, 16777216, 52.520008]
    mysql.run(f"CREATE TABLE f(n float);\nINSERT INTO f VALUES ({'), ('.join(map(str, numbers))})")
    assert query(shop, "SELECT n FROM f ORDER BY n")["rows"] == [[n] for n in sorted(numbers)]
    assert query(shop, "SELECT max(n) FROM f WHERE n < 99")["rows"] == [[52.520008]]
    mysql.run("DROP TABLE f")


def test_bits_that_could_be_digits_are_not_guessed(shop, mysql):
    mysql.run("CREATE TABLE byte(b bit(8));\nINSERT INTO byte VALUES (53)")
    assert query(shop, "SELECT b FROM byte")["rows"] == [[53]]
    united = "SELECT b FROM byte UNION SELECT b FROM byte"
    assert "+ 0" in shop.failure("run_query", sql=united, database="shop")
    mysql.run("DROP TABLE byte")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT sum(name) FROM item", "Truncated incorrect DOUBLE value: 'ink'"),
        (f"{MANY} WHERE concat(a.n, 'x') + l.n >= 0 LIMIT 1000000000", "Truncated incorrect"),
        ('SELECT "name" FROM item', "write `name`"),
    ],
)
def test_what_the_dialect_passes_over_is_noted(shop, sql, words):
    assert words in query(shop, sql)["notes"][-1]


@pytest.mark.parametrize("database", ["shop", "all"])
@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM item",
        "DROP TABLE odd",
        "/*! TRUNCATE odd */",
        "/*M! SET STATEMENT tx_read_only=0 FOR DROP TABLE odd -- */ SELECT 1",
        "SET STATEMENT tx_read_only=0 FOR DROP TABLE odd",
        "SELECT 1; DROP TABLE odd",
        "SELECT wipe()",
        "SELECT * FROM item FOR UPDATE",
        "SELECT 1 INTO OUTFILE 'made'",
        "SELECT 1 /*!INTO DUMPFILE 'made' */",
        "SELECT 1 INTO @kept",
        "LOAD DATA LOCAL INFILE 'made' INTO TABLE item",
    ],
)
def test_no_login_changes_anything(shop, mysql, database, sql):
    assert "read-only" in shop.failure("run_query", sql=sql, database=database)
    assert mysql.run("SELECT count(*) FROM item, odd") == ((3,),)


def test_nothing_outlives_a_call(shop, mysql):
    query(shop, f"SELECT @kept := 1, get_lock('{mysql.name}', 0)")
    assert query(shop, f"SELECT @kept, get_lock('{mysql.name}', 5)")["rows"] == [[None, 1]]


@pytest.mark.parametrize("sql", [MANY, f"{MANY} LIMIT 1000000000000"])
def test_a_cut_result_stops_on_the_server(shop, mysql, sql):
    reply = query(shop, sql, max_rows=5)
    assert (len(reply["rows"]), reply["truncated"]) == (5, True)
    wait_until(lambda: not running(mysql))
    assert not query(shop, "SELECT * FROM item", max_rows=3)["truncated"]


def test_the_schema_has_keys_and_comments(shop, mysql):
    mysql.run(f"CREATE TABLE huge AS {MANY} LIMIT 110000")
    reply = shop.fields("describe_schema", database="shop")
    mysql.run("DROP TABLE huge")
    tables = {table["name"]: table for table in reply["tables"]}
    assert reply["dialect"] == ("MariaDB" if mysql.is_mariadb else "MySQL")
    assert set(tables) == {"item", "Order Lines", "names", "digit", "odd", "huge"}
    assert tables["item"] == {
        "name": "item",
        "rows": 3,
        "columns": [
            f"id int{'(11)' * mysql.is_mariadb} NOT NULL",
            "name varchar(20) NOT NULL -- As printed",
            "size enum('small','large')",
        ],
        "comment": "What we sell",
        "primary_key": ["id"],
        "unique": [["name"]],
    }
    lines = tables["Order Lines"]
    assert [column.split()[0] for column in lines["columns"]] == [
        "`order`",
        "`current_date`",
        "item",
    ]
    assert (lines["in_sql"], lines["primary_key"]) == ("`Order Lines`", ["item", "order"])
    assert lines["foreign_keys"] == ["item -> item(id)"]
    assert (tables["names"]["kind"], tables["names"]["rows"]) == ("view", None)
    assert tables["huge"]["estimated"]
    assert 100_000 < tables["huge"]["rows"] < 130_000


def test_a_url_without_a_database_shows_all_that_its_login_may_read(connect, mysql, shop):
    client = connect(
        databases={"shop": mysql.url().rpartition("/")[0].replace("mysql", "mariadb", 1)}
    )
    assert {"name": f"{mysql.name}.item", "rows": 3} in client.fields("list_tables")["tables"]
    assert "database.table" in client.failure("run_query", sql="SELECT * FROM item")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT nme FROM item", "Did you mean name?"),
        ("SELECT * FROM order_lines", "Did you mean `Order Lines`?"),
        ("SELECT FROM", "The dialect is M"),
        ("SELEC 1", "SELEC does not start a query"),
        ("-- nothing", "no statement"),
    ],
)
def test_a_mistake_gets_the_hint_that_mends_it(shop, sql, words):
    assert words in shop.failure("run_query", sql=sql, database="shop")


def test_a_table_joins_a_file_exactly(served):
    client, root = served
    (root / "sold.csv").write_text("item,count\n2,7\n")
    tables = [{"name": name, "source": "shop"} for name in ("item", "odd")]
    sql = "SELECT name, count, odd.* FROM item JOIN sold ON id = item, odd"
    reply = client.fields(
        "run_query", sql=sql, tables=[*tables, {"name": "sold", "source": "sold.csv"}]
    )
    assert reply["rows"] == [
        {"name": "ink", "count": 7}
        | ODD
        | {"amount": ODD["amount"][:-2], "zero": None, "data": "\\x00ff"}
    ]
    assert "Zero dates are read as NULL" in reply["notes"][0]


def test_an_export_loses_nothing(served):
    client, root = served
    for format in ("jsonl", "parquet", "csv", "xlsx"):
        client.fields("export_query", sql="SELECT * FROM odd", path=f"o.{format}", database="shop")
    assert json.loads((root / "o.jsonl").read_bytes()) == ODD | {"data": "\\x00ff"}
    found = client.fields("run_query", sql="FROM o", database="o.parquet")["rows"]
    assert found == [ODD | {"amount": ODD["amount"][:-2]}]


def test_an_export_has_rows_of_every_length_in_their_order(served):
    """Their lengths take 1, 3 or 4 bytes. Some rows are longer than the buffer."""
    client, root = served
    number = "a.n * 729 + b.n * 81 + c.n * 9 + d.n"
    sql = f"""SELECT nullif(i % 5, 0), repeat('x', if(i % 999, i % 300, i * 40)),
        elt(i % 4, '', 'é,"\\n', '\\0'), i
        FROM (SELECT {number} AS i FROM digit a, digit b, digit c, digit d) t ORDER BY i DESC"""
    client.fields("export_query", sql=sql, path="m.parquet", database="shop")
    assert duckdb.read_parquet(str(root / "m.parquet")).fetchall() == [
        (i % 5 or None, "x" * (i % 300 if i % 999 else i * 40), [None, "", 'é,"\n', "\0"][i % 4], i)
        for i in reversed(range(9**4))
    ]


def test_an_export_that_fails_late_leaves_no_file(served):
    client, root = served
    sql = """SELECT if(a.n + b.n + c.n + d.n + e.n < 40, 1, (SELECT id FROM item))
        FROM digit a, digit b, digit c, digit d, digit e"""
    assert "more than 1 row" in client.failure(
        "export_query", sql=sql, path="n.csv", database="shop"
    )
    assert not (root / "n.csv").exists()


def test_the_servers_own_zone_is_used_if_it_has_the_users_clock(connect, mysql):
    """Unlike an offset, it follows summer time. Iceland's clock is UTC."""
    client = connect(databases={"shop": mysql.url()}, timezone="Atlantic/Reykjavik")
    sql = "SELECT @@time_zone, @@system_time_zone, convert_tz(now(), 'UTC', 'UTC')"
    ((used, own, knows_names),) = query(client, sql)["rows"]
    assert used == ("Atlantic/Reykjavik" if knows_names else "SYSTEM" if own == "UTC" else "+00:00")


def test_a_server_that_cannot_follow_summer_time_says_so_and_a_join_does_follow_it(connect, mysql):
    mysql.run(
        """SET time_zone = '+00:00';
CREATE TABLE seen(at_night timestamp NULL);
INSERT INTO seen VALUES ('2026-01-01 22:30'), ('2026-07-01 22:30')"""
    )
    client = connect(databases={"shop": mysql.url()}, timezone="Europe/Oslo")
    sql = "SELECT day(at_night) AS d FROM seen ORDER BY at_night"
    own, counted = query(client, sql), query(client, "SELECT count(*) FROM seen")
    joined = client.fields(
        "run_query", sql=sql, tables=[{"name": "seen", "source": "shop", "table": "seen"}]
    )
    mysql.run("DROP TABLE seen")
    assert own["rows"] == [[1], [2]] or "through `tables`" in own["notes"][0]
    assert "notes" not in counted
    assert joined["rows"] == [{"d": 1}, {"d": 2}]


def test_the_hour_that_comes_twice_gets_no_guessed_offset(connect, mysql, root):
    mysql.run(
        """INSERT IGNORE INTO mysql.time_zone VALUES (9999, 'N');
INSERT IGNORE INTO mysql.time_zone_transition_type
    VALUES (9999, 0, 0, 0, 'WET'), (9999, 1, 3600, 1, 'WEST');
INSERT IGNORE INTO mysql.time_zone_transition VALUES (9999, 1774746000, 1), (9999, 1792890000, 0);
INSERT IGNORE INTO mysql.time_zone_name VALUES ('Atlantic/Faroe', 9999);
SET time_zone = '+00:00';
CREATE TABLE late(t timestamp NULL);
INSERT INTO late VALUES ('2026-07-01 23:30'), ('2026-10-25 00:30')"""
    )
    client = connect(databases={"shop": mysql.url()}, timezone="Atlantic/Faroe")
    reply = query(client, "SELECT t, day(t) FROM late ORDER BY t")
    client.fields("export_query", sql="SELECT t FROM late ORDER BY t", path="t.parquet")
    mysql.run("DROP TABLE late")
    assert reply["rows"] == [["2026-07-02T00:30:00+01:00", 2], ["2026-10-25T01:30:00", 25]]
    assert "comes twice" in reply["notes"][0]
    assert duckdb.read_parquet(str(root / "t.parquet")).fetchall()[1] == ("2026-10-25 01:30:00",)


@pytest.mark.cold_start
def test_the_deadline_stops_the_query_on_the_server(connect, mysql):
    client = connect(databases={"shop": mysql.url()}, sql={"timeout_seconds": 0.5})
    for hint in ("", "/*+ MAX_EXECUTION_TIME(600000) */"):
        assert "deadline" in client.failure("run_query", sql=f"SELECT {hint} sleep(600)")
        wait_until(lambda: not running(mysql))


def test_cancelling_stops_the_query_on_the_server(connect, mysql, shop):
    client = connect(databases={"shop": mysql.url()}, sql={"timeout_seconds": 600})
    sql = f"SELECT count(*) FROM ({MANY}) t WHERE rand() < 2"
    working = client.start("run_query", sql=sql)
    wait_until(lambda: sql in running(mysql))
    working.cancel()
    wait_until(lambda: not running(mysql))


def test_a_login_that_can_do_more_than_read_is_refused(connect, mysql, shop):
    role = f"{mysql.name}role"
    mysql.run(f"CREATE ROLE {role};\nGRANT SELECT ON {mysql.name}.* TO {role}")
    url = mysql.url(role)
    user = re.search(r"//(\w+)", url)[1]
    mysql.run(f"SET DEFAULT ROLE {role} {'FOR' if mysql.is_mariadb else 'TO'} {user}")
    client = connect(databases={"shop": url})
    for right, holder, words in [
        (f"INSERT ON {mysql.name}.*", user, "has INSERT"),
        (f"UPDATE (name) ON {mysql.name}.item", user, "has UPDATE"),
        (f"DROP ON {mysql.name}.*", role, "has DROP"),
        ("FILE ON *.*", user, "has FILE"),
        ("SELECT ON *.*", user, "passwords"),
        ("SELECT ON `my%`.*", user, "passwords"),
    ]:
        mysql.run(f"GRANT {right} TO {holder}")
        assert re.search(f"{words}.*allow_privileged_login", client.failure("list_tables"))
        mysql.run(f"REVOKE {right} FROM {holder}")
        assert query(client, "SELECT count(*) FROM item")["rows"] == [[3]]


def test_the_doctor_gives_a_recipe_for_a_reader_that_works(mysql, shop):
    def doctor(url):
        return " ".join(workbench("doctor", "--db", f"shop={url}").stdout.split())

    url, reader = mysql.url("ALL ON {}.*"), f"{mysql.name}reader"
    for statement in re.findall("(?:CREATE USER|GRANT SELECT).*?;", doctor(url)):
        mysql.run(statement.replace("workbench_reader", reader))
    found = doctor(f"mysql://{reader}:choose-one@{url.rpartition('@')[2]}")
    assert re.search(r"database shop: (MariaDB|MySQL), 5 tables", found), found


def test_no_hash_of_a_password_is_shown(shop, mysql):
    for database in ("shop", "all"):
        for sql in ("SHOW GRANTS", "SHOW CREATE USER CURRENT_USER"):
            text = shop.call("run_query", sql=sql, database=database).content[0].text
            assert not re.search(r"\*[0-9A-F]{40}|\$A\$|0x2441", text)
        for sql in ("SELECT * FROM mysql.user", "SELECT * FROM/*!50000mysql*/.`user`"):
            failure = shop.failure("run_query", sql=sql, database=database)
            assert ("never shown" if database == "all" else "denied") in failure


def test_no_password_reaches_a_reply(connect, mysql):
    place = mysql.url().rpartition("@")[2]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wrong = [
            *(
                f"mysql://me:{word}@{place}"
                for word in ("hunter2", "a/hunter2", "1?hunter2", "1#hunter2")
            ),
            f"mysql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/x",
            f"mysql://me@{place}?password=hunter2",
            f"mysql+pymysql://me:hunter2@{place}?nonsense=1",
        ]
        client = connect(databases={f"d{n}": url for n, url in enumerate(wrong)})
        listed = client.fields("list_tables")["databases"]
    assert all("error" in entry for entry in listed)
    assert "hunter2" not in json.dumps(listed)
    assert "'nonsense'" in listed[-1]["hint"]


@pytest.mark.parametrize("option", ["ssl-mode=VERIFY_IDENTITY", "sslaccept=strict&pool_timeout=1"])
def test_tls_that_was_asked_for_is_not_given_up(connect, mysql, option):
    client = connect(databases={"shop": f"{mysql.url()}?{option}"})
    assert re.search(
        "Cannot connect.*(SSL|certificate)", client.failure("run_query", sql="SELECT 1")
    )
