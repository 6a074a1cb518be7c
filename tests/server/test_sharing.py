"""One server for many callers: limits, shutdown, replicas and traces."""

import itertools
import json
import os
import signal
import threading
import time
from functools import partial

import httpx2
import psutil
import psycopg
import pytest
from mcp import MCPError
from mcp.client.sse import sse_client
from mcp_types import ElicitResult

from tests.support.client import connect_to
from tests.support.github import TOKEN, fake_github
from tests.support.loopback import loopback
from tests.support.processes import http_server, listening, until, workbench
from tests.support.shared_server import bearer, connect_with, new_token
from tests.support.trees import posix_only

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


def serving(*flags, **options):
    return listening("serve", "--transport=http", "--port=0", *flags, **options)


def wait_for_query(server):
    until(psutil.Process(server.pid).children)


@pytest.mark.slow
def test_a_caller_past_a_limit_is_refused_and_others_are_served(home):
    limits = "[http]\nmax_calls = 1\nmax_request_megabytes = 1\n[sql]\ntimeout_seconds = 3600"
    (home / "config.toml").write_text(limits)
    greedy, other = new_token("greedy"), new_token("other")
    with (
        serving() as server,
        connect_to(sse_client(f"{server.url}/sse", headers=bearer(greedy)), mode="legacy") as one,
        connect_with(greedy, server.url) as same,
        connect_with(other, server.url) as two,
        httpx2.Client(base_url=server.url, headers=bearer(greedy), trust_env=False) as http,
    ):
        running = one.start("run_query", sql=ENDLESS)
        wait_for_query(server)
        assert "Too many calls" in one.failure("list_directory")
        assert "Too many calls" in same.failure("list_directory")
        with pytest.raises(MCPError, match="Too many calls"):
            same.request("list_resources")
        assert two.text("list_directory")
        running.cancel()
        until(lambda: not one.call("list_directory").is_error)
        assert http.post("/mcp", content=b" " * (2**20 + 1)).status_code == 413
        with http.stream("GET", "/sse"), http.stream("GET", "/sse"), http.stream("GET", "/sse"):
            assert http.post("/mcp").status_code == 429


@posix_only
@pytest.mark.slow
@pytest.mark.parametrize("way", ["auto", "legacy", "sse"])
def test_sigterm_lets_a_running_call_answer_and_takes_no_more(monkeypatch, way):
    asked, may_answer = threading.Event(), threading.Event()

    def slow_github(request):
        asked.set()
        may_answer.wait(60)
        return 200, []

    with loopback(slow_github) as github:
        monkeypatch.setenv("GITHUB_API_URL", github)
        with serving("--toolsets=github") as server:
            target = sse_client(f"{server.url}/sse") if way == "sse" else f"{server.url}/mcp"
            health = partial(httpx2.get, f"{server.url}/healthz", trust_env=False)
            with connect_to(target, mode="auto" if way == "auto" else "legacy") as client:
                client.request("list_tools")  # Or the SDK would ask for them after the reply.
                running = client.start("list_issues", repo="acme/app")
                assert asked.wait(60)
                server.send_signal(signal.SIGTERM)
                until(lambda: health().status_code == 503)
                time.sleep(0.6)  # An idle server would have begun to close by now.
                assert health().status_code == 503
                may_answer.set()
                assert running.result(60).structured_content["issues"] == []
            assert server.wait(60) == 0
    assert [line for line in server.log if "tool=list_issues" not in line] == []


class RoundRobin(httpx2.AsyncHTTPTransport):
    def __init__(self, *urls):
        super().__init__()
        self._ports = itertools.cycle(httpx2.URL(url).port for url in urls)

    async def handle_async_request(self, request):
        request.url = request.url.copy_with(port=next(self._ports))
        return await super().handle_async_request(request)


@pytest.mark.slow
def test_replicas_behind_a_round_robin_are_one_server(state_url, root, tmp_path, monkeypatch):
    async def accept(context, params):
        return ElicitResult(action="accept", content={"approve": True})

    def replica(name):
        return serving(root, env=os.environ | {"WORKBENCH_HOME": str(tmp_path / name)})

    monkeypatch.setenv("WORKBENCH_STATE_URL", state_url)
    token = new_token("lead", "--may-approve")
    with fake_github() as github:
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
        with replica("one") as one, replica("two") as two:
            for day, mode in enumerate(["auto", "legacy"], 1):
                both = RoundRobin(one.url, two.url)
                options = {"mode": mode, "elicitation_callback": accept}
                with connect_with(token, one.url, both, **options) as client:
                    change = client.fields("write_file", path="a.txt", content="x")["change_id"]
                    client.fields("undo_change", change_id=change)
                    assert not (root / "a.txt").exists()
                    start = f"2040-01-0{day}T10:00"
                    client.fields("create_event", title="First", start=start)
                    assert "First" in client.failure("create_event", title="Second", start=start)
                    posted = json.loads(client.call("create_issue", title=mode).content[0].text)
                if mode == "legacy":  # Its question would need a session.
                    posted = json.loads(workbench("approve", posted["approval_id"], "--yes").stdout)
                assert posted["issue"]["number"] == day
            workbench("token", "revoke", "lead")
            for url in (one.url, two.url):
                refused = httpx2.post(f"{url}/mcp", headers=bearer(token), trust_env=False)
                assert refused.status_code == 401


@pytest.mark.slow
@posix_only
def test_spans_reach_a_collector_without_any_value(monkeypatch):
    pytest.importorskip("opentelemetry.sdk", reason="The otel extra is not installed")
    received = []
    with loopback(lambda request: (200, received.append((request.path, request.body)))) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        with http_server() as server, connect_to(f"{server}/mcp") as client:
            client.failure("read_file", path="private-name.txt")
            with pytest.raises(MCPError, match="private-name"):
                client.request("read_resource", "calendar://day/private-name")
            with pytest.raises(MCPError, match="private-name"):
                client.request("read_resource", "other://private-name")
    assert {path for path, _ in received} == {"/v1/traces"}
    spans = b"".join(body for _, body in received)
    assert b"tools/call read_file" in spans
    assert b"resources/read" in spans
    assert b"private-name" not in spans


@pytest.mark.slow
def test_a_sticky_replica_asks_older_clients_and_outlives_its_database(
    state_url, home, monkeypatch
):
    async def accept(context, params):
        return ElicitResult(action="accept", content={"approve": True})

    def allow_connections(allowed):
        name = state_url.rpartition("/")[2]
        with psycopg.connect(os.environ["WORKBENCH_TEST_POSTGRES_URL"], autocommit=True) as cluster:
            cluster.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {allowed}")
            cluster.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s",
                [name],
            )

    (home / "config.toml").write_text("[http]\nsticky_sessions = true")
    monkeypatch.setenv("WORKBENCH_STATE_URL", state_url)
    token = new_token("lead", "--may-approve")
    with fake_github() as github:
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
        with serving() as server:
            post = partial(httpx2.post, f"{server.url}/mcp", headers=bearer(token), trust_env=False)
            allow_connections(False)
            assert post().status_code == 503
            allow_connections(True)
            until(lambda: post().status_code != 503)
            options = {"mode": "legacy", "elicitation_callback": accept}
            with connect_with(token, server.url, **options) as client:
                client.fields("create_issue", title="A")
        assert len(github.writes) == 1
