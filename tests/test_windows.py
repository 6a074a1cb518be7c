"""What differs on Windows. `.ci/windows.sh` runs these under Wine."""

import os
import re
import sys

import pytest

from tests.support.hosts import run_here, scratch_user
from tests.support.processes import workbench
from tests.support.trees import make, results
from workbench_mcp import Settings, system

pytestmark = pytest.mark.first_use


def test_a_version_that_was_read_is_accepted_although_the_file_is_older(client, root):
    make(root, {"a": "one"})
    os.utime(root / "a", (1e9, 1e9))
    version = re.search(r"version=(\w+)", client.text("read_file", path="a"))[1]
    client.fields("write_file", path="a", content="two", if_version=version)
    assert "has changed" in client.failure("write_file", path="a", content="", if_version=version)


def test_a_path_that_search_printed_is_a_pattern_that_finds_it(client, root):
    make(root, {"d/e/a.txt": "x"})
    assert results(client.text("search_files", name_pattern="*.txt")) == ["d/e/a.txt"]
    for pattern in ("d/e/a.txt", os.path.join("d", "e", "a.txt")):
        assert results(client.text("search_files", name_pattern=pattern)) == ["d/e/a.txt"]
    assert "\\" not in "".join(results(client.text("list_files", path=".", recursive=True)))


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (r"\\?\C:\me\state", r"C:\me\state"),
        (r"\\?\UNC\server\share\state", r"\\server\share\state"),
        (r"\\?\Volume{1}\state", r"\\?\Volume{1}\state"),
    ],
)
def test_a_resolved_path_has_no_prefix_that_it_can_do_without(monkeypatch, given, plain):
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", str)
        found = system.real_path(given)
    assert found == plain


@pytest.mark.parametrize(
    ("name", "is_unsafe"),
    [
        *((name, True) for name in ("NUL", "con.txt", "d/COM1 .a", "aux/a", "a:b", "a.", "a ")),
        *((name, False) for name in ("console.txt", "null", "COM10", "*.csv", "d/../a")),
    ],
)
def test_devices_streams_and_aliases_are_refused(monkeypatch, name, is_unsafe):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        found = system.is_unsafe_path(f"C:\\root\\{name}", ["C:\\root"])
    assert found == is_unsafe


@pytest.fixture
def former(monkeypatch, tmp_path):
    """A packaged host's copy of the data folder, and the usual one. Neither is in use any more."""
    user = scratch_user(monkeypatch, tmp_path / "user").resolve()
    usual = user / "AppData/Local/workbench"
    monkeypatch.setattr(system, "own_folders", lambda: (usual, user / ".workbench"))
    folders = [usual.parent / "Packages/Claude_x/LocalCache/Local/workbench", usual]
    monkeypatch.setattr(system, "former_data_folders", lambda: folders)
    return folders


def test_the_state_that_was_used_last_is_brought_along(former, connect, root, monkeypatch, capsys):
    for age, folder in enumerate(former):
        monkeypatch.setenv("WORKBENCH_HOME", str(folder))
        make(root, {f"{age}.txt": "mine"})
        assert not workbench("call", "delete_file", f"--root={root}", f"path={age}.txt").returncode
        for file in folder.glob("state/workbench.sqlite*"):
            os.utime(file, (file.stat().st_mtime - 100 * age,) * 2)
    monkeypatch.delenv("WORKBENCH_HOME")
    assert "Undid" in run_here(monkeypatch, capsys, "undo").out
    assert os.listdir(root) == ["0.txt"]
    assert Settings().folders.state.parent.name == ".workbench"

    report = run_here(monkeypatch, capsys, "doctor", "--toolsets=files").out
    assert f"WORKBENCH_HOME to {former[1]}" in report
    client = connect(files={"roots": [former[1].parent]})
    assert "deny list" in client.failure("read_file", path="workbench/state/workbench.sqlite")


def test_a_package_that_this_system_lacks_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "workbench_mcp.state.postgres", raising=False)
    monkeypatch.setenv("WORKBENCH_STATE_URL", "postgresql://unused.invalid/state")
    run = run_here(monkeypatch, capsys, "changes")
    assert (run.status, "psycopg" in run.err, "`x64` extra" in run.err) == (1, True, True)


if sys.platform == "win32":

    @pytest.mark.parametrize(
        ("tool", "arguments"),
        [
            ("write_file", {"path": "a", "content": "two"}),
            ("delete_file", {"path": "a"}),
            ("move_file", {"source": "a", "destination": "b"}),
        ],
    )
    def test_a_file_that_is_open_elsewhere_is_called_so(client, root, tool, arguments):
        make(root, {"a": "one"})
        with open(root / "a"):
            assert "open in another program" in client.failure(tool, **arguments)
        assert (os.listdir(root), (root / "a").read_text()) == (["a"], "one")

    def test_the_data_lies_outside_what_a_package_redirects():
        assert "AppData" not in system.own_folders()[1].parts
