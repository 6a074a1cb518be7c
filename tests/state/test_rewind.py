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


def test_a_refusal_says_how_far_it_got(client, root, tidied):
    (root / "docs" / "b.pdf").write_text("edited by hand")

    assert "with the 1 newest of 3 undone" in client.failure("undo_change", **tidied[1])
    assert (root / "docs" / "a.txt").read_text() == "a"
    assert (root / "docs" / "b.pdf").read_text() == "edited by hand"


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
