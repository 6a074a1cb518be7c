"""Kills a change with SIGKILL at each of its writes in turn, checks what is left, and repeats it.

A program of its own, because it forks for every point and pytest has threads running.
"""

import io
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from functools import partial
from itertools import count
from pathlib import Path

from tests.support.client import connect_to
from tests.support.trees import make, picture
from workbench_mcp import Settings, create_server
from workbench_mcp.calls import IDEMPOTENCY_KEY
from workbench_mcp.workspace import Workspace

UNFORESEEABLE = {"version", "change_id", "undid", "event"}  # Or different in each run.
CALLS_THAT_WRITE = {"do_commit", "rename_without_replacing"}
WRITES = {"fsync", "mkdir", "replace", "rmdir", "truncate", "unlink", "write", "writelines"}


def is_write(function):
    """By its owner too, as strings and dates also have a `replace`."""
    owner = getattr(function, "__self__", None)
    if function.__name__ == "write":
        return isinstance(owner, io.FileIO)
    return owner is os.fsync.__self__ or isinstance(owner, io.IOBase)


def kill_at(point):
    """A profile function. It runs for every call, so it looks at the name first."""
    writes = count()

    def watch(frame, event, function):
        if event == "c_call":
            is_due = function.__name__ in WRITES and is_write(function)
        else:
            is_due = event == "call" and frame.f_code.co_name in CALLS_THAT_WRITE
        if is_due and next(writes) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    return watch


def in_child(work):
    """Returns whether the child was killed."""
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in {0, -signal.SIGKILL}
    return status != 0


def call(client, tool, arguments, key=None):
    result = client.request("call_tool", tool, arguments, meta={IDEMPOTENCY_KEY: key})
    assert not result.is_error, result.content[0].text
    return result.structured_content


def foreseeable(reply):
    return {name: value for name, value in reply.items() if name not in UNFORESEEABLE}


def main(home, roots, tool, arguments):
    """`undo_change` is given the arguments of the delete or job that it is to take back."""
    toolsets = ["calendar" if tool.endswith("event") else "files"]
    settings = Settings(files={"roots": roots}, toolsets=toolsets)
    server = create_server(settings)  # Each fork of it is killed, and it knows nothing of them.
    database = server.workspace.database

    def restart():
        """What a new server does about the journal, without the cost of declaring its tools."""
        workspace = Workspace(settings)
        workspace.database = database
        workspace.start()

    def execute(sql):
        with database.writing() as connection:
            result = connection.exec_driver_sql(sql)
            return result.scalars().all() if result.returns_rows else None

    def prepare(client):
        if tool != "undo_change":
            return arguments
        earlier = "change_files" if "steps" in arguments else "delete_file"
        return {"change_id": call(client, earlier, arguments, "before")["change_id"]}

    def reset(client):
        """Gives the call's arguments."""
        for root in roots:
            shutil.rmtree(root)
            root.mkdir()
        make(roots[0], {"a": "old\n" * 9_000, "hard": "old\n" * 9_000, "d/x": "x", "d/e/y": "y"})
        (home / "second-name").unlink(missing_ok=True)
        os.link(roots[0] / "hard", home / "second-name")
        for table in ("changes", "calendar_items"):
            execute(f"DELETE FROM {table}")
        return prepare(client)

    def pictures():
        return [*map(picture, roots), execute("SELECT count(*) FROM calendar_items")]

    def listed(client):
        return [
            each for each in call(client, "list_changes", {})["changes"] if each["tool"] == tool
        ]

    def change(killed_at):
        with connect_to(server) as client:
            threading.setprofile(kill_at(killed_at))
            call(client, tool, given, "key")

    def check_restart(client):
        found, changes = pictures(), listed(client)
        assert len(changes) <= 1
        assert found == (new if changes else old)
        repeat = call(client, tool, given, "key")
        assert foreseeable(repeat) == foreseeable(first)
        assert repeat.keys() | {"version"} == first.keys() | {"version"}
        assert [each["id"] for each in listed(client)] == [repeat["change_id"]]
        assert pictures() == new
        call(client, "undo_change", {"change_id": repeat["change_id"]})
        assert pictures() == old

    with connect_to(server) as client:
        given, old = reset(client), pictures()
        first, new = call(client, tool, given, "key"), pictures()
        given = reset(client)
    torn = 0
    for point in range(1000):
        database.close()  # A fork must inherit no connection.
        if not in_child(partial(change, point)):
            print(json.dumps({"points": point, "torn": torn}))
            return
        torn += any(
            found.get(name) not in (before.get(name), after.get(name))
            for found, before, after in zip(map(picture, roots), old, new, strict=False)
            for name in before | after
        )
        for change_id in execute("SELECT id FROM changes WHERE status = 'pending'"):
            with database.lock(f"unsettled-{change_id}"):
                pass  # PostgreSQL takes a moment to see that a holder has died.
        restart()
        with connect_to(server) as client:
            check_restart(client)
            given = reset(client)


if __name__ == "__main__":
    home, roots, tool, arguments = json.loads(sys.argv[1])
    main(Path(home), list(map(Path, roots)), tool, arguments)
