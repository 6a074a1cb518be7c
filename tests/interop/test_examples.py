import os
import sys
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from tests.support.client import connect_to

PROJECT = Path(__file__).parents[2]
EXAMPLE = PROJECT / "examples/own_tool.py"


def test_the_manual_shows_the_example_as_it_is():
    manual = (PROJECT / "docs/python-api.md").read_text("utf-8")
    assert f"```python\n{EXAMPLE.read_text('utf-8')}```" in manual


@pytest.mark.slow
def test_the_example_serves_its_own_tool_beside_workbenchs(root):
    (root / "note.txt").write_text("hello")
    arguments = [str(EXAMPLE), str(root)]
    program = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    with connect_to(program) as client:
        days = client.call("days_between", start="2028-02-01", end="2028-03-01")
        assert days.structured_content == {"result": 29}
        assert "is before" in client.failure("days_between", start="2028-02-01", end="2028-01-01")
        assert "start" in client.failure("days_between", start="soon", end="2028-01-01")
        assert "hello" in client.text("read_file", path="note.txt")
