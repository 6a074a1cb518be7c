import pytest

from tests.support.calendars import FakeClock
from workbench_mcp.workspace import Workspace


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Servers in this process take it to be Monday 2027-03-01, 08:00 UTC."""
    fake = FakeClock()
    monkeypatch.setattr(Workspace, "now", lambda _: fake.now)
    return fake


@pytest.fixture
def client(connect):
    return connect(timezone="Europe/Berlin", calendar={"email": "me@example.com"})


@pytest.fixture
def toolsets():
    return ["calendar"]
