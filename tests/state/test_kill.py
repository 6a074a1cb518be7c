import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import pytest

from tests.state.support import leave_unconfirmed
from tests.support.trees import make, posix_only

pytestmark = posix_only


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


# A shared state keeps copies in place of a trash, and abandons entries where SQLite drops them.
ON_BOTH = {
    "overwrite": ("write_file", {"path": "a", "content": "new"}),
    "delete": ("delete_file", {"path": "d", "recursive": True}),
    "undo": ("undo_change", {"path": "d", "recursive": True}),
    "job": ("change_files", {"steps": JOB}),
    "event": ("create_event", {"title": "A", "start": "2040-01-02T10:00"}),
}
CHANGES = ON_BOTH | {
    "append": ("write_file", {"path": "a", "content": "new", "append": True}),
    "create": ("write_file", {"path": "n/m/b", "content": "new", "create_directories": True}),
    "move": ("move_file", {"source": "d", "destination": "n/d"}),
    "copy": ("copy_file", {"source": "d", "destination": "copy"}),
    "edit": ("edit_file", {"path": "d/x", "edits": [{"old_text": "x", "new_text": "yx"}]}),
    "undo of a job": ("undo_change", {"steps": JOB}),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("either_state", "change"),
    [*product(["sqlite"], CHANGES), *product(["postgres"], ON_BOTH)],
    indirect=["either_state"],
)
def test_after_kill_9_files_are_whole_and_the_journal_agrees(either_state, home, root, change):
    tool, arguments = CHANGES[change]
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
def test_the_next_start_repairs_a_hard_linked_file_that_was_torn(either_state, home, root):
    arguments = {"path": "hard", "content": "new\n" * 5_000}
    assert kill_everywhere(home, [root], "write_file", arguments) > 0


def test_repair_leaves_a_file_that_the_user_has_worked_on_since(either_state, connect, root, home):
    make(root, {"a": "old text"})
    os.link(root / "a", root / "b")
    connect().fields("write_file", path="a", content="new text")
    leave_unconfirmed(home)
    make(root, {"a": "new work by the user"})
    assert len(connect().fields("list_changes")["changes"]) == 1
    assert (root / "a").read_text() == "new work by the user"
