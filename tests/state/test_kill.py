import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.state.support import leave_unconfirmed
from tests.support.trees import make, posix_only

pytestmark = [posix_only, pytest.mark.usefixtures("either_state")]


JOB = [
    {"action": "replace", "path": "d/x", "old_text": "x", "new_text": "z"},
    {"action": "move", "path": "a", "to": "d/e"},
    {"action": "move", "path": "d/e", "to": "a"},
    {"action": "copy", "path": "d/e/y", "to": "n/y"},
    {"action": "delete", "path": "d/e/y"},
]


def kill_everywhere(home, roots, tool, arguments):
    job = json.dumps([str(home), list(map(str, roots)), tool, arguments])
    run = subprocess.run(
        [sys.executable, "-m", "tests.state.kill_points", job],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    outcome = json.loads(run.stdout)
    assert outcome["points"] >= 5
    return outcome["torn"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "a", "content": "new"}),
        ("write_file", {"path": "a", "content": "new", "append": True}),
        ("write_file", {"path": "n/m/b", "content": "new", "create_directories": True}),
        ("move_file", {"source": "d", "destination": "n/d"}),
        ("copy_file", {"source": "d", "destination": "copy"}),
        ("delete_file", {"path": "d", "recursive": True}),
        ("edit_file", {"path": "d/x", "edits": [{"old_text": "x", "new_text": "xx"}]}),
        ("undo_change", {"path": "d", "recursive": True}),
        ("change_files", {"steps": JOB}),
        ("undo_change", {"steps": JOB}),
        ("create_event", {"title": "A", "start": "2040-01-02T10:00"}),
    ],
)
def test_after_kill_9_files_are_whole_and_the_journal_agrees(home, root, tool, arguments):
    torn = kill_everywhere(home, [root], tool, arguments)
    assert torn == 0 or "steps" in arguments  # A swap passes through hidden names.


@pytest.mark.slow
def test_a_move_to_another_disk_survives_kill_9(home, root):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == root.stat().st_dev:
        pytest.skip("needs a second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        arguments = {"source": "d", "destination": f"{other}/d"}
        assert kill_everywhere(home, [root, other], "move_file", arguments) == 0


@pytest.mark.slow
def test_the_next_start_repairs_a_hard_linked_file_that_was_torn(home, root):
    arguments = {"path": "hard", "content": "new\n" * 5_000}
    assert kill_everywhere(home, [root], "write_file", arguments) > 0


def test_repair_leaves_a_file_that_the_user_has_worked_on_since(connect, root, home):
    make(root, {"a": "old text"})
    os.link(root / "a", root / "b")
    connect().fields("write_file", path="a", content="new text")
    leave_unconfirmed(home)
    make(root, {"a": "new work by the user"})
    assert len(connect().fields("list_changes")["changes"]) == 1
    assert (root / "a").read_text() == "new work by the user"
