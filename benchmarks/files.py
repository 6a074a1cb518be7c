"""Search beside ripgrep, and a far line of a large log beside sed."""

import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import SCALE, Figure, side_by_side, workbench

FILES = 50_000 * SCALE
LOG_LINES = 6_000_000 * SCALE
FAR_LINE = 5_000_000 * SCALE

_COPIED = 51_000


def measure(scratch: Path) -> Iterator[Figure]:
    if not shutil.which("rg") or not shutil.which("sed"):
        sys.exit("This suite needs ripgrep (rg) and sed on the PATH.")
    tree, log = scratch / "tree", scratch / "large.log"
    size = copy_real_files(tree, FILES, ["stdlib", "purelib"])
    _write_log(log)
    files = f"{FILES:,} files, {size / 1e6:,.0f} MB"
    # Rare hits, so that both sides have to look at everything.
    name, text, pattern = "argparse.py", "class ArgumentParser(", r"def \w+_known_args\("

    with workbench(scratch) as server:

        def search(**arguments: object) -> Callable[[], str]:
            return lambda: server.call(
                "search_files", base_path="tree", max_results=1000, **arguments
            )

        def far_line() -> str:
            return server.call("read_file", path=log.name, start_line=FAR_LINE, end_line=FAR_LINE)

        searches = [
            ("Name search", search(name_pattern=name), ["--files", "--iglob", name]),
            ("Content search", search(content_query=text), ["-inF", text]),
            ("Regex search", search(content_query=pattern, regex=True), ["-in", pattern]),
        ]
        for label, ours, flags in searches:
            theirs = program("rg", "--hidden", *flags, tree)
            require_same_files(ours(), theirs(), tree)
            yield Figure(f"{label} ({files})", *_ms(ours, theirs), "ripgrep", "ms", 1.5)

        sed = program("sed", "-n", f"{FAR_LINE}{{p;q}}", log)
        if not far_line().endswith("\n" + sed()):
            raise AssertionError("read_file and sed disagree")
        label = f"Line {FAR_LINE:,} of a {log.stat().st_size / 1e6:.0f} MB log"
        yield Figure(label, *_ms(far_line, sed), "sed -n", "ms", 1)

        works = [*(ours for _, ours, _ in searches), far_line]
        peak = server.peak_megabytes(lambda: [work() for work in works])
        yield Figure("Peak memory in these, with workers", peak, 200, "budget", "MB", 1)


def _ms(ours: Callable[[], object], theirs: Callable[[], object]) -> tuple[float, float]:
    first, second = side_by_side(ours, theirs, runs=7 if SCALE == 1 else 3)
    return first * 1000, second * 1000


def program(*command: object) -> Callable[[], str]:
    return partial(subprocess.check_output, list(map(str, command)), text=True)


def require_same_files(ours: str, ripgrep: str, tree: Path) -> None:
    found = {line for line in ours.splitlines() if line.startswith("tree/")}
    paths = (Path(line.partition(":")[0]) for line in ripgrep.splitlines())
    if found != {path.relative_to(tree.parent).as_posix() for path in paths}:
        raise AssertionError("search_files and ripgrep disagree")


def copy_real_files(tree: Path, files: int, places: list[str]) -> int:
    """This Python's library or packages, less bytecode, repeated until there are enough."""
    sources = [
        (file, Path(base.name, relative))
        for base in (Path(sysconfig.get_path(place)) for place in places)
        for file in sorted(base.rglob("*"))
        if not {"__pycache__", "site-packages"} & set((relative := file.relative_to(base)).parts)
        and file.is_file()
    ]
    size = 0
    for index in range(files):
        copy, position = divmod(index, len(sources))
        file, relative = sources[position]
        target = tree / str(copy) / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        if index < _COPIED:
            shutil.copyfile(file, target)
        else:  # Or the tree would not fit the disk cache.
            target.hardlink_to(tree / "0" / relative)
        size += target.stat().st_size
    return size


def _write_log(log: Path) -> None:
    with log.open("w") as file:
        file.writelines(
            f"2026-01-01T00:00:00Z INFO request {number:09d} served in {number % 90 + 10}ms\n"
            for number in range(1, LOG_LINES + 1)
        )
