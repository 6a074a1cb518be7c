"""The commands as real processes, where signals, terminals and the server's life matter."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.agent.calls import ISSUE, append, write
from tests.agent.marks import both_graphs
from tests.support.processes import WORKBENCH, until, workbench
from tests.support.wire import Call, Reply

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

MOST_OPEN = """SELECT name, count(*) AS open FROM tickets JOIN customers c ON c.id = customer_id
WHERE status = 'open' GROUP BY c.id ORDER BY open DESC LIMIT 1"""


@contextmanager
def piped_chat(*flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*WORKBENCH, "chat", *map(str, flags)]
    # Tests that a shell runs in the background ignore Ctrl-C, and a child would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, encoding="utf-8", bufsize=1, **pipes) as process:
        signal.signal(signal.SIGINT, before)
        try:
            yield process
        finally:
            process.kill()


def read_until(stream, words):
    text = ""
    while words not in text:
        line = stream.readline()
        assert line, f"{words!r} never came in {text!r}"
        text += line
    return text


@pytest.mark.cold_start
@pytest.mark.parametrize("wire", ["anthropic"])
def test_ask_answers_from_the_sample_database_and_calls_nobody_else(model, monkeypatch):
    tracing = {"TRACING": "true", "API_KEY": "key", "ENDPOINT": f"{model.url}/tracing"}
    for name, value in tracing.items():
        monkeypatch.setenv(f"LANGSMITH_{name}", value)
    model.will(
        Call("run_query", {"sql": MOST_OPEN}),
        lambda seen: "{name} has {open}.".format(**seen.result["rows"][0]),
    )
    done = workbench("ask", "which customer has the most open tickets?")
    assert (done.returncode, done.stdout) == (0, "Lumen Retail has 3.\n")
    assert "outcome=" not in done.stderr
    assert set(model.paths) == {"/v1/messages"}


def test_a_server_that_refuses_its_settings_is_quoted_with_exit_2(run, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    done = run("chat", "--root", tmp_path / "absent")
    assert done.status == 2
    assert "absent" in done.err
    assert done.err.count("Error: ") == 1


def test_a_flag_overrules_a_variable_for_the_server_too(model, run, monkeypatch):
    monkeypatch.setenv("LLM_PROVIDER", "another-programs-value")
    model.will("Done.")
    assert run("ask", "Hi", "--provider=openai").out == "Done.\n"


def test_a_server_that_crashes_at_start_up_is_one_line(run, tmp_path, monkeypatch):
    (tmp_path / "typer.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = run("chat")
    assert done.status == 1
    assert done.err == "Error: The server failed to start: ImportError: a broken install.\n"


def test_a_dead_server_is_reported_and_started_again(model, run):
    others = set(psutil.Process().children())
    started = []

    def count_servers(kill):
        def choose(_):
            (server,) = set(psutil.Process().children()) - others
            started.append(server)
            if kill:
                server.kill()
            return Call("run_query", {"sql": "SELECT 6 * 7 AS n"})

        return choose

    model.will(count_servers(False), "Fine.", count_servers(True), count_servers(False))
    model.will(lambda seen: str(seen.result["rows"][0]["n"]))
    done = run("chat", input="first\nsecond\nthird\n")
    (error,) = done.errors
    assert "The server stopped" in error
    assert done.out == "Fine.\n42\n"
    assert started[0] == started[1] != started[2]
    assert not started[2].is_running()
    assert model.seen[-1].texts("user") == ["first", "second", "third"]


@posix_only
@both_graphs
def test_ctrl_c_cancels_a_call_or_a_stream_and_keeps_the_history(
    model, agent_flags, folder, tmp_path
):
    log = tmp_path / "log"
    log.touch()
    query = Call("run_query", {"sql": "SELECT 6 * 7 AS n"})
    endless = Call("endless", {"log": str(log)})
    model.will(query, [endless, write(folder / "a")], Reply("Half", ending="hang"))
    model.will("Still here.")
    with piped_chat(*agent_flags, "--accept-changes") as chat:
        chat.stdin.write("first\n")
        until(lambda: "started" in log.read_text())
        chat.send_signal(signal.SIGINT)
        until(lambda: "cancelled" in log.read_text())
        read_until(chat.stderr, "Cancelled.")
        chat.stdin.write("second\n")
        assert model.hanging.wait(60)
        chat.send_signal(signal.SIGINT)
        read_until(chat.stderr, "Cancelled.")
        out, err = chat.communicate("third\n", timeout=60)
    assert (chat.returncode, out) == (0, "Still here.\n")
    assert err == "> third\nTokens: 100 in, 7 out · Context: 0% of 1,050,000\n"
    assert list(folder.iterdir()) == []
    finished, cancelled, never_started = model.seen[-1].texts("tool")
    assert '"n":42' in finished
    assert "stopped before" in cancelled
    assert "stopped before" in never_started


@both_graphs
def test_a_question_and_the_mark_outlive_a_kill(
    either_state, model, chat, agent_flags, folder, issue, tmp_path
):
    (file := folder / "a").write_text("old\n")
    read = Call("counted_read", {"log": str(tmp_path / "log")})
    model.will(ISSUE, [read, append(file, "new\n")], "Added.")
    with piped_chat(*agent_flags, "--accept-changes") as first:
        first.stdin.write("Add it\n")
        read_until(first.stderr, "has lapsed")
        first.kill()
    assert file.read_text() == "old\n"
    done = chat("yes", flags=["--continue", "--accept-changes"])
    assert (done.out, done.questions) == ("Added.\n", 1)
    assert all(words in done.err for words in ("+new", "has lapsed", "get_issue"))
    assert file.read_text() == "old\nnew\n"
    assert (tmp_path / "log").read_text().count("\n") == 1


@both_graphs
def test_a_kill_during_a_call_keeps_the_steps_before_it(
    either_state, model, chat, agent_flags, folder, tmp_path
):
    (log := tmp_path / "log").touch()
    model.will([write(folder / "a"), Call("endless", {"log": str(log)})], "Still here.")
    with piped_chat(*agent_flags, "--accept-changes") as first:
        first.stdin.write("first\n")
        until(lambda: "started" in log.read_text())
        first.kill()
    assert chat("second", flags=["--continue"]).out == "Still here.\n"
    written, cut_off = model.seen[-1].texts("tool")
    assert ("created" in written, "stopped before" in cut_off) == (True, True)
    assert log.read_text().count("started") == 1


def test_a_yes_after_resuming_in_another_folder_does_not_write_there(model, run, root, folder):
    model.will(write("a.txt"), "Not written.")
    assert run("ask", "Write it", "--root", root).status == 3
    done = run("chat", "--continue", "--root", folder, input="yes\nno\n")
    shown, shown_again, _ = done.err.split("Allow? ")
    assert (str(root) in shown, str(folder) in shown_again) == (True, True)
    assert [*root.iterdir(), *folder.iterdir()] == []
