import json
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.agent.conftest import (  # noqa: F401
    agent_flags,
    ask,
    chat,
    dead_url,
    folder,
    graph,
    model,
    run,
    server,
    unused_model,
    wire,
)


class Agents:
    """The process of `plain_agent.py`, and what it has seen during this test."""

    def __init__(self, url, other_origin):
        self.url, self.other_origin = url, other_origin
        self._log = []

    def get(self, path):
        return httpx2.get(f"{self.url}{path}", trust_env=False, timeout=60)

    def seen(self, key):
        self._log += self.get("/log").json()
        return [entry for entry in self._log if key in entry]

    @property
    def tasks(self):
        return [(entry["agent"], entry["text"]) for entry in self.seen("text")]


@pytest.fixture(scope="session")
def agents_urls():
    command = [sys.executable, "-P", Path(__file__).with_name("plain_agent.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()
        finally:
            process.kill()


@pytest.fixture
def agents(agents_urls):
    agents = Agents(*agents_urls)
    agents.get("/log")
    return agents


@pytest.fixture
def peers(home, agents, dead_url):  # noqa: F811
    """`peers("analyst", trusted=True)` adds those agents to the config. "dead" is not running."""

    def add(*names, **settings):
        with (home / "config.toml").open("a") as config:
            for name in names:
                url = dead_url if name == "dead" else f"{agents.url}/{name}"
                fields = {"url": url, **settings}.items()
                config.write(f"[peers.{name}]\n")
                config.writelines(f"{key} = {json.dumps(value)}\n" for key, value in fields)

    return add
