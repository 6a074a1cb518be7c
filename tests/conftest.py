import gc
import os
import secrets
import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from hypothesis import settings

from tests.support.certificates import unused_authority
from tests.support.client import connect_in_memory
from tests.support.fork_server import forking
from tests.support.processes import isolate
from tests.support.schemas import sharing_schemas
from workbench_mcp.state.database import StateDatabase

DOMAINS = {"a2a", "agent", "calendar", "documents", "files", "github", "peers"}

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Or each full collection of garbage would go through every library that is loaded."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides everything, so there a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("WORKBENCH_TEST_FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report


@pytest.fixture(scope="session", autouse=True)
def no_public_authorities(tmp_path_factory):
    """No test talks to a public host, and each HTTP client would spend 50 ms on their list."""
    file = tmp_path_factory.mktemp("authorities") / "nobody.pem"
    file.write_bytes(unused_authority())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(file))
        patch.setenv("SSL_CERT_DIR", str(file.parent))
        yield


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    with forking() as server:
        yield server


@pytest.fixture(scope="session", autouse=True)
def shared_schemas():
    with sharing_schemas():
        yield


@pytest.fixture(autouse=True)
def cold_start(request, fork_server, monkeypatch):
    if request.node.get_closest_marker("cold_start"):
        monkeypatch.setattr(fork_server, "enabled", False)


@pytest.fixture(autouse=True)
def home(request, tmp_path, monkeypatch):
    """Workbench's own folder."""
    isolate(monkeypatch, tmp_path / "home")
    (tmp_path / "home").mkdir()
    if request.path.parent.name in DOMAINS and not request.node.get_closest_marker("first_use"):
        shutil.copytree(request.getfixturevalue("empty_state"), tmp_path / "home" / "state")
    return tmp_path / "home"


@pytest.fixture(scope="session")
def empty_state(tmp_path_factory):
    """Making the tables takes longer than most tests of a domain, so those get a copy."""
    folder = tmp_path_factory.mktemp("empty") / "state"
    with closing(StateDatabase(folder)) as database, database.reading():
        return folder


@pytest.fixture
def state_url():
    """An empty PostgreSQL database, owned by an ordinary role of the same name."""
    import psycopg

    if not (url := os.environ.get("WORKBENCH_TEST_POSTGRES_URL")):
        pytest.skip("WORKBENCH_TEST_POSTGRES_URL does not name a PostgreSQL superuser's URL")
    name, password = f"state_{secrets.token_hex(6)}", secrets.token_hex(12)
    address = urlsplit(url).netloc.rpartition("@")[2]
    with psycopg.connect(url, autocommit=True) as cluster:
        cluster.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        cluster.execute(f"CREATE DATABASE {name} OWNER {name}")
        yield f"postgresql://{name}:{password}@{address}/{name}"
        cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")
        cluster.execute(f"DROP ROLE {name}")


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def either_state(request, home, monkeypatch):
    """Runs a test on both databases. List it before any fixture that starts a server."""
    if request.param == "postgres":
        monkeypatch.setenv("WORKBENCH_STATE_URL", request.getfixturevalue("state_url"))
    return request.param


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return (tmp_path / "root").resolve()


@pytest.fixture
def toolsets():
    """A domain's tests name their own, as declaring tools is most of what a small test costs."""


@pytest.fixture
def connect(root, toolsets):
    """`connect(**settings)` gives a client of a server in this process, rooted at `root`."""
    with ExitStack() as stack:

        def start(files=None, **overrides):
            files = {"roots": [root], **(files or {})}
            overrides = ({"toolsets": toolsets} if toolsets else {}) | overrides
            return stack.enter_context(connect_in_memory(files=files, **overrides))

        yield start


@pytest.fixture
def client(connect):
    return connect()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def test_data():
    if not (folder := os.environ.get("WORKBENCH_TEST_DATA")):
        pytest.skip("WORKBENCH_TEST_DATA does not name the folder of public test files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def node_modules():
    if not (folder := os.environ.get("WORKBENCH_TEST_NODE_MODULES")):
        pytest.skip("WORKBENCH_TEST_NODE_MODULES is not set; see .ci/node.sh")
    return Path(folder).resolve()
