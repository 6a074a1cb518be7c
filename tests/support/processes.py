"""Real Workbench processes."""

import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from workbench_mcp.settings.model import VARIABLES

WORKBENCH = (sys.executable, "-P", "-m", "workbench_mcp")


def isolate(monkeypatch, home):
    """No test may see the developer's settings, keys or state."""
    for name in VARIABLES:
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("WORKBENCH_HOME", str(home))


def workbench(*arguments, input="", **options):
    """Runs the command to its end, with no terminal."""
    return subprocess.run(
        [*WORKBENCH, *map(str, arguments)],
        input=input,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=False,
        **options,
    )


@contextmanager
def http_server(*flags):
    """Serves on a free loopback port, and gives the URL without a path."""
    with listening("serve", "--transport=http", "--port=0", *flags) as process:
        yield process.url


@contextmanager
def listening(*arguments, **options):
    """The process of a command that announces its URL, with that `url` and a `log` of lines."""
    command = [*WORKBENCH, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            announcement = process.stderr.readline()
            found = re.search(r"http://127\.0\.0\.1:\d+", announcement)
            assert found, announcement + process.stderr.read()
            process.url, process.log = found[0], []
            drain = threading.Thread(target=process.log.extend, args=[process.stderr], daemon=True)
            drain.start()
            yield process
        finally:
            process.terminate()
            process.wait(60)
        drain.join()


def until(condition, seconds=90, pause=0.05):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It did not happen."
        time.sleep(pause)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until_listening(process, port):
    while process.poll() is None:
        with socket.socket() as attempt:
            if attempt.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise AssertionError(f"{process.args} ended before it listened")
