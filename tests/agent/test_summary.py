"""Long conversations. The scripted model refuses a call that is parted from its result."""

import pytest

from tests.agent.calls import read
from tests.agent.marks import both_graphs, every_graph_and_wire
from tests.support.wire import Rejected


@pytest.fixture
def page(folder):
    """A call whose result is some 500 tokens."""
    (folder / "page").write_text("word " * 400)
    return read(folder / "page")


def summaries(model):
    return [seen for seen in model.seen if not seen.tools]


def working(model, *script):
    """Follows the script, and writes a summary whenever it is asked for one."""
    steps = list(script)

    def choose(seen):
        model.will(choose)
        return steps.pop(0) if seen.tools else f"Summary {len(summaries(model))}."

    model.will(choose)


@every_graph_and_wire
def test_a_long_turn_keeps_its_question_and_every_call_keeps_its_result(model, ask, home, page):
    (home / "config.toml").write_text("[agent]\nsummarise_at_tokens = 2000")
    working(model, *[[page, page]] * 4, "Done.")
    done = ask("Read it all", "--json")
    assert (done.report["answer"], len(done.report["tool_calls"])) == ("Done.", 8)
    assert done.report["usage"]["output_tokens"] == 7 * len(model.seen)
    first, second, *_ = summaries(model)
    assert "Read it all" in first.texts("user")[0]
    assert "Summary 1." in second.texts("user")[0]
    preface, question = model.seen[-1].texts("user")
    assert preface.endswith(f"Summary {len(summaries(model))}.")
    assert question == "Read it all"
    assert ["word word" in text for text in model.seen[-1].texts("tool")] == [True, True]


def test_a_summary_is_saved_and_is_never_the_answer(either_state, model, ask, home, page):
    (home / "config.toml").write_text("[agent]\nsummarise_at_tokens = 800")
    working(model, [page, page], "One.", "Two.", "Three.")
    done = [ask("a"), ask("b", "--continue"), ask("c", "--continue")]
    assert [each.out for each in done] == ["One.\n", "Two.\n", "Three.\n"]
    assert len(summaries(model)) == 1
    preface, *rest = model.seen[-1].texts("user")
    assert (preface.endswith("Summary 1."), rest) == (True, ["b", "c"])
    assert model.seen[-1].texts("tool") == []


@both_graphs
def test_a_summary_that_fails_loses_nothing(model, ask, home, page):
    model.will([page, page], "One.", Rejected("not now"), "Two.")
    ask("a")
    (home / "config.toml").write_text("[agent]\nsummarise_at_tokens = 800")
    assert "not now" in ask("b", "--continue").errors[0]
    (home / "config.toml").unlink()
    assert ask("c", "--continue").out == "Two.\n"
    assert (model.seen[-1].texts("user"), len(model.seen[-1].texts("tool"))) == ([*"abc"], 2)


@both_graphs
def test_a_window_that_is_smaller_than_was_thought_brings_a_summary(model, chat, page):
    full = Rejected("This model's maximum context length is 900 tokens (context_length_exceeded)")
    working(model, [page, page], "One.", full, "Two.", full)
    done = chat("a", "b", "/new", "c")
    assert (done.out, len(summaries(model))) == ("One.\nTwo.\n", 1)
    assert "more text than" in done.errors[0]


@pytest.mark.parametrize("wire", ["ollama"])
@pytest.mark.parametrize(("trained_for", "expected"), [(1_024, 1), (131_072, 0)])
def test_a_small_ollama_model_gets_a_summary_before_ollama_would_drop_text(
    model, chat, page, trained_for, expected
):
    model.context_length = trained_for
    working(model, [page, page], "One.", "Two.")
    assert chat("a", "b").out == "One.\nTwo.\n"
    assert len(summaries(model)) == expected
