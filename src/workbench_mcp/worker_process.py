"""A worker's main loop: read a pickled function and its arguments, write back the outcome."""

import os
import pickle
import queue
import sys
import threading
import traceback
from typing import Any, BinaryIO

from workbench_mcp import system
from workbench_mcp.calls import Cancelled
from workbench_mcp.errors import ToolFailure, not_installed
from workbench_mcp.workers import interrupted


def _read_jobs(stream: BinaryIO, jobs: "queue.SimpleQueue[Any]") -> None:
    try:
        while True:
            if (job := pickle.load(stream)) is None:
                interrupted.set()
            else:
                jobs.put(job)
    finally:
        # The pipe closes when the server dies, however it dies; never outlive it.
        os._exit(0)


def main() -> None:
    system.ignore_interrupts()
    outcomes = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library that prints must not corrupt the pipe.
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_read_jobs, args=(sys.stdin.buffer, jobs), daemon=True).start()
    while True:
        job = jobs.get()
        try:
            function, arguments = pickle.loads(job)
            outcome = pickle.dumps((function(*arguments), None))
        except (ToolFailure, MemoryError, Cancelled) as error:
            outcome = pickle.dumps((None, error))
        except ImportError as error:
            outcome = pickle.dumps((None, not_installed(error)))
        except Exception as error:
            # Its own class might not load in the server, and its text may hold users' data.
            crash = RuntimeError(type(error).__name__)
            crash.add_note("".join([*traceback.format_tb(error.__traceback__), str(crash)]))
            outcome = pickle.dumps((None, crash))
        pickle.dump(outcome, outcomes)
        outcomes.flush()


if __name__ == "__main__":
    main()
