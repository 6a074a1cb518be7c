"""What can go wrong between a replica and PostgreSQL."""

import threading
from contextlib import closing

import psycopg
import pytest

from tests.state.support import leave_unconfirmed
from tests.support.trees import make, picture
from workbench_mcp import Settings
from workbench_mcp.control import replies
from workbench_mcp.control.entries import Entries, targets_since
from workbench_mcp.files.changes import execution
from workbench_mcp.state.database import StateDatabase


@pytest.fixture(autouse=True)
def drop_connections(state_url, home, monkeypatch):
    def drop():
        with psycopg.connect(state_url) as connection:
            connection.execute(
                "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
                "WHERE usename = current_user AND pid <> pg_backend_pid()"
            )

    monkeypatch.setenv("WORKBENCH_STATE_URL", state_url)
    return drop


@pytest.fixture
def just_before_the_write(monkeypatch):
    """Runs something once, when an append has been journalled but not yet made."""

    def arrange(meanwhile):
        append = execution._Splice._append

        def delayed(*values):
            monkeypatch.setattr(execution._Splice, "_append", append)
            meanwhile()
            append(*values)

        monkeypatch.setattr(execution._Splice, "_append", delayed)

    return arrange


def test_a_replica_carries_on_after_its_connections_are_dropped(client, root, drop_connections):
    change = client.fields("write_file", path="a", content="x")
    drop_connections()
    assert len(client.fields("list_changes")["changes"]) == 1
    drop_connections()
    client.fields("undo_change", change_id=change["change_id"])
    assert picture(root) == {}


def test_a_running_replica_settles_a_dead_one_s_change_before_its_own(connect, root, home):
    survivor = connect()
    change = connect().fields("write_file", path="a", content="x")
    leave_unconfirmed(home)
    survivor.fields("undo_change", change_id=change["change_id"])
    assert picture(root) == {}


def test_a_replica_leaves_a_change_that_another_has_in_hand(connect, root, just_before_the_write):
    make(root, {"log": "old"})
    seen = []
    just_before_the_write(lambda: seen.append(connect().fields("list_changes")["changes"]))
    client = connect()
    change = client.fields("write_file", path="log", content="+", append=True)
    assert seen == [[]]
    client.fields("undo_change", change_id=change["change_id"])
    assert (root / "log").read_text() == "old"


@pytest.mark.parametrize("is_taken_for_dead", [False, True])
def test_a_change_that_outlasts_its_connection_is_reported_and_can_be_undone(
    connect, root, drop_connections, just_before_the_write, is_taken_for_dead
):
    def meanwhile():
        drop_connections()
        if is_taken_for_dead:
            other.fields("write_file", path="other", content="")

    make(root, {"log": "old"})
    one, other = connect(), connect()
    just_before_the_write(meanwhile)
    change = one.fields("write_file", path="log", content="+", append=True)
    assert (root / "log").read_text() == "old+"
    other.fields("undo_change", change_id=change["change_id"])
    assert (root / "log").read_text() == "old"


def test_a_change_that_is_journalled_late_is_not_missed_by_one_planned_meanwhile(
    connect, root, monkeypatch
):
    """Its position is drawn first, and committed after that of a change to another file."""
    slow, other = connect(), connect()
    stalled, go_on, tie = threading.Event(), threading.Event(), replies.tie
    database = StateDatabase.of(Settings())

    def stalling(*values, **named):
        monkeypatch.setattr(replies, "tie", tie)
        stalled.set()
        go_on.wait(60)
        tie(*values, **named)

    monkeypatch.setattr(replies, "tie", stalling)
    late = slow.start("write_file", path="a", content="x")
    stalled.wait(60)
    other.fields("write_file", path="b", content="x")  # It does not wait for the stalled one.
    horizon = Entries(database).horizon()
    go_on.set()
    change_id = late.result(60).structured_content["change_id"]

    with closing(database), database.reading() as connection:
        assert [*targets_since(connection, horizon)] == [change_id]
