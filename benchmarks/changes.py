"""Whole jobs beside plain loops, and single changes beside the same change to something small."""

import json
import os
import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import COMMAND, SCALE, Figure, Server, isolated, seconds, started

MOVED, NOTES = 10_000 * SCALE, 5_000 * SCALE

_RUNS = 5
_NOTE = (
    "# Note {0}\n\n" + "Some words on the café, and what to do next.\n" * 20 + "#todo call {0}\n"
)


def measure(scratch: Path) -> Iterator[Figure]:
    root = scratch / "root"
    root.mkdir()
    with started([*COMMAND, "serve", root], **isolated(scratch / "home")) as server:
        _change(server, "write_file", path="warm", content="")
        yield from _moves(server, root)
        yield from _replacement(server, root)
        yield from _sizes(server, root)
        yield _run_of_undos(server)


def _change(server: Server, tool: str, /, **arguments: object) -> str:
    return str(json.loads(server.call(tool, **arguments))["change_id"])


def _done_and_undone(server: Server, tool: str, /, **arguments: object) -> tuple[float, float]:
    made = []
    there = seconds(lambda: made.append(_change(server, tool, **arguments)))
    return there, seconds(lambda: server.call("undo_change", change_id=made[0]))


def _medians(one_round: Callable[[], tuple[float, ...]]) -> list[float]:
    rounds = []
    for _ in range(_RUNS):
        os.sync()  # Or a job, which syncs, would pay for what the reference left unwritten.
        rounds.append(one_round())
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


def _moves(server: Server, root: Path) -> Iterator[Figure]:
    names = [f"file-{number}.pdf" for number in range(MOVED)]
    for folder in ("in", "plain"):
        (root / folder).mkdir()
    for name in names:
        (root / "in" / name).write_text(name)
    step = {"action": "move", "path": "in", "pattern": "*.pdf", "to": "out/{name}"}

    def rename(source: str, target: str) -> None:
        for name in names:
            os.rename(f"{root}/{source}/{name}", f"{root}/{target}/{name}")

    def one_round() -> tuple[float, ...]:
        ours = _done_and_undone(server, "change_files", steps=[step])
        return *ours, seconds(lambda: (rename("in", "plain"), rename("plain", "in"))) / 2

    there, back, plain = _medians(one_round)
    yield Figure(f"Moving {MOVED:,} files", there, plain, "os.rename", "ms", 10)
    yield Figure("Undoing that", back, plain, "os.rename", "ms", 10)
    peak = server.peak_megabytes(lambda: _done_and_undone(server, "change_files", steps=[step]))
    yield Figure("Peak memory in both", peak, server.megabytes(), "afterwards", "MB")

    (root / "one").mkdir()
    large, small = (
        _medians(lambda: _done_and_undone(server, "move_file", source=name, destination="x"))[0]  # noqa: B023
        for name in ("in", "one")
    )
    yield Figure("Renaming their folder", large, small, "an empty one", "ms", 2)


def _replacement(server: Server, root: Path) -> Iterator[Figure]:
    (vault := root / "vault").mkdir()
    for number in range(NOTES):
        (vault / f"{number}.md").write_text(_NOTE.format(number), "utf-8")
    step = {"action": "replace", "path": "vault", "pattern": "*.md"}
    step |= {"old_text": "#todo", "new_text": "#task"}

    def sed(old: str, new: str) -> None:
        command = ["find", vault, "-name", "*.md", "-exec", "sed", "-i", f"s/{old}/{new}/g"]
        subprocess.run([*command, "{}", "+"], check=True)

    def one_round() -> tuple[float, ...]:
        ours = _done_and_undone(server, "change_files", steps=[step])
        return *ours, seconds(lambda: (sed("#todo", "#task"), sed("#task", "#todo"))) / 2

    there, back, plain = _medians(one_round)
    yield Figure(f"A replacement in {NOTES:,} notes", there, plain, "sed -i", "ms", 5)
    yield Figure("Undoing that", back, plain, "sed -i", "ms")


def _sizes(server: Server, root: Path) -> Iterator[Figure]:
    for name, megabytes in (("large", 1536), ("small", 1)):
        with open(root / name, "wb") as file:
            file.writelines([b"A line of a log, padded to 32 B\n" * 2**15] * megabytes)
    for label, tool, more in (
        ("Appending to", "write_file", {"content": "hello\n", "append": True}),
        ("Deleting", "delete_file", {}),
    ):
        large, small = (
            _medians(lambda: _done_and_undone(server, tool, path=name, **more))  # noqa: B023
            for name in ("large", "small")
        )
        yield Figure(f"{label} a file of 1.5 GB", large[0], small[0], "one of 1 MB", "ms")
        yield Figure("Undoing that", large[1], small[1], "one of 1 MB", "ms")


def _run_of_undos(server: Server) -> Figure:
    def undone(count: int) -> float:
        first, *_ = (
            _change(server, "write_file", path=f"run/{n}", content="x", create_directories=True)
            for n in range(count)
        )
        return 1000 * seconds(lambda: server.call("undo_change", change_id=first, and_later=True))

    short = undone(100)
    return Figure("and_later over 1,000 new files", undone(1_000), short, "over 100", "ms", 12)
