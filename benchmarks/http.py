"""A team's server under load, with tokens, beside an empty tool on the bare SDK."""

import asyncio
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import COMMAND, SCALE, Figure, isolated
from benchmarks.peers import BARE_SDK

CLIENTS, CALLS = 64, 10_000 * SCALE

_TOKENS = 8
_ROUNDS, _CALLS_A_ROUND = 7, 1_000
_PROTOCOL = "2026-07-28"
_BARE = f"""{BARE_SDK}
from workbench_mcp.web.addresses import listen, url_of
import sys, uvicorn

listener = listen("127.0.0.1", 0)
print(url_of("127.0.0.1", listener), file=sys.stderr, flush=True)
config = uvicorn.Config(server.streamable_http_app(), log_level="warning", access_log=False)
uvicorn.Server(config).run([listener])
"""

Request = tuple[str, dict[str, Any], str]
"""A tool, its arguments, and some text that its reply must hold."""


@dataclass(frozen=True)
class _Server:
    process: psutil.Process
    port: int
    tokens: Sequence[str]

    def load(self, numbers: range, request: Callable[[int], Request]) -> tuple[float, float]:
        """Milliseconds a call, on the clock and of the server's CPU. Any error raises."""

        async def clients() -> None:
            left = map(request, numbers)
            await asyncio.gather(*(self._client(number, left) for number in range(CLIENTS)))

        before = self._times()
        asyncio.run(clients())
        wall, cpu = (
            1000 * (a - b) / len(numbers) for a, b in zip(self._times(), before, strict=True)
        )
        return wall, cpu

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def _times(self) -> tuple[float, float]:
        return time.perf_counter(), sum(self.process.cpu_times()[:2])

    async def _client(self, number: int, requests: Iterator[Request]) -> None:
        """Bare HTTP, since a full client costs more than the server that is being timed."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=2**20)
        for tool, arguments, expected in requests:
            writer.write(_post(tool, arguments, self.tokens[number % len(self.tokens)]))
            head = await reader.readuntil(b"\r\n\r\n")
            if length := re.search(rb"content-length: (\d+)", head):
                body = await reader.readexactly(int(length[1]))
            else:  # A slow call is answered as an event stream.
                body = (await reader.readuntil(b"\r\n0\r\n\r\n")).rpartition(b"data: ")[2]
            result = json.loads(body.splitlines()[0]).get("result")
            if not result or result.get("isError") or expected not in result["content"][0]["text"]:
                raise RuntimeError(f"{tool}: {body!r}")
        writer.close()


def measure(scratch: Path) -> Iterator[Figure]:
    (root := scratch / "root").mkdir()
    (root / "note.txt").write_text("A line of a small file.\n" * 20)
    (root / "sales.csv").write_text("amount\n" + "7\n" * 100)
    environment = os.environ | isolated(scratch / "home")
    tokens = [_token(f"client-{number}", environment) for number in range(_TOKENS)]
    serve = [*COMMAND, "serve", str(root), "--transport=http", "--port=0"]
    with _started(serve, scratch / "ours.log", environment, tokens) as ours:
        with _started(
            [sys.executable, "-c", _BARE], scratch / "bare.log", environment, tokens
        ) as bare:
            yield from _small_reads(ours, bare)
        yield _mixed_calls(ours, root)
        yield Figure("The same", ours.megabytes(), 200, "budget", "MB", 1)


def _small_reads(ours: _Server, bare: _Server) -> Iterator[Figure]:
    def run(server: _Server, request: Request) -> tuple[float, float]:
        return server.load(range(_CALLS_A_ROUND), lambda _: request)

    read: Request = ("read_file", {"path": "note.txt"}, "small file")
    rounds = [
        (*run(ours, read), *run(bare, ("empty", {}, "")), *run(bare, ("empty_async", {}, "")))
        for _ in range(_ROUNDS + 1)
    ]
    wall, cpu, bare_wall, bare_cpu, async_wall, async_cpu = map(
        statistics.median, zip(*rounds[1:], strict=True)
    )
    label = f"Time a small read over HTTP, {CLIENTS} clients with tokens"
    yield Figure(label, wall, bare_wall, "empty tool, bare SDK", "ms", 2)
    yield Figure("The same, in the server's CPU time", cpu, bare_cpu, "the same", "ms", 2)
    yield Figure("The same, beside a tool that needs no thread", wall, async_wall, "async", "ms")
    yield Figure("The same, in the server's CPU time", cpu, async_cpu, "async", "ms")


def _mixed_calls(ours: _Server, root: Path) -> Figure:
    def mixed(number: int) -> Request:
        append = {"path": f"log-{number // 10 % 4}", "content": f"{number}\n", "append": True}
        event = {"title": "Booked", "start": f"{_booked_day(number // 100)}T10:00"}
        requests: dict[int, Request] = {
            0: ("write_file", append, "change_id"),
            1: ("list_directory", {"path": "."}, "note.txt"),
            2: ("search_files", {"name_pattern": "*.csv"}, "sales.csv"),
            3: ("list_changes", {"limit": 5}, "changes"),
            4: ("list_events", {"start": "2030-03-01", "end": "2030-03-02"}, "events"),
        }
        if number % 100 == 5:
            return "create_event", event, "change_id"
        if number % 100 == 6:
            return (
                "run_query",
                {"sql": "SELECT sum(amount) FROM sales", "database": "sales.csv"},
                "700",
            )
        return requests.get(number % 10, ("read_file", {"path": "note.txt"}, "small file"))

    ours.load(range(CALLS // 5), mixed)
    early = ours.megabytes()
    ours.load(range(CALLS // 5, CALLS), mixed)
    late = ours.megabytes()
    written = sorted(int(line) for log in root.glob("log-*") for line in log.read_text().split())
    if written != list(range(0, CALLS, 10)):
        raise RuntimeError("An append was lost, or made twice.")
    ours.load(range(CALLS // 100), lambda n: ("list_events", {"start": _booked_day(n)}, "Booked"))
    label = f"Memory after {CALLS:,} mixed calls by {CLIENTS} clients, with no error or lost write"
    return Figure(label, late, early, f"after {CALLS // 5:,}", "MB", 1.1)


def _booked_day(number: int) -> str:
    return (date(2030, 3, 1) + timedelta(weeks=number)).isoformat()


def _token(name: str, environment: dict[str, str]) -> str:
    command = [*COMMAND, "token", "create", name]
    made = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return made.stdout.strip()


@contextmanager
def _started(
    command: list[str], log: Path, environment: dict[str, str], tokens: Sequence[str]
) -> Iterator[_Server]:
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stderr=errors, env=environment) as process,
    ):
        try:
            while not (port := re.search(r"127\.0\.0\.1:(\d+)\D", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.05)
            yield _Server(psutil.Process(process.pid), int(port[1]), tokens)
        finally:
            process.terminate()


def _post(tool: str, arguments: dict[str, Any], token: str) -> bytes:
    meta = {
        "io.modelcontextprotocol/protocolVersion": _PROTOCOL,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return (
        f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:80\r\nAuthorization: Bearer {token}\r\n"
        "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        f"MCP-Protocol-Version: {_PROTOCOL}\r\nMcp-Method: tools/call\r\nMcp-Name: {tool}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
