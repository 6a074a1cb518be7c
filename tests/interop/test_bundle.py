"""The bundle, handled by its format's own tools, and started as a host starts it."""

import json
import os
import tomllib
import zipfile
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from tests.support.calendars import ics, vevent
from tests.support.client import connect_to
from tests.support.github import fake_github
from tests.support.hosts import run_here
from tests.support.trees import make, picture

PROJECT = Path(__file__).parents[2]


def test_it_holds_the_whole_package_and_overwrites_only_a_bundle(monkeypatch, capsys, root):
    make(root, {"notes.txt": "mine"})
    refused = run_here(monkeypatch, capsys, "bundle", root / "notes.txt")
    assert (refused.status, (root / "notes.txt").read_text()) == (2, "mine")
    assert "cannot be written" in run_here(monkeypatch, capsys, "bundle", root / "no/a.mcpb").err
    assert run_here(monkeypatch, capsys, "bundle", root / "a.mcpb").status == 0
    with zipfile.ZipFile(root / "a.mcpb") as bundle:
        bundle.extractall(root / "a")
    source = {name for name in picture(PROJECT / "src") if "__pycache__" not in name}
    assert picture(root / "a/src").keys() == source

    start = json.loads((root / "a/manifest.json").read_text())["server"]["mcp_config"]
    project = tomllib.loads((root / "a/pyproject.toml").read_text())["project"]
    assert {"--extra", "x64", *start["args"]} < {*start["platform_overrides"]["win32"]["args"]}
    left_out_on_arm = [each for each in project["dependencies"] if "!= 'ARM64'" in each]
    assert len(project["optional-dependencies"]["x64"]) == len(left_out_on_arm) == 3


@pytest.mark.slow
def test_it_validates_and_serves_with_its_form_empty_or_filled_in(
    monkeypatch, node_modules, run, root, home
):
    if not (made := os.environ.get("WORKBENCH_TEST_BUNDLE")):
        pytest.skip("WORKBENCH_TEST_BUNDLE is not set; see .ci/bundle.sh")
    mcpb, folder = node_modules / "@anthropic-ai/mcpb/dist", Path(made, "un packed")
    run("node", mcpb / "cli/cli.js", "unpack", Path(made, "workbench.mcpb"), root / "w")
    assert "validation passes" in run("node", mcpb / "cli/cli.js", "validate", root / "w").stdout

    def start(**form):
        program = Path(__file__).with_name("host_config.mjs")
        library = mcpb / "shared/config.js"
        config = json.loads(run("node", program, library, folder, json.dumps(form)).stdout)
        ours = {"VIRTUAL_ENV", "UV_NO_SYNC", "UV_PROJECT_ENVIRONMENT"}
        variables = {name: text for name, text in os.environ.items() if name not in ours}
        variables |= {"UV_COMPILE_BYTECODE": "0", "UV_OFFLINE": "1", **config["env"]}
        return connect_to(StdioServerParameters(**config | {"env": variables}))

    with start() as client:
        assert "sample data" in client.text("list_directory")
        assert client.fields("run_query", sql="SELECT 1 + 1 AS n")["rows"] == [{"n": 2}]
    installed = {path.name.partition("-")[0] for path in folder.glob(".venv/**/*.dist-info")}
    assert "mcp" in installed
    assert installed.isdisjoint({"langchain_core", "langgraph", "dbos", "a2a_sdk"})

    def calendar(title):
        return ics(vevent(title, "DTSTART:20400102T100000Z"))

    make(root, {"a & b/x.txt": "one", "c/y.txt": "two", "shop.csv": "n\n3\n4\n"})
    make(root, {"mine.ics": calendar("From the form"), "other.ics": calendar("From the config")})
    make(home, {"config.toml": f"calendar.sources.other.ics = '{root / 'other.ics'}'"})
    with fake_github() as github:
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        github.add_issue("It squeaks")
        with start(
            folders=[str(root / "a & b"), str(root / "c")],
            database=f'"{root / "shop.csv"}"',
            calendar=str(root / "mine.ics"),
            github_token=github.settings["token"],
            github_repo="acme/app",
        ) as client:
            assert client.text("read_file", path=str(root / "c/y.txt")).endswith("two")
            change = client.fields("delete_file", path="x.txt")
            client.fields("undo_change", change_id=change["change_id"])
            assert (root / "a & b/x.txt").read_text() == "one"
            total = client.fields("run_query", sql="SELECT sum(n) AS n FROM shop")
            assert total["rows"] == [{"n": 7}]
            events = client.fields("list_events", start="2040-01-01", end="2040-01-05")["events"]
            assert {event["title"] for event in events} == {"From the form", "From the config"}
            assert client.fields("list_issues")["issues"][0]["title"] == "It squeaks"
