"""Real Workbench processes."""

import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from workbench_mcp.settings.layers import VARIABLES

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
    command = [*WORKBENCH, "serve", "--transport=http", "--port=0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            announcement = process.stderr.readline()
            found = re.search(r"http://127\.0\.0\.1:\d+", announcement)
            assert found, announcement
            drain = threading.Thread(target=process.stderr.read, daemon=True)
            drain.start()
            yield found[0]
        finally:
            process.terminate()
            process.wait(30)
        drain.join()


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
