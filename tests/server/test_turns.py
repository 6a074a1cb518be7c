"""One caller's slow calls do not keep another's waiting."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from tests.support.client import connect_to
from tests.support.processes import until
from workbench_mcp import Settings, create_server
from workbench_mcp.calls import Call
from workbench_mcp.rights import Rights
from workbench_mcp.sql import running
from workbench_mcp.web.callers import Caller, acting_for
from workbench_mcp.workers import FairTurns, KeptWaiting

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


def test_a_turn_goes_to_the_caller_with_the_fewest_and_a_newcomer_gets_one_more():
    turns, order = FairTurns(2), []

    def take(caller, seconds=0, **more):
        return turns.take(Call("test", caller, **more), time.monotonic() + seconds)

    def queue_up(caller):
        told = []

        def work():
            with take(caller, 60, on_progress=lambda _, text: told.append(text)):
                order.append(caller)

        threads.submit(work)
        assert "waiting" in until(lambda: told)[0]

    with ThreadPoolExecutor() as threads, ExitStack() as others, ExitStack() as first:
        first.enter_context(take("a"))
        for caller in "abc":
            others.enter_context(take(caller))
        for caller in "ad":
            with pytest.raises(KeptWaiting, match=r"waited .* did not run"), take(caller):
                pass
        queue_up("a")
        queue_up("d")
        first.close()
        assert until(lambda: order) == ["d"]
    assert order == ["d", "a"]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sample", "figures.csv"])
def test_a_query_is_answered_while_another_callers_go_on(root, monkeypatch, database):
    monkeypatch.setattr(running, "WORKERS", 1)
    (root / "figures.csv").write_text("n\n1\n")
    limits = {"timeout_seconds": 3600}
    server = create_server(Settings(toolsets=["sql"], files={"roots": [root]}, sql=limits))
    before = {*psutil.Process().children()}
    with connect_to(server) as client:

        def start(name, sql):
            with acting_for(Caller(name, name, Rights.to())):
                return client.start("run_query", sql=sql, database=database)

        slow = [start("busy", ENDLESS) for _ in range(3)]
        until(lambda: {*psutil.Process().children()} - before)

        quick = start("other", "SELECT 1 AS n")

        try:
            assert quick.result(90).structured_content["rows"] == [{"n": 1}]
            assert not any(each.done() for each in slow)
        finally:
            for each in slow:
                each.cancel()
