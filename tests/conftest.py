import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.client import connect_in_memory
from tests.support.processes import isolate

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides everything, so there a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("WORKBENCH_TEST_FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", str(report.longrepr)
    return report


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Workbench's own folder."""
    isolate(monkeypatch, tmp_path / "home")
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return (tmp_path / "root").resolve()


@pytest.fixture
def connect(root):
    """`connect(**settings)` gives a client of a server in this process, rooted at `root`."""
    with ExitStack() as stack:

        def start(files=None, **overrides):
            files = {"roots": [root], **(files or {})}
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
