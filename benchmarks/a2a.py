"""A2A tasks on PostgreSQL: how fast their states change, and what they ask of the database."""

import multiprocessing
import os
import re
import secrets
import subprocess
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg

from benchmarks.harness import SCALE, Figure
from tests.support.a2a_server import Caller, Site, answer
from tests.support.planned_model import call, plan, planned_model, say
from workbench_mcp.a2a.tasks import (
    ReceivedMessage,
    StoredState,
    StoredStatus,
    Submission,
    TaskLifecycle,
)
from workbench_mcp.state.database import StateDatabase

FLAGS = ("--accept-changes", "--toolsets=files")

_AT_ONCE = 32
_SECONDS = 8 * SCALE
_SECONDS_TO_REPORT = 11  # PostgreSQL's counters lag by up to ten seconds.
_PROCESSES = min(os.cpu_count() or 1, 8)
_ACTIVITY = (
    "SELECT count(*) FILTER (WHERE wait_event_type = 'Lock'), count(*) "
    "FROM pg_stat_activity WHERE datname = %s"
)
_TRANSACTIONS = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = %s"


def measure(scratch: Path) -> Iterator[Figure]:
    with shared_site(scratch, _AT_ONCE) as site:
        url = site.environment["WORKBENCH_STATE_URL"]
        with site.serve(*FLAGS) as server:
            send = partial(_task, Caller(server.url))
            send()
            alone = _rate(url, partial(_for_a_while, send, 1))
            before = _transactions(url)
            cpu, tasks = _cpu_seconds(server.pid), _count(url, "tasks")
            with _sampled(url) as samples:
                together = _rate(url, partial(_for_a_while, send, _AT_ONCE))
            cpu, tasks = _cpu_seconds(server.pid) - cpu, _count(url, "tasks") - tasks
            after = _transactions(url)
            quiet = _transactions(url, 25)  # DBOS polls more in its first minute.
            idle = (_transactions(url, 40) - quiet) / 40
        state = [_rate(url, partial(_state_alone, url, count)) for count in (1, _AT_ONCE)]
        subprocess.run(["pgbench", "-iq", "-s8", url], check=True, capture_output=True)
        reference = _pgbench(url)

    for name, (one, many) in {"a whole server": (alone, together), "the state": state}.items():
        label = f"Transitions of {_AT_ONCE} tasks at once, {name}"
        yield Figure(label, many, one, "one at a time", "a second")
        yield Figure(label, many, reference, f"pgbench, {_AT_ONCE} clients", "a second")
    waits, connections = zip(*samples, strict=True)
    label = "Samples in which any connection waited for a lock"
    yield Figure(label, sum(map(bool, waits)), len(waits), "taken", "samples")
    yield Figure("A replica's CPU time for a task", 1000 * cpu / tasks, 1000, "one core", "ms")
    each = (after - before - idle * _SECONDS_TO_REPORT) / tasks
    yield Figure("A task's transactions, reads included", each, reference, "pgbench's second", "")
    yield Figure("An idle replica's transactions", idle, reference, "pgbench", "a second")
    yield Figure(
        "The replica's most connections", max(connections), 100, "PostgreSQL's default", ""
    )


def _task(caller: Caller) -> None:
    """One change, and the answer."""
    answer(caller.send(plan(call("write_file", path=uuid.uuid4().hex, content="x"), say("ok"))))


def _for_a_while(work: Callable[[], None], threads: int) -> None:
    end = time.monotonic() + _SECONDS

    def repeat(_: int) -> None:
        while time.monotonic() < end:
            work()

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(repeat, range(threads)))


def _state_alone(url: str, at_once: int) -> None:
    processes = min(at_once, _PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_move_tasks, url), [at_once // processes] * processes))


def _move_tasks(url: str, threads: int) -> None:
    """The same four transitions, with no HTTP, queue, graph or tool around them."""
    with closing(StateDatabase(Path(), postgres_url=url)) as database:
        lifecycle = TaskLifecycle(database)

        def one() -> None:
            key = uuid.uuid4().hex
            order = Submission("owner", "agent", "url", "owner", [], key, 0)
            message = ReceivedMessage(order, key, {})
            task = lifecycle.submit(order, message, StoredStatus(StoredState.SUBMITTED))
            assert (claimed := lifecycle.claim(task.id, task.run))
            for state in (StoredState.WORKING, StoredState.COMPLETED):
                assert lifecycle.advance(claimed, StoredStatus(state, "text"))

        _for_a_while(one, threads)


def _rate(url: str, work: Callable[[], None]) -> float:
    """Each transition is an event, with its time."""
    since = time.time_ns() // 1000
    work()
    query = "SELECT (count(*) - 1) * 1e6 / (max(time) - min(time)) FROM task_events WHERE time > %s"
    return _value(url, query, since)


def _pgbench(url: str) -> float:
    command = ["pgbench", f"-c{_AT_ONCE}", f"-j{_PROCESSES}", f"-T{_SECONDS}", url]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"tps = ([\d.]+)", said)[0])


@contextmanager
def _sampled(url: str) -> Iterator[list[tuple[int, int]]]:
    """Connections that wait for a lock, and all. It asks from another database."""
    samples, done, name = [], threading.Event(), urlsplit(url).path[1:]

    def sample() -> None:
        with psycopg.connect(os.environ["WORKBENCH_TEST_POSTGRES_URL"], autocommit=True) as watcher:
            while not done.wait(0.01):
                samples.append(watcher.execute(_ACTIVITY, [name]).fetchone())

    with ThreadPoolExecutor(1) as pool:
        sampling = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampling.result()


def _transactions(url: str, after_seconds: float = _SECONDS_TO_REPORT) -> float:
    time.sleep(after_seconds)
    return _value(os.environ["WORKBENCH_TEST_POSTGRES_URL"], _TRANSACTIONS, urlsplit(url).path[1:])


def _count(url: str, rows: str) -> float:
    return _value(url, f"SELECT count(*) FROM {rows}")


def _value(url: str, query: str, *values: object) -> float:
    with psycopg.connect(url) as connection:
        return float(connection.execute(query, values).fetchone()[0])


def _cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


@contextmanager
def shared_site(folder: Path, slots: int) -> Iterator[Site]:
    url, name = os.environ["WORKBENCH_TEST_POSTGRES_URL"], f"bench_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as cluster, planned_model() as model:
        cluster.execute(f"CREATE DATABASE {name}")
        try:
            state = {"WORKBENCH_STATE_URL": urlsplit(url)._replace(path=f"/{name}").geturl()}
            yield Site(folder, model, state, a2a={"max_running": slots})
        finally:
            cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")
