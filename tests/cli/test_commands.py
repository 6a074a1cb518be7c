import json
import os
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
from contextlib import closing

import pytest

from tests.support.client import connect_to_process
from tests.support.hosts import run_here
from tests.support.processes import workbench
from tests.support.trees import make, picture


@pytest.mark.slow
def test_the_demo_shows_real_results_and_leaves_the_users_things_alone(home, root, monkeypatch):
    make(home, {"config.toml": "not even TOML"})
    monkeypatch.setenv("MCP_ALLOWED_DIRS", str(root))
    monkeypatch.setenv("COLUMNS", "80")
    run = workbench("demo")
    assert (run.returncode, run.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in run.stdout.splitlines()]
    assert "Housing 12 -13800.00" in lines  # Twelve rents of 1,150.
    assert "Created 2026.xlsx, from 168 rows." in lines
    edit = lines.index("+(2) Either side may end this with a notice period of 30 days.")
    assert lines.index(f"Took back the edit to contracts{os.sep}cleaning.docx.") > edit
    assert lines[lines.index("10:00-11:00 Dentist (work)") + 1].startswith("11:00-14:00 Write")
    assert ("{" in run.stdout, max(map(len, run.stdout.splitlines())) <= 80) == (False, True)
    assert (picture(home).keys(), picture(root)) == ({"config.toml"}, {})


@pytest.mark.slow
def test_call_follows_the_schema_and_reports_failure_in_its_status(root):
    run = workbench(
        "call", "write_file", "--root", root, "path=007", "content=[1]=é", "append=false"
    )
    assert (run.returncode, json.loads(run.stdout)["action"]) == (0, "created")
    assert (root / "007").read_text(encoding="utf-8") == "[1]=é"
    run = workbench(
        "call", "read_file", "--args", '{"path": "007"}', "start_line=NaN", "--root", root
    )
    assert (run.returncode, json.loads(run.stdout)["ok"]) == (1, False)


@pytest.mark.slow
@pytest.mark.parametrize("words", [["path"], ["--args", "{"], ["--args", "[]"]])
def test_wrong_usage_is_exit_2(words):
    run = workbench("call", "read_file", *words)
    assert (run.returncode, run.stdout, "Traceback" in run.stderr) == (2, "", False)


@pytest.mark.slow
def test_databases_are_named_by_flag_or_after_their_file(tmp_path):
    for name in ("shop.db", "a=b.db"):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute("CREATE TABLE t (x)")
    flags = ["--db", "shop.db", "--db", "other=shop.db", "--db", "./a=b.db"]
    reply = json.loads(workbench("call", "list_tables", *flags, cwd=tmp_path).stdout)
    assert [each["name"] for each in reply["databases"]] == ["shop", "other", "a=b"]


def test_chinooks_invoices_total_2328_60(test_data):
    sql = "sql=SELECT round(sum(Total),2) AS total FROM Invoice"
    run = workbench("call", "run_query", "--db", test_data / "chinook/chinook.sqlite", sql)
    assert json.loads(run.stdout)["rows"] == [{"total": 2328.6}]


@pytest.mark.slow
def test_tools_lists_what_the_flags_leave():
    out = workbench("tools", "--toolsets", "files", "--read-only").stdout
    names = [line.split()[0] for line in out.splitlines()[1:] if not line.startswith(" ")]
    assert names == ["list_directory", "list_files", "read_file", "search_files", "list_changes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("revision", "opening"), [("2025-03-26", "initialize"), ("2026-07-28", "server/discover")]
)
def test_inspect_prints_each_frame_both_ways(revision, opening, monkeypatch, capsys):
    words = ["--protocol", revision, "run_query", "sql=SELECT 6 * 7 AS n"]
    run = run_here(monkeypatch, capsys, "inspect", *words)
    frames = [(line[:3], json.loads(line[4:])) for line in run.out.splitlines()]
    sent, received = ([each for way, each in frames if way == arrow] for arrow in ("-->", "<--"))
    assert sent[0]["method"] == opening
    assert [each["id"] for each in sent if "id" in each] == [each["id"] for each in received]
    assert json.loads(received[-1]["result"]["content"][0]["text"])["rows"] == [{"n": 42}]


@pytest.mark.slow
def test_changes_and_undo_work_from_a_terminal_without_the_hosts_flags(root, monkeypatch):
    make(root, {"a": "old\n"})
    with connect_to_process(root) as host:
        first = host.fields("write_file", path="a", content="[red]new\x1b[2J\n")["change_id"]
        second = host.fields("move_file", source="a", destination="b")["change_id"]
    assert [line.split()[0] for line in workbench("changes").stdout.splitlines()] == [second, first]
    with monkeypatch.context() as patch:
        patch.setenv("FORCE_COLOR", "1")
        patch.setenv("TERM", "xterm")
        patch.delenv("NO_COLOR", raising=False)
        shown = workbench("changes", first).stdout
    assert "\x1b[31m-old\x1b[0m\n\x1b[32m+[red]new\\x1b[2J\x1b[0m" in shown
    refused = workbench("undo", first)
    assert (refused.returncode, "has changed since" in refused.stderr) == (1, True)
    assert [workbench("undo").stdout.split()[1] for _ in range(2)] == [second, first]
    assert (root / "a").read_text() == "old\n"
    assert "nothing to undo" in workbench("undo").stderr


@pytest.mark.slow
def test_undo_reaches_a_writable_root_inside_a_read_only_one(connect, root, home):
    make(home, {"config.toml": f"[files]\nread_only_roots = [{json.dumps(str(root.parent))}]"})
    connect().fields("write_file", path="a", content="x")
    assert (workbench("undo").returncode, picture(root)) == (0, {})


@pytest.mark.parametrize(
    ("script", "usage"), [("workbench", "demo"), ("mcp-server", "--port"), ("mcp-agent", "--model")]
)
def test_the_three_entry_points_are_installed(script, usage):
    program = shutil.which(script, path=sysconfig.get_path("scripts"))
    assert usage in subprocess.check_output([program, "--help"], encoding="utf-8")


def test_help_and_start_up_load_nothing_heavy():
    probe = """
import sys
heavy = {"sqlalchemy", "langchain_core", "duckdb", "psycopg", "apsw", "chardet", "re2", "icalendar"}
import workbench_mcp.cli.main
print(sorted((heavy | {"mcp", "pydantic"}) & sys.modules.keys()))
workbench_mcp.create_server(workbench_mcp.Settings())
print(sorted(heavy & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == ["[]", "[]"]
