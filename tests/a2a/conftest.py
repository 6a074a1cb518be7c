import pytest

from tests.support.planned_model import planned_model


@pytest.fixture
def model():
    with planned_model() as model:
        yield model
