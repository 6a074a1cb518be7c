import json
import signal
import subprocess

import httpx2
import pytest
from mcp.client.sse import sse_client

from tests.support.client import connect_to
from tests.support.processes import WORKBENCH, http_server, isolate
from tests.support.trees import posix_only

HANDSHAKE_REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
CLIENT = {"name": "by-hand", "version": "1"}
ACCEPT = {"Accept": "application/json, text/event-stream"}


def frame(method, id=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


def initialize(revision):
    return frame("initialize", 1, protocolVersion=revision, capabilities={}, clientInfo=CLIENT)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("home"))
        with http_server() as address:
            yield address


@pytest.mark.parametrize("revision", HANDSHAKE_REVISIONS)
def test_each_older_revision_is_served_over_http(url, revision):
    def result(response):
        data = next(line for line in response.text.splitlines() if line.startswith("data: {"))
        return json.loads(data.removeprefix("data: "))["result"]

    with httpx2.Client(base_url=url, headers=ACCEPT, trust_env=False, timeout=60) as http:
        opened = http.post("/mcp", json=initialize(revision))
        assert result(opened)["protocolVersion"] == revision
        assert result(opened)["serverInfo"]["name"] == "workbench"
        http.headers["Mcp-Session-Id"] = opened.headers["Mcp-Session-Id"]
        http.headers["Mcp-Protocol-Version"] = revision
        http.post("/mcp", json=frame("notifications/initialized"))
        call = frame("tools/call", 2, name="run_query", arguments={"sql": "SELECT 6 * 7 AS n"})
        text = result(http.post("/mcp", json=call))["content"][0]["text"]
        assert json.loads(text)["rows"] == [{"n": 42}]


def test_the_current_revision_and_the_older_sse_transport_are_served(url):
    with connect_to(f"{url}/mcp") as client:
        assert client.sdk.protocol_version == "2026-07-28"
        assert "Sample folder" in client.text("read_file", path="README.md")
    with connect_to(sse_client(f"{url}/sse"), mode="legacy") as client:
        assert "outside" in client.failure("read_file", path="..")


def test_health_answers_and_foreign_pages_are_refused(url):
    with httpx2.Client(base_url=url, headers=ACCEPT, trust_env=False, timeout=60) as http:
        assert http.get("/healthz").json() == {"ok": True}
        hello = initialize("2025-11-25")
        assert http.post("/mcp", json=hello, headers={"Host": "a.invalid"}).status_code == 421
        origin = {"Origin": "http://a.invalid"}
        assert http.post("/mcp", json=hello, headers=origin).status_code == 403
        assert http.get("/sse", headers=origin).status_code == 403


@pytest.mark.slow
@pytest.mark.parametrize(
    "revision",
    [HANDSHAKE_REVISIONS[0], pytest.param(HANDSHAKE_REVISIONS[-1], marks=pytest.mark.cold_start)],
)
def test_stdout_is_protocol_only_and_closing_stdin_ends_the_server_mid_call(home, root, revision):
    (home / "config.toml").write_text("[sql]\ntimeout_seconds = 3600")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    frames = [
        initialize(revision),
        frame("notifications/initialized"),
        "not JSON-RPC",
        frame("tools/call", 2, name="run_query", arguments={"sql": endless}),
        frame("tools/call", 3, name="write_file", arguments={"path": "a", "content": "x"}),
        frame("tools/call", 4, name="read_file", arguments={"path": "nothing"}),
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*WORKBENCH, "serve", root], text=True, **pipes) as server:
        server.stdin.write("".join(json.dumps(each) + "\n" for each in frames))
        server.stdin.flush()
        replies = {}
        while not {1, 3, 4} <= replies.keys():
            reply = json.loads(server.stdout.readline())
            replies[reply.get("id")] = reply
        rest, log = server.communicate(timeout=60)
    assert server.returncode == 0
    assert all(json.loads(line)["jsonrpc"] == "2.0" for line in rest.splitlines())
    assert replies[1]["result"]["protocolVersion"] == revision
    assert replies[4]["result"]["isError"] is True
    assert "structuredContent" not in replies[4]["result"]
    assert "tool=run_query arguments=sql outcome=cancelled" in log


@pytest.mark.slow
@posix_only
def test_ctrl_c_ends_a_stdio_server_quietly():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*WORKBENCH, "serve"], text=True, **pipes) as server:
        print(json.dumps(initialize("2025-11-25")), file=server.stdin, flush=True)
        server.stdout.readline()
        server.send_signal(signal.SIGINT)
        assert (server.wait(60), server.stderr.read()) == (-signal.SIGINT, "")


@pytest.mark.slow
@posix_only
def test_the_http_server_stops_quietly_with_an_sse_client_attached():
    command = [*WORKBENCH, "serve", "--transport=http", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        address = server.stderr.readline().split()[-1].rstrip(")")
        with httpx2.stream("GET", address, trust_env=False):
            server.terminate()
            assert server.stderr.read() == ""
