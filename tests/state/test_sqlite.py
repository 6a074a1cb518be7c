import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.support.processes import workbench
from tests.support.scripted_model import scripted_model
from tests.support.trees import make, picture, posix_only
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.store import SqliteStore

# Uses a new state, and dies at once at the given call into SQLite or the file system.
KILLED_AT = """
import os, pathlib, sys
from workbench_mcp.state.store import SqliteStore

calls = []
def count(frame, event, function):
    if event == "c_return" and function.__name__ in {"open", "connect", "execute", "rename"}:
        calls.append(function)
        if len(calls) == step:
            os._exit(9)

for step in range(1, 100):
    store = SqliteStore(pathlib.Path(sys.argv[1], str(step)))
    if not os.fork():
        sys.setprofile(count)
        with store.reading():
            os._exit(0)
    if not os.wait()[1]:
        break
"""


def database_files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("workbench.sqlite*")}


@posix_only
def test_state_is_private(client, home):
    client.fields("write_file", path="a", content="x")
    paths = [home / "state", *(home / "state").iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths} == {0}


def test_a_damaged_state_database_stops_changes_but_not_reads(client, root, home):
    make(home, {"state/workbench.sqlite": "not a database " * 99})
    assert "cannot use its state" in client.failure("write_file", path="a", content="x")
    assert "Empty" in client.text("list_directory", path=".")


@pytest.mark.parametrize("has_log", [False, True])
@pytest.mark.parametrize(("size", "cause"), [(0, "is empty"), (1, "cut short"), (100, "cut short")])
def test_a_state_that_was_cut_is_refused_and_left_alone(
    client, root, home, empty_state, size, cause, has_log
):
    whole = (empty_state / "workbench.sqlite").read_bytes()
    make(home, {"state/workbench.sqlite": whole[:size]})
    if has_log:
        make(home, {"state/workbench.sqlite-wal": "the last changes"})
    before = database_files(home / "state")
    for refusal in (
        client.failure("write_file", path="a", content="x"),
        client.failure("list_changes"),
        client.failure("list_events"),
    ):
        assert cause in refusal
        assert "restore it from a backup" in refusal
    assert (database_files(home / "state"), picture(root)) == (before, {})
    for name in before:
        (home / "state" / name).unlink()
    client.fields("write_file", path="a", content="x")


def test_a_state_that_lacks_pages_is_refused(client, home, empty_state):
    whole = (empty_state / "workbench.sqlite").read_bytes()
    for size in (4096, len(whole) // 2):
        make(home, {"state/workbench.sqlite": whole[:size]})
        assert "restore it from a backup" in client.failure("list_changes")
        assert (home / "state/workbench.sqlite").read_bytes() == whole[:size]


def test_a_log_without_its_database_is_refused_and_left_alone(client, home):
    make(home, {"state/workbench.sqlite-wal": "the last changes"})
    assert "is missing" in client.failure("write_file", path="a", content="x")
    assert database_files(home / "state") == {"workbench.sqlite-wal": b"the last changes"}


@posix_only
def test_a_state_that_is_lost_while_in_use_is_not_begun_again(client, home):
    client.fields("write_file", path="a", content="x")
    shutil.rmtree(home / "state")
    assert "is missing" in client.failure("write_file", path="b", content="x")
    assert database_files(home / "state") == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "changes",
        "token create a",
        "doctor",
        "serve --transport=http --port=0",
        "a2a serve --port=0",
    ],
)
def test_commands_refuse_an_empty_state(home, command):
    make(home, {"state/workbench.sqlite": "", "state/workbench.sqlite-wal": "the last changes"})
    before = database_files(home / "state")
    with scripted_model() as model:
        done = workbench(*command.split(), env=os.environ | model.environment("openai"))
    said = " ".join((done.stdout + done.stderr).split())
    assert done.returncode
    assert "is empty (0 bytes)" in said
    assert "restore it from a backup" in said
    assert "Traceback" not in said
    assert database_files(home / "state") == before


@posix_only
def test_a_first_use_that_is_killed_at_any_step_leaves_a_usable_folder(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_AT, tmp_path / "killed"], check=True, timeout=60)
    folders = list((tmp_path / "killed").iterdir())
    assert any((folder / "workbench.sqlite.new").exists() for folder in folders)
    for folder in folders:
        with closing(StateDatabase(folder, steps=())) as database, database.reading() as connection:
            assert connection.exec_driver_sql("PRAGMA auto_vacuum").scalar() == 1
        assert list(database_files(folder)) == ["workbench.sqlite"]


def test_first_uses_at_the_same_time_share_one_database(tmp_path):
    def use(number):
        with closing(SqliteStore(tmp_path / "state")) as store, store.writing() as connection:
            connection.exec_driver_sql(f"CREATE TABLE t{number} (a)")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(use, range(8)))
    with closing(SqliteStore(tmp_path / "state")) as store, store.reading() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM sqlite_schema").scalar() == 8
