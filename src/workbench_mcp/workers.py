"""Runs functions in reusable processes, and kills those that pass a time or memory limit."""

import importlib
import pickle
import queue
import subprocess
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, Any, TypeVar

from workbench_mcp import system
from workbench_mcp.calls import Call
from workbench_mcp.errors import ToolFailure

T = TypeVar("T")

_POLL_SECONDS = 0.02
_SECONDS_TO_START = 30

interrupted = threading.Event()
"""In a worker: set once `Worker.interrupt` has asked its job to stop."""


class TimedOut(Exception):
    """The deadline passed."""


class OutOfMemory(Exception):
    """The worker passed its memory limit."""


class Crashed(Exception):
    """The worker died by itself."""


class Worker:
    """One process. It answers its jobs in the order they were sent."""

    def __init__(self, megabytes: int) -> None:
        self._byte_limit = megabytes * 2**20
        self._process = subprocess.Popen(
            system.python_command("workbench_mcp.worker_process"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._outcomes: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._unanswered = 0
        self._is_running = False
        self._imported: set[str] = set()
        self.stop = weakref.finalize(self, _stop, self._process)
        # A thread, because Windows cannot wait on a pipe with a timeout.
        threading.Thread(
            target=_read_outcomes, args=(self._process.stdout, self._outcomes), daemon=True
        ).start()

    @property
    def reusable(self) -> bool:
        return self._unanswered == 0 and self._process.poll() is None

    def prepare(self, call: Call, modules: Collection[str]) -> None:
        """Waits for it to start and import these, which is slow under a virus scanner.

        A job's deadline must not cover that: each new worker would be killed before it was ready.
        """
        if missing := sorted({__name__, *modules} - self._imported):
            try:
                self.run(call, time.monotonic() + _SECONDS_TO_START, _import, missing)
            except TimedOut:
                raise ToolFailure(
                    f"This did not run, as its worker took over {_SECONDS_TO_START} s to start.",
                    hint="Nothing is wrong with the call. Try again when the machine is less busy.",
                ) from None
            self._imported.update(missing)

    def run(self, call: Call, deadline: float, function: Callable[..., T], *arguments: Any) -> T:
        """Call a module-level function there. `deadline` is on the `time.monotonic` clock."""
        self.send(function, *arguments)
        result: T = self.receive(call, deadline)
        return result

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        assert self._process.stdin
        self._unanswered += 1
        self._is_running = True
        with suppress(OSError):  # `receive` reports a dead process.
            pickle.dump(pickle.dumps((function, arguments)), self._process.stdin)
            self._process.stdin.flush()

    def interrupt(self, seconds: float) -> None:
        """Asks a running job to tidy up before the worker is killed, and waits for it to end."""
        if self._is_running:
            assert self._process.stdin
            with suppress(OSError, queue.Empty):
                pickle.dump(None, self._process.stdin)
                self._process.stdin.flush()
                self._outcomes.get(timeout=seconds)

    def receive(self, call: Call, deadline: float) -> Any:
        while True:
            try:
                outcome = self._outcomes.get(timeout=_POLL_SECONDS)
                break
            except queue.Empty:
                call.check()
                if time.monotonic() > deadline:
                    raise TimedOut from None
                if self._resident_bytes() > self._byte_limit:
                    self._is_running = False  # Nor is it to run on, and take more.
                    raise OutOfMemory from None
        self._is_running = False
        if outcome is None:
            raise Crashed
        result, error = pickle.loads(outcome)
        if isinstance(error, MemoryError):
            raise OutOfMemory
        self._unanswered -= 1
        if error:
            raise error
        return result

    def _resident_bytes(self) -> int:
        # Watched from outside: address-space limits do not work on macOS or Windows. Children
        # count, because a virtual environment's python.exe only launches the real one.
        import psutil

        try:
            process = psutil.Process(self._process.pid)
            family = [process, *(process.children() if psutil.WINDOWS else [])]
            return sum(member.memory_info().rss for member in family)
        except psutil.Error:
            return 0


class KeptWaiting(ToolFailure):
    """It never began, so nothing is wrong with the work itself."""

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"This waited {seconds:.0f} s for its turn behind other calls, and did not run.",
            hint="Nothing is wrong with the call. Try it again when those have finished.",
        )


@dataclass(eq=False)
class _Waiter:
    caller: str
    is_admitted: threading.Event = field(default_factory=threading.Event)


class FairTurns:
    """Lets `size` calls work at once. A free turn goes to the caller who has the fewest.

    Work cannot be put aside once it runs. So a caller who has no turn gets one beyond `size`, up
    to twice that in all, and does not wait for another's slow calls.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._guard = threading.Lock()
        self._running = 0
        self._held: Counter[str] = Counter()
        self._line: list[_Waiter] = []

    @contextmanager
    def take(self, call: Call, deadline: float) -> Iterator[None]:
        waiter, began = _Waiter(call.caller), time.monotonic()
        with self._guard:
            self._line.append(waiter)
            self._admit()
        try:
            while not waiter.is_admitted.wait(_POLL_SECONDS):
                call.progress(self._running, "other calls are running; waiting for a turn")
                if time.monotonic() > deadline:
                    raise KeptWaiting(time.monotonic() - began)
            yield
        finally:
            with self._guard:
                if waiter.is_admitted.is_set():
                    self._running -= 1
                    self._held[waiter.caller] -= 1
                    if not self._held[waiter.caller]:
                        del self._held[waiter.caller]
                else:
                    self._line.remove(waiter)
                self._admit()

    def _admit(self) -> None:
        while self._line:
            first = min(self._line, key=lambda waiter: self._held[waiter.caller])
            if self._running >= self._size * (1 if self._held[first.caller] else 2):
                return
            self._line.remove(first)
            self._running += 1
            self._held[first.caller] += 1
            first.is_admitted.set()


class WorkerPool:
    """Starts workers as `FairTurns` of this `size` need them, and keeps them for the next call."""

    def __init__(self, size: int, megabytes: int) -> None:
        self._megabytes = megabytes
        self._turns = FairTurns(size)
        # The most recently used comes first: it has the warmest caches.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()

    @contextmanager
    def lease(self, call: Call, deadline: float, *modules: str) -> Iterator[Worker]:
        """A worker to oneself that has imported `modules`, or `KeptWaiting`.

        It is killed if it is handed back while busy.
        """
        with self._turns.take(call, deadline):
            worker = self._take()
            try:
                worker.prepare(call, modules)
                yield worker
            finally:
                if worker.reusable:
                    self._idle.put(worker)
                else:
                    worker.stop()

    def run(self, call: Call, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """It may wait for that long, and then has as long to run."""
        with self.lease(call, time.monotonic() + seconds, function.__module__) as worker:
            return worker.run(call, time.monotonic() + seconds, function, *arguments)

    def _take(self) -> Worker:
        with suppress(queue.Empty):
            while not (worker := self._idle.get_nowait()).reusable:
                worker.stop()
            return worker
        return Worker(self._megabytes)


def _import(modules: list[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def _read_outcomes(stream: IO[bytes], outcomes: "queue.SimpleQueue[bytes | None]") -> None:
    with stream, suppress(EOFError, pickle.UnpicklingError, OSError):
        while True:
            outcomes.put(pickle.load(stream))
    outcomes.put(None)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    assert process.stdin
    process.kill()
    with suppress(OSError):
        process.stdin.close()
    process.wait()
