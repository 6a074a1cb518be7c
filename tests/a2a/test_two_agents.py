"""One Workbench delegates to another."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from tests.support.a2a_server import Caller, Site, answer, approval_id, state, status_text
from tests.support.github import TOKEN, fake_github
from tests.support.planned_model import call, plan, say
from tests.support.processes import free_port, until

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "delegation" / "run.py"
APPEND = call("write_file", path="log.txt", content="x", append=True)


def delegate(*steps):
    return call("delegate", task=plan(*steps))


def test_the_example_has_one_agent_report_on_its_database_and_the_other_note_it(
    tmp_path, monkeypatch, capfd
):
    # In this process, so that the programs which it starts are forks.
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path / "kept")])

    with pytest.raises(SystemExit) as done:
        runpy.run_path(str(EXAMPLE), run_name="__main__")

    said = capfd.readouterr().err
    assert done.value.code == 0, said
    [report], [notes] = (
        [*(tmp_path / "kept" / name / "files").iterdir()] for name in ("analyst", "assistant")
    )
    assert report.read_text() == "# Sales by region\n\n- North: 1650\n- West: 975\n- South: 925\n"
    assert (notes.name, notes.read_text().splitlines()[1]) == ("notes.md", "- North: 1650")
    assert "analyst: Calling run_query" in said


def test_a_cycle_ends_rows_are_passed_on_and_a_narrow_token_cannot_delegate(tmp_path, model):
    port, site = free_port(), Site(tmp_path, model)
    full, narrow = site.token("full"), site.token("narrow", "--read-only")
    itself = {"url": f"http://127.0.0.1:{port}", "token": full, "trusted": True}
    site.configure(a2a={"max_depth": 2}, peers={"itself": itself})
    rows = call("run_query", sql="SELECT 7 AS n")
    deepest = delegate(rows, delegate(delegate(say("too deep", hold="third")), say()), say())

    with site.serve(port=port) as server:
        caller = Caller(server.url, full)
        ended = caller.send(plan(deepest, say()))
        tasks = caller.rpc("ListTasks")["totalSize"]
        refused = Caller(server.url, narrow).send(plan(deepest, say()))

    assert "already been delegated 2 deep" in answer(ended)
    assert tasks == 3
    assert json.loads(answer(ended))["queries"] == [ended["artifacts"][1]["parts"][0]["data"]]
    assert ended["artifacts"][1]["parts"][0]["data"]["rows"] == [{"n": 7}]
    assert not model.has_reached("third")
    assert "no tool 'delegate'" in answer(refused)


def test_a_peers_question_and_its_mark_travel_back_to_the_first_caller(tmp_path, model):
    with fake_github() as github:
        variables = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}
        far = Site(tmp_path / "far", model, variables | {"GITHUB_DEFAULT_REPO": "acme/app"})
        near = Site(tmp_path / "near", model)
        token = far.token("near", "--may-approve")
        with far.serve() as peer:
            near.configure(peers={"far": {"url": peer.url, "token": token, "trusted": True}})
            with near.serve("--accept-changes") as server:
                caller = Caller(server.url)
                task = caller.send(plan(delegate(APPEND, say("written")), say()))
                assert "+x" in status_text(task)
                assert not (far.root / "log.txt").exists()
                near.run("approve", approval_id(task), "--yes")
                done = caller.settled(task)
                marked = caller.send(plan(delegate(call("list_issues"), say()), APPEND, say()))

    assert json.loads(answer(done))["answer"] == "written"
    assert done["artifacts"][0]["metadata"] == {"workbench/untrusted": True}
    assert (far.root / "log.txt").read_text() == "x"
    assert state(marked) == "input_required"
    assert not (near.root / "log.txt").exists()


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_delegation_outlasts_its_sender_and_is_not_sent_twice(tmp_path, model, stop):
    far, near = Site(tmp_path / "far", model), Site(tmp_path / "near", model)
    with far.serve("--accept-changes") as peer:
        peers = {"far": {"url": peer.url, "trusted": True}}
        near.configure(peers=peers, http={"drain_seconds": 0.1})
        with near.serve() as server:
            task = Caller(server.url).start(plan(delegate(APPEND, say("once", hold="far")), say()))
            model.wait_at("far")
            getattr(server, stop)()
            server.wait()
        model.release("far")
        with near.serve() as server:
            done = Caller(server.url).settled(task)
        assert Caller(peer.url).rpc("ListTasks")["totalSize"] == 1

    assert json.loads(answer(done))["answer"] == "once"
    assert (far.root / "log.txt").read_text() == "x"


def test_cancelling_a_task_cancels_what_it_delegated(tmp_path, model):
    port, site = free_port(), Site(tmp_path, model)
    site.configure(peers={"itself": {"url": f"http://127.0.0.1:{port}", "trusted": True}})
    with site.serve(port=port) as server:
        caller = Caller(server.url)
        task = caller.start(plan(delegate(say(hold="inner")), say()))
        model.wait_at("inner")

        caller.rpc("CancelTask", id=task["id"])

        until(lambda: caller.rpc("ListTasks", status="TASK_STATE_CANCELED")["totalSize"] == 2)
