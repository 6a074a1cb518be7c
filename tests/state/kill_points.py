"""Kills a change with SIGKILL at each of its writes in turn, and checks what is left.

A program of its own, because it forks for every point and pytest has threads running.
"""

import gc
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

from tests.support.trees import make, picture
from workbench_mcp import Settings, create_server

WRITES = {"commit", "fsync", "mkdir", "replace", "rmdir", "truncate", "unlink", "writelines"}


def is_write(function):
    on_text = isinstance(getattr(function, "__self__", None), str | bytes)
    return function.__name__ in WRITES and not on_text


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


def call(server, tool, arguments):
    result = anyio.run(server.call_tool, tool, arguments)
    assert not result.is_error, result.content[0].text
    return result.structured_content


def main(home, roots, tool, arguments):
    def start():
        return create_server(Settings(home=home, files={"roots": roots}, toolsets=["files"]))

    def reset():
        for folder in (home, *roots):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        make(roots[0], {"a": "old\n" * 9_000, "hard": "old\n" * 9_000, "d/x": "x", "d/e/y": "y"})
        os.link(roots[0] / "hard", home / "second-name")
        shutil.copytree(empty_state, home / "state")

    def pictures():
        return [picture(root) for root in roots]

    def change(killed_at):
        server, writes = start(), iter(range(1000))

        def watch(frame, event, function):
            if event == "c_call" and is_write(function) and next(writes) == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)

        threading.setprofile(watch)
        call(server, tool, arguments)

    def check_restart():
        server = start()
        found = pictures()
        changes = call(server, "list_changes", {})["changes"]
        assert len(changes) <= 1
        assert found == (new if changes else old)
        if changes:
            call(server, "undo_change", {"change_id": changes[0]["id"]})
            assert pictures() == old

    empty_state = home.with_name("empty-state")
    call(start(), "list_changes", {})
    gc.collect()  # Closes the database.
    (home / "state").rename(empty_state)
    reset()
    old = pictures()
    call(start(), tool, arguments)  # In this process, so that no fork has to import anything.
    gc.collect()
    gc.freeze()
    new = pictures()
    torn = 0
    for point in range(1000):
        reset()
        if not in_child(partial(change, point)):
            print(json.dumps({"points": point, "torn": torn}))
            return
        torn += any(
            found.get(name) not in (before.get(name), after.get(name))
            for found, before, after in zip(pictures(), old, new, strict=True)
            for name in before | after
        )
        in_child(check_restart)


if __name__ == "__main__":
    home, roots, tool, arguments = json.loads(sys.argv[1])
    main(Path(home), list(map(Path, roots)), tool, arguments)
