"""The order in which a step's calls run, and the images that they return."""

import base64
import json

import pytest

from tests.agent.calls import append, read
from tests.agent.marks import both_graphs, every_graph_and_wire
from tests.support.wire import Call, Rejected

PNG = b"\x89PNG\r\n\x1a\n"


@every_graph_and_wire
def test_reads_run_side_by_side_and_each_result_goes_with_its_call(model, ask, folder):
    model.will([Call("meet", {"place": str(folder), "name": name}) for name in ("Al", "Bo")], "Hi.")
    done = ask("Meet")
    assert [
        text.count(name)
        for text, name in zip(model.seen[1].texts("tool"), ("Al", "Bo"), strict=True)
    ] == [1, 1]
    shown = [line for line in done.err.splitlines() if "Al" in line or "Bo" in line]
    assert [("name=" in line, "Al" in line) for line in shown] == [
        (True, True),
        (False, True),
        (True, False),
        (False, False),
    ]


@both_graphs
def test_changes_run_in_the_order_given_and_a_read_sees_those_before_it(model, ask, folder):
    (file := folder / "a").write_text("0")
    model.will([read(file), append(file, "1"), append(file, "2"), read(file), append(file, "3")])
    model.will("Done.")
    assert ask("Count", "--accept-changes").status == 0
    before, _, _, between, _ = model.seen[1].texts("tool")
    assert [text.splitlines()[1] for text in (before, between)] == ["0", "012"]
    assert file.read_text() == "0123"


@both_graphs
def test_more_reads_than_run_at_once_all_run_once(model, ask):
    model.will([Call("run_query", {"sql": f"SELECT {n} AS n"}) for n in range(11)], "Done.")
    assert ask("Count").status == 0
    assert [json.loads(text)["rows"][0]["n"] for text in model.seen[1].texts("tool")] == [
        *range(11)
    ]


@every_graph_and_wire
def test_an_image_reaches_the_model_and_is_saved_for_the_user(model, ask, tmp_path):
    model.installed["scripted"].append("vision")
    model.will([Call("picture"), Call("list_tables")], "A square.", "Still a square.")
    done = ask("Draw")
    (saved,) = tmp_path.glob("*.png")
    assert (saved.read_bytes(), saved.name in done.err) == (PNG, True)
    assert ask("Look again", "--continue").status == 0
    assert [seen.images for seen in model.seen[1:]] == [[base64.b64encode(PNG).decode()]] * 2


@pytest.mark.parametrize("wire", ["ollama"])
def test_a_model_that_takes_no_images_is_told_of_one(model, ask):
    model.will(Call("picture"), lambda seen: seen.texts("tool")[0])
    assert "image/png" in ask("Draw").out
    assert model.seen[1].images == []


def test_a_server_that_refuses_images_is_asked_without(model, ask):
    model.will(Call("picture"), Rejected("images are not supported"), "I cannot see it.")
    assert ask("Draw").out == "I cannot see it.\n"
    assert [len(seen.images) for seen in model.seen] == [0, 1, 0]


def test_only_the_newest_images_are_sent(model, ask):
    model.will([Call("picture")] * 7, "Squares.")
    assert ask("Draw").status == 0
    assert len(model.seen[1].images) == 5


def test_an_image_that_cannot_be_saved_does_not_end_the_turn(model, ask):
    model.will(Call("torn_picture"), "Done.")
    done = ask("Draw")
    assert (done.out, "could not be saved" in done.err) == ("Done.\n", True)
