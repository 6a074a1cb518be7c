"""Tasks over replicas on PostgreSQL: how many a second, and whether any suffers from kill -9."""

import os
import secrets
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import psycopg

from benchmarks.harness import SCALE, Figure
from tests.support.a2a_server import Caller, Site
from tests.support.planned_model import call, plan, planned_model, say
from workbench_mcp.state.database import StateDatabase

TASKS, KILLS = 200 * SCALE, 5

_STEPS = 2  # A change, then the answer. The model takes a second over each.
_SLOTS = 16
_BATCH = 400  # A caller may have only so many tasks unfinished.
_REPLICAS = {1: "one replica", 2: "two replicas"}
_LOCKS = {"/writer": "the state's write lock"}
_FLAGS = ("--accept-changes", "--toolsets=files")


def measure(scratch: Path) -> Iterator[Figure]:
    for replicas in _REPLICAS:
        with _site(scratch / f"{replicas}", _SLOTS) as site, ExitStack() as stack:
            servers = [stack.enter_context(site.serve(*_FLAGS)) for _ in range(replicas)]
            callers = [Caller(server.url) for server in servers]
            cpu, started = _cpu_seconds(servers), time.perf_counter()
            _submit(callers)
            _finish(callers[0], site)
            rate = TASKS / (time.perf_counter() - started)
            cpu = _cpu_seconds(servers) - cpu
        ideal = replicas * _SLOTS / _STEPS
        label = f"Tasks a second, {_REPLICAS[replicas]} of {_SLOTS} slots"
        yield Figure(label, rate, ideal, "the model's time alone", "a second")
        label = f"CPU time for a task, {_REPLICAS[replicas]}"
        yield Figure(label, 1000 * cpu / TASKS, 1000 * _STEPS, "the model's time", "ms")
    yield from _shared_locks(scratch / "lock")
    yield _with_kills(scratch / "kills")


def _shared_locks(folder: Path) -> Iterator[Figure]:
    """How long a task holds what all replicas share. Sampled, with one task at a time."""
    task = plan(call("write_file", path="log", content="x", append=True), say("ok"))
    with _site(folder, _SLOTS) as site, site.serve(*_FLAGS) as server:
        caller, samples = Caller(server.url), []
        caller.send(task)
        state = StateDatabase(folder, postgres_url=site.environment["WORKBENCH_STATE_URL"])
        with closing(state), ThreadPoolExecutor(1) as senders:
            started = time.perf_counter()
            sent = senders.submit(lambda: [caller.send(task) for _ in range(50)])
            while not sent.done():
                samples.append([state.is_held(name) for name in _LOCKS])
                time.sleep(0.005)
            each = 1000 * (time.perf_counter() - started) / len(sent.result())
    for name, held in zip(_LOCKS.values(), zip(*samples, strict=True), strict=True):
        taken = each * statistics.mean(held)
        yield Figure(f"A task holds {name}", taken, 1000 * _STEPS, "the model's time", "ms")


def _with_kills(folder: Path) -> Figure:
    with (
        _site(folder, slots=min(4 * SCALE, _SLOTS)) as site,
        site.serve(*_FLAGS) as steady,
        ThreadPoolExecutor(1) as senders,
    ):
        caller, sending = Caller(steady.url), None
        for kill in range(KILLS):
            with site.serve(*_FLAGS) as victim:
                sending = sending or senders.submit(_submit, [caller])
                # Just after one of its changes, when a repeat would do harm.
                seen = len(victim.log)
                while not any("tool=write_file" in line for line in victim.log[seen + kill :]):
                    if sending.done() and _completed(caller) == TASKS:
                        raise RuntimeError("The tasks ran out before the kills did.")
                    time.sleep(0.005)
                victim.kill()
        with site.serve(*_FLAGS):
            _finish(caller, site)
        done = _completed(caller)
    label = f"Tasks done, each change once, while one of two replicas is killed {KILLS} times"
    return Figure(label, done, TASKS, "sent", "tasks")


def _submit(callers: list[Caller]) -> None:
    for number in range(TASKS):
        append = call("write_file", path=f"log-{number}", content="once", append=True)
        while number % _BATCH == 0 and number - _completed(callers[0]) > _BATCH:
            time.sleep(0.2)
        callers[number % len(callers)].start(plan(append | {"seconds": 1}, say("ok", seconds=1)))


def _finish(caller: Caller, site: Site) -> None:
    deadline = time.monotonic() + 600 * SCALE
    while _completed(caller) < TASKS:
        if time.monotonic() > deadline:
            raise RuntimeError(f"Only {_completed(caller)} tasks were completed.")
        time.sleep(0.2)
    if [log.read_text() for log in site.root.iterdir()] != ["once"] * TASKS:
        raise RuntimeError("A change was lost, or made twice.")


def _completed(caller: Caller) -> int:
    return caller.rpc("ListTasks", status="TASK_STATE_COMPLETED", pageSize=1)["totalSize"]


def _cpu_seconds(servers: list[Any]) -> float:
    return sum(sum(psutil.Process(server.pid).cpu_times()[:2]) for server in servers)


@contextmanager
def _site(folder: Path, slots: int) -> Iterator[Site]:
    url, name = os.environ["WORKBENCH_TEST_POSTGRES_URL"], f"bench_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as cluster, planned_model() as model:
        cluster.execute(f"CREATE DATABASE {name}")
        try:
            state = {"WORKBENCH_STATE_URL": urlsplit(url)._replace(path=f"/{name}").geturl()}
            yield Site(folder, model, state, a2a={"max_running": slots})
        finally:
            cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")
