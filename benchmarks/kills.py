"""Whether any A2A task is lost, or makes its change twice, while replicas are killed."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.a2a import FLAGS, shared_site
from benchmarks.harness import SCALE, Figure
from tests.support.a2a_server import Caller, Site
from tests.support.planned_model import call, plan, say

TASKS, KILLS = 200 * SCALE, 5

_BATCH = 400  # A caller may have only so many tasks unfinished.


def measure(folder: Path) -> Iterator[Figure]:
    with (
        shared_site(folder, slots=min(4 * SCALE, 16)) as site,
        site.serve(*FLAGS) as steady,
        ThreadPoolExecutor(1) as senders,
    ):
        caller, sending = Caller(steady.url), None
        for kill in range(KILLS):
            with site.serve(*FLAGS) as victim:
                sending = sending or senders.submit(_submit, caller)
                # Just after one of its changes, when a repeat would do harm.
                seen = len(victim.log)
                while not any("tool=write_file" in line for line in victim.log[seen + kill :]):
                    if sending.done() and _completed(caller) == TASKS:
                        raise RuntimeError("The tasks ran out before the kills did.")
                    time.sleep(0.005)
                victim.kill()
        with site.serve(*FLAGS):
            _finish(caller, site)
        done = _completed(caller)
    label = f"Tasks done, each change once, while one of two replicas is killed {KILLS} times"
    yield Figure(label, done, TASKS, "sent", "tasks")


def _submit(caller: Caller) -> None:
    for number in range(TASKS):
        append = call("write_file", path=f"log-{number}", content="once", append=True)
        while number % _BATCH == 0 and number - _completed(caller) > _BATCH:
            time.sleep(0.2)
        caller.start(plan(append | {"seconds": 1}, say("ok", seconds=1)))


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
