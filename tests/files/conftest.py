import pytest

from tests.support.workers import shared_workers  # noqa: F401


@pytest.fixture
def toolsets():
    return ["files"]
