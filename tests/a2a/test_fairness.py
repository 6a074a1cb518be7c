"""A busy caller, or a replica that is stuck, does not keep another waiting."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support.a2a_server import Caller, Site, answer, state
from tests.support.loopback import loopback
from tests.support.planned_model import call, plan, say
from tests.support.processes import until
from workbench_mcp.a2a.tasks import (
    ReceivedMessage,
    StoredState,
    StoredStatus,
    Submission,
    TaskLifecycle,
    TaskLookup,
)
from workbench_mcp.settings import Settings
from workbench_mcp.state.database import StateDatabase

pytestmark = pytest.mark.slow


def test_a_caller_with_many_tasks_and_webhooks_has_only_its_share(tmp_path, model):
    site = Site(tmp_path, model, a2a={"max_running": 3, "webhook_hosts": ["127.0.0.1"]})
    tokens, heard, stuck = [site.token("busy"), site.token("other")], [], threading.Event()

    def hook(request):
        heard.append(request.path)
        return 200, request.path == "/stuck" and stuck.wait(60)

    def begun():
        return [name for name in "0123" if model.has_reached(name)]

    with site.serve() as server, loopback(hook) as url:
        busy, other = (Caller(server.url, token) for token in tokens)
        many = [busy.start(plan(say(f"{n}", hold=f"{n}"))) for n in range(4)]
        for task in many:
            for name in range(9):
                hook_of = {"taskId": task["id"], "id": f"{name}", "url": f"{url}/stuck"}
                busy.rpc("CreateTaskPushNotificationConfig", **hook_of)
        until(lambda: len(heard) >= 32)
        until(lambda: len(begun()) == 2)

        done = other.send(plan(say("at once")), {"taskPushNotificationConfig": {"url": url}})
        until(lambda: heard.count("/") == 4)

        assert answer(done) == "at once"
        assert sorted(state(busy.get(task)) for task in many) == ["submitted"] * 2 + ["working"] * 2
        model.release(begun()[0])
        until(lambda: len(begun()) == 3)
        server.kill()
        stuck.set()


def test_no_lock_that_a_task_takes_is_wanted_by_an_unrelated_one(state_url, tmp_path, model):
    import psycopg

    site = Site(tmp_path, model, {"WORKBENCH_STATE_URL": state_url})

    def change(name):
        return plan(call("write_file", path=name, content="x"), say("done"))

    with (
        site.serve("--accept-changes", "--toolsets=files") as server,
        psycopg.connect(state_url, autocommit=True) as database,
    ):
        caller = Caller(server.url)
        # Every lock is held to the commit, so each write shows what its transaction has taken.
        database.execute("""
            CREATE TABLE seen (task int, mode text, classid oid, objid oid);
            CREATE TABLE touched (task int, name text, key text);
            CREATE TABLE phase AS SELECT 0 AS task;
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO seen SELECT task, mode, classid, objid FROM pg_locks, phase
                WHERE pid = pg_backend_pid() AND locktype = 'advisory';
                IF TG_OP <> 'INSERT' THEN
                    INSERT INTO touched SELECT task, TG_TABLE_NAME,
                    coalesce(to_jsonb(OLD) ->> 'id', to_jsonb(OLD) ->> 'key', OLD::text) FROM phase;
                END IF;
                RETURN NULL;
            END $$""")
        tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        for (table,) in database.execute(tables).fetchall():
            if table not in {"seen", "touched", "phase", "replicas"}:
                database.execute(
                    f"CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON {table} "
                    "FOR EACH ROW EXECUTE FUNCTION note()"
                )
        for number in (1, 2):
            database.execute("UPDATE phase SET task = %s", [number])
            assert answer(caller.send(change(f"{number}.txt"))) == "done"
        taken = (
            "SELECT task, count(DISTINCT objid) FROM seen WHERE mode = 'ExclusiveLock' GROUP BY 1"
        )
        in_common = """
            SELECT * FROM seen one JOIN seen two ON (one.task, two.task) = (1, 2) AND (
                (one.classid, one.objid) = (two.classid, two.objid)
                AND 'ExclusiveLock' IN (one.mode, two.mode)
            )"""

        assert min(dict(database.execute(taken).fetchall()).values()) >= 4
        assert database.execute(in_common).fetchall() == []
        rows = database.execute("SELECT name, count(DISTINCT task) FROM touched GROUP BY name, key")
        assert {*rows} == {(name, 1) for name in ("tasks", "conversations", "changes", "replies")}


@pytest.fixture
def databases(either_state):
    with ExitStack() as stack:
        yield [stack.enter_context(closing(StateDatabase.of(Settings()))) for _ in range(2)]


def test_racing_replicas_make_one_task_of_a_message_and_one_line_of_a_context(databases):
    order = Submission("owner", "agent", "url", "owner", [], "context", 0)

    def submit(number):
        message = ReceivedMessage(order, f"{number // 3}", {})
        status = StoredStatus(StoredState.SUBMITTED)
        return TaskLifecycle(databases[number % 2]).submit(order, message, status)

    def claim(number):
        return TaskLifecycle(databases[number % 2]).claim(made[0].id, 0)

    def finish(claimed):
        status = StoredStatus(StoredState.COMPLETED, uuid.uuid4().hex)
        return TaskLifecycle(databases[claimed.starts % 2]).advance(claimed, status)

    with ThreadPoolExecutor(12) as threads:
        made = [*threads.map(submit, range(24))]
        claims = sorted(threads.map(claim, range(12)), key=lambda task: task.starts)
        finished = [*threads.map(finish, claims)]

    assert (len({task.id for task in made}), len({task.conversation for task in made})) == (8, 1)
    assert [task.starts for task in claims] == [*range(1, 13)]
    assert finished == [False] * 11 + [True]
    assert len(TaskLookup(databases[0]).events(made[0].id, 0)) == 14
