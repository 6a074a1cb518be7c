import os
import subprocess

import pytest

from tests.support.processes import http_server, isolate


@pytest.fixture(scope="package")
def url(tmp_path_factory):
    """One server, on the sample data."""
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("home"))
        with http_server() as address:
            patch.undo()
            yield f"{address}/mcp"


@pytest.fixture
def packages(node_modules):
    return node_modules / "@modelcontextprotocol"


@pytest.fixture
def run(home):
    """Runs another project's client, with no proxy and none of the developer's files."""

    def finish(*command, status=0):
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "WORKBENCH_HOME": str(home),
            "MCP_INSPECTOR_SECRET_STORE": "memory",
            "MCP_AUTO_OPEN_ENABLED": "false",
            "NO_COLOR": "1",
        }
        done = subprocess.run(
            list(map(str, command)),
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return finish
