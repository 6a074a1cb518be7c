"""Each provider's rules, which the scripted model enforces, and the ways in which servers fail."""

import json
from email.utils import formatdate
from time import time

import pytest

from tests.agent.calls import read
from tests.agent.test_providers import TOTAL, total
from tests.agent.test_summary import summaries, working
from tests.support.wire import Call, Rejected, Reply
from workbench_mcp.agent import refusals
from workbench_mcp.agent.markup import ThoughtFilter, printed_calls, without_thoughts
from workbench_mcp.agent.refusals import FIRST_PAUSE, Busy, Pauses

QUERY = json.dumps(TOTAL.arguments)
SPELT = json.dumps({"name": "run_query", "arguments": TOTAL.arguments})


def thinking(seen):
    return json.dumps(seen.body["messages"]).count('"signature"')


@pytest.mark.parametrize("wire", ["anthropic"])
def test_thinking_outlasts_a_new_day_a_sixth_image_and_a_summary(model, ask, home, monkeypatch):
    working(model, *[[Call("picture")] * 3] * 2, "One.", "Two.", "Three.")
    monkeypatch.setenv("WORKBENCH_TIMEZONE", "Pacific/Pago_Pago")
    assert ask("a").out == "One.\n"
    monkeypatch.setenv("WORKBENCH_TIMEZONE", "Pacific/Kiritimati")
    assert ask("b", "--continue").out == "Two.\n"
    (home / "config.toml").write_text("[agent]\nsummarise_at_tokens = 1000")
    assert ask("c", "--continue").out == "Three.\n"
    assert [thinking(seen) for seen in model.seen] == [0, 1, 2, 3, 0, 2]
    assert len(model.paths) == len(model.seen)  # Nothing was refused on the way.


@pytest.mark.parametrize("wire", ["anthropic"])
def test_thinking_that_is_refused_all_the_same_is_left_out(model, ask):
    model.will(TOTAL, Rejected("thinking.block_binding: Extra inputs are not permitted"), total)
    assert ask("Total?").out == "The total is 42.\n"
    assert (thinking(model.seen[-1]), "thinking" in model.seen[-1].body) == (0, False)


def test_deepseek_gets_its_reasoning_back(model, ask):
    model.will(TOTAL, total)
    assert ask("Total?", "--model=deepseek-reasoner").out == "The total is 42.\n"
    assert model.seen[1].body["messages"][2]["reasoning_content"] == "Thought 1"


def test_another_host_of_that_model_may_refuse_the_field(model, ask):
    model.will("One.", Rejected("property 'reasoning_content' is unsupported"), "Two.")
    ask("a")
    assert ask("b", "--continue", "--model=deepseek-distill").out == "Two.\n"
    assert ["reasoning_content" in str(seen.body) for seen in model.seen[1:]] == [True, False]


@pytest.mark.parametrize("wire", ["google"])
def test_google_is_a_provider_and_gets_its_signatures_back(model, ask):
    model.will([TOTAL, TOTAL], total)
    assert ask("Total?").out == "The total is 42.\n"
    first, second = model.seen[1].body["messages"][2]["tool_calls"]
    assert first["extra_content"] == {"google": {"thought_signature": f"signed {first['id']}"}}
    assert "extra_content" not in second
    assert model.paths[-1] == "/v1beta/openai/chat/completions"


def test_models_with_rules_of_their_own_carry_on_from_one_another(model, ask):
    names = ["deepseek-reasoner", "gemini-3", "mistral-small", "deepseek-reasoner"]
    model.will(*[Call("list_tables", id="a1b2c3d4e"), "Done."] * len(names))
    for number, name in enumerate(names):
        assert ask("Go", f"--model={name}", *["--continue"][:number]).out == "Done.\n"
    assert len(model.paths) == len(model.seen)


def test_roles_alternate_after_an_error_and_after_a_turn_that_ended_on_a_result(model, chat):
    model.will(Rejected("no"), TOTAL, "Here.")
    assert chat("a", "b", "c", flags=["--max-steps=1"]).out == "Here.\n"
    assert model.seen[-1].texts("user") == ["a", "b", "c"]


TOO_LONG = {
    "OpenAI": Rejected("Please reduce the length.", code="context_length_exceeded"),
    "llama.cpp": Rejected("request (9000 tokens) exceeds the available context size (8192 tokens)"),
    "vLLM": Rejected("This model's maximum context length is 8192 tokens. However, you requested"),
    "Google": Rejected("The input token count (9000) exceeds the maximum number of tokens allowed"),
    "a proxy": Rejected("Payload Too Large", 413),
}


@pytest.mark.parametrize("refusal", TOO_LONG.values(), ids=TOO_LONG)
def test_too_long_in_any_servers_words_brings_a_summary(model, chat, refusal):
    working(model, "One.", refusal, "Two.")
    assert chat("word " * 500, "b").out == "One.\nTwo.\n"
    assert len(summaries(model)) == 1


@pytest.mark.parametrize(("wire", "text"), [("completions", "word "), ("ollama", "漢字")])
def test_four_large_reads_are_cut_to_fit_and_the_question_stays(model, ask, folder, text):
    (folder / "big").write_text(f"{text * 10}\n" * 550, encoding="utf-8")
    model.window = 8_000
    working(model, [read(folder / "big")] * 4, "Read.", "Still here.")
    done = ask("Compare them")
    assert (done.out, "Cut 4 long results" in done.err) == ("Read.\n", True)
    assert model.seen[-1].texts("user") == ["Compare them"]
    results = model.seen[-1].texts("tool")
    assert [text * 10 in each and "Cut here" in each for each in results] == [True] * 4
    assert ask("And?", "--continue").out == "Still here.\n"


@pytest.mark.parametrize("wire", ["ollama"])
def test_chinese_is_counted_so_that_ollama_is_never_sent_too_much(model, chat):
    model.window = model.context_length = 8_192
    working(model, *["好。"] * 3)
    assert chat(*["漢字" * 1_600] * 3).out == "好。\n" * 3
    assert (len(summaries(model)) > 0, model.paths.count("/api/chat")) == (True, len(model.seen))


def test_a_message_that_can_never_fit_fails_and_the_next_one_is_answered(model, chat):
    model.window = 2_000
    working(model, "Here.")
    done = chat("word " * 9_000, "Hello")
    assert ("more text than" in done.errors[0], done.out) == (True, "Here.\n")


@pytest.mark.parametrize("wire", ["anthropic", "completions"])
def test_a_rate_limit_is_waited_out_for_as_long_as_it_says(model, ask):
    times = []

    def limited(_):
        times.append(time())
        return Rejected("Slow down", 429, {"retry-after-ms": 40})

    model.will(*[limited] * 4, Rejected("Overloaded", 529, {}), "Here.")
    done = ask("Hi")
    assert (done.out, done.err.count("Waiting 1 s to try again")) == ("Here.\n", 5)
    assert times[-1] - times[0] >= 0.12


@pytest.mark.parametrize(
    ("refusal", "words"),
    [
        (Rejected("Slow down", 429, {"retry-after": 7200}), "Try again in 120 minutes"),
        (Rejected("Slow down", 429, {"retry-after": formatdate(2**32, usegmt=True)}), "minutes"),
        (Rejected("Quota", 429, {}, details=[{"retryDelay": "3600s"}]), "in 60 minutes"),
        (Rejected("No credit", 429, code="insufficient_quota"), "HTTP 429: No credit"),
        (
            Rejected("API key not valid", details=[{"reason": "API_KEY_INVALID"}]),
            "rejected the key",
        ),
    ],
)
def test_what_no_short_wait_would_mend_fails_at_once_and_json_says_why(model, ask, refusal, words):
    model.will(refusal)
    report = ask("Hi", "--json").report
    assert (report["ok"], words in report["error"], len(model.paths)) == (False, True, 1)


@pytest.mark.parametrize(("patience", "least", "most"), [(None, 60, 65), (3600, 3540, 3600)])
def test_a_limit_of_unknown_length_gets_a_minute_and_in_a_task_all_its_time(
    monkeypatch, patience, least, most
):
    monkeypatch.setattr(refusals, "FIRST_PAUSE", FIRST_PAUSE)
    pauses = Pauses(patience)
    assert least <= sum(iter(lambda: pauses.after(Busy("", None)), None)) <= most


@pytest.mark.parametrize("wire", ["anthropic", "completions"])
def test_a_server_that_does_not_stream_is_understood(model, ask):
    model.streams = False
    model.will(Reply("Looking.", [TOTAL, TOTAL]), total)
    report = ask("Total?", "--json").report
    assert (report["answer"], report["usage"]["total_tokens"]) == ("The total is 42.", 214)
    assert [call["ok"] for call in report["tool_calls"]] == [True, True]


def test_a_server_that_refuses_to_stream_is_not_asked_to_again(model, ask):
    model.streams = False
    model.will(Rejected("Cannot use tools with stream"), TOTAL, total)
    assert ask("Total?").out == "The total is 42.\n"
    assert ["stream" in seen.body for seen in model.seen] == [True, False, False]


def test_thoughts_are_no_answer_and_a_printed_call_is_run(model, ask):
    model.will(f"<think>I need SQL.</think>\n<tool_call>\n{SPELT}\n</tool_call>")
    model.will(lambda seen: f"<think>\nAdd up.\n</think>\n\n{total(seen)}")
    done = ask("Total?", "--model=mistral")
    assert (done.out, "think" in done.err) == ("The total is 42.\n", False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"<tool_call>{SPELT[:-9]}", "printed a tool call as text"),
        ("<function=run_query>\n<parameter=sql>1</parameter>\n</function>", "printed a tool call"),
        ("<think>And then", "empty reply"),
    ],
)
def test_markup_that_cannot_be_read_is_no_answer(model, ask, text, words):
    model.will(text)
    report = ask("Total?", "--json").report
    assert (report["ok"], report["answer"], words in report["error"]) == (False, "", True)


def test_calls_are_read_as_each_family_of_models_prints_them():
    call = ("run_query", QUERY)
    for text in [
        SPELT,
        SPELT.replace("arguments", "parameters"),
        f"```json\n{SPELT}\n```",
        f"<|python_tag|>{SPELT}",
        f"[TOOL_CALLS] [{SPELT}]",
        f"[TOOL_CALLS]run_query[ARGS]{QUERY}",
        f"<function=run_query>{QUERY}</function>",
        json.dumps({"type": "function", "function": {"name": "run_query", "arguments": QUERY}}),
    ]:
        assert printed_calls(text, ["run_query"]) == ("", [call]), text
    twice = f"So: <tool_call>{SPELT}</tool_call>\n<tool_call>{SPELT}</tool_call>"
    assert printed_calls(twice, ["run_query"]) == ("So:", [call, call])


def test_an_answer_that_only_speaks_of_markup_stays_as_it_is():
    for text in [
        f"It looks like this:\n```\n<tool_call>{SPELT}</tool_call>\n```",
        f"The file says `<tool_call>{SPELT}</tool_call>`",
        "Qwen wraps calls in <tool_call> tags, and thoughts in <think> and </think>\n\nSo.",
        '{"name": "Ada", "arguments": {}}',
        "42",
        "[]",
    ]:
        assert printed_calls(without_thoughts(text), ["run_query"]) == (text, []), text


def test_thoughts_are_held_back_however_the_text_is_split():
    assert without_thoughts("The template opened it.\n</think>\n\nYes.") == "Yes."
    for text, shown in [(" <think>a < b</think>\n\n<b>Yes", "<b>Yes"), ("<this> is", "<this> is")]:
        for size in range(1, len(text) + 1):
            thoughts = ThoughtFilter()
            pieces = [thoughts.add(text[at : at + size]) for at in range(0, len(text), size)]
            assert "".join(pieces) == shown
