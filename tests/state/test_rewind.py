"""`and_later` takes back a whole run of changes."""

import pytest
from mcp_types import Implementation

from tests.support.client import connect_to
from tests.support.processes import workbench
from tests.support.trees import make, picture
from workbench_mcp import Settings, create_server
from workbench_mcp.calls import IDEMPOTENCY_KEY, IF_VERSION_KEY, PREVIEW_KEY

pytestmark = pytest.mark.usefixtures("either_state")


@pytest.fixture
def toolsets():
    return ["files"]


@pytest.fixture
def tidied(client, root):
    """The folder as it was, and the call that takes the tidying back."""
    make(root, {"a.txt": "a", "b.pdf": "b", "junk": "x"})
    client.fields("write_file", path="earlier", content="stays")
    before = picture(root)
    first = client.fields("move_file", source="a.txt", destination="docs/a.txt")
    client.fields("move_file", source="b.pdf", destination="docs/b.pdf")
    client.fields("write_file", path="docs/a.txt", content="more", append=True)
    client.fields("undo_change", change_id=client.fields("delete_file", path="junk")["change_id"])
    return before, {"change_id": first["change_id"], "and_later": True}


def send(client, arguments, meta):
    return client.request("call_tool", "undo_change", arguments, meta=meta)


def test_a_tidying_is_taken_back_and_made_again_in_one_call_each(client, root, tidied):
    before, rewind = tidied

    undos = client.fields("undo_change", **rewind)["change_ids"]
    assert (len(undos), picture(root)) == (3, before)

    client.fields("undo_change", change_id=undos[0], and_later=True)
    assert {each.name: each.read_text() for each in (root / "docs").iterdir()} == {
        "a.txt": "amore",
        "b.pdf": "b",
    }


def test_another_callers_changes_stay(client, root, tidied):
    server = create_server(Settings(files={"roots": [root]}, toolsets=["files"]))
    with connect_to(server, client_info=Implementation(name="other", version="1")) as other:
        other.fields("write_file", path="theirs", content="x")

    client.fields("undo_change", **tidied[1])

    assert {each.name for each in root.iterdir()} == {"a.txt", "b.pdf", "junk", "earlier", "theirs"}


@pytest.mark.parametrize("name", ["docs/a.txt", "a.txt"])
def test_a_run_that_cannot_be_undone_whole_is_not_begun(client, root, tidied, name):
    (root / name).write_text("made by hand")
    before, listed = picture(root), client.fields("list_changes")

    for dry_run in (True, False):
        assert "None of the 3" in client.failure("undo_change", **tidied[1], dry_run=dry_run)
    assert (picture(root), client.fields("list_changes")) == (before, listed)


def test_work_by_hand_between_two_changes_to_a_file_is_seen_beforehand(client, root):
    first = client.fields("write_file", path="d/a", content="one", create_directories=True)
    (root / "d/a").write_text("by hand")
    client.fields("write_file", path="d/a", content="two")
    client.fields("move_file", source="d", destination="e")

    refusal = client.failure("undo_change", change_id=first["change_id"], and_later=True)

    assert f"change {first['change_id']} cannot be" in refusal
    assert ((root / "e/a").read_text(), len(client.fields("list_changes")["changes"])) == ("two", 3)


def test_a_dry_run_says_what_would_come_back(client, root, tidied):
    before = picture(root)
    shown = client.fields("undo_change", **tidied[1], dry_run=True)
    assert f"Moved back {root / 'docs/a.txt'} to {root / 'a.txt'}." in shown["summary"]
    assert ("change_id" in shown, picture(root)) == (False, before)


def test_a_yes_covers_only_the_changes_that_were_shown(client, root, tidied):
    shown = send(client, tidied[1], {PREVIEW_KEY: True}).structured_content
    assert shown["diff"].startswith("Undo 3 changes:")
    unseen = client.fields("write_file", path="unseen", content="x")

    assert send(client, tidied[1], {IF_VERSION_KEY: shown["version"]}).is_error
    assert (root / "unseen").exists()

    client.fields("undo_change", change_id=unseen["change_id"])
    assert not send(client, tidied[1], {IF_VERSION_KEY: shown["version"]}).is_error
    assert picture(root) == tidied[0]


def test_a_repeat_gets_the_first_reply(client, tidied):
    first, repeat = (send(client, tidied[1], {IDEMPOTENCY_KEY: "k"}) for _ in range(2))
    assert len(first.structured_content["change_ids"]) == 3
    assert repeat.structured_content == first.structured_content


@pytest.mark.slow
def test_the_command_takes_a_hosts_run_back_and_says_how_to_make_it_again(root, tidied):
    said = workbench("undo", tidied[1]["change_id"], "--and-later").stdout
    assert "and 2 later changes" in said
    assert picture(root) == tidied[0]

    workbench(*said.partition("again: workbench")[2].split())
    assert (root / "docs" / "a.txt").read_text() == "amore"


def test_making_a_run_again_keeps_what_was_already_made_again(client, root):
    first, *_ = (client.fields("write_file", path=name, content="x") for name in "abc")
    rewound = client.fields("undo_change", change_id=first["change_id"], and_later=True)
    client.fields("undo_change", change_id=rewound["change_id"])

    assert rewound["change_ids"][0] in rewound["note"]
    client.fields("undo_change", change_id=rewound["change_ids"][0], and_later=True)

    assert {each.name for each in root.iterdir()} == {*"abc"}


def test_a_later_undo_of_an_older_change_is_taken_back_too(client, root):
    older, first = (client.fields("write_file", path=name, content="x") for name in "xa")
    client.fields("undo_change", change_id=older["change_id"])
    client.fields("write_file", path="b", content="x")

    client.fields("undo_change", change_id=first["change_id"], and_later=True)

    assert [each.name for each in root.iterdir()] == ["x"]
