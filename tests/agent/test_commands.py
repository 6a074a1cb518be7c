"""`ask` and the chat's slash commands, with piped input."""

import json
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import pytest

from tests.support.wire import Call


def test_the_system_prompt_has_the_date_the_zone_and_the_servers_words(model, ask, monkeypatch):
    monkeypatch.setenv("WORKBENCH_TIMEZONE", "Pacific/Kiritimati")
    model.will(lambda seen: seen.system)
    before = datetime.now(ZoneInfo("Pacific/Kiritimati"))
    system = ask("Hi").out
    assert any(f"{day:%A, %Y-%m-%d}" in system for day in (before, datetime.now(before.tzinfo)))
    assert "Pacific/Kiritimati (UTC+1400)" in system
    assert "never guess a figure" in system


@pytest.mark.parametrize(
    ("words", "piped", "sent"),
    [(["Sum up"], "é\n2", "Sum up\n\né\n2"), ([], "Why?", "Why?"), (["a\udcffb"], "", "a\\udcffb")],
)
def test_piped_input_is_added_to_the_question(model, ask, words, piped, sent):
    model.will("Done.")
    assert ask(*words, input=piped).status == 0
    assert model.seen[0].texts("user") == [sent]


@pytest.mark.parametrize(
    ("arguments", "piped", "words"),
    [
        ([], b" \n", "There is no question"),
        (["Hi"], b"\xff\xfe", "must be UTF-8"),
        (["Hi"], b"x" * 1_000_001, "limited to 1,000,000 bytes"),
        (["Hi", "--read-only"], b"", "Give them to `workbench serve`"),
        (["Hi", "--transport=stdio"], b"", "Leave out --transport stdio"),
        (["Hi", "--url=localhost"], b"", "--url must be like"),
    ],
    ids=range(6),
)
def test_wrong_usage_is_refused_before_the_model_is_asked(model, ask, arguments, piped, words):
    done = ask(*arguments, input=piped)
    assert (done.status, model.paths) == (2, [])
    assert words in done.errors[0]


def test_the_step_limit_is_25_by_default(model, ask):
    model.will(*[Call("list_tables")] * 30)
    done = ask("Go")
    assert (done.status, done.out, len(model.seen)) == (1, "", 25)
    assert "step limit (25)" in done.errors[0]


def test_a_protocol_error_goes_to_the_model_like_any_failure(model, ask):
    model.will(Call("refuses"), lambda seen: seen.result["error"])
    assert ask("Go").out == "The server refused the call: not today\n"


def test_escapes_and_markup_from_a_model_or_a_tool_are_shown_as_text(model, ask):
    sql = "SELECT char(27) || '[2J[bold]' AS \"\x1b]0;title\x07\""
    model.will([Call("run_query", {"sql": sql}), Call("\x1b[31m", {"\x1b[1m": "\x9b"})], "Done.")
    err = ask("Go").err
    assert not {"\x1b", "\x07", "\x9b"} & set(err)
    assert "\\x1b[2J[bold]" in err


def test_an_unreachable_server_is_one_line_without_its_password(model, run, dead_url):
    done = run("ask", "Hi", "--json", "--url", dead_url.replace("//", "//me:hunter2@") + "/mcp")
    assert (done.status, done.report["ok"], done.report["conversation_id"]) == (1, False, None)
    assert done.err.startswith(f"Error: Cannot reach a server at {dead_url}/mcp.")
    assert done.err.count("\n") == 1


def test_a_url_that_is_not_the_endpoint_says_where_that_is(run, server):
    done = run("chat", "--url", server.url.removesuffix("/mcp"))
    assert done.status == 1
    assert "not an MCP endpoint (HTTP 404)" in done.errors[0]


def test_the_token_is_sent_and_a_refusal_names_it(run, monkeypatch):
    sent = set()

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            sent.add(self.headers["authorization"])
            self.send_error(401)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("WORKBENCH_TOKEN", "opensesame")
    with HTTPServer(("127.0.0.1", 0), Refusing) as gate:
        threading.Thread(target=gate.serve_forever, args=[0.01]).start()
        try:
            done = run("chat", "--url", f"http://127.0.0.1:{gate.server_port}/mcp")
        finally:
            gate.shutdown()
    assert sent == {"Bearer opensesame"}
    assert "Check WORKBENCH_TOKEN" in done.errors[0]
    assert "opensesame" not in done.err


def test_the_slash_commands_work_without_a_model(chat, folder):
    (folder / "a b.txt").write_text("inside the file\n")
    done = chat(
        "/help",
        "/tools",
        "/prompts",
        "/prompt customer_health_check customer='Acme Ltd'",
        "/resources",
        "/resource db://schema",
        f"/resource {(folder / 'a b.txt').as_uri()}",
        "/graph",
        "/new",
        "Hello?",
    )
    assert done.status == 0
    (error,) = done.errors
    assert "No model is set up" in error
    expected = [
        "/prompt NAME k=v",
        "describe_schema",
        "customer_health_check customer=",
        "Acme Ltd",
    ]
    expected += ["db://schema", "price", "inside the file", "approval"]
    assert [words for words in expected if words not in done.out] == []


def test_call_follows_the_schema_and_keeps_backslashes(chat):
    done = chat(r"""/call run_query sql="SELECT 'C:\new' AS p FROM orders" max_rows=1""")
    assert json.loads(done.out)["rows"] == [{"p": r"C:\new"}]


def test_a_mistyped_command_is_explained_and_the_chat_goes_on(chat):
    mistakes = {
        "/tols": "Did you mean /tools?",
        "/call": "/call TOOL k=v",
        "/call run_query sql='SELECT": "quote is not closed",
        "/call run_query SELECT": "Expected key=value",
        "/prompt nothing": "no prompt 'nothing'",
        "/prompt customer_health_check": "customer=…",
        "/resource db://nothing": "db://nothing",
    }
    done = chat(*mistakes, "/quit", "/help")
    assert (done.status, done.out) == (0, "")
    for words, error in zip(mistakes.values(), done.errors, strict=True):
        assert words in error


def test_a_prompt_and_a_line_that_starts_with_a_path_go_to_the_model(model, chat):
    model.will("One.", "Two.", "Three.")
    chat("/prompt customer_health_check customer=Acme", "/etc/hosts is what?", "/new", "Again")
    prompt, question = model.seen[1].texts("user")
    assert "Acme" in prompt
    assert question == "/etc/hosts is what?"
    assert model.seen[2].messages == [("user", "Again")]
