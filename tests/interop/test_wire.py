"""Revision 2026-07-28 and unknown revisions, frame by frame, with no SDK on this side."""

import json
import subprocess

import httpx2
import pytest

from tests.support.processes import WORKBENCH

pytestmark = pytest.mark.slow

CURRENT, UNKNOWN = "2026-07-28", "2099-01-01"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CLIENT = {"name": "by-hand", "version": "1"}
INVALID_PARAMS, HEADER_MISMATCH, UNSUPPORTED_VERSION = -32602, -32020, -32022


def frame(method, revision=CURRENT, **params):
    meta = {
        VERSION_KEY: revision,
        "io.modelcontextprotocol/clientInfo": CLIENT,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"_meta": meta}}


def call(tool, revision=CURRENT, **arguments):
    return frame("tools/call", revision, name=tool, arguments=arguments)


def post(url, message, **changed_headers):
    """Each request has a connection of its own."""
    params = message["params"]
    headers = {
        "Accept": "application/json, text/event-stream",
        "Mcp-Protocol-Version": params.get("_meta", {}).get(VERSION_KEY),
        "Mcp-Method": message["method"],
        "Mcp-Name": params.get("name"),
    } | changed_headers
    given = {name: value for name, value in headers.items() if value}
    return httpx2.post(url, json=message, headers=given, trust_env=False, timeout=60)


def reply_in(response):
    last = next(line for line in reversed(response.text.splitlines()) if "jsonrpc" in line)
    return json.loads(last.removeprefix("data: "))


@pytest.fixture(params=["stdio", "http"])
def ask(request):
    if request.param == "http":
        url = request.getfixturevalue("url")
        yield lambda message: reply_in(post(url, message))
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*WORKBENCH, "serve"], text=True, **pipes) as server:

        def exchange(message):
            print(json.dumps(message), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield exchange


def test_the_current_revision_needs_no_handshake(ask):
    answer = ask(call("run_query", sql="SELECT 6 * 7 AS n"))["result"]
    assert (answer["resultType"], answer["structuredContent"]["rows"]) == ("complete", [{"n": 42}])

    found = ask(frame("server/discover"))["result"]
    assert CURRENT in found["supportedVersions"]
    assert found["capabilities"].keys() >= {"tools", "resources", "prompts", "completions"}
    assert found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "workbench"
    for kind in ("tools", "resources", "prompts"):
        listed = ask(frame(f"{kind}/list"))["result"]
        assert listed[kind]
        assert listed.keys() >= {"resultType", "ttlMs", "cacheScope"}

    refusal = ask(call("read_file", path="../outside"))["result"]
    assert (refusal["isError"], "structuredContent" in refusal) == (True, False)
    assert (
        ask(frame("prompts/get", name="plan_my_week", arguments={"x": ""}))["error"]["code"]
        == INVALID_PARAMS
    )

    ask(call("write_file", path="by-hand.txt", content="x"))
    (change,) = ask(call("list_changes", limit=1))["result"]["structuredContent"]["changes"]
    assert change["caller"] == "by-hand"


def test_an_unknown_revision_runs_nothing_and_is_told_the_known_ones(ask):
    error = ask(call("write_file", UNKNOWN, path="never.txt", content="x"))["error"]
    assert (error["code"], error["data"]["requested"]) == (UNSUPPORTED_VERSION, UNKNOWN)
    assert CURRENT in error["data"]["supported"]
    assert ask(call("read_file", path="never.txt"))["result"]["isError"]


def test_a_handshake_for_an_unknown_revision_is_offered_the_newest_that_has_one(ask):
    hello = {"protocolVersion": UNKNOWN, "capabilities": {}, "clientInfo": CLIENT}
    reply = ask({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    assert reply["result"]["protocolVersion"] == "2025-11-25"


def test_http_keeps_no_session_and_refuses_headers_that_belie_the_body(url):
    listing = call("list_tables")
    response = post(url, listing)
    assert (response.status_code, "Mcp-Session-Id" in response.headers) == (200, False)
    assert post(url, call("list_tables", UNKNOWN)).status_code == 400
    for header in ({"Mcp-Name": "read_file"}, {"Mcp-Method": "tools/list"}):
        response = post(url, listing, **header)
        assert (response.status_code, reply_in(response)["error"]["code"]) == (400, HEADER_MISMATCH)
