"""A request that is repeated under its key gets the first reply, and changes nothing."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from mcp_types import ElicitResult

from tests.state.support import execute
from tests.support.client import connect_to
from tests.support.github import TOKEN, fake_github
from tests.support.processes import listening, until
from tests.support.trees import make, picture
from workbench_mcp import Settings, create_server
from workbench_mcp.calls import IDEMPOTENCY_KEY, IF_VERSION_KEY, PREVIEW_KEY
from workbench_mcp.control import replies
from workbench_mcp.errors import ToolFailure
from workbench_mcp.rights import EVERY_RIGHT
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.web.callers import Caller, acting_for
from workbench_mcp.workspace import Workspace

pytestmark = pytest.mark.usefixtures("either_state")

APPEND = {"path": "log", "content": "x", "append": True}


def keyed(client, tool, arguments, key="k", meta=None):
    result = client.request(
        "call_tool", tool, arguments, meta={IDEMPOTENCY_KEY: key, **(meta or {})}
    )
    return json.loads(result.content[0].text)


def race(clients, tool, arguments):
    with ThreadPoolExecutor(6) as threads:
        first, *others = threads.map(lambda client: keyed(client, tool, arguments), clients * 3)
    assert others == [first] * len(others)
    assert first["ok"], first
    return first


@pytest.fixture
def github():
    with fake_github() as fake:
        yield fake


def test_racing_repeats_of_every_change_make_it_once(connect, root):
    servers = [connect(), connect()]
    race(servers, "write_file", APPEND)
    race(servers, "edit_file", {"path": "log", "edits": [{"old_text": "x", "new_text": "xy"}]})
    race(servers, "copy_file", {"source": "log", "destination": "copy"})
    race(servers, "move_file", {"source": "copy", "destination": "moved"})
    deleted = race(servers, "delete_file", {"path": "moved"})
    race(servers, "undo_change", {"change_id": deleted["change_id"]})
    event = race(servers, "create_event", {"title": "A", "start": "2040-01-02T10:00"})["event"]
    race(servers, "update_event", {"event_id": event["id"], "title": "B"})
    race(servers, "delete_event", {"event_id": event["id"]})
    assert keyed(servers[0], "delete_file", {"path": "moved"}) == deleted
    assert {each.name: each.read_text() for each in root.iterdir()} == {"log": "xy", "moved": "xy"}
    assert len(servers[0].fields("list_changes")["changes"]) == 9


def test_a_repeat_wins_over_the_version_that_it_made_stale(client, root):
    make(root, {"log": ""})
    version = {
        IF_VERSION_KEY: keyed(client, "write_file", APPEND, meta={PREVIEW_KEY: True})["version"]
    }
    first = keyed(client, "write_file", APPEND, meta=version)
    assert keyed(client, "write_file", APPEND, meta=version) == first
    assert "has changed since" in keyed(client, "write_file", APPEND, "other", version)["error"]
    assert (root / "log").read_text() == "x"


def test_a_key_stands_for_one_call_by_one_caller_and_keeps_no_failure(connect, client, root):
    move = {"source": "log", "destination": "moved"}
    assert not keyed(client, "move_file", move)["ok"]
    keyed(client, "write_file", APPEND)
    keyed(client, "write_file", APPEND | {"content": "y"})
    with acting_for(Caller("token:other", "other", EVERY_RIGHT)):
        keyed(connect(), "write_file", APPEND)
    assert keyed(client, "move_file", move)["ok"]
    assert (root / "moved").read_text() == "xyx"


def test_a_change_that_cannot_be_settled_is_not_made_again(client, root):
    make(root, {"log": ""})
    keyed(client, "write_file", APPEND)
    execute("UPDATE changes SET status = 'pending'")
    away = root.rename(root.with_name("away"))
    root.write_text("not a folder")
    assert "cannot yet be told" in keyed(client, "write_file", APPEND)["error"]
    root.unlink()
    before = picture(away.rename(root))
    assert keyed(client, "write_file", APPEND)["ok"]
    assert picture(root) == before


def test_a_post_is_asked_about_and_sent_once(github):
    questions = []

    async def accept(context, params):
        questions.append(params.message)
        return ElicitResult(action="accept", content={"approve": True})

    def replica(mode):
        server = create_server(Settings(github=github.settings))
        return connect_to(server, mode=mode, elicitation_callback=accept)

    with replica("auto") as one, replica("legacy") as other:
        first = race([one, other], "create_issue", {"title": "A"})
        questions.clear()
        assert race([one, other], "create_issue", {"title": "A"}) == first
    assert (questions, len(github.writes)) == ([], 1)


def test_a_repeat_of_a_draft_that_the_user_has_posted_gets_the_reply(connect, github):
    client = connect(github=github.settings)
    outbox = Workspace(Settings(github=github.settings), at_terminal=True).control.outbox
    keyed(client, "create_issue", {"title": "A"})
    github.canned.append((422, {}, {"message": "No"}))
    with pytest.raises(ToolFailure, match="Nothing was posted"):
        outbox.release(*outbox.approvals.waiting(), "the user")
    posted = outbox.release(*outbox.approvals.waiting(), "the user")
    assert keyed(client, "create_issue", {"title": "A"}) == {"ok": True, **posted}
    assert outbox.approvals.waiting() == []


def test_a_post_is_sent_again_only_if_it_surely_failed(connect, github):
    client = connect(github=github.settings | {"writes": "allow"})
    github.canned += [(422, {}, {"message": "No"}), "hang up"]
    refused, lost, repeat = (keyed(client, "create_issue", {"title": "A"}) for _ in range(3))
    assert "Nothing was posted" in refused["error"]
    assert not lost["ok"]
    assert "not known whether it was posted. It was not sent again" in repeat["error"]
    assert len(github.writes) == 2


@pytest.mark.slow
def test_a_post_whose_server_was_killed_while_sending_is_not_sent_again(
    connect, github, home, monkeypatch
):
    (home / "config.toml").write_text('[github]\nwrites = "allow"\ndefault_repo = "acme/app"')
    monkeypatch.setenv("GITHUB_API_URL", github.url)
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    github.canned.append("stall")
    with listening("serve", "--transport=http", "--port=0") as server, ThreadPoolExecutor() as pool:

        def send():
            with connect_to(f"{server.url}/mcp") as client:
                keyed(client, "create_issue", {"title": "A"})

        sending = pool.submit(send)
        until(lambda: github.writes)
        server.kill()
        assert sending.exception()
    assert "not sent again" in keyed(connect(), "create_issue", {"title": "A"})["error"]
    assert len(github.writes) == 1


def test_two_transactions_may_take_one_key_at_once():
    def tie(number):
        with database.writing() as connection:
            replies.tie(connection, ["k"], reply={"number": number})

    with closing(StateDatabase.of(Settings())) as database, ThreadPoolExecutor(4) as threads:
        list(threads.map(tie, range(20)))
        with database.reading() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM replies").scalar() == 1
