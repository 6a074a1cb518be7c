"""No copy of a user's file stays in the temporary folder."""

import os
import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.sql.support import wait_until
from tests.support.processes import WORKBENCH, workbench


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def loading(temporary, root):
    """A command and its helpers, held still while they load a file."""
    (root / "t.csv").write_text("a,b\n" + "1,private\n" * 2_000_000)
    command = [*WORKBENCH, "call", "run_query", f"--root={root}", "database=t.csv", "sql=SELECT 1"]
    with psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        wait_until(lambda: list(temporary.glob("*/data")))
        family = [process, *process.children(recursive=True)]
        try:
            for member in family:
                member.suspend()
            yield family
        finally:
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def start_a_server():
    assert workbench("serve").returncode == 0


@pytest.mark.slow
def test_a_later_start_clears_the_copy_of_a_killed_server_but_not_a_live_one(temporary, loading):
    start_a_server()
    assert list(temporary.glob("*/data"))
    for member in loading:
        member.kill()
    loading[0].wait()
    assert list(temporary.glob("*/data"))
    start_a_server()
    assert not list(temporary.iterdir())


@pytest.mark.slow
def test_a_killed_worker_leaves_no_copy(temporary, loading):
    *others, worker = loading
    worker.kill()
    for member in others:
        member.resume()
    assert loading[0].wait(60) != 0
    assert not list(temporary.iterdir())


@pytest.mark.slow
def test_an_unmarked_copy_is_cleared_once_it_is_old_and_nothing_else_is(temporary):
    old, recent, foreign = f"workbench-{'a' * 16}", f"workbench-{'b' * 16}", "workbench-notes"
    for name in (old, recent, foreign):
        (temporary / name).mkdir()
        (temporary / name / "data").write_text("private")
        if name != recent:
            os.utime(temporary / name, (0, 0))
    start_a_server()
    assert {file.parent.name for file in temporary.glob("*/data")} == {recent, foreign}
