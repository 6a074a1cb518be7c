"""The guides' commands, read from their pages, and what their tests and benchmark both need."""

import csv
import re
import shlex
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
ID = re.compile(r"\b[0-9a-f]{10}(?:[0-9a-f]{2})?\b")
"""Of a change, a draft or a file's version."""

# A command goes on for as long as a quote is open. What it printed follows it.
_EXAMPLE = re.compile(
    r"""^\$ workbench (?P<typed>(?:[^\n'"]|'[^']*'|"[^"]*")*)\n(?P<shown>.*?)(?=^\$ |^```)""",
    re.M | re.S,
)


@dataclass(frozen=True)
class Example:
    words: list[str]
    heading: str
    span: tuple[int, int]
    """Where the page shows what the command prints."""


def examples(page):
    for found in _EXAMPLE.finditer(page):
        heading = re.findall(r"^## (.*)", page[: found.start()], re.M)[-1]
        yield Example(shlex.split(found["typed"]), heading, found.span("shown"))


def bank_totals(folder):
    """By month and category, from the sample exports, with nothing of Workbench's."""
    totals = Counter()
    for file in folder.glob("bank/2026-*.csv"):
        for row in csv.DictReader(file.read_text("utf-8-sig").splitlines()[3:]):
            if row["Amount"]:
                totals[file.stem, row["Category"]] += Decimal(row["Amount"].replace(",", ""))
    return totals


def add_sample_issues(github):
    """Gives the stand-in for GitHub the same issues as the built-in sample."""
    from workbench_mcp.github.samples import ISSUES

    for number, state, title, labels, body in sorted(ISSUES):
        url = f"https://github.com/acme/app/issues/{number}"
        github.add_issue(title, labels=labels, state=state, body=body, html_url=url)
