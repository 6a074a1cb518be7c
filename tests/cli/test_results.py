import json
import stat
from pathlib import Path

import pytest

from tests.support.processes import workbench
from tests.support.terminal import on_terminal


@pytest.mark.slow
def test_rows_show_as_an_inert_table_on_a_terminal():
    sql = "SELECT id, name, NULL AS gap, char(27) || '[2J[red]' AS odd FROM customers ORDER BY id"
    shown = on_terminal("call", "run_query", f"sql={sql}", "max_rows=2")
    (row,) = [line for line in shown.splitlines() if "Lumen Retail" in line]
    assert row.split()[0] == "1"
    assert "NULL" in row
    assert r"\x1b[2J[red]" in row
    assert "\x1b[2J" not in shown
    assert "2 rows, and more that were left out" in shown
    assert "sample data" in shown


@pytest.mark.slow
def test_a_narrow_terminal_shortens_no_number():
    columns = ", ".join(f"203373503736170496{n} AS c{n}" for n in range(6))
    shown = on_terminal("call", "run_query", f"sql=SELECT {columns}", columns=40)
    assert all(f"203373503736170496{n}" in shown for n in range(6))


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
