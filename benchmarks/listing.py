"""`list_files` on 10,000 files and on ten times as many, and beside find and sha256sum."""

import random
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import SCALE, Figure, side_by_side, workbench

FEW = 10_000 * SCALE
MANY = 10 * FEW

_LARGEST = "find many -type f -printf '%s %p\\n' | sort -rn | sed -n 1,500p"
_HASHES = "find many -type f -exec sha256sum {} +"


def measure(scratch: Path) -> Iterator[Figure]:
    if sys.platform != "linux" or not shutil.which("sha256sum"):
        sys.exit("This suite needs GNU find, sort and sha256sum.")
    _write_files(scratch / "few", FEW)
    _write_files(scratch / "many", MANY)
    shell = partial(subprocess.check_output, shell=True, cwd=scratch, text=True)
    cases = [
        ("Largest files", {"sort": "largest"}, _LARGEST, "find and sort", 1.1),
        ("Duplicates", {"duplicates": True}, _HASHES, "sha256sum", None),
    ]
    for label, options, command, reference, memory_target in cases:
        with workbench(scratch) as server:
            few, many = (
                partial(server.call, "list_files", path=path, recursive=True, **options)
                for path in ("few", "many")
            )
            peaks = server.peak_megabytes(few), server.peak_megabytes(many)
            _require_agreement(many(), shell(command), "duplicates" in options)
            times = side_by_side(few, many, partial(shell, command), runs=3)
        small, large, theirs = (seconds * 1000 for seconds in times)
        yield Figure(f"{label} of {MANY:,}", large, small, f"{FEW:,} files", "ms", 12)
        yield Figure(f"{label} of {MANY:,}", large, theirs, reference, "ms")
        yield Figure("Its peak memory", peaks[1], peaks[0], f"{FEW:,} files", "MB", memory_target)


def _require_agreement(ours: str, theirs: str, duplicates: bool) -> None:
    firsts = [line.split()[0] for line in theirs.splitlines()]
    if duplicates:
        groups = sum(count > 1 for count in Counter(firsts).values())
        agrees = f"; {groups:,} groups of duplicates" in ours
    else:
        agrees = [row.split("\t")[1] for row in ours.splitlines() if "\t" in row] == firsts
    if not agrees or f"[Total: {MANY:,} files" not in ours:
        raise AssertionError("list_files and the reference disagree")


def _write_files(tree: Path, count: int) -> None:
    """A tenth are copies. Nearly all share their size with another, so nearly all are read."""
    chance = random.Random(0)
    content = b""
    for number in range(count):
        folder = tree / str(number // 1000) / str(number // 50 % 20)
        if number % 50 == 0:
            folder.mkdir(parents=True)
        if number % 10 != 9:
            content = chance.randbytes(chance.randrange(100, 2100))
        (folder / f"file-{number}.dat").write_bytes(content)
