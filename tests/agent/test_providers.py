"""The same behaviour on every wire format, through each provider's real client."""

import json

import pytest

from tests.agent.marks import (
    WIRES,
    both_graphs,
    every_graph_and_wire,
    every_graph_and_wire_with_keys,
    every_wire,
    wires_with_keys,
)
from tests.support.scripted_model import KEY
from tests.support.wire import Call, Rejected, Reply

TOTAL = Call("run_query", {"sql": "SELECT sum(price) AS total FROM orders"})


def total(seen):
    return f"The total is {seen.result['rows'][0]['total']}."


@pytest.mark.parametrize("wire", WIRES)
def test_the_answer_comes_from_the_real_result_and_is_all_that_stdout_gets(model, ask):
    model.will(Reply("Let me look.", [TOTAL]), total)
    done = ask("What is the total?")
    assert (done.status, done.out) == (0, "The total is 42.\n")
    assert "Let me look." in done.err
    assert "SELECT sum(price)" in done.err
    assert "run_query" in model.seen[0].tools


@every_graph_and_wire
def test_json_has_the_calls_and_the_usage_of_every_step(model, ask):
    model.will([TOTAL, Call("run_query", {"sql": "SELEKT"})], "Half of it worked.")
    report = ask("Total?", "--json").report
    assert report.pop("conversation_id")
    assert report == {
        "ok": True,
        "answer": "Half of it worked.",
        "tool_calls": [
            {"name": "run_query", "arguments": TOTAL.arguments, "ok": True},
            {"name": "run_query", "arguments": {"sql": "SELEKT"}, "ok": False},
        ],
        "usage": {"input_tokens": 200, "output_tokens": 14, "total_tokens": 214},
    }


@every_graph_and_wire
def test_the_step_cap_is_reported_and_the_next_turn_has_its_own(model, chat):
    model.will(TOTAL, TOTAL, TOTAL, total)
    done = chat("first", "second", flags=["--max-steps=2"])
    (error,) = done.errors
    assert "step limit (2)" in error
    assert done.out == "The total is 42.\n"
    assert model.seen[-1].texts("user") == ["first", "second"]


@every_graph_and_wire
def test_the_model_is_told_of_unknown_tools_and_wrong_arguments(model, ask):
    model.will([Call("run_querry"), Call("run_query", {"sequel": "SELECT 1"})], TOTAL, total)
    assert ask("Total?").out == "The total is 42.\n"
    unknown, misspelt = map(json.loads, model.seen[1].texts("tool"))
    assert "Did you mean 'run_query'" in unknown["error"]
    assert "sequel" in misspelt["error"]


@every_graph_and_wire_with_keys
def test_arguments_that_are_cut_off_or_malformed_never_run(model, ask, folder):
    whole = json.dumps({"path": str(folder / "a.txt"), "content": "first half, second half"})
    texts = ["not json", '{"sql": NaN}', '{"sql": "\\ud800"}', whole[:-14]]
    model.will(Reply(calls=[Call("write_file", text) for text in texts], out_of_tokens=True), "Oh.")
    assert ask("Write it", "--accept-changes").status == 0
    errors = [json.loads(text)["error"] for text in model.seen[1].texts("tool")]
    assert ["not a usable JSON object" in error for error in errors] == [True] * len(texts)
    assert list(folder.iterdir()) == []


@every_graph_and_wire
def test_text_that_looks_like_json_is_written_as_it_was_sent(model, ask, folder):
    content = '{ "name":  "café", "sizes": [1, 2.50] }'
    model.will(Call("write_file", {"path": str(folder / "a.json"), "content": content}), "Done.")
    assert ask("Write it", "--accept-changes").status == 0
    assert (folder / "a.json").read_text(encoding="utf-8") == content


@every_graph_and_wire
@pytest.mark.parametrize("ending", ["close", "break"])
def test_a_dropped_stream_is_no_answer_and_runs_nothing(model, chat, ending, tmp_path):
    read = Call("counted_read", {"log": str(tmp_path / "log")})
    model.will(Reply("The total is 4", [read], ending=ending), TOTAL, total)
    done = chat("first", "second")
    (error,) = done.errors
    assert "broke off" in error
    assert done.out == "The total is 42.\n"
    assert not (tmp_path / "log").exists()
    assert model.seen[-1].texts("user") == ["first", "second"]


@every_graph_and_wire
def test_an_answer_cut_at_the_token_limit_is_marked_as_incomplete(model, ask):
    model.will(Reply("The total is 4", out_of_tokens=True))
    done = ask("Total?", "--json")
    assert (done.status, done.report["ok"], done.report["answer"]) == (1, False, "The total is 4")
    assert "incomplete" in done.errors[0]


@every_graph_and_wire
def test_an_empty_reply_is_reported_and_leaves_a_valid_history(model, chat):
    model.will("", "Here.")
    done = chat("first", "second")
    assert "empty reply" in done.errors[0]
    assert done.out == "Here.\n"


@every_wire
def test_a_rate_limit_is_one_line_and_the_conversation_is_kept(model, chat):
    def limited_until_the_third_turn(seen):
        if len(seen.texts("user")) < 3:
            model.will(limited_until_the_third_turn)
            return Rejected(f"Slow down,\n{KEY}", 429)
        return f"You said {seen.texts('user')[0]}."

    model.will("Noted.", limited_until_the_third_turn)
    done = chat("teal", "second", "third")
    (error,) = done.errors
    assert "(HTTP 429): Slow down, " in error
    assert done.out == "Noted.\nYou said teal.\n"


@wires_with_keys
def test_a_wrong_key_is_named_but_never_shown(model, ask, wire, monkeypatch):
    variable = "ANTHROPIC_API_KEY" if wire == "anthropic" else "OPENAI_API_KEY"
    monkeypatch.setenv(variable, "sk-wrong-key")
    done = ask("Hello")
    assert (done.status, done.out) == (1, "")
    assert done.err.endswith(f"rejected the key. Check {variable}.\n")
    assert done.err.count("\n") == 1
    monkeypatch.setenv(variable, KEY)
    model.will(lambda seen: seen.texts("user")[0])
    assert ask("Again", "--continue").out == "Hello\n"


@wires_with_keys
def test_a_key_that_the_provider_echoes_is_hidden(model, ask):
    model.will(Rejected(f"No credit left on {KEY}", 400))
    assert ask("Hello").errors[0].endswith("answered HTTP 400: No credit left on [hidden].")


@pytest.mark.parametrize("wire", ["responses"])
def test_openai_is_asked_to_store_nothing_and_to_leave_arguments_optional(model, ask):
    model.will(TOTAL, total)
    assert ask("Total?").status == 0
    body = model.seen[1].body
    assert body["store"] is False
    assert {tool["strict"] for tool in body["tools"]} == {False}
    assert "opaque" in [item.get("encrypted_content") for item in body["input"]]


@pytest.mark.parametrize(
    ("arguments", "words"), [("[1]", "not an object"), ({"max_rows": 10**30}, "too large")]
)
def test_json_that_no_tool_could_take_is_explained_to_the_model(model, ask, arguments, words):
    model.will(Call("run_query", arguments), lambda seen: seen.result["error"])
    assert words in ask("Count").out


@both_graphs
def test_a_failing_tool_is_told_to_the_model_and_is_never_the_answer(model, ask):
    model.will(Call("run_query", {"sql": "SELECT * FROM absent"}), TOTAL, total)
    done = ask("Total?")
    assert (done.status, done.out) == (0, "The total is 42.\n")
    assert "absent" in model.seen[1].result["error"]


@both_graphs
def test_a_model_that_only_calls_tools_gives_no_answer_and_exit_1(model, ask):
    model.will(TOTAL, TOTAL, total)
    done = ask("Go", "--max-steps=2")
    assert (done.status, done.out, len(model.seen)) == (1, "", 2)
    assert "step limit (2)" in done.errors[0]
    assert ask("Go on", "--continue").out == "The total is 42.\n"


@pytest.mark.parametrize("wire", ["anthropic"])
def test_anthropic_is_asked_to_cache_and_the_saving_is_shown(model, ask):
    model.will(TOTAL, Reply("Done.", cached_tokens=1_000))
    assert "Tokens: 1,200 in (1,000 cached), 14 out" in ask("Total?").err
    for seen in model.seen:
        assert seen.body["system"][-1]["cache_control"] == {"type": "ephemeral"}
        newest = seen.body["messages"][-1]["content"][-1]
        assert "cache_control" in seen.body or "cache_control" in newest
    first, second = (seen.body for seen in model.seen)
    assert (first["system"], first["tools"]) == (second["system"], second["tools"])


@pytest.mark.parametrize("wire", ["ollama"])
def test_a_model_without_tools_is_one_line_and_another_takes_the_conversation_over(model, ask):
    model.installed["plain"] = ["completion"]
    model.will("Here.")
    done = ask("first", "--provider=ollama", "--model=plain")
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert "plain cannot call tools" in done.errors[0]
    assert ask("second", "--continue").out == "Here.\n"
    assert model.seen[-1].texts("user") == ["first", "second"]


@pytest.mark.parametrize("wire", ["ollama"])
def test_ollama_not_running_is_one_line_and_the_conversation_is_kept(
    model, ask, dead_url, monkeypatch
):
    model.will("One.", "Two.")
    ask("first")
    with monkeypatch.context() as stopped:
        stopped.setenv("OLLAMA_HOST", dead_url)
        done = ask("lost", "--continue", "--provider=ollama")
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert "ollama serve" in done.errors[0]
    assert ask("second", "--continue").out == "Two.\n"
    assert model.seen[-1].texts("user") == ["first", "second"]
