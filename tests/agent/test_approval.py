import json

import pytest

from tests.agent.calls import edit, write
from tests.agent.marks import both_graphs, every_graph_and_wire
from tests.support.wire import Call


def outcomes(seen):
    return " ".join(str(json.loads(text)["ok"]) for text in seen.texts("tool"))


@both_graphs
def test_a_change_shows_its_diff_and_is_made_on_yes(model, chat, folder):
    (folder / "a.txt").write_text("old\n")
    model.will(write(folder / "a.txt"), lambda seen: seen.result["action"])
    done = chat("Change it", "yes")
    shown = done.err.partition("Allow? ")[0].split()
    assert {"-old", "+new"} <= set(shown)
    assert done.out == "updated\n"
    assert (folder / "a.txt").read_text() == "new\n"


@pytest.mark.parametrize("reply", ["n", "", "no, call it b.txt", "yes but call it b.txt"])
def test_anything_but_a_plain_yes_is_a_no_that_the_model_hears(model, chat, folder, reply):
    model.will(write(folder / "a.txt"), lambda seen: seen.result["error"])
    done = chat("Write it", reply)
    assert "declined" in done.out
    assert ("call it b.txt" in done.out) == ("b.txt" in reply)
    assert list(folder.iterdir()) == []


def test_a_change_too_long_for_its_diff_can_be_shown_whole(model, chat, folder):
    model.will(write(folder / "a", "line\n" * 5_000 + "the very end\n"), "Not done.")
    before, after, _ = chat("Write it", "s", "n").err.split("Allow? ")
    assert ("diff is cut" in before, "the very end" in before) == (True, False)
    assert "the very end" in after


def test_a_dry_run_needs_no_yes(model, ask, folder):
    (folder / "a").write_bytes(b"old\n")
    arguments = {**edit(folder / "a", "old", "new").arguments, "dry_run": True}
    model.will(Call("edit_file", arguments), lambda seen: seen.result["diff"])
    assert ask("Try it").out.endswith("-old\n+new\n")
    assert (folder / "a").read_text() == "old\n"


@both_graphs
def test_always_lasts_for_the_conversation_and_no_longer(model, chat, folder):
    model.will([write(folder / "a"), write(folder / "b")], "1", write(folder / "c"), "2")
    model.will(write(folder / "d"), "3")
    done = chat("one", "always", "two", "/new", "three", "no")
    assert done.questions == 2
    assert sorted(file.name for file in folder.iterdir()) == ["a", "b", "c"]


@every_graph_and_wire
@pytest.mark.parametrize("reply", ["y", "n"])
def test_a_read_beside_a_change_runs_exactly_once(model, chat, folder, tmp_path, reply):
    append = Call("write_file", {"path": str(folder / "a"), "content": "x", "append": True})
    (folder / "a").write_text("")
    model.will([Call("counted_read", {"log": str(tmp_path / "log")}), append], "Done.")
    assert chat("Both", reply).out == "Done.\n"
    assert (tmp_path / "log").read_text() == "workbench-agent\n"
    assert (folder / "a").read_text() == ("x" if reply == "y" else "")


@both_graphs
def test_with_nobody_to_answer_nothing_of_the_step_runs(model, ask, folder, tmp_path):
    model.will([Call("counted_read", {"log": str(tmp_path / "log")}), write(folder / "a.txt")])
    done = ask("Both", "--json")
    assert (done.status, done.report["ok"]) == (3, False)
    assert [call["ok"] for call in done.report["tool_calls"]] == [False, False]
    (error,) = done.errors
    assert all(words in error for words in ("write_file", "a.txt", "--accept-changes"))
    assert list(folder.iterdir()) == []
    assert not (tmp_path / "log").exists()


def moves(folder, count):
    for number in range(count):
        (folder / f"{number}.txt").touch()
    return [
        Call("move_file", {"source": f"{folder}/{n}.txt", "destination": f"{folder}/new/{n}.txt"})
        for n in range(count)
    ]


@both_graphs
def test_the_calls_of_a_reply_share_one_question_with_an_overview(model, chat, folder):
    (folder / "old").touch()
    model.will([*moves(folder, 12), Call("delete_file", {"path": str(folder / "old")})], "Done.")
    done = chat("Tidy", "ok")
    overview = done.err.partition("Allow? ")[0]
    assert (done.out, done.questions) == ("Done.\n", 1)
    assert "13 calls in all: 12 move_file, 1 delete_file." in overview
    assert ("? delete_file" in overview, "and 7 more move_file" in overview) == (True, True)
    assert ([each.name for each in folder.iterdir()], len([*folder.glob("new/*")])) == (["new"], 12)


def test_all_can_be_shown_and_one_no_declines_them_all(model, chat, folder):
    model.will(moves(folder, 10), outcomes)
    done = chat("Tidy", "s", "n not there")
    overview, everything, _ = done.err.split("Allow? ")
    assert ("new/9.txt" in overview, "new/9.txt" in everything) == (False, True)
    assert (done.out.split(), (folder / "new").exists()) == (["False"] * 10, False)
    assert "not there" in model.seen[-1].result["error"]


@both_graphs
def test_they_can_be_gone_through_singly(model, chat, folder):
    model.will(moves(folder, 5), outcomes)
    assert chat("Tidy", "o", "n", "y", "y", "d").out == "False True True False False\n"
    assert sorted(each.name for each in folder.glob("new/*")) == ["1.txt", "2.txt"]


@both_graphs
def test_edits_that_build_on_each_other_share_the_question(model, chat, folder):
    (file := folder / "a.txt").write_text("one\ntwo\n")
    model.will([edit(file, "one", "1"), edit(file, "two", "2"), edit(file, "2", "II")], outcomes)
    done = chat("Edit", "y")
    assert (done.out, done.questions) == ("True True True\n", 1)
    assert '"new_text":"II"' in done.err.partition("Allow? ")[0]
    assert file.read_text() == "1\nII\n"


@pytest.mark.parametrize(
    ("replies", "results", "left"),
    [("y", "True True", ["b"]), ("oyn", "True False", ["a"]), ("ony", "False False", [])],
)
def test_so_does_a_move_of_a_file_yet_to_be_written(model, chat, folder, replies, results, left):
    move = Call("move_file", {"source": f"{folder}/./a", "destination": str(folder / "b")})
    model.will([write(folder / "a"), move], outcomes)
    done = chat("Both", *replies)
    assert (done.out, done.questions) == (f"{results}\n", len(replies))
    assert [file.name for file in folder.iterdir()] == left


@both_graphs
def test_a_yes_lapses_if_an_earlier_change_alters_what_was_shown(model, chat, folder):
    (file := folder / "a.txt").write_text("old\n")
    model.will([write(file, "first\n"), write(f"{folder.name}/a.txt", "second\n")], outcomes)
    done = chat("Both", "y", "n")
    assert done.out == "True False\n"
    assert "-first" in done.err.partition("has changed since it was shown")[2]
    assert file.read_text() == "first\n"


def test_a_slash_command_at_a_question_runs_and_is_no_refusal(model, chat, folder):
    model.will(write(folder / "a"), outcomes, write(folder / "b"))
    done = chat("Write", "/help", "/nonsense", "y", "Again", "/quit")
    assert ("/undo [ID]" in done.out, done.out.endswith("True\n"), done.status) == (True, True, 0)
    assert (len(model.seen), [each.name for each in folder.iterdir()]) == (3, ["a"])


@pytest.mark.parametrize("flags", [[], ["--accept-changes"]])
def test_a_standing_yes_can_be_withdrawn_for_good(model, chat, folder, flags):
    model.will(write(folder / "a"), "1", write(folder / "b"), "2", write(folder / "c"), "3")
    done = chat("one", *([] if flags else ["a"]), "/always off", "two", "n", flags=flags)
    assert done.out == "1\n2\n"
    assert chat("three", "n", flags=["--continue"]).questions == 1
    assert [each.name for each in folder.iterdir()] == ["a"]


def test_every_file_that_a_pattern_matches_can_be_seen_before_the_yes(model, chat, run, folder):
    names = [f"note-{number:02}.txt" for number in range(30)]
    for name in names:
        (folder / name).write_text(name)
    step = {"action": "move", "path": str(folder), "pattern": "*.txt", "to": f"{folder}/a/{{name}}"}
    model.will(Call("change_files", {"steps": [step]}))
    overview, everything = chat("Tidy", "s").err.split("Allow? ")
    listed = run("approve", run("approvals").out.split()[0], input="n\n").err
    assert not all(name in overview for name in names)
    assert all(name in everything and name in listed for name in names)


@both_graphs
def test_a_change_that_would_fail_is_not_asked_about(model, chat, folder):
    model.will(edit(folder / "absent.txt", "a", "b"), outcomes)
    done = chat("Edit")
    assert (done.status, done.out, done.questions) == (0, "False\n", 0)


@both_graphs
def test_a_tool_that_declares_no_effect_always_asks_and_gets_no_preview(model, chat, tmp_path):
    call = Call("undeclared", {"log": str(tmp_path / "log")})
    model.will(call, call, "Done.")
    done = chat("Twice", "always", "no", flags=["--accept-changes"])
    assert done.questions == 2
    assert (tmp_path / "log").read_text() == "ran\n"


def test_always_said_of_another_kind_of_call_does_not_cover_changes(model, chat, folder, tmp_path):
    model.will(Call("undeclared", {"log": str(tmp_path / "log")}), write(folder / "a"))
    assert chat("Both", "always").status == 3
    assert list(folder.iterdir()) == []


def test_a_change_to_the_calendar_and_its_undoing_each_ask_once(model, chat):
    def undo(seen):
        return Call("undo_change", {"change_id": seen.result["change_id"]})

    model.will(Call("create_event", {"title": "Tea", "start": "2031-05-05T16:00"}), undo, outcomes)
    done = chat("Book it", "y", "y")
    assert (done.out, done.questions) == ("True True\n", 2)
