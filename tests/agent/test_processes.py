"""The commands as real processes, where signals, terminals and the server's life matter."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from tests.agent.marks import both_graphs
from tests.support.processes import WORKBENCH, workbench
from tests.support.wire import Call, Reply

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and terminals")

MOST_OPEN = """SELECT name, count(*) AS open FROM tickets JOIN customers c ON c.id = customer_id
WHERE status = 'open' GROUP BY c.id ORDER BY open DESC LIMIT 1"""


@contextmanager
def piped_chat(*flags):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*WORKBENCH, "chat", *map(str, flags)]
    with subprocess.Popen(command, encoding="utf-8", bufsize=1, **pipes) as process:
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


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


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
    write = Call("write_file", {"path": str(folder / "a"), "content": ""})
    model.will(query, [Call("endless", {"log": str(log)}), write], Reply("Half", ending="hang"))
    model.will("Still here.")
    with piped_chat(*agent_flags, "--accept-changes") as chat:
        chat.stdin.write("first\n")
        eventually(lambda: "started" in log.read_text())
        chat.send_signal(signal.SIGINT)
        eventually(lambda: "cancelled" in log.read_text())
        read_until(chat.stderr, "Cancelled.")
        chat.stdin.write("second\n")
        assert model.hanging.wait(60)
        chat.send_signal(signal.SIGINT)
        read_until(chat.stderr, "Cancelled.")
        out, err = chat.communicate("third\n", timeout=60)
    assert (chat.returncode, out, err) == (0, "Still here.\n", "> third\nTokens: 100 in, 7 out\n")
    assert list(folder.iterdir()) == []
    finished, cancelled, never_started = model.seen[-1].texts("tool")
    assert '"n":42' in finished
    assert "stopped before" in cancelled
    assert "stopped before" in never_started


@posix_only
def test_on_a_terminal_a_yes_covers_only_the_version_that_was_shown(model, server, folder):
    import pty
    import select

    (file := folder / "a.txt").write_text("old\n")
    write = Call("write_file", {"path": str(file), "content": "new\n"})
    model.will(write, write, lambda seen: f"Written: **{seen.result['ok']}** \x1b]0;title\x07")
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(words):
        start = len(screen)
        while words.encode() not in screen[start:]:
            assert select.select([ours], [], [], 60)[0], bytes(screen)
            screen.extend(os.read(ours, 65536))

    with subprocess.Popen(
        [*WORKBENCH, "chat", "--url", server.url],
        env=os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
    ) as chat:
        try:
            shows(">")
            os.write(ours, b"Change it\ryes\r")  # Typed ahead, this is the next message.
            shows("Allow?")
            os.write(ours, b"\x03")
            shows("+new")
            file.write_text("edited meanwhile\n")
            os.write(ours, b"y\r")
            shows("title")
            os.write(ours, b"/quit\r")
            eventually(lambda: shows("") or chat.poll() is not None)
        finally:
            chat.kill()
            os.close(ours)
            os.close(theirs)
    assert chat.returncode == 0
    assert file.read_text() == "edited meanwhile\n"
    assert model.seen[-1].texts("user") == ["Change it", "yes"]
    assert b"\x1b[1mFalse" in screen
    assert b"\x1b]0;" not in screen
