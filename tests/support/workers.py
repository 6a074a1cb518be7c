"""Lets the servers of one test module share the workers that read and search files."""

from functools import cache

import pytest

from workbench_mcp.files import search, texts
from workbench_mcp.workers import WorkerPool


@pytest.fixture(scope="module", autouse=True)
def shared_workers():
    """Starting one takes longer than most tests. Each job brings its own roots and state."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (search, texts):
            patch.setattr(module, "WorkerPool", cache(WorkerPool))
        yield
