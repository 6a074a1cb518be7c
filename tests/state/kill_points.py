"""Kills a change with SIGKILL at each of its writes in turn, checks what is left, and repeats it.

A program of its own, because it forks for every point and pytest has threads running.
"""

import gc
import io
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from functools import partial
from pathlib import Path

import anyio
from mcp import Client

from tests.state.support import execute, state
from tests.support.trees import make, picture
from workbench_mcp import Settings, create_server
from workbench_mcp.calls import IDEMPOTENCY_KEY

UNFORESEEABLE = {"version", "change_id", "undid", "event"}  # Or different in each run.
CALLS_THAT_WRITE = {"do_commit", "rename_without_replacing"}
WRITES = {"fsync", "mkdir", "replace", "rmdir", "truncate", "unlink", "writelines"}


def is_write(frame, event, function):
    if event != "c_call":
        return event == "call" and frame.f_code.co_name in CALLS_THAT_WRITE
    # By its owner too, as strings and dates also have a `replace`.
    owner, name = getattr(function, "__self__", None), function.__name__
    is_append = name == "write" and isinstance(owner, io.FileIO)
    is_on_disk = owner is os.fsync.__self__ or isinstance(owner, io.IOBase)
    return is_append or (name in WRITES and is_on_disk)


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


def call(server, tool, arguments, key=None):
    async def request():
        async with Client(server) as client:
            return await client.call_tool(tool, arguments, meta={IDEMPOTENCY_KEY: key})

    result = anyio.run(request)
    assert not result.is_error, result.content[0].text
    return result.structured_content


def foreseeable(reply):
    return {name: value for name, value in reply.items() if name not in UNFORESEEABLE}


def main(home, roots, tool, arguments):
    """`undo_change` is given the arguments of the delete or job that it is to take back."""

    def start():
        toolsets = ["calendar" if tool.endswith("event") else "files"]
        return create_server(Settings(files={"roots": roots}, toolsets=toolsets))

    def reset():
        for root in roots:
            shutil.rmtree(root)
            root.mkdir()
        make(roots[0], {"a": "old\n" * 9_000, "hard": "old\n" * 9_000, "d/x": "x", "d/e/y": "y"})
        (home / "second-name").unlink(missing_ok=True)
        os.link(roots[0] / "hard", home / "second-name")
        with state() as database, database.writing() as connection:
            for table in ("changes", "calendar_items"):
                connection.exec_driver_sql(f"DELETE FROM {table}")

    def prepare(server):
        if tool != "undo_change":
            return arguments
        earlier = "change_files" if "steps" in arguments else "delete_file"
        return {"change_id": call(server, earlier, arguments, "before")["change_id"]}

    def pictures(server):
        with server.workspace.database.reading() as connection:
            events = connection.exec_driver_sql("SELECT count(*) FROM calendar_items").scalar()
        return [*map(picture, roots), events]

    def listed(server):
        return [
            each for each in call(server, "list_changes", {})["changes"] if each["tool"] == tool
        ]

    def change(killed_at):
        server, writes = start(), iter(range(1000))
        given = prepare(server)

        def watch(frame, event, function):
            if is_write(frame, event, function) and next(writes) == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)

        threading.setprofile(watch)
        call(server, tool, given, "key")

    def check_restart():
        with state() as database:
            for (change_id,) in execute("SELECT id FROM changes WHERE status = 'pending'"):
                with database.lock(f"unsettled-{change_id}"):
                    pass  # PostgreSQL takes a moment to see that a holder has died.
        server = start()
        found, changes = pictures(server), listed(server)
        assert len(changes) <= 1
        assert found == (new if changes else old)
        repeat = call(server, tool, prepare(server), "key")
        assert foreseeable(repeat) == foreseeable(first)
        assert repeat.keys() | {"version"} == first.keys() | {"version"}
        assert [each["id"] for each in listed(server)] == [repeat["change_id"]]
        assert pictures(server) == new
        call(server, "undo_change", {"change_id": repeat["change_id"]})
        assert pictures(server) == old

    reset()
    server = start()  # In this process, so that no fork has to import anything.
    given = prepare(server)
    old = pictures(server)
    first = call(server, tool, given, "key")
    new = pictures(server)
    listed(server)
    call(server, "undo_change", {"change_id": first["change_id"]})
    server.workspace.database.close()
    gc.collect()
    gc.disable()
    torn = 0
    for point in range(1000):
        reset()
        if not in_child(partial(change, point)):
            print(json.dumps({"points": point, "torn": torn}))
            return
        torn += any(
            found.get(name) not in (before.get(name), after.get(name))
            for found, before, after in zip(map(picture, roots), old, new, strict=False)
            for name in before | after
        )
        in_child(check_restart)


if __name__ == "__main__":
    home, roots, tool, arguments = json.loads(sys.argv[1])
    main(Path(home), list(map(Path, roots)), tool, arguments)
