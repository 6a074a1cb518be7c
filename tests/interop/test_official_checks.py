"""The protocol's conformance suite, and the Inspector's check of tool schemas."""

import json

import pytest

from tests.support.client import connect_to

pytestmark = pytest.mark.slow

# The others need a server that is built to the suite's own script.
GENERIC_SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "resources-list",
    "prompts-list",
    "completion-complete",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]


def test_conformance(packages, run, url, tmp_path):
    """The whole suite in one run, since starting it costs more than all its scenarios."""
    suite, results = packages / "conformance/dist/index.js", tmp_path / "results"
    run("node", suite, "server", "--url", url, "--output-dir", results, status=1)
    for scenario in GENERIC_SCENARIOS:
        (file,) = results.glob(f"server-{scenario}-2*/checks.json")
        statuses = {check["status"] for check in json.loads(file.read_text())}
        assert statuses - {"INFO"} == {"SUCCESS"}, scenario


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_inspector_finds_no_fault_in_any_schema(packages, run, url, era):
    # --cli opens no port, and --stored-auth-only no browser.
    command = ["node", packages / "inspector/clients/launcher/build/index.js", "--cli", url]
    options = ["--transport", "http", "--stored-auth-only", "--protocol-era", era]
    done = run(*command, *options, "--method", "tools/list", "--strict")
    with connect_to(url) as client:
        offered = [tool.name for tool in client.request("list_tools").tools]
    assert [tool["name"] for tool in json.loads(done.stdout)["tools"]] == offered
    assert done.stderr == ""  # Where warnings go, which do not change its exit status.
