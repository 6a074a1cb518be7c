"""Servers that speak a provider's API loosely. Each is understood, or refused in one line."""

import json

import pytest

from tests.support import wire_anthropic, wire_completions, wire_ollama
from tests.support.wire import Call, event

FORMATS = {"completions": wire_completions, "anthropic": wire_anthropic, "ollama": wire_ollama}
ONE, TWO = (json.dumps({"sql": f"SELECT {n} AS n"}) for n in (1, 2))


@pytest.fixture
def first_reply(model, wire, monkeypatch):
    """Sets the very body of the first reply. The second is an ordinary answer."""
    form = FORMATS[wire]
    usual = form.stream

    def first_reply(*events):
        model.will("", "Done.")
        monkeypatch.setattr(
            form, "stream", lambda reply, n: (list(events), []) if n == 1 else usual(reply, n)
        )

    return first_reply


def delta(finish_reason=None, usage=None, **fields):
    chunk = {"choices": [{"delta": fields, "finish_reason": finish_reason}], "usage": usage}
    return f"data: {json.dumps(chunk)}\n\n"


def piece(text, name="run_query", **more):
    return delta(tool_calls=[{"function": {"name": name, "arguments": text}, **more}])


def numbers(seen):
    return [json.loads(text)["rows"][0]["n"] for text in seen.texts("tool")]


TWO_CALLS = {
    "whole, with no index or id": [piece(ONE), piece(TWO)],
    "whole, with one index and id": [piece(ONE, index=0, id="x"), piece(TWO, index=0, id="x")],
    "in pieces, with no index": [
        *(piece("", id="x"), piece(ONE[:5], None), piece(ONE[5:], None)),
        *(piece("", id="y"), piece(TWO, None)),
    ],
    "named in every piece, and interleaved": [
        *(piece(ONE[:5], index=0, id="x"), piece(TWO[:5], index=1, id="y")),
        *(piece(ONE[5:], index=0, id="x"), piece(TWO[5:], index=1), piece("", index=1)),
    ],
}


@pytest.mark.parametrize("pieces", TWO_CALLS.values(), ids=TWO_CALLS)
def test_calls_are_told_apart(first_reply, model, ask, pieces):
    first_reply(*pieces, delta("stop"))
    assert ask("Count").out == "Done.\n"
    assert numbers(model.seen[1]) == [1, 2]


@pytest.mark.parametrize(
    "events",
    [[piece(ONE), piece(ONE), delta("stop")], [piece("", "list_tables"), delta("length")]],
    ids=["sent twice", "cut before its arguments"],
)
def test_a_call_that_is_in_doubt_does_not_run(first_reply, model, ask, events):
    first_reply(*events)
    assert [call["ok"] for call in ask("Count", "--json").report["tool_calls"]] == [False]
    assert "nothing ran" in model.seen[1].result["error"]


def test_running_totals_of_tokens_are_not_added_up(first_reply, ask):
    first_reply(
        delta(content="4", usage={"prompt_tokens": 50, "completion_tokens": 1}),
        delta("stop", content="2", usage={"prompt_tokens": 50, "completion_tokens": 2}),
    )
    report = ask("Total?", "--json").report
    assert (report["answer"], report["usage"]["total_tokens"]) == ("42", 52)


@pytest.mark.parametrize("wire", ["anthropic"])
def test_anthropics_input_may_be_counted_only_at_the_start(first_reply, ask):
    first_reply(
        event("message_start", message={"usage": {"input_tokens": 50, "output_tokens": 1}}),
        event("content_block_start", index=0, content_block={"type": "text", "text": "42"}),
        event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 2}),
    )
    report = ask("Total?", "--json").report
    assert (report["answer"], report["usage"]["total_tokens"]) == ("42", 52)


@pytest.mark.parametrize("wire", ["anthropic", "completions"])
def test_calls_without_ids_of_their_own_each_get_a_result(model, ask):
    calls = [Call("run_query", {"sql": f"SELECT {n} AS n"}, id=key) for n, key in enumerate("xx")]
    model.will([*calls, Call("run_query", TWO, id="")], calls[:1], "Done.")
    assert ask("Count").out == "Done.\n"
    assert numbers(model.seen[2]) == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("wire", "events", "words"),
    [
        ("completions", ["<html>Sign in</html>"], "check its address"),
        ("anthropic", ["<html>Sign in</html>"], "check its address"),
        ("completions", [delta("tool_calls", content="Let me look.")], "but sent none"),
        ("completions", [delta("stop", content="So:", function_call={"name": "a"})], "sent none"),
        ("completions", [delta("length", content="4"), delta("length")], "incomplete"),
        ("completions", [delta("abort", content="4")], "incomplete"),
        ("completions", [piece({"sql": "SELECT 1"})], "API (tool_call_chunks.0.args: "),
        ("ollama", ['{"message": {"content": "42"}, "done": true}\n'], "API (message.role: "),
    ],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
def test_a_reply_that_is_no_answer_fails_in_one_line(first_reply, ask, events, words):
    first_reply(*events)
    done = ask("Total?")
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert words in done.errors[0]


@pytest.mark.parametrize(
    ("wire", "variable", "path"),
    [("completions", "OPENAI_BASE_URL", ""), ("anthropic", "ANTHROPIC_BASE_URL", "/v1")],
)
def test_a_wrong_path_is_not_blamed_on_the_model_alone(model, ask, monkeypatch, variable, path):
    monkeypatch.setenv(variable, model.url + path)
    assert variable in ask("Hi").errors[0]
