import pytest

from tests.support.client import connect_in_memory
from tests.support.trees import body
from tests.support.workers import shared_workers  # noqa: F401


@pytest.fixture
def toolsets():
    return ["files"]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The text of a file's bytes. One server reads them all, so that its workers start once."""
    root, home = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("home")
    with connect_in_memory(home=home, files={"roots": [root]}, toolsets=["files"]) as client:

        def text(data, name="document", *, fails=False):
            (root / name).write_bytes(data.encode() if isinstance(data, str) else data)
            if fails:
                return client.failure("read_file", path=name)
            return body(client.text("read_file", path=name)).removesuffix("\n")

        yield text
