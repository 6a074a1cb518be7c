"""A minimal stdio client, so that every server is timed over the same bare protocol."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from workbench_mcp.settings.model import VARIABLES

SCALE = int(os.environ.get("BENCHMARK_SCALE", "1"))
"""Multiplies the size of each suite's input."""

COMMAND = (sys.executable, "-m", "workbench_mcp")


def isolated(home: object) -> dict[str, str]:
    """Variables that keep the settings, keys and state of whoever runs this out of it."""
    return dict.fromkeys(VARIABLES, "") | {"WORKBENCH_HOME": str(home)}


@dataclass(frozen=True)
class Figure:
    """Our measurement beside a reference from the same run."""

    name: str
    ours: float
    reference: float | None
    """None if no peer can do the job."""
    reference_name: str
    unit: str
    target: float | None = None
    """The highest acceptable ratio."""

    @property
    def ratio(self) -> float:
        return self.ours / self.reference


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        self._last_id = 0
        client = {"name": "benchmark", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._send({"method": "notifications/initialized"})

    def request(self, method: str, **params: Any) -> Any:
        assert self._process.stdout
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params})
        while (reply := json.loads(self._process.stdout.readline())).get("id") != self._last_id:
            pass
        return reply["result"]

    def call(self, tool: str, /, **arguments: Any) -> str:
        """The reply's text. A failure raises, so that it is never timed as a success."""
        result = self.request("tools/call", name=tool, arguments=arguments)
        text = "".join(block.get("text", "") for block in result["content"])
        if result.get("isError"):
            raise RuntimeError(text)
        return text

    def call_at_once(self, count: int, tool: str, /, **arguments: Any) -> None:
        assert self._process.stdout
        params = {"name": tool, "arguments": arguments}
        for number in range(count):
            self._send({"id": f"at once {number}", "method": "tools/call", "params": params})
        while count:
            reply = json.loads(self._process.stdout.readline())
            if "id" in reply and reply["result"].get("isError"):
                raise RuntimeError(reply)
            count -= "id" in reply

    def megabytes(self) -> float:
        """Resident memory of the server and all its workers."""
        server = psutil.Process(self._process.pid)
        total = 0
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / 1e6

    def cpu_seconds(self) -> float:
        """Used so far by the server and all its workers."""
        server = psutil.Process(self._process.pid)
        return sum(sum(each.cpu_times()[:4]) for each in [server, *server.children(recursive=True)])

    def peak_megabytes(self, work: Callable[[], object]) -> float:
        """Sampled every 10 ms. Sampling costs time, so do not time the same run."""
        samples = [self.megabytes()]
        done = threading.Event()

        def sample() -> None:
            while not done.wait(0.01):
                samples.append(self.megabytes())

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            work()
        finally:
            done.set()
            sampler.join()
        return max(*samples, self.megabytes())

    def _send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._process.stdin.flush()


@contextmanager
def started(command: Sequence[object], **environment: str) -> Iterator[Server]:
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
    ) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


@contextmanager
def workbench(*flags: object, **environment: str) -> Iterator[Server]:
    with (
        tempfile.TemporaryDirectory() as home,
        started([*COMMAND, "serve", *flags], **isolated(home) | environment) as server,
    ):
        yield server


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def time_and_cpu(
    name: str,
    server: Server,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    reference_name: str,
    target: float,
    runs: int = 7,
) -> Iterator[Figure]:
    """`theirs` runs programs. CPU time, a mean, is the figure that other load disturbs least."""
    before = server.cpu_seconds(), sum(os.times()[2:4])
    first, second = side_by_side(ours, theirs, runs=runs)
    yield Figure(name, first * 1000, second * 1000, reference_name, "ms", target)
    after = server.cpu_seconds(), sum(os.times()[2:4])
    first, second = ((end - start) / (runs + 1) for start, end in zip(before, after, strict=True))
    yield Figure(f"{name}, CPU time", first * 1000, second * 1000, reference_name, "ms")


def side_by_side(*works: Callable[[], object], runs: int = 7, repeats: int = 1) -> list[float]:
    """Median seconds of each. They take turns after a warm-up, so noise falls on all alike."""
    rounds = [[seconds(work, repeats) for work in works] for _ in range(runs + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
