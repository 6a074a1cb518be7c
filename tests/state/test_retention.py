"""Undo is a promise until a change expires or the user forgets it. Then nothing of it is left."""

import os
import random
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.state.support import execute, leave_unconfirmed
from tests.support.processes import workbench
from tests.support.trees import make, picture, posix_only
from workbench_mcp import Settings, create_server

TIGHT = {"max_megabytes": 1}
SECRET = "hunter2-correct-horse"


@pytest.fixture
def toolsets():
    return ["files"]


@pytest.fixture
def other_disk(root):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == root.stat().st_dev:
        pytest.skip("needs a second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def undo(client, change, **more):
    return client.fields("undo_change", change_id=change["change_id"], **more)


def holding(home, text):
    files = (path for path in home.rglob("*") if path.is_file())
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_a_run_comes_back_whole_although_its_undo_needs_more_room(either_state, connect, root):
    client = connect(journal={"max_megabytes": 1.1})
    make(root, {"small": "0123456789", "big": os.urandom(520_000), "other": os.urandom(520_000)})
    before = picture(root)
    first = client.fields("delete_file", path="small")
    client.fields("delete_file", path="big")
    client.fields("copy_file", source="other", destination="copy")
    after = picture(root)

    undone = undo(client, first, and_later=True)
    assert picture(root) == before
    client.fields("undo_change", change_id=undone["change_ids"][0], and_later=True)
    assert picture(root) == after


def test_filler_is_refused_and_crowds_nothing_out(either_state, connect, root):
    client = connect(journal=TIGHT)
    make(root, {"precious": "old\n" * 50_000, "filler": "", "note": "a\nb\n"})
    first = client.fields("write_file", path="precious", content="gone")

    replies = [client.call("write_file", path="filler", content=str(n) * 300_000) for n in range(6)]

    assert [reply.is_error for reply in replies] == [False] * 2 + [True] * 4
    assert "workbench forget" in replies[-1].content[0].text
    assert (root / "filler").read_text() == "1" * 300_000
    for _ in range(30):
        client.fields("write_file", path="note", content="more\n" * 500, append=True)
    undo(client, first)
    assert (root / "precious").read_text() == "old\n" * 50_000


def test_undoing_and_redoing_takes_no_more_room(either_state, connect, root):
    client = connect(journal=TIGHT)
    make(root, {"a": "old\n" * 100_000})
    first = change = client.fields("write_file", path="a", content="new\n" * 100_000)
    for _ in range(6):
        change = undo(client, change)
    assert execute("SELECT sum(length(data)) FROM kept") == [(400_000,)]
    undo(client, first)
    assert (root / "a").read_text() == "old\n" * 100_000


def test_a_delete_on_the_states_disk_takes_no_room_and_says_when_space_returns(connect, root):
    client = connect(journal=TIGHT)
    with open(root / "film", "wb") as file:
        file.truncate(1_500 * 2**20)
    before = (root / "film").stat()

    change = client.fields("delete_file", path="film")

    assert "only after 30 days, or when the user runs `workbench forget`" in change["note"]
    assert os.listdir(root) == []
    undo(client, change)
    assert os.path.samestat((root / "film").stat(), before)


def test_on_another_disk_what_cannot_be_copied_is_refused(connect, other_disk):
    client = connect(files={"roots": [other_disk]}, journal=TIGHT)
    make(other_disk, {"big": "head\n" + "x" * 2**21})
    before = picture(other_disk)
    assert "too large to undo" in client.failure("delete_file", path="big")
    assert "too large to undo" in client.failure("write_file", path="big", content="")
    assert "too large to undo" in client.failure("copy_file", source="big", destination="b")
    assert picture(other_disk) == before
    # These keep only what they replace.
    first = client.fields("edit_file", path="big", edits=[{"old_text": "head", "new_text": "top"}])
    client.fields("write_file", path="big", content="more", append=True)
    client.fields("move_file", source="big", destination="b")
    undo(client, first, and_later=True)
    assert picture(other_disk) == before


@posix_only
def test_what_was_deleted_does_not_change_through_another_of_its_names(client, root):
    make(root, {"a": "as it was"})
    os.link(root / "a", root / "b")
    change = client.fields("delete_file", path="a")
    (root / "b").write_text("changed")
    undo(client, change)
    assert (root / "a").read_text() == "as it was"


@posix_only
def test_a_deleted_log_comes_back_with_what_its_program_went_on_writing(client, root):
    with open(root / "a.log", "a", buffering=1) as log:
        log.write("1\n")
        change = client.fields("delete_file", path="a.log")
        log.write("2\n")
    undo(client, change)
    assert (root / "a.log").read_text() == "1\n2\n"


@pytest.mark.parametrize("tool", ["delete_file", "write_file"])
def test_a_damaged_copy_is_not_restored_and_the_doctor_finds_it(client, root, home, tool):
    make(root, {"a": "0123456789" * 9, "b": "fine"})
    client.fields("delete_file", path="b")
    change = client.fields(tool, path="a", **({"content": ""} if tool == "write_file" else {}))
    assert "2 changes can be undone" in workbench("doctor", "--toolsets=files").stdout

    damaged = "01XXXXXXXX" + "0123456789" * 8
    execute(f"UPDATE kept SET data = CAST('{damaged}' AS BLOB)")
    for kept in home.glob(f"state/deleted/{change['change_id']}/*"):
        status = kept.stat()
        kept.write_text(damaged)
        os.utime(kept, ns=(status.st_atime_ns, status.st_mtime_ns))
    before = picture(root)

    assert "is damaged" in client.failure("undo_change", change_id=change["change_id"])
    assert picture(root) == before
    report = workbench("doctor", "--toolsets=files")
    assert (report.returncode, change["change_id"] in report.stdout) == (1, True)


def test_forget_erases_a_change_with_its_undos_while_a_server_runs(client, root, home):
    make(root, {"keys.txt": f"{SECRET}\n" * 2_000, "other": "x"})
    kept = client.fields("delete_file", path="other")
    change = client.fields("delete_file", path="keys.txt")
    undo(client, undo(client, change))
    assert holding(home, SECRET)

    assert workbench("forget", change["change_id"], input="n\n").returncode == 1
    assert holding(home, SECRET)
    assert "Erased 3 changes" in workbench("forget", change["change_id"], "--yes").stdout

    assert holding(home, SECRET) == []
    assert "forgotten" in client.failure("undo_change", change_id=change["change_id"])
    undo(client, kept)


def test_forget_names_other_changes_to_the_file_and_can_go_by_age(either_state, client):
    written = client.fields("write_file", path="a", content=SECRET)
    client.fields("move_file", source="a", destination="renamed")
    deleted = client.fields("delete_file", path="renamed")
    assert written["change_id"] in workbench("forget", deleted["change_id"], "--yes").stdout
    execute("UPDATE changes SET time = time - 3 * 86400")
    newer = client.fields("write_file", path="b", content="")

    assert "Erased 2 changes." in workbench("forget", "--older-than", "2", "--yes").stdout

    assert [each["id"] for each in client.fields("list_changes")["changes"]] == [newer["change_id"]]
    assert not any("forget" in tool.name for tool in client.request("list_tools").tools)


def test_expiry_erases_each_change_without_a_trace(connect, root, home):
    client, chance = connect(journal={"max_age_days": 1}), random.Random(1)
    changes = []
    for number in range(60):
        make(root, {"a": f"{SECRET}-{number}-\n" * chance.choice([1, 9, 90, 900])})
        tool, more = chance.choice([("delete_file", {}), ("write_file", {"content": "x"})])
        changes.append(client.fields(tool, path="a", **more)["change_id"])
    for number, change_id in enumerate(changes):
        assert holding(home, f"{SECRET}-{number}-")
        execute(f"UPDATE changes SET time = time - 86400 WHERE id = '{change_id}'")
        client.fields("list_changes", limit=1)
        assert holding(home, f"{SECRET}-{number}-") == []


def test_a_start_erases_what_has_expired_meanwhile(client, root, home):
    make(root, {"a": SECRET})
    client.fields("delete_file", path="a")
    create_server(Settings(files={"roots": [root]}, journal={"max_age_days": 1e-9}))
    assert holding(home, SECRET) == []


@pytest.mark.parametrize("leaves_empty_folder", [False, True])
def test_what_a_crash_left_on_a_disk_that_is_away_is_cleared_once_it_is_back(
    connect, root, home, tmp_path, leaves_empty_folder
):
    make(root, {"other": ""})
    change = connect().fields("write_file", path="a", content="x")
    (root / "a").rename(root / f".workbench-{change['change_id']}.tmp")
    leave_unconfirmed(home)
    away = root.rename(tmp_path / "away")
    if leaves_empty_folder:
        root.mkdir()
    make(tmp_path, {"elsewhere/a": ""})
    connect(files={"roots": [tmp_path / "elsewhere"]}).fields("write_file", path="b", content="")

    shutil.rmtree(root, ignore_errors=True)
    away.rename(root)
    connect()

    assert os.listdir(root) == ["other"]
    assert list(home.glob("state/unsettled*")) == []
