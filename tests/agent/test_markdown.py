import io

import pytest
from rich.console import Console

from workbench_mcp.cli.screen import MarkdownStream

ANSWER = """\
# Title

A paragraph
on two lines.

1. one

2. two
   - inner

```python
first = 1

second = 2
```

| name | total |
|---|---:|
| Lumen Retail | 1234567890.12 |

> The end.
"""


def drawn(text, piece=10**6, width=60, terminal=False):
    console = Console(file=io.StringIO(), width=width, force_terminal=terminal)
    stream = MarkdownStream()
    blocks = [stream.add(text[start : start + piece]) for start in range(0, len(text), piece)]
    for block in filter(None, [*blocks, stream.finish()]):
        console.print(block)
    return console.file.getvalue()


@pytest.mark.parametrize("piece", [1, 2, 7, 40])
def test_an_answer_looks_the_same_however_it_arrives(piece):
    assert drawn(ANSWER, piece) == drawn(ANSWER)
    assert drawn(ANSWER, piece).count("second = 2") == 1


def test_what_is_redrawn_fits_on_the_screen():
    console = Console(file=io.StringIO(), width=40, height=10)
    stream = MarkdownStream()
    stream.add("```\n" + "".join(f"line {number}\n" for number in range(100)))
    console.print(stream)
    lines = console.file.getvalue().splitlines()
    assert len(lines) < 10
    assert lines[-1].strip() == "line 99"


def test_a_narrow_table_loses_no_digit():
    table = "| a | b |\n|-|-|\n| xxxxxxxxxxxxxxxxxx | 123456789012345678 |"
    assert "".join(filter(str.isdigit, drawn(table, width=20))) == "123456789012345678"


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        ("a \x1b]0;b\x07", "\\x1b]0;b\\x07"),
        ("a &#x202e; b", "\\u202e"),
        ("<http://a.example/%1b]0;b>", "a.example"),
        ("[bank](http://other.example)", "http://other.example"),
        ("![chart](http://other.example/a.png)", "http://other.example/a.png"),
        ("[1]: http://other.example", "http://other.example"),
        ("List<int> and [bold]x[/bold]", "List<int> and [bold]x[/bold]"),
        ("<script>\nx\n</script>", "<script>"),
    ],
)
def test_nothing_in_an_answer_is_hidden_or_obeyed(text, visible):
    assert visible in drawn(text)
    on_terminal = drawn(text, terminal=True)
    assert "\x1b]" not in on_terminal
    assert "\u202e" not in on_terminal
