"""What the first release stored must open in every later one. Never edit `first_format/`.

`state.sql` is a dump of what that release's commands wrote, with its root and two addresses made
into placeholders. The root is elsewhere now, so an open question is asked twice: as it was shown
then, and with the new path.
"""

import json
import os
import shutil
import socket
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from tests.support.a2a_server import Caller, Site, answer, state
from tests.support.github import TOKEN, fake_github
from tests.support.planned_model import planned_model
from tests.support.processes import free_port
from workbench_mcp import Settings
from workbench_mcp.agent.storage import Pins
from workbench_mcp.state.database import StateDatabase
from workbench_mcp.state.migrations import STEPS

FIXTURE = Path(__file__).with_name("first_format")
FIRST_STEPS = STEPS[:8]
PLANNER = "wb_UsoMhryiio8C14hqtb7auyIJF0Egff4Y8kfK_c5P9Xo"


@pytest.fixture
def site(either_state, root, monkeypatch):
    with planned_model() as model, fake_github() as github:
        variables = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}
        if either_state == "postgres":
            variables["WORKBENCH_STATE_URL"] = os.environ["WORKBENCH_STATE_URL"]
        site = Site(root.parent, model, variables)
        site.github, site.port = github, free_port()
        monkeypatch.setenv("GITHUB_API_URL", github.url)
        shutil.copy(FIXTURE / "config.toml", site.home)
        (root / "notes.txt").write_bytes(b"caf\xe9\r\nnew\r\n")
        dump = (FIXTURE / "state.sql").read_text("utf-8").replace("{root}", root.as_posix())
        dump = dump.replace("{github}", github.url)
        dump = dump.replace("{agent}", f"http://127.0.0.1:{site.port} on {socket.gethostname()}")
        (site.home / "state").mkdir()
        with closing(sqlite3.connect(site.home / "state" / "workbench.sqlite")) as file, file:
            file.executescript(dump)
            as_here = "UPDATE changes SET plan = replace(plan, '/', ?) WHERE domain = 'files'"
            file.execute(as_here, [json.dumps(os.sep).strip('"')])
            [(age,)] = file.execute("SELECT ? - max(updated) FROM conversations", [time.time()])
            # Or it would all have expired.
            file.execute("UPDATE changes SET time = time + ?", [age])
            file.execute("UPDATE approvals SET time = time + ?", [age])
            file.execute("UPDATE conversations SET updated = updated + ?", [age])
            file.execute("UPDATE tasks SET updated = updated + ?", [int(age * 1e6)])
        if either_state == "postgres":
            move_to_postgres(site.home / "state", variables["WORKBENCH_STATE_URL"])
        yield site


def move_to_postgres(folder, url):
    """The same rows, in the tables that the first release's steps make there."""
    source = StateDatabase(folder, FIRST_STEPS)
    target = StateDatabase(folder, FIRST_STEPS, postgres_url=url)
    with closing(source), closing(target), source.reading() as old, target.writing() as new:
        tables = sa.MetaData()
        tables.reflect(new, only=lambda name, _: name != "format")
        for table in tables.sorted_tables:
            for row in old.execute(sa.table(table.name, *map(portable, table.c)).select()):
                given = {name: value for name, value in row._mapping.items() if value is not None}
                new.execute(table.insert(), given)
        new.exec_driver_sql("SELECT setval('changes_position_seq', max(position)) FROM changes")
    (folder / "workbench.sqlite").unlink()


def portable(column):
    return sa.column(column.name, column.type.as_generic())


def test_the_journal_and_the_calendar_open_and_every_change_can_be_undone(site, connect):
    client = connect()
    week = {"start": "2027-03-22", "end": "2027-04-30"}
    post, *undoable = client.fields("list_changes")["changes"]

    assert [event["start"] for event in client.fields("list_events", **week)["events"]] == [
        "2027-03-22T09:00:00+01:00",
        "2027-03-29T09:00:00+02:00",
        "2027-04-05T09:00:00+02:00",
    ]
    assert post["tool"] == "create_issue"
    for change in undoable:
        client.fields("undo_change", change_id=change["id"])
    assert client.fields("list_events", **week)["events"] == []
    assert (site.root / "notes.txt").read_bytes() == b"caf\xe9\r\nold\r\n"
    assert (site.root / "old" / "data.bin").read_bytes() == bytes(range(8))
    with closing(StateDatabase.of(Settings())) as database:
        assert [*Pins(database).of("notes")] == ["read_note"]


@pytest.mark.slow
def test_a_draft_can_be_posted(site):
    listed = site.run("approvals").stdout.splitlines()

    site.run("approve", next(line for line in listed if "create_issue" in line).split()[0], "--yes")

    assert [seen.body["title"] for seen in site.github.writes] == ["Still a draft"]


@pytest.mark.slow
def test_a_conversation_keeps_its_mark_and_its_open_question(site):
    chat = site.run("chat", "--continue", "--accept-changes", input="y\ny\n")

    assert "list_issues" in chat.stderr
    assert "from the chat" in chat.stdout
    assert (site.root / "chat.txt").read_text() == "from the chat"


@pytest.mark.slow
def test_a_token_opens_its_tasks_and_the_waiting_one_goes_on(site):
    with site.serve(port=site.port) as server:
        caller = Caller(server.url, PLANNER)
        waiting, ended = map(caller.get, caller.rpc("ListTasks")["tasks"])
        repeated = caller.send("anything", messageId="first")
        done = caller.reply(caller.reply(waiting, "yes"), "yes")

    assert (state(waiting), answer(ended)) == ("input_required", "the first answer")
    assert repeated["id"] == ended["id"]
    assert json.loads(answer(done).splitlines()[0]) == [{"say": "the first answer"}]
    assert (site.root / "task.txt").read_text() == "from a task"
