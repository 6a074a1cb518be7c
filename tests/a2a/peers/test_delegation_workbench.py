"""The client side against `workbench a2a serve`, where the two share conventions."""

import asyncio
from contextlib import ExitStack

import pytest

from tests.a2a.peers.delegating import answer, delegate, said
from tests.support.a2a_server import Site
from tests.support.planned_model import call, plan, planned_model, say
from tests.support.processes import free_port
from workbench_mcp.agent.events import Decision

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def planned():
    with planned_model() as model:
        yield model


@pytest.fixture
def site(tmp_path, planned, dead_url):
    return Site(tmp_path / "b", planned, {"GITHUB_API_URL": dead_url}, a2a={"takeover_seconds": 2})


def write(name):
    return plan(call("write_file", path=name, content="x"), say())


async def test_a_no_needs_no_operator_and_carries_its_reason(site, peers):
    trace = []
    with site.serve() as server:
        peers("b", url=server.url, trusted=True)
        question = await delegate(write("a.txt"))
        result = await answer(
            question, Decision(False, reason="Not there"), on_progress=trace.append
        )
    assert "Not there" in said(result)["answer"]
    assert (list(site.root.iterdir()), "operator" in str(trace)) == ([], False)


async def test_a_yes_without_the_right_waits_for_workbench_approve(site, peers):
    with site.serve() as server:
        peers("b", url=server.url, trusted=True)
        question = await delegate(write("a.txt"))

        def operate(progress):
            if "workbench approve" in progress:
                assert list(site.root.iterdir()) == []
                site.run(*progress.split("`")[1].split()[1:], "--yes")

        result = await answer(question, Decision(allow=True), on_progress=operate)
    assert "created" in said(result)["answer"]


async def test_the_answer_comes_though_the_peer_is_killed(site, peers, planned):
    port, task = free_port(), plan(say("42", hold="thinking"))
    with ExitStack() as servers:
        first = servers.enter_context(site.serve(port=port))
        peers("b", url=first.url, trusted=True)
        waiting = asyncio.create_task(delegate(task))
        await asyncio.to_thread(planned.wait_at, "thinking")
        first.kill()
        first.wait()
        planned.release("thinking")
        servers.enter_context(site.serve(port=port))
        assert said(await waiting)["answer"] == "42"
