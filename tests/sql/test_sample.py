import json
from concurrent.futures import ThreadPoolExecutor

from mcp_types import PromptReference

from tests.sql.support import make_sqlite

MOST_OPEN = """SELECT name, count(*) AS open
    FROM customers JOIN tickets ON customer_id = customers.id
    WHERE status = 'open' GROUP BY name ORDER BY open DESC LIMIT 2"""


def test_lumen_retail_has_the_most_open_tickets(desk):
    reply = desk.client.fields("run_query", sql=MOST_OPEN)
    assert reply["rows"] == [
        {"name": "Lumen Retail", "open": 3},
        {"name": "Harborline Freight", "open": 2},
    ]
    sql = "SELECT priority FROM tickets WHERE customer_id = 1 AND status = 'open' ORDER BY id"
    priorities = desk.client.fields("run_query", sql=sql, compact=True)["rows"]
    assert priorities == [["urgent"], ["high"], ["normal"]]


def test_every_reply_from_the_sample_says_so(desk):
    listed = desk.client.fields("list_tables")
    assert listed["databases"] == [{"name": "sample", "dialect": "SQLite"}]
    assert listed["tables"] == [{"name": "customers", "rows": 8}, {"name": "tickets", "rows": 20}]
    described = desk.client.fields("describe_schema")
    for reply in (listed, described, desk.client.fields("run_query", sql="SELECT 1")):
        assert "not the user's" in reply["sample"]


def test_the_sample_is_made_on_first_use_even_by_several_servers_at_once(connect, home):
    clients = [connect() for _ in range(3)]
    assert not list(home.rglob("*.sqlite"))
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda one: one.fields("run_query", sql=MOST_OPEN), clients))
    assert [reply["rows"][0]["open"] for reply in replies] == [3, 3, 3]
    assert len(list(home.rglob("*.sqlite"))) == 1


def test_the_sample_never_appears_beside_a_configured_database(connect, tmp_path):
    client = connect(databases={"own": make_sqlite(tmp_path / "own.db", "CREATE TABLE t(a)")})
    assert "sample" not in json.dumps(client.fields("list_tables"))
    assert "no database 'sample'" in client.failure("list_tables", database="sample")


def test_the_schema_resource_is_the_described_schema(desk):
    (content,) = desk.client.request("read_resource", "db://schema").contents
    assert {"ok": True} | json.loads(content.text) == desk.client.fields("describe_schema")
    assert "customer_id -> customers(id)" in content.text


def test_the_health_check_names_the_customer_and_completes_names(desk):
    prompt = desk.client.request(
        "get_prompt", "customer_health_check", {"customer": "Lumen Retail"}
    )
    assert '"Lumen Retail"' in prompt.messages[0].content.text

    def complete(typed):
        reference = PromptReference(type="ref/prompt", name="customer_health_check")
        argument = {"name": "customer", "value": typed}
        return desk.client.request("complete", reference, argument).completion.values

    assert complete("lu") == ["Lumen Retail"]
    assert len(complete("")) == 8
    assert complete("') OR ('1'='1") == complete("%") == []


def test_a_query_meant_for_the_users_data_learns_that_it_met_the_sample(client):
    assert (
        "set database to" in client.call("run_query", sql="SELECT * FROM Invoice").content[0].text
    )
