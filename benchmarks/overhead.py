"""What it costs to have all four toolsets on: start-up, memory, tokens, and the smallest calls."""

import json
import sqlite3
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

from benchmarks.harness import SCALE, Figure, Server, side_by_side, workbench
from benchmarks.peers import NodePeers, bare_sdk

_STARTS, _CALLS = 11, 1000
_QUERY = "SELECT name FROM items"
# With these, the tools that post are listed too. None is called.
_GITHUB = {"GITHUB_TOKEN": "unused", "GITHUB_DEFAULT_REPO": "acme/app"}

Starter = Callable[[], AbstractContextManager[Server]]


def measure(scratch: Path) -> Iterator[Figure]:
    peers = NodePeers(scratch)
    (root := scratch / "root").mkdir()
    (note := root / "note.txt").write_text("A line of a small file.\n" * 20 * SCALE)
    with closing(sqlite3.connect(database := scratch / "shop.db")) as connection, connection:
        connection.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT)")
        connection.executemany("INSERT INTO items VALUES (NULL, ?)", [["lamp"]] * SCALE)
    starters: list[Starter] = [
        partial(workbench, root, "--db", database, **_GITHUB),
        bare_sdk,
        partial(peers.filesystem, root),
        partial(peers.dbhub, database),
    ]
    yield from _starts(starters)
    with (
        starters[0]() as ours,
        starters[1]() as bare,
        starters[2]() as node,
        starters[3]() as dbhub,
    ):
        size = _definitions_size(ours)
        yield Figure("Definitions of all tools", size, 14_500, "limit", "bytes", 1)
        yield Figure("The same", size, _definitions_size(node), "filesystem server", "bytes")
        read, query, empty, empty_async, node_read, node_query = (
            1000 * seconds
            for seconds in side_by_side(
                lambda: ours.call("read_file", path=str(note)),
                lambda: ours.call("run_query", sql=_QUERY),
                lambda: bare.call("empty"),
                lambda: bare.call("empty_async"),
                lambda: node.call("read_text_file", path=str(note)),
                lambda: dbhub.call("execute_sql", sql=_QUERY),
                runs=_CALLS // 50,
                repeats=50,
            )
        )
        yield Figure("A small read_file", read, empty, "empty tool, bare SDK", "ms", 1.3)
        yield Figure("The same", read, empty_async, "empty async tool, bare SDK", "ms")
        yield Figure("The same", read, node_read, "filesystem server", "ms")
        yield Figure("A small run_query", query, empty, "empty tool, bare SDK", "ms", 2)
        yield Figure("The same", query, empty_async, "empty async tool, bare SDK", "ms")
        yield Figure("The same", query, node_query, "dbhub", "ms")
        both = node.megabytes() + dbhub.megabytes()
        yield Figure("Memory after those calls", ours.megabytes(), both, "both peers", "MB")


def _starts(starters: list[Starter]) -> Iterator[Figure]:
    rounds = [[value for each in starters for value in _start(each)] for _ in range(_STARTS + 1)]
    medians = [statistics.median(values) for values in zip(*rounds[1:], strict=True)]
    (ours, bare, node, dbhub), (idle, bare_idle, *peers_idle) = medians[::2], medians[1::2]
    yield Figure("Start to first tools/list", ours, bare, "bare SDK", "ms", 1.1)
    yield Figure("The same", ours, node + dbhub, "filesystem server, then dbhub", "ms", 1)
    yield Figure("The same", ours, node, "filesystem server", "ms")
    yield Figure("Idle memory", idle, sum(peers_idle), "both peers", "MB", 0.5)
    yield Figure("The same", idle, peers_idle[0], "filesystem server", "MB", 1)
    yield Figure("The same", idle, bare_idle, "bare SDK", "MB")


def _start(starter: Starter) -> tuple[float, float]:
    """Milliseconds to the list of tools, and megabytes then."""
    begun = time.perf_counter()
    with starter() as server:
        server.request("tools/list")
        return 1000 * (time.perf_counter() - begun), server.megabytes()


def _definitions_size(server: Server) -> int:
    tools = server.request("tools/list")["tools"]
    shown = [{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in tools]
    return len(json.dumps(shown, separators=(",", ":"), ensure_ascii=False).encode())
