"""Rules as the agent meets them, and what an unattended `ask` leaves waiting."""

import json

import pytest

from tests.agent.calls import read, write
from tests.support.wire import Call


@pytest.fixture
def ruled(home, root, run):
    """A server of the test's own, as the rules are the server's."""

    def ruled(command, *words, rules, input=""):
        tables = (
            "[[rules]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in rule.items())
            for rule in rules
        )
        (home / "config.toml").write_text("".join(tables))
        return run(command, "--root", root, "--toolsets=files", *words, input=input)

    return ruled


@pytest.mark.slow
def test_an_unattended_job_files_its_report_after_other_peoples_text_and_nothing_else(
    model, ruled, root
):
    (root / "inbox").mkdir()
    more = Call("write_file", {"path": "inbox/report.md", "content": "more", "append": True})
    model.will([write("inbox/report.md"), more], write("inbox/../other.md"))
    done = ruled("ask", "Report", rules=[{"path": "inbox/**", "action": "allow"}], input="Mail")
    assert (done.status, (root / "inbox/report.md").read_text()) == (3, "new\nmore")
    assert not (root / "other.md").exists()


@pytest.mark.slow
def test_ask_outranks_a_standing_yes_and_is_asked_once_also_for_a_read_and_an_undo(
    model, ruled, run, root
):
    rules = [{"path": "./a", "action": "ask"}, {"tool": "read_file", "action": "ask"}]
    model.will([write("a"), write("b")], read("a"), lambda seen: seen.texts("tool")[-1])
    done = ruled("chat", "--accept-changes", rules=rules, input="Go\ny\ny\n/undo\ny\n")
    assert (done.questions, done.errors, done.out.endswith("new\n")) == (3, [], True)
    assert (list(root.iterdir()), run("approvals").out) == ([], "Nothing is waiting.\n")


@pytest.mark.slow
def test_an_unattended_question_is_listed_and_a_yes_there_finishes_the_job(model, ask, run, folder):
    model.will([write(folder / "a"), write(folder / "b")], "Filed.")
    hint = ask("File it").err
    (approval,) = (line.split()[0] for line in run("approvals").out.splitlines()[::2])
    assert f"workbench approve {approval}" in hint

    done = run("approve", approval, input="y\n")

    assert (done.err.count("+new"), done.report["answer"]) == (2, "Filed.")
    assert sorted(each.name for each in folder.iterdir()) == ["a", "b"]
    assert run("approvals").out == "Nothing is waiting.\n"


@pytest.mark.parametrize(("count", "times"), [(50, 1), (5_000, 2)])
def test_a_waiting_question_shows_all_of_a_text_as_lines(model, ask, run, folder, count, times):
    text = "".join(f'The "line" {number}.\n' for number in range(count))
    model.will(Call("write_file", {"path": str(folder / "a"), "content": text}))
    ask("File it")
    shown = run("approve", run("approvals").out.split()[0], input="n\n").err
    assert (shown.count('The "line" 0.'), shown.count(f'"line" {count - 1}.')) == (times, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("has_rule", "questions"), [(False, 2), (True, 1)])
def test_a_yes_to_an_export_holds_though_its_rows_differ_each_time(
    model, run, home, root, has_rule, questions
):
    if has_rule:
        (home / "config.toml").write_text("[[rules]]\npath = '*.csv'\naction = 'ask'\n")
    model.will(Call("export_query", {"sql": "SELECT random() AS r", "path": "a.csv"}), "Saved.")
    done = run("chat", "--root", root, input="Go\n" + "y\n" * questions)
    assert (done.out, done.questions, (root / "a.csv").exists()) == ("Saved.\n", questions, True)


def test_a_no_there_holds_and_a_question_that_is_dropped_is_unlisted(model, ask, run, folder):
    model.will(write(folder / "a"), lambda seen: seen.result["error"], write(folder / "b"), "Hm.")
    ask("File it")
    assert run("reject", run("approvals").out.split()[0]).status == 0
    assert "declined" in ask("--continue", "--accept-changes").out
    assert (ask("Again").status, ask("--continue", "Never mind").status) == (3, 0)
    assert (list(folder.iterdir()), run("approvals").out) == ([], "Nothing is waiting.\n")
