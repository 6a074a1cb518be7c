"""Other MCP servers for the agent to use, as real processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import tomlkit

from tests.support.processes import free_port, until, wait_until_listening


def configure(home, name, **settings):
    file = home / "config.toml"
    config = tomlkit.parse(file.read_text() if file.exists() else "")
    config.setdefault("servers", {})[name] = settings
    file.write_text(tomlkit.dumps(config))


def provided(variable):
    if not (value := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set; see .ci/run")
    return value


class Notes:
    """`notes_server.py`. `kind` is the SDK and the transport, such as "mcp1-http"."""

    def __init__(self, home, folder, kind):
        sdk, self._transport = kind.split("-")
        python = provided("WORKBENCH_TEST_MCP1_PYTHON") if sdk == "mcp1" else sys.executable
        self._command = [
            python,
            "-P",
            str(Path(__file__).with_name("notes_server.py")),
            str(folder),
        ]
        self._home, self._folder = home, folder
        self._port, self._process = free_port(), None
        folder.mkdir()
        (folder / "calls").touch()
        self.describe("Looks a note up.")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        if self._process:
            self.kill()

    def configure(self, **settings):
        if self._transport == "stdio":
            place = {"command": self._command[0], "args": self._command[1:]}
        else:
            path = "sse" if self._transport == "sse" else "mcp"
            place = {"url": f"http://127.0.0.1:{self._port}/{path}", "token": "notes-token"}
        configure(self._home, "notes", **place | settings)

    def describe(self, text):
        """Takes effect at its next start."""
        (self._folder / "description").write_text(text)

    def start(self):
        """Over stdio, that is the agent's job."""
        if self._transport != "stdio":
            self._process = subprocess.Popen([*self._command, self._transport, str(self._port)])
            wait_until_listening(self._process, self._port)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        elif self.is_running:
            psutil.Process(self._pid).kill()
            until(lambda: not self.is_running)

    def restart(self):
        self.kill()
        self.start()

    @property
    def is_running(self):
        try:
            return psutil.Process(self._pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    @property
    def calls(self):
        lines = (self._folder / "calls").read_text().splitlines()
        return [tuple(json.loads(line)) for line in lines]

    @property
    def _pid(self):
        return int((self._folder / "pid").read_text())
