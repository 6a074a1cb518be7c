"""A tool only plans, and plans wait for each other only where they overlap."""

import os
import threading
from concurrent.futures import wait
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.state.support import execute
from tests.support.calendars import ics
from tests.support.github import fake_github
from tests.support.processes import workbench
from tests.support.trees import make, picture
from workbench_mcp import Settings, create_server
from workbench_mcp.calls import Call, Effect
from workbench_mcp.control import tools as control_tools
from workbench_mcp.control.plans import Plan
from workbench_mcp.files.changes import execution
from workbench_mcp.files.tools import Edit, FileStep
from workbench_mcp.server.app import TOOLSETS

pytestmark = pytest.mark.usefixtures("either_state")

EVENT = {"title": "A", "start": "2040-01-02T10:00"}


def test_no_changing_or_publishing_tool_touches_anything_itself(client, root, home):
    make(root, {"a": "old", "d/b": "x"})
    change = client.fields("delete_file", path="d/b")["change_id"]
    event = client.fields("create_event", **EVENT)["event"]["id"]
    arguments = {
        "write_file": {"path": "n/a", "content": "x", "create_directories": True},
        "edit_file": {"path": "a", "edits": [Edit(old_text="old", new_text="new")]},
        "move_file": {"source": "a", "destination": "n/b"},
        "copy_file": {"source": "d", "destination": "e"},
        "delete_file": {"path": "a"},
        "change_files": {"steps": [FileStep(action="delete", path="d")]},
        "export_query": {"sql": "SELECT 1 AS n", "path": "n/rows.csv"},
        "undo_change": {"change_id": change},
        "create_event": EVENT | {"start": "2040-01-03T10:00"},
        "update_event": {"event_id": event, "title": "B"},
        "delete_event": {"event_id": event},
        "create_issue": {"title": "A"},
        "comment_on_issue": {"number": 1, "body": "x"},
        "update_issue": {"number": 1, "state": "closed"},
    }

    def everything():
        tables = ("changes", "kept", "calendar_items", "approvals")
        rows = [execute(f"SELECT * FROM {table}") for table in tables]
        return picture(root), picture(home / "state/deleted"), rows

    with fake_github() as github:
        github.add_issue()
        workspace = create_server(
            Settings(files={"roots": [root]}, github=github.settings)
        ).workspace
        before = everything()
        for toolset in (*TOOLSETS.values(), control_tools.toolset):
            for tool in (tool for tool in toolset.tools if tool.effect is not Effect.READ):
                name = tool.function.__name__
                with (call := Call(name, "test").within(workspace)).resources:
                    plan = tool.function(call, **arguments.pop(name))
                assert isinstance(plan, Plan)
                assert plan.post if tool.effect is Effect.PUBLISH else plan.steps
                assert (everything(), github.writes) == (before, []), name
    assert arguments == {}


@contextmanager
def held_feed():
    asked, released = threading.Event(), threading.Event()

    class Feed(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            released.wait(60)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(ics().encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Feed) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", asked, released
        finally:
            released.set()
            server.shutdown()


def test_a_slow_feed_holds_up_no_other_change_and_its_booking_looks_again(connect):
    with held_feed() as (url, asked, released):
        slow = connect(calendar={"sources": {"feed": {"ics": url}}, "timeout_seconds": 60})
        booking = slow.start("create_event", **EVENT)
        assert asked.wait(30)

        slow.fields("write_file", path="a", content="x")
        connect().fields("create_event", **EVENT | {"title": "Quicker"})

        assert not booking.done()
        released.set()
        assert booking.result().is_error
        assert "Quicker" in booking.result().content[0].text


@pytest.fixture
def held_copy(monkeypatch, connect, root):
    """A copy to `copy` that has been journalled, and is being written until it is released."""
    begun, released, write_tree = threading.Event(), threading.Event(), execution.write_tree

    def slowly(*values, **named):
        monkeypatch.setattr(execution, "write_tree", write_tree)
        begun.set()
        released.wait(60)
        write_tree(*values, **named)

    make(root, {"d/a": "x"})
    monkeypatch.setattr(execution, "write_tree", slowly)
    copying = connect().start("copy_file", source="d", destination="copy")
    assert begun.wait(30)
    yield copying, released.set
    released.set()


def test_a_slow_change_holds_up_only_the_changes_that_overlap_it(connect, root, held_copy):
    (copying, release), other = held_copy, connect()

    other.fields("write_file", path="elsewhere", content="x")
    assert len(other.fields("list_changes")["changes"]) == 1
    inside = other.start("write_file", path="copy/a", content="y", create_directories=True)
    assert not wait([copying, inside], 0.3).done
    release()

    assert not copying.result().is_error
    assert inside.result().structured_content["action"] == "updated"
    assert (root / "copy/a").read_text() == "y"


def test_a_plan_that_another_program_gets_ahead_of_leaves_nothing_behind(root, held_copy):
    copying, release = held_copy
    make(root, {"copy": "theirs"})
    release()
    assert "never overwritten" in copying.result().content[0].text
    assert (sorted(os.listdir(root)), (root / "copy").read_text()) == (["copy", "d"], "theirs")


@pytest.mark.slow
def test_what_the_user_does_in_a_terminal_is_logged_too(client, home):
    client.fields("write_file", path="a", content="x")
    assert "Removed" in workbench("undo").stdout
    assert "tool=undo_change" in (home / "state/server.log").read_text()
