import shutil
from contextlib import ExitStack

import pytest
from mcp_types import Implementation

from tests.support.browser import chromium, find_chromium
from tests.support.client import connect_to
from tests.support.github import TOKEN, fake_github
from tests.support.hosts import scratch_user
from workbench_mcp import Settings, create_server


@pytest.fixture(autouse=True)
def github(home, empty_state, tmp_path, monkeypatch):
    """The doctor looks for hosts and a model too, so those are the test's own as well."""
    shutil.copytree(empty_state, home / "state")
    scratch_user(monkeypatch, tmp_path / "user")
    with fake_github() as fake:
        monkeypatch.setenv("GITHUB_API_URL", fake.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("GITHUB_DEFAULT_REPO", "acme/app")
        monkeypatch.setenv("OLLAMA_HOST", fake.url)
        monkeypatch.setenv("WORKBENCH_TIMEZONE", "Europe/Berlin")
        yield fake


@pytest.fixture
def host(root):
    """`host(name)` gives a client of that name, of a server in this process."""
    with ExitStack() as stack:

        def start(name="desktop", toolsets=("files", "github"), **options):
            server = create_server(Settings(files={"roots": [root]}, toolsets=list(toolsets)))
            info = Implementation(name=name, version="1")
            return stack.enter_context(connect_to(server, client_info=info, **options))

        yield start


@pytest.fixture(scope="package")
def browser():
    """Not for the session: while Playwright runs, this thread can start no event loop."""
    if not find_chromium():
        pytest.skip("There is no chromium on the PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def window(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=90_000)
    size = {"width": 900, "height": 560}
    window = browser.new_page(locale="en-GB", viewport=size, reduced_motion="reduce")
    window.set_default_timeout(90_000)
    return window


@pytest.fixture
def page(window):
    """The one tab, as a new one costs more than most tests."""
    size = window.viewport_size
    yield window
    window.goto("about:blank")
    window.set_viewport_size(size)
