"""Servers that are killed, frozen, stopped and replaced while tasks are under way."""

import json
import signal
import socket
import sqlite3
import sys
from contextlib import ExitStack, closing

import psutil
import pytest

from tests.agent.other_servers import Notes
from tests.support.a2a_server import Caller, Refusal, Site, answer, approval_id, state, status_text
from tests.support.github import TOKEN, fake_github
from tests.support.hosts import run_here
from tests.support.loopback import loopback
from tests.support.planned_model import call, plan, say
from tests.support.processes import free_port, until

pytestmark = pytest.mark.slow

ACCEPT = "--accept-changes"


@pytest.fixture
def github():
    with fake_github() as fake:
        yield fake


@pytest.fixture
def site(tmp_path, model, github):
    variables = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}
    return Site(tmp_path, model, variables | {"GITHUB_DEFAULT_REPO": "acme/app"})


@pytest.fixture
def shared(state_url, site):
    site.environment["WORKBENCH_STATE_URL"] = state_url
    return site


@pytest.fixture(params=["site", "shared"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def start():
    """`start(site, *flags)` gives a server's process, with a `caller`."""
    with ExitStack() as stack:

        def one(site, *flags, **options):
            server = stack.enter_context(site.serve(*flags, **options))
            server.caller = Caller(server.url)
            return server

        yield one


def append(text, hold=None):
    return call("write_file", hold, path="log.txt", content=text, append=True)


def kill(server):
    server.kill()
    server.wait()


def test_a_restart_finishes_a_killed_task_and_repeats_no_change(either, start, model):
    first = start(either, ACCEPT)
    task = first.caller.start(plan(append("a"), append("b", "midway"), say("done")))
    queued = first.caller.start(plan(append("c"), say("also")), contextId=task["contextId"])
    model.wait_at("midway")

    kill(first)
    model.release("midway")
    second = start(either, ACCEPT)

    assert answer(second.caller.settled(task)) == "done"
    assert answer(second.caller.settled(queued)) == "also"
    assert (either.root / "log.txt").read_text() == "abc"
    until(lambda: len([*either.home.glob("state/replica-*.lock")]) <= 1)


def test_a_change_whose_result_was_never_saved_is_not_made_again(site, start, model):
    first = start(site, ACCEPT)
    task = first.caller.start(plan(append("a", "before"), say()))
    model.wait_at("before")
    # From the moment that the change is journalled, no checkpoint can be written.
    with closing(sqlite3.connect(site.home / "state" / "workbench.sqlite", 30)) as state_file:
        state_file.execute(
            "CREATE TRIGGER lose BEFORE UPDATE ON conversations WHEN EXISTS (SELECT 1 FROM changes)"
            " BEGIN SELECT RAISE(ABORT, 'disk gone'); END"
        )
        model.release("before")
        until(lambda: any("tried again" in line for line in first.log))
        kill(first)
        state_file.execute("DROP TRIGGER lose")

    done = start(site, ACCEPT).caller.settled(task)

    assert json.loads(answer(done))["action"] == "created"
    assert (site.root / "log.txt").read_text() == "a"


def test_a_post_whose_outcome_is_unknown_is_not_repeated(site, start, github):
    first = start(site)
    task = first.caller.send(plan(call("create_issue", title="Once"), say()))
    github.canned.append("stall")
    site.run("approve", approval_id(task), "--yes")
    until(lambda: github.writes)

    kill(first)
    done = start(site).caller.settled(task)

    assert json.loads(answer(done))["ok"] is False
    assert len(github.writes) == 1


def test_a_question_outlasts_a_restart_with_other_flags(either, start):
    port = free_port()
    first = start(either, port=port)
    task = first.caller.send(plan(append("a"), say("done")))
    assert state(first.caller.reply(task, "yes")) == "input_required"  # It has no token.

    kill(first)
    either.run("approve", approval_id(task), "--yes")
    second = start(either, "--toolsets=files", "--prebuilt", port=port)

    assert answer(second.caller.settled(task)) == "done"
    assert (either.root / "log.txt").read_text() == "a"


def test_accept_changes_lapses_once_untrusted_text_is_read_and_stays_so(site, start):
    first = start(site, ACCEPT, "--prebuilt")
    task = first.caller.send(plan(append("a"), call("list_issues"), say("read")))
    kill(first)

    later = start(site, ACCEPT).caller.send(plan(append("b"), say()), contextId=task["contextId"])

    assert answer(task) == "read"
    assert state(later) == "input_required"
    assert "list_issues" in status_text(later)
    assert (site.root / "log.txt").read_text() == "a"


def test_a_replica_takes_over_from_a_killed_one_and_its_webhook_hears(shared, start, model):
    shared.configure(a2a={"webhook_hosts": ["127.0.0.1"]})
    first, heard = start(shared, ACCEPT), []
    task = first.caller.start(plan(append("a"), append("b", "midway"), say("done")))
    model.wait_at("midway")
    second = start(shared, ACCEPT)

    with (
        loopback(lambda request: (200, heard.append(request.body))) as url,
        second.caller.stream("SubscribeToTask", id=task["id"]) as stream,
    ):
        kill(first)
        second.caller.rpc("CreateTaskPushNotificationConfig", taskId=task["id"], url=url)
        model.release("midway")
        *_, last = stream
        until(lambda: heard and b"TASK_STATE_COMPLETED" in heard[-1])

    assert state(last["statusUpdate"]) == "completed"
    assert (shared.root / "log.txt").read_text() == "ab"


def test_a_frozen_replica_loses_its_task_and_does_nothing_when_it_thaws(shared, start, model):
    shared.configure(a2a={"takeover_seconds": 4})
    first = start(shared, ACCEPT)
    task = first.caller.start(plan(append("a", "midway"), say("done")))
    model.wait_at("midway")
    second = start(shared, ACCEPT)

    frozen = psutil.Process(first.pid)
    frozen.suspend()
    try:
        model.release("midway")
        assert answer(second.caller.settled(task)) == "done"
    finally:
        frozen.resume()
    kill(second)

    assert answer(first.caller.send(plan(say("back")), contextId=task["contextId"])) == "back"
    assert (shared.root / "log.txt").read_text() == "a"


def test_a_cancel_on_another_replica_stops_the_next_call(shared, start, model):
    first = start(shared, ACCEPT)
    task = first.caller.start(plan(append("a"), append("b", "midway"), say("done")))
    model.wait_at("midway")
    second = start(shared, ACCEPT)

    second.caller.rpc("CancelTask", id=task["id"])
    model.release("midway")

    assert answer(second.caller.send(plan(say("next")), contextId=task["contextId"])) == "next"
    assert state(first.caller.get(task)) == "canceled"
    assert (shared.root / "log.txt").read_text() == "a"


def test_a_task_goes_on_after_the_database_drops_every_connection(shared, start, model, state_url):
    import psycopg

    server = start(shared, ACCEPT)
    task = server.caller.start(plan(append("a"), append("b", "midway"), say("done")))
    model.wait_at("midway")

    with psycopg.connect(state_url) as database:
        database.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE usename = current_user AND pid <> pg_backend_pid()"
        )
    model.release("midway")

    assert answer(server.caller.settled(task)) == "done"
    assert (shared.root / "log.txt").read_text() == "ab"


def test_a_server_with_other_folders_is_no_replica(site, start, model, tmp_path):
    (tmp_path / "other").mkdir()
    first = start(site, ACCEPT)
    task = first.caller.start(plan(append("a", "midway"), say("done")))
    model.wait_at("midway")
    other = start(site, ACCEPT, f"--root={tmp_path / 'other'}")

    kill(first)
    model.release("midway")
    assert answer(other.caller.send(plan(say("own")))) == "own"

    assert answer(start(site, ACCEPT).caller.settled(task)) == "done"
    assert (site.root / "log.txt").read_text() == "a"
    assert not [*(tmp_path / "other").iterdir()]


def test_servers_that_are_no_replicas_share_no_task_message_or_context(site, start):
    one = start(site).caller
    site.environment["GITHUB_DEFAULT_REPO"] = "acme/other"
    other = start(site).caller
    same = {"messageId": "1", "contextId": "thread"}

    waiting = one.send(plan(append("a secret"), say()), **same)
    elsewhere = other.send(plan(say("HEARD")), **same)

    assert "a secret" not in answer(elsewhere)
    assert other.rpc("ListTasks")["totalSize"] == 1
    with pytest.raises(Refusal, match="not found"):
        other.get(waiting)
    assert state(one.get(waiting)) == "input_required"


def test_a_server_at_the_same_address_on_another_machine_is_no_successor(site, start):
    port = free_port()
    with site.serve(port=port) as first:
        Caller(first.url).send(plan(append("a"), say()))
    with closing(sqlite3.connect(site.home / "state" / "workbench.sqlite")) as file, file:
        file.execute("UPDATE tasks SET url = replace(url, ?, 'far')", [socket.gethostname()])

    caller = start(site, ACCEPT, port=port).caller

    assert answer(caller.send(plan(say("own")))) == "own"
    assert caller.rpc("ListTasks")["totalSize"] == 1


def test_another_server_is_shared_by_tasks_and_never_sent_a_call_twice(site, start, tmp_path):
    with Notes(site.home, tmp_path / "notes", "mcp2-stdio") as notes:
        notes.configure(trusted=True)
        full, narrow = site.token("full", "--may-approve"), site.token("narrow", "--read-only")
        first, look = start(site), plan(call("notes__look", text="a"), say())
        caller = Caller(first.url, full)
        assert "no tool" in answer(Caller(first.url, narrow).send(look))
        task = caller.send(plan(call("notes__save", text="hang"), say()))
        caller.start("yes", taskId=task["id"])
        until(lambda: notes.calls)
        for each in [caller.start(look) for _ in range(3)]:
            assert "Found a" in answer(caller.settled(each))

        kill(first)
        second = start(site)

        assert "has not sent it again" in answer(Caller(second.url, full).settled(task))
        assert notes.calls.count(("save", "hang")) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_traces_name_the_tools_and_hold_nothing_that_was_said(site):
    pytest.importorskip("opentelemetry.sdk", reason="The otel extra is not installed")
    received = []
    with loopback(lambda request: (200, received.append(request.body))) as url:
        site.environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = url
        with site.serve() as server:
            caller = Caller(server.url)
            reading = call("read_file", path="private.txt")
            task = caller.send(plan(reading, append("private"), say("private")))
            assert answer(caller.reply(task, "no: private")) == "private"
            caller.send(plan({"refuse": "private"}), contextId="private")
            with pytest.raises(Refusal):
                caller.send("private", role=["private"])
            assert caller.http("GET", "/tasks/private").status_code == 404

    spans = b"".join(received)
    assert b"tools/call read_file" in spans
    assert b"private" not in spans


def test_a_failure_of_the_state_is_explained_to_the_operator_and_not_the_caller(site, start):
    server = start(site)
    with closing(sqlite3.connect(site.home / "state" / "workbench.sqlite", 30)) as state_file:
        state_file.execute(
            "CREATE TRIGGER lose BEFORE INSERT ON tasks BEGIN SELECT RAISE(ABORT, 'disk gone'); END"
        )

    with pytest.raises(Refusal, match=r"^The agent cannot use its state\. Try again soon\.$"):
        server.caller.send(plan(say()))

    until(lambda: any("disk gone" in line for line in server.log))


def test_a_role_that_cannot_create_the_queue_is_told_which_schema_it_needs(shared, state_url):
    import psycopg

    with psycopg.connect(state_url) as database:
        database.execute(f"REVOKE CREATE ON DATABASE {database.info.dbname} FROM CURRENT_USER")

    assert "public_queue" in shared.run("a2a", "serve", "--port=0", status=1).stderr


def test_a_broken_queue_is_named_and_can_be_deleted_with_no_task_lost(site, start, model):
    first = start(site)
    task = first.caller.start(plan(say("done", hold="midway")))
    model.wait_at("midway")
    kill(first)
    model.release("midway")
    for file in site.home.glob("state/queue.sqlite*"):
        file.write_text("not a database" * 100)

    refused = site.run("a2a", "serve", "--port=0", status=1)
    (site.home / "state" / "queue.sqlite").unlink()

    assert "The task queue cannot start" in refused.stderr
    assert answer(start(site).caller.settled(task)) == "done"


@pytest.mark.parametrize(
    ("variable", "url", "cause"),
    [
        ("WORKBENCH_STATE_URL", "postgresql://me@{}/state", "its state on PostgreSQL"),
        ("OLLAMA_HOST", "http://{}", "Ollama cannot be reached"),
    ],
)
def test_it_will_not_start_without_its_database_or_model(site, variable, url, cause):
    site.environment["WORKBENCH_TOKEN"] = "any"  # So that no token is looked for first.
    site.environment["LLM_PROVIDER"] = "ollama"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        site.environment[variable] = url.format(f"127.0.0.1:{closed.getsockname()[1]}")

        refused = site.run("a2a", "serve", "--port=0", status=1)

    assert cause in refused.stderr
    assert "Traceback" not in refused.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_sigterm_waits_for_tasks_and_leaves_the_slow_one_to_a_restart(site, start, model):
    site.configure(http={"drain_seconds": 5})
    first = start(site)
    quick, slow = (first.caller.start(plan(say(name, hold=name))) for name in ("quick", "slow"))
    model.wait_at("quick")
    model.wait_at("slow")

    first.send_signal(signal.SIGTERM)
    until(lambda: first.caller.http("GET", "/healthz").status_code == 503)
    model.release("quick")
    assert first.wait(60) == 0
    model.release("slow")

    assert f"task={quick['id']} caller=workbench-a2a outcome=completed" in "".join(first.log)
    assert "Traceback" not in "".join(first.log)
    assert answer(start(site).caller.settled(slow)) == "slow"


def test_running_tasks_are_bounded_in_number_and_in_time(site, start, model):
    site.configure(a2a={"max_running": 1, "max_run_seconds": 5})
    caller = start(site).caller
    stuck = caller.start(plan(say(hold="for ever")))
    model.wait_at("for ever")

    second = caller.send(plan(say("second")))

    assert answer(second) == "second"
    assert state(caller.get(stuck)) == "failed"
    assert "stopped after 5 s" in status_text(caller.get(stuck))


def test_old_tasks_go_with_their_conversations_and_old_questions_lapse(site, start):
    with site.serve() as first:
        caller = Caller(first.url)
        old = caller.send(plan(say("old words")))
        asking, recent = caller.send(plan(append("a"), say())), caller.send(plan(say("recent")))
    with closing(sqlite3.connect(site.home / "state" / "workbench.sqlite")) as file, file:
        eight_days = 8 * 86_400 * 10**6
        file.execute(
            "UPDATE tasks SET updated = updated - ? WHERE id <> ?", (eight_days, recent["id"])
        )

    caller = start(site).caller

    until(lambda: caller.rpc("ListTasks")["totalSize"] == 2)
    assert "Nobody approved" in status_text(caller.get(asking))
    assert answer(caller.get(recent)) == "recent"
    assert "old words" not in answer(caller.send(plan(say("HEARD")), contextId=old["contextId"]))
    with closing(sqlite3.connect(site.home / "state" / "workbench.sqlite")) as file:
        assert file.execute("SELECT count(*) FROM conversations").fetchone() == (3,)


def test_it_will_not_start_beyond_loopback_without_tokens(model, monkeypatch, capsys):
    for name, value in model.environment("ollama").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("It tried to listen."))

    refused = run_here(monkeypatch, capsys, "a2a", "serve", "--host=192.0.2.1")

    assert (refused.status, "no authentication" in refused.err) == (2, True)
