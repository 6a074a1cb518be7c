import json
import stat
from pathlib import Path

import pytest
from mcp_types import CallToolResult

from tests.support.processes import workbench
from tests.support.terminal import typed
from tests.support.trees import make
from workbench_mcp.calls import Picture
from workbench_mcp.cli.results import grid
from workbench_mcp.cli.views import view
from workbench_mcp.server.requests import success_result


def test_rows_show_as_an_inert_table_on_a_terminal():
    sql = "SELECT id, name, NULL AS gap, char(27) || '[2J[red]' AS odd FROM customers ORDER BY id"
    _, shown = typed("call", "run_query", f"sql={sql}", "max_rows=2")
    (row,) = [line for line in shown.splitlines() if "Lumen Retail" in line]
    assert row.split()[0] == "1"
    assert "NULL" in row
    assert r"\x1b[2J[red]" in row
    assert "\x1b[2J" not in shown
    assert "2 rows, and more that were left out" in shown
    assert "sample data" in shown


def test_a_narrow_terminal_shortens_no_number():
    columns = ", ".join(f"203373503736170496{n} AS c{n}" for n in range(6))
    _, shown = typed("call", "run_query", f"sql=SELECT {columns}", columns=40)
    assert all(f"203373503736170496{n}" in shown for n in range(6))


def test_amounts_line_up_and_no_other_value_is_padded():
    rows = [[1, 1, "3.1", 1e30], [2.25, 0.123456, "3.10", 2.25]]
    table = grid(["amount", "ratio", "version", "huge"], rows)
    assert [[cell.plain for cell in column.cells] for column in table.columns] == [
        ["1.00", "2.25"],
        ["1", "0.123456"],
        ["3.1", "3.10"],
        ["1e+30", "2.25"],
    ]


def test_replies_are_worded_for_a_person_unless_json_is_asked_for(root):
    def call(*words):
        return typed("call", *words, "--root", root)[1]

    make(root, {"a.txt": '{"ok": true}\n'})
    assert call("read_file", "path=a.txt").endswith('\n{"ok": true}\n')
    steps = 'steps=[{"action": "move", "path": "a.txt", "to": "b.txt"}]'
    preview = call("change_files", steps, "dry_run=true")
    assert preview.startswith("Nothing was changed.")
    assert preview.endswith(f"\nmove {root / 'a.txt'} to {root / 'b.txt'}\n")
    change_id = json.loads(call("change_files", steps, "--json"))["change_id"]
    assert f"\n- id: {change_id}\n" in call("list_changes")
    assert "\nSet it to a token" in call("create_issue", "title=A")
    assert "the user" not in call("read_file", "path=.env")
    assert "The user can" in call("read_file", "path=.env", "--json")


def test_json_that_lost_its_quotes_to_the_shell_is_explained():
    status, shown = typed("call", "change_files", "steps=[{action:", "mkdir}]")
    assert (status, "steps is not valid JSON" in shown, "PowerShell" in shown) == (2, True, True)


def test_a_charts_figures_are_a_table():
    figures = {"columns": ["status", "n"], "rows": [{"status": "open", "n": 7}]}
    table, count = view("chart_query", success_result(Picture(b"", "image/png", figures)))
    assert [cell.plain for column in table.columns for cell in column.cells] == ["open", "7"]
    assert count.plain == "1 row"


def test_a_slot_is_shown_in_the_other_zones_too(monkeypatch):
    monkeypatch.setenv("WORKBENCH_TIMEZONE", "Europe/London")
    asked = ["duration_minutes=30", "after=2035-03-05", "other_timezones=America/New_York"]
    _, shown = typed("call", "find_free_slot", *asked)
    assert "14:00-14:30  (free until 17:00, 2035-03-05 09:00 in America/New_York)" in shown


def test_a_value_cannot_pass_for_a_field():
    fields = {"ok": True, "body": "Hello\nstate: closed"}
    (line,) = view("get_issue", CallToolResult(content=[], structured_content=fields))
    assert line.plain == "body: Hello\n    state: closed"


@pytest.mark.slow
def test_piped_rows_are_the_exact_reply():
    done = workbench("call", "run_query", "sql=SELECT char(27) AS a")
    assert json.loads(done.stdout)["rows"] == [{"a": "\x1b"}]


@pytest.mark.slow
def test_an_image_is_saved_to_a_private_file_and_its_path_printed(tmp_path, monkeypatch):
    pytest.importorskip("vl_convert")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    sql = "SELECT status, count(*) AS n FROM tickets GROUP BY status"
    done = workbench("call", "chart_query", f"sql={sql}", "kind=bar", "x=status", "y=n")
    figures, path = done.stdout.splitlines()
    assert {"status": "open", "n": 7} in json.loads(figures)["rows"]
    file = Path(path)
    assert (file.parent, file.suffix) == (tmp_path, ".png")
    assert file.read_bytes().startswith(b"\x89PNG")
    assert stat.S_IMODE(file.stat().st_mode) & 0o077 == 0
