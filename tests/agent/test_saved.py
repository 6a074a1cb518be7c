"""Carrying conversations on, and looking back at them."""

import time

import pytest

from tests.agent.calls import append, edit, write
from tests.agent.marks import WIRES, both_graphs, every_graph_and_wire
from tests.support.wire import Call, Reply
from workbench_mcp import Settings
from workbench_mcp.agent.storage import DAYS_KEPT, Conversations
from workbench_mcp.state.database import StateDatabase


def said(seen):
    return "|".join(seen.texts("user"))


def test_continue_takes_the_newest_and_resume_the_one_named(either_state, model, ask, chat):
    model.will(*[said] * 6)
    first = ask("a \x00 é", "--json").report["conversation_id"]
    ask("b")
    assert ask("c", "--continue").out == "b|c\n"
    assert ask("d", "--resume", first, "--json").report["conversation_id"] == first
    assert chat("e", flags=["--continue"]).out == "a \x00 é|d|e\n"
    assert chat("f", flags=["--resume", first[:8]]).out == "a \x00 é|d|e|f\n"


def test_history_lists_and_a_conversation_is_resumed_or_forgotten(either_state, model, ask, chat):
    model.will(*[said] * 3)
    old, new = (ask(text, "--json").report["conversation_id"][:8] for text in ("Tea?", "Jam?"))
    rows = [line.split() for line in chat("/history").out.splitlines()]
    assert [(row[0], row[-1]) for row in rows] == [(new, "Jam?"), (old, "Tea?")]
    assert "/history [HOW MANY]" in chat("/history 0").errors[0]
    done = chat(f"/resume {old}", "Rye?", f"/forget {old}", "/history", f"/resume {old}")
    answer, listed = done.out.splitlines()
    assert (answer, listed.split()[0]) == ("Tea?|Rye?", new)
    assert "There is no conversation" in done.errors[0]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--continue"], "no conversation to continue"),
        (["--resume=%"], "There is no conversation '%'"),
        (["--resume="], "There is no conversation ''"),
        (["--resume=a", "--continue"], "either"),
    ],
)
def test_a_conversation_that_is_not_there_is_wrong_usage(model, ask, flags, words):
    done = ask("Hi", *flags)
    assert (done.status, model.paths) == (2, [])
    assert words in done.errors[0]


@both_graphs
def test_a_question_waits_for_the_next_run(either_state, model, ask, chat, folder):
    (file := folder / "a").write_text("old\n")
    model.will(append(file, "new\n"), "Added.")
    assert ask("Add it").status == 3
    assert ask("--continue").status == 3
    done = chat("yes", flags=["--continue"])
    assert (done.out, "+new" in done.err) == ("Added.\n", True)
    assert chat(flags=["--continue"]).questions == 0
    assert file.read_text() == "old\nnew\n"


def test_a_waiting_change_is_not_made_to_a_file_that_has_changed(model, ask, folder):
    (file := folder / "a").write_text("old\n")
    model.will(write(file), lambda seen: str(seen.result["ok"]))
    assert ask("Write it").status == 3
    file.write_text("edited meanwhile\n")
    assert ask("--continue", "--accept-changes").out == "False\n"
    assert file.read_text() == "edited meanwhile\n"


@every_graph_and_wire
def test_a_new_message_drops_a_waiting_call_for_good(model, ask, chat, folder):
    model.will([Call("list_tables"), write(folder / "a")], Call("list_tables"), said)
    assert ask("one").status == 3
    done = ask("two", "--continue", "--accept-changes")
    assert (done.out, "Dropped the write_file" in done.err) == ("one|two\n", True)
    assert ["stopped before" in text for text in model.seen[1].texts("tool")] == [True, True]
    assert chat(flags=["--continue"]).questions == 0
    assert list(folder.iterdir()) == []


def test_either_graph_carries_on_what_the_other_began(model, ask, folder):
    (file := folder / "a").write_text("")
    model.will(append(file, "1"), "One.", append(file, "x"), append(file, "2"), "Two.", said)
    assert ask("a", "--prebuilt").status == 3
    assert ask("--continue", "--accept-changes").out == "One.\n"
    assert ask("b", "--continue").status == 3
    assert ask("c", "--continue", "--accept-changes", "--prebuilt").out == "Two.\n"
    assert ask("d", "--continue").out == "a|b|c|d\n"
    assert file.read_text() == "12"


@pytest.mark.slow
@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("provider", ["anthropic", "openai", "ollama"])
def test_another_provider_carries_a_conversation_on(model, ask, provider, monkeypatch):
    model.will(Reply("Looking.", [Call("list_tables")]), "One.", said)
    ask("a")
    for name, value in model.environment(provider).items():
        monkeypatch.setenv(name, value)
    assert ask("b", "--continue", "--provider", provider).out == "a|b\n"
    assert model.seen[-1].texts("assistant") == ["Looking.", "One."]
    assert "orders" in model.seen[-1].texts("tool")[0]


def test_always_is_remembered_and_said_on_resuming(model, chat, folder):
    model.will(write(folder / "a"), "One.", write(folder / "b"), "Two.")
    chat("one", "always")
    done = chat("two", flags=["--continue"])
    assert (done.out, done.questions, 'You said "always"' in done.err) == ("Two.\n", 0, True)


@both_graphs
def test_undo_goes_back_turn_by_turn_and_tells_the_model(model, chat, folder):
    file = folder / "a"
    model.will(write(file, "one"), "1", [edit(file, "one", "two"), write(folder / "b")])
    model.will(edit(file, "two", "three"), "2", "Welcome.", said)
    chat("first", "second", "Thanks", "/undo", flags=["--accept-changes"])
    assert [(each.name, each.read_text()) for each in folder.iterdir()] == [("a", "one")]
    done = chat("/undo", "/undo", "/changes", "third", flags=["--continue"])
    assert list(folder.iterdir()) == []
    assert "no changes to undo" in done.errors[0]
    listed = [line for line in done.out.splitlines() if folder.name in line]
    assert sum("(undone)" in line for line in listed) == 4
    assert "I have undone" in model.seen[-1].texts("user")[-2]


@both_graphs
def test_resume_and_undo_need_no_model(model, ask, chat, folder, monkeypatch):
    model.will(write(folder / "a"), "Written.", said)
    key = ask("Write", "--accept-changes", "--json").report["conversation_id"]
    with monkeypatch.context() as without:
        without.delenv("OPENAI_BASE_URL")
        without.delenv("OPENAI_API_KEY")
        done = chat(f"/resume {key}", "/undo")
    assert ("no model" in done.err, "was: Written." in done.err, done.errors) == (True, True, [])
    assert list(folder.iterdir()) == []
    assert "I have undone" in ask("And?", "--continue").out


def test_undo_leaves_a_file_that_was_edited_since(model, chat, folder):
    model.will([write(folder / "a"), write(folder / "b")], "Done.")
    chat("Write", flags=["--accept-changes"])
    (folder / "b").write_text("mine")
    (error,) = chat("/undo", flags=["--continue"]).errors
    assert "was not undone" in error
    assert [(each.name, each.read_text()) for each in folder.iterdir()] == [("b", "mine")]


@pytest.mark.slow
@pytest.mark.parametrize("is_forgotten", [True, False])
def test_undo_passes_over_a_turn_that_is_forgotten_but_not_one_that_it_cannot_look_up(
    model, run, home, root, is_forgotten
):
    model.will(write("a"), "1", write("b"), lambda seen: seen.result["change_id"])
    flags = ["--root", root, "--toolsets=files", "--accept-changes"]
    newest = run("chat", *flags, input="a\nb\n").out.split()[-1]
    if is_forgotten:
        run("forget", newest, "--yes")
    else:
        (home / "config.toml").write_text("[[rules]]\ntool = 'list_changes'\naction = 'deny'\n")
    errors = run("chat", "--continue", input="/undo\n").errors
    assert {each.name for each in root.iterdir()} == ({"b"} if is_forgotten else {"a", "b"})
    assert ["Nothing was undone. A rule" in each for each in errors] == [True] * (not is_forgotten)


def test_old_conversations_expire_with_their_messages(either_state, model, ask):
    model.will("One.")
    key = ask("Hi", "--json").report["conversation_id"]
    now = time.time() + (DAYS_KEPT - 1) * 86_400
    database = StateDatabase.of(Settings())
    saved = Conversations(database, clock=lambda: now)
    saved.add_typed_line("kept")
    saved.expire()
    assert len(saved.load(key).messages) == 2
    now += 2 * 86_400
    saved.expire()
    assert (saved.listed(1), saved.load(key), saved.typed_lines()) == ([], None, ["kept"])
    with database.reading() as connection:
        assert connection.exec_driver_sql("SELECT * FROM conversation_messages").all() == []
    database.close()


def test_undo_takes_back_all_of_a_turn_that_undid_a_run_of_changes(model, chat, folder):
    first_ids = []

    def second(seen):
        first_ids.append(seen.result["change_id"])
        return Call("write_file", {"path": str(folder / "b"), "content": "x"})

    def rewind(_):
        return Call("undo_change", {"change_id": first_ids[0], "and_later": True})

    first = Call("write_file", {"path": str(folder / "a"), "content": "x"})
    model.will(first, second, "made", rewind, "undone")
    done = chat("make two", "y", "y", "take them back", "y")
    assert "Undo 2 changes:" in done.err
    assert not any(folder.iterdir())

    chat("/undo", flags=["--continue"])

    assert {each.name for each in folder.iterdir()} == {"a", "b"}
