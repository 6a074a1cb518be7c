"""The shared ways to shorten, escape and page text."""

import random

import pytest

from workbench_mcp.text import (
    byte_size,
    escape_controls,
    fitting_end,
    fitting_start,
    hide_secrets,
    json_size,
)


def test_what_fits_is_the_most_that_fits():
    chance = random.Random(1)
    for _ in range(500):
        text = "".join(chance.choices('a"\x01é語😀', k=chance.randrange(12)))
        room = chance.randrange(2, 30)
        starts = [text[:end] for end in range(len(text) + 1)]
        ends = [text[start:] for start in range(len(text) + 1)]
        assert fitting_start(text, room) == [s for s in starts if len(s.encode()) <= room][-1]
        assert (
            fitting_start(text, room, json_size) == [s for s in starts if json_size(s) <= room][-1]
        )
        assert fitting_end(text, room) == next(s for s in ends if len(s.encode()) <= room)


def test_a_secret_that_holds_another_is_hidden_whole():
    assert hide_secrets("abc abcdef", ["abc", None, "", "abcdef"]) == "[hidden] [hidden]"


def test_line_breaks_are_escaped_unless_they_are_kept():
    assert escape_controls("a\r\n\x1b\u202eb") == r"a\r\n\x1b\u202eb"
    assert escape_controls("a\r\n\tb\r", keep_lines=True) == "a\n\tb\\r"


@pytest.mark.parametrize(
    ("tool", "arguments", "way_on"),
    [
        ("read_file", {"path": "a.csv"}, "start_line="),
        ("read_file", {"path": "a.csv", "tail": 400}, "start_line="),
        ("search_files", {"content_query": "7語", "context": 4}, "offset="),
        ("run_query", {"sql": "FROM a", "database": "a.csv", "max_rows": 400}, "OFFSET"),
    ],
)
def test_a_page_of_chinese_is_filled_by_bytes(client, root, tool, arguments, way_on):
    rows = "".join(f"{number},{number}{'語' * 250}\n" for number in range(400))
    (root / "a.csv").write_text(f"n,words\n{rows}", "utf-8")
    reply = client.call(tool, **arguments).content[0].text
    assert 15_000 < byte_size(reply) <= 40_000
    assert way_on in reply
    assert "Cut at" not in reply
