"""What the rest of the code relies on, on both databases."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial

import pytest
import sqlalchemy as sa

from tests.state.support import execute, state
from tests.support.calendars import berlin, events, ics, load, vevent
from tests.support.client import connect_to_process
from tests.support.trees import make, picture
from workbench_mcp.agent.storage import CheckpointUpdate, Conversations, WriteConflict
from workbench_mcp.calls import Call, Cancelled
from workbench_mcp.control.approvals import WAITING_LIMIT, Approvals
from workbench_mcp.control.plans import Post
from workbench_mcp.errors import ToolFailure
from workbench_mcp.state import migrations

pytestmark = pytest.mark.usefixtures("either_state")

CALL = Call("create_issue", "test")
HOLDER = """
from tests.state.support import state
with state() as database, database.lock("mine"):
    print(flush=True)
    input()
"""


@pytest.fixture
def replicas():
    with ExitStack() as stack:
        yield [stack.enter_context(state()) for _ in range(3)]


def together(work, replicas, times):
    with ThreadPoolExecutor(40) as threads:
        return list(threads.map(lambda n: work(replicas[n % len(replicas)], n), range(times)))


def proposal(text):
    return Post("github", "acme/app", text, {"title": text})


def test_replicas_that_start_together_migrate_once(replicas):
    assert together(lambda database, _: Approvals(database).waiting(), replicas, 9) == [[]] * 9
    assert execute("SELECT count(*) FROM format") == [(len(migrations.STEPS),)]


def test_the_url_opens_the_same_database(replicas, either_state):
    database = replicas[0]
    approval = Approvals(database).open(CALL, proposal("A"))
    with sa.create_engine(database.url, poolclass=sa.NullPool).connect() as connection:
        assert connection.scalar(sa.text("SELECT id FROM approvals")) == approval.id
    assert database.is_shared == (either_state == "postgres")
    database.close()
    assert Approvals(database).waiting() == [approval]


def test_the_same_draft_from_everywhere_is_one_approval_that_one_caller_can_use(replicas):
    (approval, *others) = together(
        lambda database, _: Approvals(database).open(CALL, proposal("A")), replicas, 40
    )
    assert others == [approval] * 39

    def use(database, _):
        with suppress(ToolFailure):
            Approvals(database).use(approval)
            return True

    assert together(use, replicas, 40).count(True) == 1


def test_a_count_still_holds_when_the_insert_after_it_runs(replicas):
    def draft(database, number):
        with suppress(ToolFailure):
            Approvals(database).open(CALL, proposal(str(number)))

    together(draft, replicas, WAITING_LIMIT + 40)
    assert len(Approvals(replicas[0]).waiting()) == WAITING_LIMIT
    Approvals(replicas[0]).open(Call("create_issue", "another caller"), proposal("Theirs"))


def test_a_lock_admits_one_of_40_threads_at_a_time(replicas):
    execute("CREATE TABLE counter AS SELECT 0 AS n")

    def count(database, _):
        with database.lock("counter"):
            with database.reading() as connection:
                n = connection.scalar(sa.text("SELECT n FROM counter"))
            with database.writing() as connection:
                connection.execute(sa.text(f"UPDATE counter SET n = {n + 1}"))

    together(count, replicas, 120)
    assert execute("SELECT n FROM counter") == [(120,)]


def test_a_wait_for_a_lock_can_be_cancelled_and_leaves_nothing_held(replicas):
    one, other, _ = replicas
    cancelled = Call("test", "test")
    cancelled.cancelled.set()
    with one.lock("a"):
        assert (one.is_held("a"), other.is_held("a"), other.is_held("b")) == (True, True, False)
        for waiter in (one, other):
            with pytest.raises(Cancelled), waiter.lock("a", cancelled.check):
                pass
    assert not other.is_held("a")


@pytest.mark.slow
def test_a_lock_is_freed_when_its_holder_is_killed(replicas, pytestconfig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], cwd=pytestconfig.rootpath, **pipes
    ) as holder:
        holder.stdout.readline()
        assert replicas[0].is_held("mine")
        holder.kill()
    with replicas[0].lock("mine"):
        assert replicas[1].is_held("mine")


@pytest.mark.parametrize("text", ["a\0b", "\0\1\2\1\1\0", "\\u0000 %s :x '", "😀" * 9_000], ids=len)
def test_any_text_comes_back_as_it_went_in(replicas, text):
    approvals = Approvals(replicas[0])
    approval = approvals.open(Call(text, text), proposal(f"{text}\udc80"))
    assert approvals.find(approval.id) == approval
    with pytest.raises(ToolFailure, match="does not exist"):
        approvals.find(text)
    with replicas[0].reading() as connection:
        query = sa.text("SELECT count(*) FROM approvals WHERE caller = :text")
        found = [connection.scalar(query, {"text": each}) for each in (text, f"{text}\0")]
    assert found == [1, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_odd_bytes_in_names_and_contents_are_journalled_and_restored(client, root):
    make(root, {"d/caf\udce9": "x", "a": b"text\n" * 9_000 + b"\0\1\xff end\n"})
    before = picture(root)
    changes = [
        client.fields("write_file", path="a", content="\0\1\2", append=True),
        client.fields("write_file", path="new", content="a\0b\n"),
        client.fields("delete_file", path="d", recursive=True),
    ]
    assert "no change" in client.failure("undo_change", change_id="a\0b")
    for change in reversed(changes):
        client.fields("undo_change", change_id=change["change_id"])
    assert picture(root) == before


def test_the_calendar_keeps_odd_text_long_ids_and_far_dates(connect):
    client = connect(timezone="Europe/Berlin")
    load(
        ics(
            vevent("a\0b\1", berlin("20270302T0900"), uid="u" * 20_000),
            vevent("Far", berlin("29000302T0900")),
            vevent("Old", berlin("18990302T0900"), "RRULE:FREQ=YEARLY"),
        )
    )
    near, far = events(client), events(client, "2900-03-01", "2900-03-03")
    assert sorted(each["title"] for each in near) == ["Old", "a\0b\1"]
    assert sorted(each["title"] for each in far) == ["Far", "Old"]
    (change,) = client.fields("list_changes")["changes"]
    client.fields("undo_change", change_id=change["id"])
    assert events(client) == []


@pytest.mark.slow
def test_two_processes_book_a_slot_once_and_lose_no_write(root):
    make(root, {"log": ""})
    with connect_to_process(root) as one, connect_to_process(root) as other:
        servers = [one, other] * 20
        start = time.strftime("%Y-%m-%dT10:00", time.gmtime(time.time() + 5 * 86_400))
        bookings = [each.start("create_event", title="A", start=start) for each in servers]
        appends = [
            each.start("write_file", path="log", content=f"{number}\n", append=True)
            for number, each in enumerate(servers)
        ]
        assert sum(not each.result().is_error for each in bookings) == 1
        assert not any(each.result().is_error for each in appends)
        assert len(other.fields("list_changes", limit=100)["changes"]) == 41
    assert sorted(map(int, (root / "log").read_text().split())) == list(range(40))


def test_of_replicas_that_save_from_one_checkpoint_exactly_one_succeeds(replicas):
    def save(replaces, database, number):
        with suppress(WriteConflict):
            update = CheckpointUpdate(
                version=f"{replaces}.{number}",
                replaces=replaces,
                checkpoint=b"",
                added={f"{replaces}.{number}": b"said"},
                dropped=[],
            )
            Conversations(database).save("shared", update)
            return update.version
        return None

    [first] = filter(None, together(partial(save, None), replicas, 12))
    [second] = filter(None, together(partial(save, first), replicas, 12))

    assert Conversations(replicas[0]).load("shared").version == second
    assert execute("SELECT count(*) FROM conversation_messages") == [(2,)]


def test_threads_get_a_lock_in_the_order_in_which_they_asked(replicas):
    database = replicas[0]
    served, asked = [], [threading.Event() for _ in range(5)]

    def ask(number):
        def check():
            asked[number].set()
            if number == 2 and asked[-1].is_set():
                raise ToolFailure("It gives up.")

        with database.lock("turns", check):
            served.append(number)

    with ThreadPoolExecutor(5) as threads, database.lock("turns"):
        askers = []
        for number, waiting in enumerate(asked):
            askers.append(threads.submit(ask, number))
            assert waiting.wait(60)
        assert askers[2].exception(60)
    assert served == [0, 1, 3, 4]
