import pytest


@pytest.fixture
def toolsets():
    return ["files"]
