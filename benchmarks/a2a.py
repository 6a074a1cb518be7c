"""Tasks over replicas on PostgreSQL: how many a second, and whether any suffers from kill -9."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil
import psycopg

from benchmarks.harness import Figure
from tests.support.a2a_server import Caller, Site
from tests.support.planned_model import call, plan, planned_model, say

TASKS, KILLS = 200, 5

_STEPS = 2  # A change, then the answer. The model takes a second over each.
_SLOTS = 16
_FLAGS = ("--accept-changes", "--toolsets=files")


def measure(scratch: Path) -> Iterator[Figure]:
    for replicas in (1, 2):
        with _site(scratch / f"{replicas}", _SLOTS) as site, ExitStack() as stack:
            servers = [stack.enter_context(site.serve(*_FLAGS)) for _ in range(replicas)]
            callers = [Caller(server.url) for server in servers]
            cpu, started = _cpu_seconds(servers), time.perf_counter()
            _submit(callers)
            _finish(callers[0], site)
            rate = TASKS / (time.perf_counter() - started)
            cpu = _cpu_seconds(servers) - cpu
        ideal = replicas * _SLOTS / _STEPS
        label = f"Tasks a second on {replicas} of the replicas, {_SLOTS} tasks at once on each"
        yield Figure(label, rate, ideal, "the model's time alone", "a second")
        label = f"A replica's CPU time for a task, with {replicas}"
        yield Figure(label, 1000 * cpu / TASKS, 1000 * _STEPS, "the model's time", "ms")
    yield _with_kills(scratch / "kills")


def _with_kills(folder: Path) -> Figure:
    with _site(folder, slots=4) as site, site.serve(*_FLAGS) as steady:
        caller = Caller(steady.url)
        for kill in range(KILLS):
            with site.serve(*_FLAGS) as victim:
                if not kill:
                    _submit([caller, Caller(victim.url)])
                # Just after one of its changes, when a repeat would do harm.
                seen = len(victim.log)
                while not any("tool=write_file" in line for line in victim.log[seen + kill :]):
                    if _completed(caller) == TASKS:
                        raise RuntimeError("The tasks ran out before the kills did.")
                victim.kill()
        with site.serve(*_FLAGS):
            _finish(caller, site)
        done = _completed(caller)
    label = f"Tasks done, each change once, while one of two replicas is killed {KILLS} times"
    return Figure(label, done, TASKS, "sent", "tasks")


def _submit(callers: list[Caller]) -> None:
    for number in range(TASKS):
        append = call("write_file", path=f"log-{number}", content="once", append=True)
        callers[number % len(callers)].start(plan(append | {"seconds": 1}, say("ok", seconds=1)))


def _finish(caller: Caller, site: Site) -> None:
    deadline = time.monotonic() + 600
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
