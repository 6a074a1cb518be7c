"""Passwords reach no reply, and rows that are hidden do not go unmentioned."""

import pytest

from tests.support.client import connect_in_memory

SETUP = """
CREATE FOREIGN DATA WRAPPER nowhere; CREATE SERVER far FOREIGN DATA WRAPPER nowhere;
CREATE USER MAPPING FOR {owner} SERVER far OPTIONS (password 'hunter2');
CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (password 'hunter2');
GRANT USAGE ON FOREIGN SERVER far TO {owner}; ANALYZE pg_user_mapping;
CREATE VIEW logins AS SELECT rolpassword AS word FROM pg_authid;
CREATE MATERIALIZED VIEW kept AS TABLE logins;
CREATE VIEW people AS SELECT rolname FROM pg_roles;
CREATE FUNCTION lent() RETURNS text SECURITY DEFINER LANGUAGE sql
    AS 'SELECT max(rolpassword) FROM pg_authid';
CREATE FUNCTION attempt(query text) RETURNS text LANGUAGE plpgsql AS
    'BEGIN EXECUTE query; RETURN NULL; EXCEPTION WHEN others THEN RETURN SQLERRM; END';
CREATE TABLE pay AS SELECT generate_series(1, 500) AS n;
ALTER TABLE pay ENABLE ROW LEVEL SECURITY;
CREATE VIEW all_pay AS TABLE pay;
CREATE VIEW their_pay AS TABLE pay; ALTER VIEW their_pay OWNER TO {owner};
CREATE FUNCTION paid() RETURNS bigint LANGUAGE plpgsql
    AS 'BEGIN RETURN (SELECT count(*) FROM pay); END';
GRANT SELECT ON ALL TABLES IN SCHEMA public TO PUBLIC
"""
BARS = {"kind": "bar", "x": "x", "y": "y"}
XML = "query_to_xml('SELECT rolpassword FROM pg_' || 'authid', true, true, '')"


@pytest.fixture(scope="module")
def client(postgres, tmp_path_factory):
    postgres.admin.execute(SETUP.format(owner=postgres.name))
    databases = {
        "plain": postgres.url(),
        "all": postgres.url(postgres.add_login("IN ROLE pg_read_all_data")),
        "super": postgres.url(postgres.add_login("SUPERUSER")),
    }
    settings = {"databases": databases, "sql": {"allow_privileged_login": ["super"]}}
    with connect_in_memory(home=tmp_path_factory.mktemp("home"), environ={}, **settings) as client:
        yield client


def assert_withheld(client, database, sql, tool="run_query", **more):
    failure = client.failure(tool, database=database, sql=sql, **more)
    assert "password" in failure.lower()
    assert not any(secret in failure for secret in ("hunter2", "SCRAM", "md5"))


@pytest.mark.parametrize("database", ["all", "super"])
@pytest.mark.parametrize(
    "sql",
    [
        "TABLE pg_authid",
        "SELECT reverse(passwd) FROM pg_shadow",
        "SELECT a::text FROM pg_roles JOIN pg_authid a USING (oid)",
        "SELECT rolpassword, repeat('x', 1500) FROM pg_authid, generate_series(1, 100)",
        "TABLE pg_user_mapping",
        "TABLE information_schema.user_mapping_options",
        "SELECT subconninfo FROM pg_subscription",
        "TABLE pg_toast.pg_toast_1418",
        "SELECT most_common_vals FROM pg_stats WHERE attname = 'umoptions'",
        "SELECT stavalues1 FROM pg_statistic",
        f"SELECT {XML}",
        f"SELECT {XML} FROM pg_roles",
        f"SELECT {XML}::text::int",
        "SELECT max(rolpassword)::int FROM pg_authid",
        "EXPLAIN ANALYZE SELECT max(rolpassword)::int FROM pg_authid",
        "SELECT FROM all_pay WHERE n = table_to_xml('pg_authid', true, true, '')::text::int",
        "SELECT attempt('SELECT max(rolpassword)::int FROM pg_authid')",
    ],
)
def test_a_login_that_may_read_passwords_shows_none(client, database, sql):
    assert_withheld(client, database, sql)


@pytest.mark.parametrize("database", ["plain", "all", "super"])
@pytest.mark.parametrize(
    "sql",
    ["TABLE pg_user_mappings", "TABLE logins", "TABLE kept", "SELECT lent()", "SELECT lent()::int"],
)
def test_lent_rights_show_no_password(client, database, sql):
    assert_withheld(client, database, sql)


def test_neither_files_nor_charts_show_a_password(client):
    assert_withheld(client, "super", "SELECT pg_read_binary_file(pg_relation_filepath(1260))::text")
    assert_withheld(
        client, "all", "SELECT rolpassword x, 1 y FROM pg_authid", "chart_query", **BARS
    )


@pytest.mark.parametrize("database", ["plain", "all", "super"])
def test_honest_queries_and_their_errors_are_untouched(client, database):
    catalogs = "pg_roles pg_user pg_tables pg_stat_activity information_schema.schemata people"
    for sql in (
        *(f"SELECT count(*) > 0 FROM {name}" for name in catalogs.split()),
        "SELECT 'pg_authid' = 'pg_authid' AS rolpassword",
        "SELECT attempt('SELECT 1 / 0') = 'division by zero'",
        "SELECT attempt('SELECT pg_get_userbyid(3373), pg_get_userbyid(3374)') IS NULL",
    ):
        reply = client.fields("run_query", database=database, sql=sql, compact=True)
        assert reply["rows"] == [[True]]
    for sql, words in (
        ("SELECT relname::text::int FROM pg_class WHERE relname = 'pay'", '"pay"'),
        ("SELECT paid(), m FROM pay", "pay has: n"),
    ):
        assert words in client.failure("run_query", database=database, sql=sql)


@pytest.mark.parametrize(
    ("database", "sql", "count"),
    [
        ("all", "SELECT count(*) FROM pay", 0),
        ("all", "SELECT count(*) FROM their_pay", 0),
        ("all", "SELECT paid()", 0),
        ("all", "SELECT paid(), repeat('x', 1500) FROM all_pay", 0),
        ("all", "SELECT count(*) FROM all_pay", 500),
        ("super", "SELECT count(*) FROM pay", 500),
        ("super", "SELECT count(*) FROM their_pay", 0),
    ],
)
def test_a_reply_says_when_row_security_hides_rows(client, database, sql, count):
    reply = client.fields("run_query", database=database, sql=sql, compact=True)
    assert reply["rows"][0][0] == count
    assert ("Row security applies to pay" in str(reply.get("notes"))) == (count == 0)


def test_charts_and_counts_say_so_too(client):
    chart = client.call(
        "chart_query", database="all", sql="SELECT 'all' x, count(*) y FROM pay", **BARS
    )
    assert "Row security applies to pay" in chart.content[0].text
    for tool in ("list_tables", "describe_schema"):
        assert "pay: Row security" in str(client.fields(tool, database="all")["notes"])
