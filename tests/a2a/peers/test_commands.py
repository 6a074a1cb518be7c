"""`workbench a2a card` and `send`."""

import signal
import subprocess
import sys
import tempfile

import pytest

from tests.support.processes import WORKBENCH
from tests.support.wire import Call


def test_a_card_is_shown_in_words_or_whole(run, peers, agents):
    peers("analyst")
    done = run("a2a", "card", "analyst")
    assert (done.status, "  sql  Does it\n" in done.out, "\x1b" in done.out) == (0, True, False)
    for url in ("/analyst/", "/analyst/.well-known/agent-card.json"):
        assert run("a2a", "card", agents.url + url, "--json").report["skills"][0]["id"] == "sql"


def test_a_card_that_points_elsewhere_is_shown_with_a_warning(run, peers, agents):
    peers("elsewhere")
    done = run("a2a", "card", "elsewhere")
    assert (agents.other_origin in done.out, "No task can be sent" in done.err) == (True, True)


def test_send_prints_the_answer_alone_and_whole(run, peers):
    peers("analyst")
    done = run("a2a", "send", "analyst", "long 50000")
    assert (done.status, done.out) == (0, '"' * 50_000 + "\n")
    assert done.err == "analyst: Looking it up\n"


def test_send_saves_a_peers_file_under_a_name_of_our_own(run, peers, tmp_path, monkeypatch):
    peers("analyst")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    done = run("a2a", "send", "analyst", "file ../sub/Q1;all.zip")
    [saved] = tmp_path.glob("workbench-*-Q1_all.zip")
    assert (saved.read_bytes(), saved.name in done.err) == (b"\xff\x00\x01", True)


def test_send_finds_a_peer_by_skill(run, peers):
    peers("writer", "dead", "locked", "analyst")
    done = run("a2a", "send", "--skill", "sql", "echo it")
    assert (done.status, done.out, "HTTP 401" in done.err) == (0, "analyst: it\n", True)


def test_a_url_gets_a_token_only_if_it_is_that_peers(run, peers, agents, monkeypatch):
    monkeypatch.setenv("WORKBENCH_TOKEN", "our-own-servers-token-0123456789")
    peers("analyst", token="analysts-token")
    for name in ("analyst", "second"):
        assert run("a2a", "send", f"{agents.url}/{name}/", "echo it").out == f"{name}: it\n"
    seen = agents.seen("path")
    tokens = {(each["path"].split("/")[1], each["headers"].get("authorization")) for each in seen}
    assert tokens == {("analyst", "Bearer analysts-token"), ("second", None)}


@pytest.mark.parametrize(
    ("arguments", "status", "error"),
    [
        (["card", "dead"], 1, "cannot be reached"),
        (["card", "analist"], 2, "The peers are: analyst, dead."),
        (["card", "http://127.0.0.1:99999"], 2, "neither a peer's name nor a URL"),
        (["send", "dead", "echo it"], 1, "cannot be reached"),
        (["send", "analyst", "fail No such table"], 1, "No such table"),
        (["send", "--skill", "poetry", "echo it"], 1, "analyst has the skills: sql."),
        (["send", "echo it"], 2, "Give PEER"),
        (["send", "analyst", "echo", "it"], 2, "in quotes"),
        (["send", "analyst", " "], 2, "The task must have"),
    ],
)
def test_a_failure_is_one_clear_line(run, peers, arguments, status, error):
    peers("analyst", "dead")
    done = run("a2a", *arguments)
    assert (done.status, done.out, error in done.errors[0]) == (status, "", True)


def test_piped_input_approves_nothing(run, peers, agents):
    peers("analyst")
    done = run("a2a", "send", "analyst", "approve Overwrite it?", input="yes\n")
    assert (done.status, "Overwrite it?" in done.err, len(agents.tasks)) == (3, True, 1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("way", ["send", "ask"])
def test_ctrl_c_cancels_the_task(peers, agents, model, agent_flags, way):
    peers("analyst", trusted=True)
    model.will(Call("delegate", {"task": "hang"}))
    arguments = ["a2a", "send", "analyst", "hang"] if way == "send" else ["ask", "Go", *agent_flags]
    with subprocess.Popen(
        [*WORKBENCH, *arguments],
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert any("Looking it up" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, len(agents.seen("cancelled"))) == (130, 1)
