import json
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import pytest
from mcp import MCPError
from mcp.client.sse import sse_client
from mcp_types import CompletionArgument, ElicitResult, PromptReference
from starlette.testclient import TestClient

from tests.support.client import connect_to
from tests.support.github import TOKEN, fake_github
from tests.support.processes import http_server, isolate, workbench
from tests.support.shared_server import bearer, connect_with, new_token
from workbench_mcp import Settings, create_server
from workbench_mcp.errors import SettingsError
from workbench_mcp.rights import Rights
from workbench_mcp.server.http import create_app
from workbench_mcp.web.callers import Caller, acting_for

ACCEPT = {"Accept": "application/json, text/event-stream"}
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "by-hand", "version": "1"},
    },
}


def hello(url, headers):
    return httpx2.post(f"{url}/mcp", json=HELLO, headers=ACCEPT | headers, trust_env=False)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    (folder / "root").mkdir()
    (folder / "root" / "notes.txt").write_text("private")
    with pytest.MonkeyPatch.context() as patch, fake_github() as github:
        isolate(patch, folder / "home")
        patch.setenv("WORKBENCH_TOKEN", "shared-secret")
        patch.setenv("GITHUB_API_URL", github.url)
        patch.setenv("GITHUB_TOKEN", TOKEN)
        patch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
        with http_server(folder / "root") as url:
            yield SimpleNamespace(
                url=url,
                folder=folder,
                github=github,
                lead=new_token("lead", "--may-approve"),
                reader=new_token("reader", "--toolsets", "files", "--read-only"),
                planner=new_token("planner", "--toolsets", "calendar"),
            )


@pytest.mark.parametrize("path", ["/mcp", "/sse", "/messages/?session_id=0", "/other"])
@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", "Basic shared-secret"])
def test_every_route_but_health_needs_a_token(team, path, header):
    headers = {"Authorization": header} if header else {}
    with httpx2.Client(base_url=team.url, headers=headers, trust_env=False) as http:
        for refused in (http.get(path), http.post(path, json=HELLO)):
            assert refused.status_code == 401
            assert refused.headers["WWW-Authenticate"].startswith("Bearer ")
        assert http.get("/healthz").json() == {"ok": True}


def test_only_a_hash_is_stored(team):
    stored = b"".join(file.read_bytes() for file in (team.folder / "home/state").glob("*.*"))
    assert b"planner" in stored
    assert team.planner.encode() not in stored


@pytest.mark.parametrize("way", ["auto", "legacy", "sse"])
def test_a_scoped_token_sees_and_uses_only_its_part(team, way):
    over_sse = sse_client(f"{team.url}/sse", headers=bearer(team.reader))
    with (
        connect_to(over_sse, mode="legacy")
        if way == "sse"
        else connect_with(team.reader, team.url, mode=way)
    ) as client:
        assert {tool.name for tool in client.request("list_tools").tools} == {
            *("list_directory", "list_files", "read_file", "search_files", "list_changes")
        }
        assert "private" in client.text("read_file", path="notes.txt")
        assert "files:write" in client.failure("delete_file", path="notes.txt")
        assert "sql:read" in client.failure("run_query", sql="SELECT 1")
        assert "run_query" not in client.failure("run_quer")
        assert "Files:" in client.sdk.instructions
        assert "Calendar:" not in client.sdk.instructions
        assert client.request("list_prompts").prompts == []
        assert {each.uri[:5] for each in client.request("list_resources").resources} == {"file:"}
        with pytest.raises(MCPError, match="sql:read"):
            client.request("read_resource", "db://schema")
        with pytest.raises(MCPError, match="calendar:read"):
            client.request("get_prompt", "plan_my_week")
        reference = PromptReference(name="customer_health_check")
        typed = CompletionArgument(name="customer", value="").model_dump()
        assert client.request("complete", reference, typed).completion.values == []


def test_files_and_their_changes_are_hidden_from_a_token_without_them(team):
    with connect_with(team.lead, team.url) as lead:
        change = lead.fields("write_file", path="plan.txt", content="x")["change_id"]
        assert lead.fields("list_changes", path="plan.txt")["changes"][0]["caller"] == "lead"
    with connect_with(team.planner, team.url) as planner:
        planner.fields("create_event", title="Review", start="2040-01-02T10:00")
        changes = planner.fields("list_changes")["changes"]
        assert [(each["tool"], each["caller"]) for each in changes] == [("create_event", "planner")]
        assert "files:read" in planner.failure("list_changes", path="..")
        assert str(team.folder) not in planner.sdk.instructions
        assert "no change" in planner.failure("undo_change", change_id=change)
        assert [each.uri for each in planner.request("list_resources").resources] == [
            "calendar://today"
        ]
        templates = planner.request("list_resource_templates").resource_templates
        assert [each.uri_template for each in templates] == ["calendar://day/{day}"]
        with pytest.raises(MCPError, match="files:read"):
            planner.request("read_resource", (team.folder / "root/notes.txt").as_uri())
    assert (team.folder / "root/plan.txt").exists()
    assert 'caller="planner"' in (team.folder / "home/state/server.log").read_text()


def test_requests_that_arrive_together_are_each_judged_by_their_own_token(team):
    tokens = [team.lead, "wrong", team.reader, "wb_other"] * 8
    with ThreadPoolExecutor(16) as threads:
        statuses = threads.map(lambda token: hello(team.url, bearer(token)).status_code, tokens)
    assert list(statuses) == [200, 401] * 16


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_accept_counts_only_with_the_right_to_approve(team, mode):
    async def accept(context, params):
        return ElicitResult(action="accept", content={"approve": True})

    def posts():
        return [each for each in lead.fields("list_changes")["changes"] if "approved_by" in each]

    options = {"mode": mode, "elicitation_callback": accept}
    with (
        connect_with("shared-secret", team.url, **options) as shared,
        connect_with(team.lead, team.url, **options) as lead,
    ):
        before = len(posts())
        assert "approval_id" in json.loads(shared.call("create_issue", title="A").content[0].text)
        assert len(posts()) == before
        assert lead.fields("create_issue", title="B")["issue"]["title"] == "B"
        assert posts()[0]["approved_by"] == "the user, asked by lead"


def test_a_session_belongs_to_the_token_that_opened_it(team):
    session = {"Mcp-Session-Id": hello(team.url, bearer(team.lead)).headers["Mcp-Session-Id"]}
    assert hello(team.url, bearer(team.reader) | session).status_code == 404


def test_every_kind_of_stream_ends_when_its_token_is_revoked(team):
    own = {"env": os.environ | {"WORKBENCH_HOME": str(team.folder / "home")}}
    token = bearer(workbench("token", "create", "leaver", **own).stdout.strip())
    session = {"Mcp-Session-Id": hello(team.url, token).headers["Mcp-Session-Id"]}
    modern = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "subscriptions/listen"}
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"_meta": meta, "notifications": {"toolsListChanged": True}}
    listen = HELLO | {"method": "subscriptions/listen", "params": params}
    with (
        httpx2.Client(base_url=team.url, headers=ACCEPT | token, trust_env=False) as http,
        http.stream("GET", "/sse", timeout=12) as older,
        http.stream("GET", "/mcp", headers=session, timeout=12) as standing,
        http.stream("POST", "/mcp", headers=modern, json=listen, timeout=12) as listening,
    ):
        workbench("token", "revoke", "leaver", **own)
        for stream in (older, standing, listening):
            assert "event-stream" in stream.headers["Content-Type"]
            stream.read()


def test_a_caller_undoes_only_its_own_changes_unless_it_may_approve(client, root):
    def being(key, **rights):
        return acting_for(Caller(key, "same name", Rights.to(**rights)))

    with being("token:a"):
        first, second = (client.fields("write_file", path=name, content="x") for name in "ab")

    with being("jwt:a"):
        for more in ({}, {"and_later": True}, {"dry_run": True}):
            refusal = client.failure("undo_change", change_id=first["change_id"], **more)
            assert "only its own changes" in refusal
    with being("token:a"):
        client.fields("undo_change", change_id=first["change_id"])
    with being("token:b", approve=True):
        client.fields("undo_change", change_id=second["change_id"])
    assert not [*root.iterdir()]


@pytest.mark.parametrize("approve", [False, True])
def test_and_later_leaves_the_changes_of_a_namesake(client, root, approve):
    one, other = (Caller(key, "same name", Rights.to(approve=approve)) for key in ("a", "b"))
    made = []
    for caller, name in (one, "first"), (other, "theirs"), (one, "last"):
        with acting_for(caller):
            made.append(client.fields("write_file", path=name, content="x")["change_id"])

    with acting_for(one):
        client.fields("undo_change", change_id=made[0], and_later=True)
    assert [path.name for path in root.iterdir()] == ["theirs"]


def test_abandoned_sessions_cost_only_their_own_caller(home):
    greedy, other = (bearer(new_token(name, "--read-only")) for name in ("greedy", "other"))
    server = create_server(Settings(toolsets=["calendar"], http={"max_calls": 1}))
    with TestClient(create_app(server, "127.0.0.1"), "http://127.0.0.1", headers=ACCEPT) as http:

        def open_one(token):
            reply = http.post("/mcp", json=HELLO, headers=token)
            return token | {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}

        def is_open(session):
            ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
            return http.post("/mcp", json=ping, headers=session).is_success

        theirs, used, abandoned = open_one(other), open_one(greedy), []
        for _ in range(10):
            abandoned.append(open_one(greedy))
            assert is_open(used)

        assert [*map(is_open, abandoned)] == [False] * 7 + [True] * 3
        assert is_open(theirs)
        assert server.session_manager.max_sessions is None


@pytest.mark.slow
def test_tokens_come_and_go_without_a_restart_and_the_door_stays_shut(either_state):
    with http_server() as url:
        assert hello(url, {}).status_code == 200
        token = new_token("first", "--toolsets", "sql,files", "--read-only")
        assert [hello(url, each).status_code for each in ({}, bearer(token))] == [401, 200]
        listed = workbench("token", "list").stdout
        assert listed.startswith("first")
        assert listed.endswith("files, sql (read-only)\n")
        assert "already a token" in workbench("token", "create", "first").stderr
        assert "Did you mean 'first'" in workbench("token", "revoke", "frist").stderr
        assert workbench("token", "revoke", "first").returncode == 0
        assert [hello(url, each).status_code for each in ({}, bearer(token))] == [401, 401]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [["a\x1b[2J"], [""], ["a", "--toolsets", "file"], ["a", "--toolsets", ""]]
)
def test_a_bad_name_or_toolset_makes_no_token(flags):
    refused = workbench("token", "create", *flags)
    assert (refused.returncode, refused.stdout) == (2, "")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.invalid"])
def test_beyond_loopback_needs_authentication(host):
    with pytest.raises(SettingsError, match="no authentication"):
        create_app(create_server(Settings()), host)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "Tools.example.com"}, 401),
        ({"Host": "192.0.2.7:8765"}, 401),
        ({"Host": "tools.example.com.other.invalid"}, 421),
        ({"Host": "other.invalid@tools.example.com"}, 421),
        ({"Origin": "https://tools.example.com"}, 401),
        ({"Origin": "http://192.0.2.7"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_an_exposed_server_answers_to_its_own_names_only(headers, status):
    settings = Settings(token="secret", http={"allowed_hosts": ["tools.example.com"]})
    transport = httpx2.ASGITransport(create_app(create_server(settings), "0.0.0.0"))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
        assert (await http.post("/mcp", headers=headers)).status_code == status
        assert (await http.get("/healthz", headers=headers)).status_code == 200


def test_what_a_scope_reaches_beyond_its_name(connect, root):
    (root / "sales.csv").write_text("amount\n7\n")
    rights = Rights(frozenset({"sql:read", "github:write"}))
    with fake_github() as github, acting_for(Caller("token:bot", "bot", rights)):
        client = connect(github=github.settings | {"writes": "allow"})
        assert "files:read" in client.failure("read_file", path="sales.csv")
        assert client.fields("run_query", sql="FROM sales", database="sales.csv")["rows"] == [
            {"amount": 7}
        ]
        client.fields("create_issue", title="Unasked")
        assert client.fields("list_issues")["issues"][0]["title"] == "Unasked"
