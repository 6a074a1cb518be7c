import json
from pathlib import Path

import pytest

from tests.support.a2a_server import Site, answer, state
from tests.support.planned_model import call, plan, planned_model, say

pytestmark = pytest.mark.slow


def test_the_javascript_client_can_use_every_method_over_both_bindings(run, node_modules, tmp_path):
    with planned_model() as model:
        site = Site(tmp_path / "agent", model)
        token = site.token("script", "--may-approve")
        with site.serve("--toolsets=files") as server:
            task = {
                "url": server.url,
                "token": token,
                "packages": str(node_modules),
                "greeting": plan(say("Hello")),
                "change": plan(call("write_file", path="a", content="x", append=True), say("Done")),
            }
            done = run("node", Path(__file__).with_name("a2a_client.mjs"), json.dumps(task))

    for result in json.loads(done.stdout):
        got, asking, approved, cancelled = result["tasks"]
        assert (answer(got), answer(approved)) == ("Hello", "Done")
        assert (state(asking), state(cancelled)) == ("input_required", "canceled")
        assert result["listed"] == [got["id"]]
        assert result["streamed"] == ["task", "statusUpdate", "artifactUpdate", "statusUpdate"]
        assert result["subscribed"] == ["statusUpdate"]
        assert result["missing"] == "TaskNotFoundError"
    assert (site.root / "a").read_text() == "xx"
