import os
import shutil
import time
from datetime import datetime

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.state.support import execute, state
from tests.support.trees import make, picture, posix_only

pytestmark = pytest.mark.usefixtures("either_state")

PATHS = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/c", "n/m/a", "link", "hard"])
TEXTS = st.text("xé\r\n", max_size=6) | st.sampled_from(["x" * 9_000, "y" * 30_000])
STEPS = st.lists(
    st.fixed_dictionaries({"action": st.sampled_from(["move", "copy"]), "path": PATHS, "to": PATHS})
    | st.fixed_dictionaries({"action": st.sampled_from(["delete", "mkdir"]), "path": PATHS})
    | st.builds(dict, action=st.just("replace"), path=PATHS, old_text=st.just("x"), new_text=TEXTS),
    min_size=1,
    max_size=3,
)
CHANGES = st.one_of(
    st.tuples(
        st.just("write_file"),
        st.fixed_dictionaries(
            {
                "path": PATHS,
                "content": TEXTS,
                "append": st.booleans(),
                "create_directories": st.just(True),
            }
        ),
    ),
    st.tuples(
        st.just("edit_file"),
        st.builds(
            lambda path, new: {
                "path": path,
                "edits": [{"old_text": "x", "new_text": new, "replace_all": True}],
            },
            PATHS,
            TEXTS,
        ),
    ),
    st.tuples(
        st.sampled_from(["move_file", "copy_file"]),
        st.fixed_dictionaries({"source": PATHS, "destination": PATHS}),
    ),
    st.tuples(
        st.just("delete_file"), st.fixed_dictionaries({"path": PATHS, "recursive": st.just(True)})
    ),
    st.tuples(st.just("change_files"), st.fixed_dictionaries({"steps": STEPS})),
)


@pytest.fixture
def toolsets():
    return ["files"]


@pytest.fixture
def tight(connect):
    return connect(journal={"max_megabytes": 0.05})


def undo(client, change):
    return client.fields("undo_change", change_id=change["change_id"])


@pytest.mark.slow
@posix_only
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(CHANGES, min_size=3, max_size=10))
def test_every_change_that_a_tight_journal_accepts_can_be_undone_and_redone(tight, root, changes):
    client = tight
    execute("DELETE FROM changes")
    shutil.rmtree(root)
    make(root, {"a": "x\r\ny\n", "d/a": "xx".encode("utf-16"), "d/e/c": bytes(range(256))})
    (root / "a").chmod(0o750)
    (root / "d/e").chmod(0o700)
    (root / "d/empty").mkdir()
    (root / "link").symlink_to("d/a")
    os.link(root / "a", root.parent / f"second-name-{time.monotonic_ns()}")
    pictures, made = [picture(root)], []
    for tool, arguments in changes:
        result = client.call(tool, **arguments)
        if result.is_error:
            assert "unexpectedly" not in result.content[0].text
            assert picture(root) == pictures[-1]
        elif "change_id" in result.structured_content:
            made.append(result.structured_content)
            pictures.append(picture(root))
    undos = []
    for change, expected in zip(made[::-1], pictures[-2::-1], strict=True):
        undos.append(undo(client, change))
        assert picture(root) == expected
    for change, expected in zip(undos[::-1], pictures[1:], strict=True):
        undo(client, change)
        assert picture(root) == expected
    if made:
        client.fields("undo_change", change_id=made[0]["change_id"], and_later=True)
        assert picture(root) == pictures[0]


def test_the_journal_is_an_audit_log(connect, root):
    client = connect(timezone="Asia/Kolkata")
    first = client.fields("write_file", path="d/a", content="12345", create_directories=True)
    second = client.fields("write_file", path="b", content="")
    third = undo(client, first)
    changes = client.fields("list_changes")["changes"]
    assert [each["id"] for each in changes] == [
        each["change_id"] for each in (third, second, first)
    ]
    when = changes[2].pop("time")
    assert when.endswith("+05:30")
    assert datetime.fromisoformat(when).timestamp() <= time.time()
    assert changes[2] == {
        "id": first["change_id"],
        "tool": "write_file",
        "target": str(root / "d/a"),
        "size": 5,
        "caller": "mcp",
        "undone": True,
        "undoable": False,
    }
    assert (changes[0]["tool"], changes[0]["undoes"]) == ("undo_change", first["change_id"])
    assert len(client.fields("list_changes", path="d")["changes"]) == 2
    page = client.fields("list_changes", limit=1, offset=1)
    assert (page["changes"][0]["id"], page["next_offset"]) == (second["change_id"], 2)


def test_undoing_an_undo_puts_the_change_back_in_force(client, root):
    change = client.fields("write_file", path="a", content="x")
    taken_back = undo(client, change)
    assert "already been undone" in client.failure("undo_change", change_id=change["change_id"])
    undo(client, taken_back)
    assert [each["undone"] for each in client.fields("list_changes")["changes"]] == [
        False,
        True,
        False,
    ]
    undo(client, change)
    assert picture(root) == {}


@pytest.mark.parametrize(
    ("tool", "arguments", "meanwhile"),
    [
        ("write_file", {"path": "a", "content": "two"}, {"a": "TWO"}),
        ("write_file", {"path": "a", "content": "+", "append": True}, {"a": "ONE+"}),
        ("write_file", {"path": "new", "content": "x"}, {"new": "y"}),
        ("delete_file", {"path": "a"}, {"a": "new work"}),
        ("move_file", {"source": "a", "destination": "b"}, {"a": "new work"}),
        ("copy_file", {"source": "d", "destination": "e"}, {"e/new": "work"}),
    ],
)
def test_undo_never_destroys_later_work(client, root, tool, arguments, meanwhile):
    make(root, {"a": "one", "d/x": "x"})
    change = client.fields(tool, **arguments)
    make(root, meanwhile)
    before = picture(root)
    cause = (
        "Another file is now at" if tool in {"delete_file", "move_file"} else "has changed since"
    )
    assert cause in client.failure("undo_change", change_id=change["change_id"])
    assert picture(root) == before


def test_undo_leaves_a_made_folder_that_has_found_another_use(client, root):
    change = client.fields("write_file", path="x/y/a", content="", create_directories=True)
    make(root, {"x/other": ""})
    undo(client, change)
    assert picture(root).keys() == {"x", os.path.join("x", "other")}


def test_a_deleted_file_comes_back_with_its_time(client, root):
    make(root, {"d/a": os.urandom(2_500_000)})
    os.utime(root / "d/a", (0, 1_000_000_000))
    before = picture(root)
    undo(client, client.fields("delete_file", path="d", recursive=True))
    assert (picture(root), (root / "d/a").stat().st_mtime) == (before, 1_000_000_000)


def test_a_server_neither_sees_nor_undoes_changes_outside_its_roots(connect, tmp_path):
    change = connect().fields("write_file", path="a", content="x")
    (tmp_path / "other").mkdir()
    other = connect(files={"roots": [tmp_path / "other"]})
    assert other.fields("list_changes")["changes"] == []
    assert "outside the roots" in other.failure("undo_change", change_id=change["change_id"])


def test_a_run_of_undos_does_not_crowd_out_the_changes_before_it(connect, root):
    client = connect(journal={"max_megabytes": 1})
    make(root, dict.fromkeys("abc", "old\n" * 72_000))
    before = picture(root)
    changes = [client.fields("write_file", path=name, content="new\n" * 72_000) for name in "abc"]
    for change in reversed(changes):
        undo(client, change)
    assert picture(root) == before


def test_age_retention_removes_entries_with_their_content(connect, root):
    client = connect(journal={"max_age_days": 2})
    make(root, {"a": "old content"})
    old = client.fields("delete_file", path="a")
    execute("UPDATE changes SET time = time - 3 * 86400")
    assert "over 2 days old" in client.failure("undo_change", change_id=old["change_id"])
    client.fields("write_file", path="b", content="")
    assert execute("SELECT (SELECT count(*) FROM changes), count(*) FROM kept") == [(1, 0)]


def migrate_to(*later_steps):
    with state(*later_steps) as database, database.reading():
        pass


def test_a_migration_keeps_entries_and_an_older_release_leaves_its_result_alone(
    connect,
):
    connect().fields("write_file", path="a", content="x")

    def add_column(connection):
        connection.execute(sa.text("ALTER TABLE changes ADD COLUMN note TEXT DEFAULT 'new'"))

    migrate_to(add_column)
    migrate_to(add_column)
    assert "from a newer Workbench" in connect().failure("write_file", path="b", content="x")
    assert execute("SELECT tool, note FROM changes", add_column) == [("write_file", "new")]


def test_a_migration_that_fails_is_rolled_back_whole(connect, root):
    change = connect().fields("write_file", path="a", content="x")

    def fail_midway(connection):
        connection.execute(sa.text("DROP TABLE kept"))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        migrate_to(fail_midway)
    undo(connect(), change)
    assert picture(root) == {}
