"""The 1.x SDKs, which most hosts are built on."""

import json
import os
from pathlib import Path

import pytest

from tests.support.processes import WORKBENCH

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CALLS = [
    ("read_file", {"path": "README.md"}),
    ("run_query", {"sql": "SELECT 6 * 7 AS n, 'é😀' AS text"}),
    ("write_file", {"path": "made.txt", "content": "x"}),
    ("list_changes", {"limit": 1}),
    ("read_file", {"path": "../outside"}),
    ("run_query", {"sql": "DELETE FROM tickets"}),
    ("run_query", {"query": "SELECT 1"}),
    ("no_such_tool", {}),
]


@pytest.fixture
def job(url):
    """One client process tries stdio, HTTP and SSE in turn."""
    return {"servers": [[*WORKBENCH, "serve"], url, url.replace("/mcp", "/sse")], "calls": CALLS}


def check(done):
    over_stdio, over_http, over_sse = map(json.loads, done.stdout.splitlines())
    check_one(over_stdio)
    check_one(over_http)
    check_one(over_sse)


def check_one(seen):
    assert {"read_file", "run_query", "list_events"} <= {tool["name"] for tool in seen["tools"]}
    assert "tickets" in seen["contents"][0]["text"]
    assert "plan_my_week" in {prompt["name"] for prompt in seen["prompts"]}
    text, rows, written, changes, *failures = seen["results"]
    assert [bool(each.get("isError")) for each in seen["results"]] == [False] * 4 + [True] * 4
    assert "Sample folder" in text["content"][0]["text"]
    assert rows["structuredContent"]["rows"] == [{"n": 42, "text": "é😀"}]
    assert rows["structuredContent"] == json.loads(rows["content"][0]["text"])
    (change,) = changes["structuredContent"]["changes"]
    assert (change["id"], change["caller"]) == (written["structuredContent"]["change_id"], "sdk1")
    for failure in failures:
        assert "structuredContent" not in failure
        assert json.loads(failure["content"][0]["text"]).keys() >= {"ok", "error", "hint"}


def test_the_typescript_client(packages, run, job):
    check(run("node", HERE / "sdk1_client.mjs", json.dumps(job | {"packages": str(packages)})))


def test_the_python_client(run, job):
    if not (python := os.environ.get("WORKBENCH_TEST_MCP1_PYTHON")):
        pytest.skip("WORKBENCH_TEST_MCP1_PYTHON is not set; see .ci/mcp1.sh")
    check(run(python, "-P", HERE / "sdk1_client.py", json.dumps(job)))
