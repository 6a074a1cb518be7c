"""The guides' jobs in calls and bytes, beside the Node servers where they can do them at all.

Our calls are read from the guides' pages. A peer is given the fewest calls that we could find, and
knows as much beforehand as our calls do. Every result is checked.
"""

import csv
import io
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook

from benchmarks.harness import COMMAND, Figure, Server, isolated, started
from benchmarks.peers import NodePeers
from tests.support.github import TOKEN, fake_github
from tests.support.guides import GUIDES, add_sample_issues, bank_totals, examples
from tests.support.trees import picture
from workbench_mcp.cli.tools import parse_pairs
from workbench_mcp.samples.jobs import write_job_samples
from workbench_mcp.text import compact_json

_CALENDAR = 'timezone = "Europe/London"\ncalendar.sources.work.ics = "{}"\n'


class Meter:
    """Counts what a model writes and reads: names and arguments, and the text of replies."""

    def __init__(self) -> None:
        self.calls = self.sent = self.received = self.images = 0

    def call(self, server: Server, tool: str, /, **arguments: Any) -> str:
        result = server.request("tools/call", name=tool, arguments=arguments)
        text = "".join(block.get("text", "") for block in result["content"])
        assert not result.get("isError") or "approval_id" in text, text
        self.calls += 1
        self.sent += len((tool + compact_json(arguments)).encode())
        self.received += len(text.encode())
        self.images += sum(block["type"] == "image" for block in result["content"])
        return text


def measure(scratch: Path) -> Iterator[Figure]:
    peers = NodePeers(scratch)
    write_job_samples(root := scratch / "files")
    (home := scratch / "home").mkdir()
    (home / "config.toml").write_text(_CALENDAR.format((root / "calendar.ics").as_posix()))
    with closing(sqlite3.connect(scratch / "empty.sqlite")) as empty:
        empty.execute("VACUUM")
    with fake_github() as github:
        add_sample_issues(github)
        variables = {"GITHUB_API_URL": github.url, "GITHUB_TOKEN": TOKEN}
        variables |= {"GITHUB_DEFAULT_REPO": "acme/app"}
        with (
            started([*COMMAND, "serve", root], **isolated(home) | variables) as ours,
            peers.filesystem(root) as files,
            peers.dbhub(scratch / "empty.sqlite") as dbhub,
        ):
            theirs = _definitions(files) + _definitions(dbhub)
            yield Figure("Tool definitions", _definitions(ours), theirs, "both peers", "bytes")
            yield from _bank(ours, files, dbhub, root)
            yield from _tidying(ours, files, root)
            yield from _clause(ours, files, root)
            yield from _week(ours)
            yield from _triage(ours)
        assert github.writes == []


def _definitions(server: Server) -> int:
    keys = ("name", "description", "inputSchema")
    tools = [{key: tool[key] for key in keys} for tool in server.request("tools/list")["tools"]]
    return len(compact_json(tools).encode())


def _follow(server: Server, guide: str) -> tuple[Meter, list[str]]:
    """The guide's calls up to its undo, and their replies."""
    schemas = {tool["name"]: tool["inputSchema"] for tool in server.request("tools/list")["tools"]}
    meter, replies = Meter(), []
    for example in examples((GUIDES / guide).read_text("utf-8")):
        match example.words:
            case ["undo" | "approve", *_]:
                break
            case ["calendar", "agenda", "--start", start, "--end", end]:
                replies.append(meter.call(server, "list_events", start=start, end=end))
            case ["call", tool, "--root", _, *pairs] | ["call", tool, *pairs]:
                replies.append(meter.call(server, tool, **parse_pairs(pairs, schemas[tool])))
    return meter, replies


def _undo(server: Server, reply: str, **more: bool) -> Meter:
    (meter := Meter()).call(server, "undo_change", change_id=json.loads(reply)["change_id"], **more)
    return meter


def _figures(job: str, ours: Meter, theirs: Meter | None = None, who: str = "") -> Iterator[Figure]:
    for label, field, unit in (
        ("calls", "calls", "calls"),
        ("written by the model", "sent", "bytes"),
        ("read by the model", "received", "bytes"),
    ):
        reference = getattr(theirs, field) if theirs else None
        yield Figure(f"{job}: {label}", getattr(ours, field), reference, who, unit)


def _bank(ours: Server, files: Server, dbhub: Server, root: Path) -> Iterator[Figure]:
    """dbhub reads no CSV file, so the model retypes three columns. Neither writes a workbook."""
    expected = bank_totals(root)
    meter, replies = _follow(ours, "bank-exports.md")
    with CalamineWorkbook.from_path(root / "2026.xlsx") as workbook:
        assert _cells(workbook.get_sheet_by_index(0).to_python()) == expected
    _undo(ours, replies[-1])

    theirs, paths = Meter(), [f"bank/2026-{month:02}.csv" for month in range(1, 13)]
    lines = theirs.call(files, "read_multiple_files", paths=paths).splitlines()
    rows = [row for row in csv.reader(lines) if len(row) == 5 and row[3][-1:].isdigit()]
    values = ",".join(f"({int(r[0][3:5])},'{r[2]}',{r[3].replace(',', '')})" for r in rows)
    names = sorted({row[2] for row in rows})
    sums = ",".join(f"round(sum(a*(c='{name}')),2) \"{name}\"" for name in names)
    sql = (
        f"WITH b(m,c,a) AS (VALUES {values}) SELECT printf('2026-%02d',m) Month,{sums} FROM b "
        f"GROUP BY m UNION ALL SELECT 'Year',{sums} FROM b"
    )
    *months, _ = _rows(json.loads(theirs.call(dbhub, "execute_sql", sql=sql)))
    csv.writer(table := io.StringIO()).writerows([months[0], *(row.values() for row in months)])
    theirs.call(files, "write_file", path="2026.csv", content=table.getvalue())
    assert _cells(list(csv.reader((root / "2026.csv").read_text().splitlines()))) == expected
    yield from _figures("Bank exports", meter, theirs, "both peers, to a CSV file")


def _rows(reply: Any) -> list[dict[str, Any]]:
    (statement,) = reply["data"]["statements"]
    return statement["rows"]


def _cells(table: list[list[Any]]) -> dict[tuple[str, str], Decimal]:
    header, *rows = table
    return {
        (month, category): Decimal(str(amount))
        for month, *amounts in rows
        for category, amount in zip(header[1:], amounts, strict=True)
    }


def _tidying(ours: Server, files: Server, root: Path) -> Iterator[Figure]:
    """The peer cannot delete, so it moves the copy aside. Size and name pass for proof."""
    before = picture(root)
    meter, replies = _follow(ours, "tidy-a-folder.md")
    tidied = picture(root)
    undo = _undo(ours, replies[-1])
    assert picture(root) == before != tidied

    theirs, back = Meter(), Meter()
    listing = theirs.call(files, "list_directory_with_sizes", path="Downloads")
    sizes = dict(re.findall(r"^\[FILE\] (.+?) +([\d.]+ K?B)$", listing, re.M))
    moves = {}
    for name, size in sizes.items():
        top = {"pdf": "Papers", "jpg": "Pictures", "png": "Pictures"}.get(name[-3:].lower())
        if " (1)" in name and sizes[name.replace(" (1)", "")] == size:
            moves[f"Downloads/{name}"] = name
        elif top:  # Only this call gives a file's date.
            facts = theirs.call(files, "get_file_info", path=f"Downloads/{name}")
            year = re.findall(r"modified: .*?(\d{4})", facts)[0]
            moves[f"Downloads/{name}"] = f"{top}/{year}/{name}"
    for folder in sorted({new.rpartition("/")[0] for new in moves.values()} - {""}):
        theirs.call(files, "create_directory", path=folder)
    for old, new in moves.items():
        theirs.call(files, "move_file", source=old, destination=new)
    assert {k: v for k, v in picture(root).items() if k not in moves.values() or "/" in k} == tidied
    for old, new in moves.items():
        back.call(files, "move_file", source=new, destination=old)
    assert before.items() <= picture(root).items()  # The new folders stay.
    yield from _figures("Tidying a folder", meter, theirs, "filesystem server")
    yield from _figures("Taking that back", undo, back, "filesystem server")


def _clause(ours: Server, files: Server, root: Path) -> Iterator[Figure]:
    before = picture(root)
    meter, (found, _, edit) = _follow(ours, "find-a-clause.md")
    assert re.findall(r"period of (\d+) days", found) == ["30", "60", "90"]
    assert (meter.images, picture(root) != before) == (1, True)
    _undo(ours, edit)
    assert picture(root) == before
    paths = [str(file) for file in (root / "contracts").iterdir()]
    assert "period" not in files.call("read_multiple_files", paths=paths), (
        "The peer now reads them."
    )
    yield from _figures("A clause across contracts", meter)


def _week(ours: Server) -> Iterator[Figure]:
    meter, (week, free, first, second) = _follow(ours, "plan-a-week.md")
    starts = [slot["start"][8:16] for slot in json.loads(free)["slots"]]
    assert (len(json.loads(week)["events"]), starts) == (8, ["06T11:00", "07T09:45", "09T09:45"])
    assert [json.loads(each)["event"]["start"][8:16] for each in (first, second)] == starts[::2]
    yield from _figures("Planning a week", meter)


def _triage(ours: Server) -> Iterator[Figure]:
    meter, (listed, _, *drafts) = _follow(ours, "triage-issues.md")
    assert [issue["number"] for issue in json.loads(listed)["issues"]] == [4, 3, 2]
    assert len({json.loads(draft)["approval_id"] for draft in drafts}) == 2
    yield from _figures("Triage, up to the approval", meter)
