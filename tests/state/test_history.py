"""What was changed today, and taking one edit back from among others."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.state.support import execute
from tests.support.processes import workbench
from tests.support.trees import make

NOTE = "# Plan\n\nBuy 10 pears and some plums for the market.\n- a: done\n- b: open\n\nEnd\n"


def edit(client, old, new):
    edits = [{"old_text": old, "new_text": new}]
    return client.fields("edit_file", path="a", edits=edits)["change_id"]


def test_since_lists_only_the_newer_changes(client):
    client.fields("write_file", path="old", content="")
    execute("UPDATE changes SET time = time - 3 * 86400")
    new = client.fields("write_file", path="new", content="")["change_id"]
    for since in ("today", "Yesterday"):
        assert [each["id"] for each in client.fields("list_changes", since=since)["changes"]] == [
            new
        ]
    assert len(client.fields("list_changes", since="2020-01-01")["changes"]) == 2
    assert client.fields("list_changes", since="2999-01-01T10:00+02:00")["changes"] == []
    assert "not a date" in client.failure("list_changes", since="last week")
    assert len(workbench("changes", "--since=today").stdout.splitlines()) == 1


def test_one_change_is_shown_with_its_steps_and_diff(client, root):
    make(root, {"a": NOTE} | {f"in/{n:03}": "" for n in range(150)})
    [shown] = client.fields("list_changes", change_id=edit(client, "End", "Fin"))["changes"]
    assert shown["steps"] == [{"action": "edit", "path": str(root / "a")}]
    assert "-End\n+Fin\n" in shown["diff"]

    steps = [{"action": "move", "path": "in", "pattern": "*", "to": "out/{name}"}]
    job = client.fields("change_files", steps=steps)["change_id"]
    first = client.fields("list_changes", change_id=job)
    rest = client.fields("list_changes", change_id=job, offset=first["next_offset"])
    told = first["changes"][0]["steps"] + rest["changes"][0]["steps"]
    assert [step.get("to") for step in told[:150]] == [
        str(root / f"out/{n:03}") for n in range(150)
    ]
    assert first["changes"][0]["summary"] == "Moved 150 files, made 1 folder."
    assert f"to {root / 'out/149'}" in workbench("changes", job).stdout
    concerning = client.fields("list_changes", path="out/007")["changes"]
    assert [each["id"] for each in concerning] == [job]
    assert client.fields("list_changes", path="out/other")["changes"] == []


def test_an_undo_can_be_previewed_and_says_what_came_back(client, root):
    make(root, {"a": NOTE})
    change = client.fields("delete_file", path="a")["change_id"]
    shown = client.fields("undo_change", change_id=change, dry_run=True)
    assert ("+End" in shown["diff"], (root / "a").exists()) == (True, False)
    assert (
        client.fields("undo_change", change_id=change)["summary"] == f"Brought back {root / 'a'}."
    )

    event = client.fields("create_event", title="Lunch", start="2040-01-02T12:00")["change_id"]
    assert "Removed the event 'Lunch'" in client.fields("undo_change", change_id=event)["summary"]


@pytest.mark.parametrize("padding", [0, 3_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (("y 10", "y 12"), ("End", "The end\nMore")),
        (("y 10", "y 12"), ("# Plan\n", "")),
        (("y 10", "y 12"), ("- a: done", "- a: open")),
        (("y 10", "y 12"), ("market", "fair")),
        (("- a: done\n", ""), ("- b: open", "- b: done")),
        (("- b: open\n", "- b: open\n- c: new\n"), ("- a: done\n", "")),
    ],
)
def test_an_edit_is_undone_although_the_file_has_changed_elsewhere(
    client, root, ours, theirs, encoding, padding
):
    filler = "".join(f"line {n}\n" for n in range(padding))
    text = filler + NOTE + filler.upper()
    make(root, {"a": text.encode(encoding)})
    first = edit(client, *ours)
    make(root, {"a": text.replace(*ours).replace(*theirs).encode(encoding)})

    undone = client.fields("undo_change", change_id=first)
    assert (root / "a").read_bytes() == text.replace(*theirs).encode(encoding)
    client.fields("undo_change", change_id=undone["change_id"])
    assert (root / "a").read_bytes() == text.replace(*ours).replace(*theirs).encode(encoding)


@pytest.mark.parametrize(
    ("old", "ours", "now"),
    [
        ("Buy 10 pears\n", ("10", "12"), "Buy 120 pears\n"),
        ("Buy 10 pears\n", ("10", "12"), "Sell 12 plums\n"),
        ("x\nBuy 10\ny\n", ("10", "12"), "x\ny\n"),
        ("x\ny\n", ("x\n", "x\nnew\n"), "x\n- new\ny\n"),
        ("x\ngone\ny\n", ("gone\n", ""), "x\ngone\ny\n"),
        ("A\nopen\nB\nopen\n", ("A\nopen", "A\ndone"), "A\nopen\nB\ndone\n"),
    ],
)
def test_an_overlap_refuses(client, root, old, ours, now):
    make(root, {"a": old})
    change = edit(client, *ours)
    make(root, {"a": now})
    assert "has changed since" in client.failure("undo_change", change_id=change)
    assert (root / "a").read_text() == now


def test_one_append_is_taken_out_from_among_others(client, root):
    make(root, {"a": "0\n"})
    changes = [client.fields("write_file", path="a", content=f"{n}\n", append=True) for n in "123"]
    client.fields("undo_change", change_id=changes[1]["change_id"])
    assert (root / "a").read_text() == "0\n1\n3\n"


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.permutations(range(4)), st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_edits_to_different_lines_are_undone_in_any_order(client, root, order, lengths):
    lines = [f"line {n} of the note\n" for n in range(9)]
    make(root, {"a": "".join(lines)})
    now, changes = [*lines], []
    for number, length in enumerate(lengths):
        now[2 * number + 1] = "".join(f"new {number} {n}\n" for n in range(length))
        changes.append(edit(client, lines[2 * number + 1], now[2 * number + 1]))
    for number in order:
        client.fields("undo_change", change_id=changes[number])
        now[2 * number + 1] = lines[2 * number + 1]
        assert (root / "a").read_text() == "".join(now)
